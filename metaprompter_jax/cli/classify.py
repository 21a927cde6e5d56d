"""The `demo`, `predict` and `evaluate` commands.

Each imports JAX late, so that a wrong flag or a bad file is reported at once.
"""

import contextlib
import gc
import importlib.resources
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import metaprompter_jax
from metaprompter_jax.cli.flags import Flags
from metaprompter_jax.cli.output import print_json, print_table
from metaprompter_jax.errors import InputError
from metaprompter_jax.settings.classifier import MODEL_ROLES
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.storage.locations import enable_compilation_cache
from metaprompter_jax.storage.outputs import check_file_target, check_outside
from metaprompter_jax.tables.columns import Columns

if TYPE_CHECKING:
    from metaprompter_jax.cli.inputs import Outline

VERBALIZER = "The module:Name of a verbalizer of your own that a saved folder uses."
_SAVED = "Default: what fit --precision saved."


def demo_flags(flags: Flags) -> None:
    flags.add_model("roberta-base")
    flags.add("sentence_model", "The sentence encoder. Default: all-mpnet-base-v2")


def demo(**models: Any) -> None:
    from metaprompter_jax.runtime.decision import DecisionRule
    from metaprompter_jax.tables.labelled import read_examples

    enable_compilation_cache()
    folder = importlib.resources.files("metaprompter_jax") / "demo"
    train, test = (read_examples(str(folder / f"{name}.csv"))[0] for name in ("train", "test"))
    print(f"Fitting on {len(train.texts)} model-written messages in {len(train.classes)} classes.")
    classifier = metaprompter_jax.FewShotClassifier(**models)
    probabilities = classifier.fit(train.texts, train.labels).predict_proba(test.texts)
    predicted, confidence = DecisionRule()(classifier.classes_, probabilities)
    rows = zip(test.texts, test.labels, predicted, confidence, strict=True)
    print_table(["new text", "label", "prediction", "confidence"], rows)
    print(f"{sum(predicted == test.labels)} of {len(predicted)} are right.")
    print("For your own data: metaprompter fit --train=FILE --output=FOLDER")


def predict_flags(flags: Flags) -> None:
    classifier_flags(flags)
    flags.add("input", "A table, or one text on each line. Default: standard input.", exists=True)
    flags.add(
        "output", "A csv, tsv, json, jsonl, xlsx or parquet file. Default: CSV on standard output."
    )
    flags.add("bom", "Start a csv or tsv --output with a byte-order mark, for Excel.", bool)
    flags.add("min_confidence", f"Give no label or tag below this probability. {_SAVED}", float)
    flags.add("top_k", "Add this many of the likeliest classes, with their probabilities.", int)
    flags.add("scope", "Add in_scope: how likely the text belongs to any real class.", bool)
    flags.add(
        "explain",
        "Add the nearest examples and the words at the mask; for wic, the word's substitutes.",
        bool,
    )
    flags.add_file_format(labelled=False)


