"""The `demo`, `predict`, `evaluate` and `threshold` commands.

Each imports JAX late, so that a wrong flag or a bad file is reported at once. An export needs none.
"""

import contextlib
import gc
import importlib.resources
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import metaprompter_jax
from metaprompter_jax.cli.flags import ANY_FOLDER, Flags
from metaprompter_jax.cli.inputs import any_outline, load_any, open_inputs, spooled
from metaprompter_jax.cli.output import print_json, print_table
from metaprompter_jax.errors import InputError
from metaprompter_jax.escaping import printable
from metaprompter_jax.estimators.outline import Outline
from metaprompter_jax.runtime.decision import Answerer, DecisionRule
from metaprompter_jax.settings.classifier import check_precision
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.storage import folders
from metaprompter_jax.storage.locations import enable_compilation_cache
from metaprompter_jax.storage.outputs import check_file_target
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.formats import Row
from metaprompter_jax.tables.labelled import LabelledFile, read_examples, read_inputs, read_labelled
from metaprompter_jax.tables.reader import Table
from metaprompter_jax.tables.writers import WithByteOrderMark, check_output

_SAVED = "Default: the saved threshold."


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
    flags.add_classifier(ANY_FOLDER)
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
    outline = any_outline(classifier, options, {"--output": output, "Standard output": "-"})
    if explain and outline.is_export:
        raise InputError("--explain needs the classifier itself. An export holds no examples.")

    def cells_and_input(table: Table, row: Row, chosen: Columns) -> tuple[Any, Any]:
        return row[1], outline.read_input(table, row, chosen)

    with (
        open_inputs(input, columns, form, outline) as (table, chosen),
        spooled(read_inputs(table, chosen, cells_and_input)) as (rows, total),
    ):
        with _without_collecting():
            from metaprompter_jax.estimators.predictions import predict_file

            predictor, reasons = _predictor(classifier, options, outline, scope, explain)
        predict_file(
            predictor,
            table,
            chosen,
            rows,
            total,
            target,
            min_confidence=min_confidence,
            separator=(outline.columns or Columns()).label_separator,
            reasons=reasons,
            top_k=top_k or 0,
            scope=scope,
        )


def _predictor(
    folder: str, options: dict[str, Any], outline: Outline, scope: bool, explain: bool
) -> tuple[Answerer, tuple[str, ...]]:
    """Loads what can give all that is asked for, and names the reasons that it will add."""
    if outline.is_export:
        export = load_any(folder, options, outline)
        export.answer([], scope=scope)
        return export, ()
    from metaprompter_jax.estimators.predictor import Predictor
    from metaprompter_jax.estimators.registry import Explains, Scopes

    enable_compilation_cache()
    predictor = Predictor.load(folder, **options)
    if scope:
        predictor.fitted_with(Scopes, "--scope")
    return predictor, predictor.fitted_with(Explains, "--explain").explains if explain else ()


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
    flags.add_classifier(ANY_FOLDER)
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
    outline = any_outline(classifier, options, {"--plot": plot, "Standard output": "-"})
    file = _read_labels(input, columns, form, outline, skip_unlabelled)
    from metaprompter_jax.estimators import evaluation
    from metaprompter_jax.estimators.predictions import score_file

    loaded = load_any(classifier, options, outline)
    scored = score_file(loaded, file, columns, outline, min_confidence)
    report = evaluation.evaluate(*scored, picture)
    if json:
        print_json(report)
        return
    first = "Micro-F1 {micro_f1:.3f}" if "micro_f1" in report else "Accuracy {accuracy:.2%}"
    print((first + ", macro-F1 {macro_f1:.3f}, on {texts} texts").format(**report))
    if "coverage" in report:
        _print_coverage(report)
    for rows in filter(None, (report["classes"], report["curve"])):
        print_table(list(rows[0]), (row.values() for row in rows))


def threshold_flags(flags: Flags) -> None:
    flags.add_classifier(ANY_FOLDER, updates=True)
    flags.add("output", "The folder to save it in, which may be --classifier.", required=True)
    flags.add("input", "Labelled texts that it has not seen, drawn at random.", exists=True)
    flags.add("precision", "The share of the answers to --input that must be right.", float)
    flags.add("min_confidence", "The threshold itself, in place of those two.", float)
    flags.add("skip_unlabelled", "Leave out the rows that have no label.", bool)
    flags.add_file_format(tags=True)


def threshold(
    classifier: str,
    output: str,
    input: str | None = None,
    precision: float | None = None,
    min_confidence: float | None = None,
    skip_unlabelled: bool = False,
    **options: Any,
) -> None:
    if not (input is None) == (precision is None) == (min_confidence is not None):
        raise InputError("Give --input and --precision, or else --min_confidence.")
    from metaprompter_jax.export.folder import check_target, copy_export

    DecisionRule(min_confidence)  # Refuses a bad value before any work.
    columns, form = Columns.take(options), FileFormat.take(options)
    is_in_place = os.path.realpath(output) == os.path.realpath(classifier)
    outline = any_outline(classifier, options, {} if is_in_place else {"--output": output})
    if outline.is_export:
        check_target(output)
    else:
        folders.check_target(output, "classifier")
    if precision is None or input is None:
        loaded = load_any(classifier, options, outline)
    else:
        check_precision(precision)
        file = _read_labels(input, columns, form, outline, skip_unlabelled)
        loaded = load_any(classifier, options, outline)
        min_confidence = _threshold_from(loaded, file, columns, outline, precision)
    if outline.is_export:
        copy_export(Path(classifier), Path(output), min_confidence)
    else:
        loaded.min_confidence_ = min_confidence
        loaded.save(output, outline.holds_models)
    print(printable(f"It answers from a confidence of {min_confidence:.3f}. Saved to {output}"))


def _threshold_from(
    classifier: Any, file: LabelledFile, asked: Columns, outline: Outline, precision: float
) -> float:
    """Finds the threshold for a precision, and prints what it does to the file's texts."""
    from metaprompter_jax.auto.thresholds import held_out_threshold
    from metaprompter_jax.estimators import evaluation
    from metaprompter_jax.estimators.predictions import score_file

    scored = score_file(classifier, file, asked, outline)
    (truth, classes, probabilities, rule), rows = scored, list(range(len(file.inputs)))
    if not outline.is_export:  # An export keeps nothing by which to know its examples.
        rows = classifier.unseen_rows(file.inputs)
    truth = [truth[row] for row in rows]
    lowest = held_out_threshold(truth, classes, probabilities[rows], rule, precision)
    _print_coverage(evaluation.evaluate(*scored._replace(rule=classifier.rule(lowest))))
    return lowest


def _read_labels(
    path: str, columns: Columns, form: FileFormat, outline: Outline, skip_unlabelled: bool
) -> LabelledFile:
    return read_labelled(
        path,
        columns,
        form,
        outline.expected,
        read=outline.read_input,
        tags=bool(outline.has_tags),
        skip_unlabelled=skip_unlabelled,
    )


def _print_coverage(report: dict[str, Any]) -> None:
    precision = "none" if report["precision"] is None else f"{report['precision']:.2%}"
    line = "From a confidence of {min_confidence:.3f}: precision {}, coverage {coverage:.2%}"
    print(line.format(precision, **report))
