"""The `demo`, `predict` and `evaluate` commands.

Each imports JAX late, so that a wrong flag or a bad file is reported at once.
"""

import contextlib
import gc
import importlib.resources
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import metaprompter_jax
from metaprompter_jax.cli.flags import Flags
from metaprompter_jax.cli.inputs import load_saved, open_inputs, saved_outline, spooled
from metaprompter_jax.cli.output import print_json, print_table
from metaprompter_jax.errors import InputError
from metaprompter_jax.runtime.decision import DecisionRule
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.storage.locations import enable_compilation_cache
from metaprompter_jax.storage.outputs import check_file_target
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.formats import Row
from metaprompter_jax.tables.labelled import read_examples, read_inputs, read_labelled
from metaprompter_jax.tables.reader import Table
from metaprompter_jax.tables.writers import WithByteOrderMark, check_output

_SAVED = "Default: what fit --precision saved."


def demo_flags(flags: Flags) -> None:
    flags.add_arguments("model", "sentence_model")


def demo(**models: Any) -> None:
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
    flags.add_classifier()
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
    if top_k is not None and top_k < 1:
        raise InputError(f"--top_k must be 1 or more, not {top_k}.")
    if bom and not output:
        raise InputError("--bom needs an --output that ends in .csv or .tsv.")
    target = WithByteOrderMark(output) if bom and output else output
    check_output(target)
    if input == "-" and sys.stdin.isatty():
        raise InputError("Give --input=FILE, or pipe texts to standard input.")
    columns, form = Columns.take(options), FileFormat.take(options)
    outline = saved_outline(classifier, options, {"--output": output, "Standard output": "-"})

    def cells_and_input(table: Table, row: Row, chosen: Columns) -> tuple[Any, Any]:
        return row[1], outline.read_input(table, row, chosen)

    with (
        open_inputs(input, columns, form, outline) as (table, chosen),
        spooled(read_inputs(table, chosen, cells_and_input)) as (rows, total),
    ):
        with _without_collecting():
            from metaprompter_jax.estimators.files import predict_file
            from metaprompter_jax.estimators.predictor import Predictor

            enable_compilation_cache()
            predictor = Predictor.load(classifier, **options)
        predict_file(
            predictor,
            table,
            chosen,
            rows,
            total,
            target,
            min_confidence=min_confidence,
            explain=explain,
            top_k=top_k or 0,
            scope=scope,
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
    flags.add_classifier()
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
    picture = Path(plot).expanduser() if plot else None
    if picture and not (picture.suffix in (".png", ".svg", ".pdf") and picture.parent.is_dir()):
        raise InputError(f"--plot must be a png, svg or pdf file in a folder that exists: {plot}")
    if picture:
        check_file_target(picture)
    columns, form = Columns.take(options), FileFormat.take(options)
    outline = saved_outline(classifier, options, {"--plot": plot, "Standard output": "-"})
    file = read_labelled(
        input,
        columns,
        form,
        outline.expected,
        read=outline.read_input,
        tags=bool(outline.has_tags),
        skip_unlabelled=skip_unlabelled,
    )
    from metaprompter_jax.estimators.files import evaluate_file

    report = evaluate_file(load_saved(classifier, options), file, columns, picture, min_confidence)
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