def predict(
    classifier: str,
    input: str = "-",
    output: str | None = None,
    min_confidence: float | None = None,
    explain: bool = False,
    bom: bool = False,
    top_k: int | None = None,
    scope: bool = False,
    **options: Any,
) -> None:
    from metaprompter_jax.cli.inputs import open_inputs
    from metaprompter_jax.tables.labelled import read_inputs
    from metaprompter_jax.tables.writers import WithByteOrderMark, check_output

    if top_k is not None and top_k < 1:
        raise InputError(f"--top_k must be 1 or more, not {top_k}.")
    if bom and not output:
        raise InputError("--bom needs an --output that ends in .csv or .tsv.")
    target = WithByteOrderMark(output) if bom and output else output
    check_output(target)
    if input == "-" and sys.stdin.isatty():
        raise InputError("Give --input=FILE, or pipe texts to standard input.")
    columns, form = Columns.take(options), FileFormat.take(options)
    outline = saved_outline(classifier, options, {"--output": output})
    with open_inputs(input, columns, form, outline) as (table, chosen):
        total = sum(1 for _ in read_inputs(table, chosen, outline.read))  # Finds broken rows first.
        with _without_collecting():
            from metaprompter_jax.estimators.files import predict_file
            from metaprompter_jax.estimators.predictor import Predictor

            enable_compilation_cache()
            loaded = Predictor.load(classifier, **options)
        predict_file(
            loaded, table, chosen, total, target, min_confidence, explain, top_k or 0, scope
        )


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Spares modules and models the search for garbage: they last until the process ends."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def evaluate_flags(flags: Flags) -> None:
    classifier_flags(flags)
    flags.add("input", "A labelled file.", required=True, exists=True)
    flags.add("plot", "A png, svg or pdf file for a picture of the errors and of the coverage.")
    flags.add("min_confidence", f"Report precision and coverage at this one. {_SAVED}", float)
    flags.add("json", "Print one JSON object.", bool)
    flags.add("skip_unlabelled", "Leave out the rows that have no label.", bool)
    flags.add_file_format(tags=True)


def evaluate(
    classifier: str,
    input: str,
    plot: str | None = None,
    json: bool = False,
    min_confidence: float | None = None,
    skip_unlabelled: bool = False,
    **options: Any,
) -> None:
    from metaprompter_jax.tables.labelled import read_labelled

    picture = Path(plot).expanduser() if plot else None
    if picture and not (picture.suffix in (".png", ".svg", ".pdf") and picture.parent.is_dir()):
        raise InputError(f"--plot must be a png, svg or pdf file in a folder that exists: {plot}")
    if picture:
        check_file_target(picture)
    columns, form = Columns.take(options), FileFormat.take(options)
    outline = saved_outline(classifier, options, {"--plot": plot})
    file = read_labelled(
        input,
        columns,
        form,
        outline.expected,
        read=outline.read,
        tags=bool(outline.tags),
        skip_unlabelled=skip_unlabelled,
    )
    from metaprompter_jax.estimators.files import evaluate_file

    report = evaluate_file(load(classifier, options), file, columns, picture, min_confidence)
    if json:
        print_json(report)
        return
    first = "Micro-F1 {micro_f1:.3f}" if "micro_f1" in report else "Accuracy {accuracy:.2%}"
    print((first + ", macro-F1 {macro_f1:.3f}, on {texts} texts").format(**report))
    if "coverage" in report:
        precision = "none" if report["precision"] is None else f"{report['precision']:.2%}"
        line = "From a confidence of {min_confidence:.3f}: precision {}, coverage {coverage:.2%}"
        print(line.format(precision, **report))
    for rows in filter(None, (report["classes"], report["curve"])):
        print_table(list(rows[0]), (row.values() for row in rows))


def load(folder: str, options: dict[str, Any]) -> Any:
    """Loads a classifier, and takes the models' places and any verbalizer from `options`."""
    given = {name: options.pop(name, None) for name in (*MODEL_ROLES, "verbalizer")}
    enable_compilation_cache()
    return metaprompter_jax.load(folder, **given)


def saved_outline(
    folder: str, options: dict[str, Any], outputs: dict[str, str | None]
) -> "Outline":
    """Reads a classifier's outline, and refuses outputs that could harm its models."""
    from metaprompter_jax.cli.inputs import Outline

    outline = Outline.saved(folder, options)
    check_outside(outputs | {"Standard output": "-"}, outline.models)
    return outline


def classifier_flags(flags: Flags, made_by: str = "fit or distill") -> None:
    flags.add("classifier", f"A folder from {made_by}.", required=True, exists=True)
    flags.add("model", "Where the classifier's model is now, if it has moved.")
    flags.add("sentence_model", "The same for its sentence encoder.")
    flags.add("second_sentence_model", "The same for its second one.")
    flags.add("verbalizer", VERBALIZER)
