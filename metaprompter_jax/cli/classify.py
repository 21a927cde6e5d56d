"""The `demo`, `fit`, `predict` and `evaluate` commands.

Each imports the estimators only when it runs, so that a wrong flag is reported at once.
"""

import importlib.resources
import sys
from typing import Any

import metaprompter_jax
from metaprompter_jax.cli.flags import Flags
from metaprompter_jax.cli.output import print_json, print_table
from metaprompter_jax.data.columns import Columns
from metaprompter_jax.errors import InputError
from metaprompter_jax.settings import FileFormat


def demo(model: str | None = None) -> None:
    from metaprompter_jax.data.labelled import read_examples

    folder = importlib.resources.files("metaprompter_jax") / "demo"
    train, test = (read_examples(str(folder / f"{name}.csv"))[0] for name in ("train", "test"))
    print(f"Fitting on {len(train.texts)} model-written messages in {len(train.classes)} classes.")
    classifier = metaprompter_jax.FewShotClassifier(method="metaprompter", model=model)
    probabilities = classifier.fit(train.texts, train.labels).predict_proba(test.texts)
    predicted = classifier.classes_[probabilities.argmax(axis=1)]
    rows = zip(test.texts, test.labels, predicted, probabilities.max(axis=1), strict=True)
    print_table(["new text", "label", "prediction", "confidence"], rows)
    print(f"{sum(predicted == test.labels)} of {len(predicted)} are right.")
    print("For your own data: metaprompter fit --train=FILE --output=FOLDER")


def fit_flags(flags: Flags) -> None:
    flags.add(
        "train", "A CSV, TSV, JSON, JSON Lines, Parquet or xlsx file.", required=True, exists=True
    )
    flags.add("output", "The folder to save the classifier in.", required=True)
    flags.add("task", "text, or wic: does a word mean the same in two sentences? Default: text")
    flags.add(
        "method",
        "auto, metaprompter, repverb, similarity, warp, protoverb or module:Name. Default: auto",
    )
    flags.add(
        "similarity",
        "cosine, pruned_cosine or spearman; for wic, also auto. Default: cosine, and auto for wic",
    )
    flags.add("pool", "A folder from meta-train. It sets the model and template.", exists=True)
    flags.add_model("bert-base-uncased, and roberta-base for wic")
    flags.add("language", "english or multilingual: chooses the default model.")
    flags.add("template", "Has {text}, {mask} and, optionally, {text_pair} and {prompt}.")
    flags.add_label_words()
    flags.add("max_length", "Tokens kept of each text. Default: 220", int)
    flags.add("seed", "Fixes a fresh pool's starting values. Default: 0", int)
    flags.add("include_models", "Copy the model into the folder, for use offline.", bool)
    flags.add_file_format()


def fit(
    train: str, output: str, task: str = "text", include_models: bool = False, **options: Any
) -> None:
    from metaprompter_jax import storage

    if task not in ("text", "wic"):
        raise InputError(f"--task must be 'text' or 'wic', not {task!r}.")
    storage.check_target(output, "classifier")
    from metaprompter_jax.estimators.files import fit_file

    columns, form = Columns.take(options), FileFormat.take(options)
    classifier = _estimator(task)()
    if unusable := [name for name in options if name not in classifier.get_params()]:
        raise InputError(f"--task={task} cannot use --{unusable[0]}.")
    classifier.set_params(**options)
    sizes = fit_file(classifier, train, columns, form)
    classifier.save(output, include_models)
    print_table(["label", "texts"], sizes.items())
    counts = f"{sum(sizes.values())} texts in {len(sizes)} classes"
    print(f"Fitted {classifier.method_} on {counts}. Saved to {output}")


def predict_flags(flags: Flags) -> None:
    _classifier_flags(flags)
    flags.add("input", "A table, or one text on each line. Default: standard input.", exists=True)
    flags.add("output", "A csv, tsv, json, jsonl or xlsx file. Default: CSV on standard output.")
    flags.add("min_confidence", "Leave the prediction empty below this probability.", float)
    flags.add("explain", "For wic: add the similarity, and the word's substitutes.", bool)
    flags.add_file_format(labelled=False)


def predict(
    classifier: str,
    input: str = "-",
    output: str | None = None,
    model: str | None = None,
    min_confidence: float | None = None,
    explain: bool = False,
    **options: Any,
) -> None:
    from metaprompter_jax.data.writers import check_output

    check_output(output)
    if input == "-" and sys.stdin.isatty():
        raise InputError("Give --input=FILE, or pipe texts to standard input.")
    from metaprompter_jax.estimators.files import predict_file

    loaded = _load(classifier, model)
    columns, form = Columns.take(options), FileFormat.take(options)
    predict_file(loaded, input, output, columns, form, min_confidence, explain)


def evaluate_flags(flags: Flags) -> None:
    _classifier_flags(flags)
    flags.add("input", "A labelled file.", required=True, exists=True)
    flags.add("json", "Print one JSON object.", bool)
    flags.add_file_format()


def evaluate(
    classifier: str, input: str, model: str | None = None, json: bool = False, **options: Any
) -> None:
    from metaprompter_jax.estimators.files import evaluate_file

    loaded = _load(classifier, model)
    report = evaluate_file(loaded, input, Columns.take(options), FileFormat.take(options))
    if json:
        print_json(report)
        return
    print("Accuracy {accuracy:.2%}, macro-F1 {macro_f1:.3f}, on {texts} texts".format(**report))
    print_table(list(report["classes"][0]), (list(row.values()) for row in report["classes"]))


def _estimator(task: str) -> Any:
    if task == "wic":
        return metaprompter_jax.WordInContextClassifier
    return metaprompter_jax.FewShotClassifier


def _load(folder: str, model: str | None) -> Any:
    from metaprompter_jax.estimators.saving import saved_task

    return _estimator(saved_task(folder)).load(folder, model)


def _classifier_flags(flags: Flags) -> None:
    flags.add("classifier", "A folder from fit.", required=True, exists=True)
    flags.add("model", "Where the classifier's model is now, if it has moved.")
