"""The `fit` command. It imports JAX late, to report a wrong flag or a bad file at once."""

import dataclasses
import os
from typing import Any

from metaprompter_jax.cli.flags import LABEL_WORDS, VERBALIZER, Flags, split_labels
from metaprompter_jax.cli.inputs import load_saved, read_texts, saved_outline
from metaprompter_jax.cli.output import print_json, print_table
from metaprompter_jax.data.examples import MAX_FIT_ROWS, as_examples, check_trainable
from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.escaping import printable
from metaprompter_jax.estimators.outline import TASKS, Outline, check_two_labels
from metaprompter_jax.settings.classifier import (
    MODEL_ROLES,
    Arguments,
    as_label_words,
    check_precision,
)
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.storage import folders
from metaprompter_jax.storage.locations import enable_compilation_cache
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.labelled import LabelledFile, read_labelled

# Of the confused pairs and the doubtful examples. --json has them all.
_MOST_SHOWN = 5
_VERDICTS = {
    "needed": "More labels are needed",
    "helps": "More labels would help",
    "little_gain": "More labels would gain little",
}


def fit_flags(flags: Flags) -> None:
    flags.add(
        "train", "A labelled file, or a folder that has a folder for each class.", exists=True
    )
    flags.add("output", "The folder to save the classifier in.", required=True)
    flags.add("labels", "With no --train: class names between commas, for zero-shot prediction.")
    flags.add(
        "classifier",
        "A folder from fit, for --train or --forget to change.",
        exists=True,
        updates=True,
    )
    flags.add("relabel", "With --classifier: rows replace examples that have the same text.", bool)
    flags.add("forget", "With --classifier: a file of the texts to remove.", exists=True)
    flags.add("unlabelled", "Texts with no labels, as for predict, to learn from too.", exists=True)
    flags.add("skip_unlabelled", "Rows of --train that have no label are such texts.", bool)
    flags.add(
        "task",
        "text, or wic: does a word mean the same in two sentences? wic has --method=similarity "
        "and --similarity=auto by default, and the methods from pet on. Default: text",
    )
    flags.add_arguments(*(name for name in Arguments.__dataclass_fields__ if name != "label_words"))
    flags.add("label_words", f"{LABEL_WORDS} With --labels or --classifier, a description will do.")
    flags.add("verbalizer", VERBALIZER)
    flags.add("include_models", "Copy the models into the folder, for use offline.", bool)
    flags.add("json", "Print the report as one JSON object.", bool)
    flags.add("weight_column", "The column that says how much each example counts: 0 or more.")
    flags.add_file_format(tags=True)


def fit(
    output: str,
    train: str | None = None,
    labels: str | None = None,
    classifier: str | None = None,
    include_models: bool = False,
    json: bool = False,
    relabel: bool = False,
    forget: str | None = None,
    weight_column: str | None = None,
    unlabelled: str | None = None,
    skip_unlabelled: bool = False,
    **options: Any,
) -> None:
    if forget and not classifier:
        raise InputError("--forget needs --classifier, whose texts it removes.")
    if options.get("precision") == 0 and classifier:
        options["precision"] = None
    if options.get("precision") is not None:
        check_precision(options["precision"])
    if not (train or forget or ("precision" in options if classifier else labels)):
        raise InputError(f"--train is required, or else --{'forget' if classifier else 'labels'}.")
    if classifier and not train and (labels or relabel or "label_words" in options):
        alone = "forget" if forget else "precision"
        raise InputError(f"--{alone} alone cannot use --labels, --relabel or --label_words.")
    if relabel and not classifier:
        raise InputError("--relabel needs --classifier, whose examples it corrects.")
    if weight_column is not None and not train:
        raise InputError("--weight_column needs --train, whose examples it weighs.")
    if (unlabelled or skip_unlabelled) and not train:
        raise InputError(f"--{'skip_' * skip_unlabelled}unlabelled needs --train.")
    if train and labels:
        raise InputError("--labels is for classes with no examples. It cannot go with --train.")
    if (task := options.get("task", "text")) not in TASKS:
        raise InputError(f"--task must be 'text' or 'wic', not {task!r}.")
    if (labels or classifier) and isinstance(words := options.get("label_words"), dict):
        options["label_words"] = as_label_words(words)
    folders.check_target(output, "classifier")
    columns, form = Columns.take(options), FileFormat.take(options)
    may_tag = task == "text" and options.get("method", "auto") == "auto" and "pool" not in options
    outline = Outline(task, has_tags=None if may_tag else False)
    if classifier:
        is_in_place = os.path.realpath(output) == os.path.realpath(classifier)
        outline = saved_outline(classifier, options, {} if is_in_place else {"--output": output})
    for name, value in (("forget", forget), ("labels", labels), ("weight_column", weight_column)):
        if value and outline.task == "wic":
            raise InputError(f"--task=wic cannot use --{name}.")
    file, pile = None, []
    forgotten = read_texts(forget, columns, form, outline) if forget else []
    if train:
        file = read_labelled(
            train,
            columns,
            form,
            outline.expected,
            MAX_FIT_ROWS,
            read=outline.read_input,
            weight_column=weight_column,
            tags=outline.has_tags,
            skip_unlabelled=skip_unlabelled,
        )
        _check_examples(file, outline.task, options.get("other_label"), is_first=not classifier)
        if unlabelled:
            like_train = dataclasses.replace(outline, columns=file.columns)
            pile = read_texts(unlabelled, columns, form, like_train)
    from metaprompter_jax.auto.classifier import FittedAuto
    from metaprompter_jax.estimators.files import add_file, fit_file

    count, sizes, done = 0, dict[Any, int](), []
    if classifier:
        fitted = load_saved(classifier, options)
        action = "Removing examples" if forget else "Adding examples" if train else "--precision"
        earlier = fitted.fitted_with(FittedAuto, action).examples.texts
        done = _removals(earlier, forgotten) if forget else []
        _change(fitted, options)
        if file:
            count, sizes = add_file(fitted, file, pile, relabel, forget=forgotten)
        elif forgotten:
            fitted.forget(forgotten)
        if "precision" in options:
            fitted.set_precision(options["precision"])
    elif file:
        count, sizes = fit_file(fitted := _new(options), file, pile)
    else:
        fitted = _zero_shot(_new(options), labels or "", columns.label_separator)
        sizes = dict.fromkeys(fitted.classes_, 0)
    fitted.save(output, include_models or outline.holds_models)
    if json:
        threshold = fitted.min_confidence_
        print_json(fitted.report_ | ({} if threshold is None else {"min_confidence": threshold}))
        return
    _print_fit(fitted, sizes)
    if count or sizes:
        tags = f"with {len(sizes)} tag{'s' * (len(sizes) != 1)}"
        classes = tags if fitted.tag_form_ else f"in {len(sizes)} classes"
        more = " more" if classifier else ""
        done.append(f"Fitted {fitted.method_} on {count}{more} texts {classes}.")
    print(*done, f"Saved to {output}")


def _check_examples(file: LabelledFile, task: str, other: str | None, is_first: bool) -> None:
    """Makes the classifier's own checks of the examples, without waiting for JAX."""
    labels = [tag for tags in file.labels for tag in tags] if file.tagged else file.labels
    if task == "wic":
        check_two_labels(sorted(set(labels)))
    elif not file.tagged:
        as_examples(file.inputs, labels)
    if is_first:
        check_trainable([*labels, *filter(None, [other])], len(file.inputs), file.tagged)


def _removals(examples: list[Any], forgotten: list[Any]) -> list[str]:
    """Returns the sentences that say what --forget removes."""
    from metaprompter_jax.auto.repeats import wording

    earlier, gone = list(map(wording, examples)), set(map(wording, forgotten))
    removed, unlabelled = sum(text in gone for text in earlier), len(gone.difference(earlier))
    sentences = [f"Removed {removed} example{'s' * (removed != 1)}."]
    return [*sentences, f"Unlabelled texts forgotten: {unlabelled:,}."] if unlabelled else sentences


def _new(options: dict[str, Any]) -> Any:
    """Returns the unfitted classifier that the flags describe."""
    from metaprompter_jax.estimators.loading import ESTIMATORS
    from metaprompter_jax.estimators.registry import method_choices
    from metaprompter_jax.features.verbalizer_factory import import_verbalizer

    enable_compilation_cache()
    if "verbalizer" in options and "pool" not in options:
        raise InputError("--verbalizer needs --pool or --classifier. For a new one, give --method.")
    import_verbalizer(options.pop("verbalizer", None))
    task = options.pop("task", "text")
    method, choices = options.get("method", "similarity"), method_choices(task)
    if task == "wic" and method not in choices:
        raise InputError(f"--task=wic cannot use --method={method}. It has {listed(choices)}.")
    classifier = ESTIMATORS[task]()
    if unusable := [name for name in options if name not in classifier.get_params()]:
        raise InputError(f"--task={task} cannot use --{unusable[0]}.")
    return classifier.set_params(**options)


def _zero_shot(unfitted: Any, labels: str, separator: str | None) -> Any:
    names = split_labels(labels)
    fitted = unfitted.from_labels(names, tags=bool(separator), **unfitted.get_params())
    return fitted.remember_columns(Columns(label_separator=separator)) if separator else fitted


def _change(classifier: Any, options: dict[str, Any]) -> None:
    """Sets the few arguments that a saved classifier may be given anew."""
    if stray := options.keys() - {"precision", "label_words"}:
        raise InputError(f"--{min(stray)} cannot change a saved classifier.")
    if "precision" in options:  # The old promise must not stand in the way of the new one.
        classifier.set_precision(None)
    if words := options.get("label_words"):
        classifier.set_params(label_words={**(classifier.label_words or {}), **words})


def _print_fit(classifier: Any, sizes: dict[Any, int]) -> None:
    report, threshold = classifier.report_, classifier.min_confidence_
    if "views" in report:
        _print_auto_report(report)
    else:
        print_table(["label", "texts"], sizes.items())
    if triggers := report.get("triggers"):
        words = (" ".join(filter(None, row)) for row in report["label_words"])
        print_table(["label", "label words"], zip(classifier.classes_, words, strict=True))
        print(printable(f"Triggers: {' '.join(word or '{mask}' for word in triggers)}"))
    if threshold is not None:
        precision = classifier.keeps_promise and classifier.precision
        promise = f"For a precision of {100 * precision:.4g}%" if precision else "As before"
        print(f"{promise}, predict answers from a confidence of {threshold:.3f}.")
    if "views" in report and report["texts"]:
        print("The folder holds the texts of its labelled examples, and no others.")


def _advice(
    more_labels: str, expected_gain: float | None, classes: list[Any], unseen_share: float | None
) -> str:
    """Puts the report's advice in one sentence."""
    sentence = _VERDICTS[more_labels]
    if classes and more_labels != "little_gain":
        sentence += f", above all for {listed(classes)}"
    if expected_gain is not None:
        sentence += f": twice as many should add about {100 * expected_gain:.1f} points of accuracy"
    if unseen_share is not None and unseen_share >= 0.01:
        sentence += f"; about {unseen_share:.0%} of texts may be of classes that have no example"
    return f"{sentence}."


def _print_auto_report(report: dict[str, Any]) -> None:
    names = ["label", "texts", *["precision"] * ("tag_threshold" in report), "recall"]
    print_table(names, ([row[name] for name in names] for row in report["classes"]))
    if report["no_estimate"]:
        print(printable(f"Accuracy cannot be estimated. {report['no_estimate']}"))
    elif "tag_threshold" in report:
        print(
            "Estimated micro-F1: {micro_f1:.2f} (95% interval: {f1_interval[0]:.2f} to "
            "{f1_interval[1]:.2f}), from leaving out each of {checked} examples.\n"
            "Macro-F1: {macro_f1:.2f}. A tag is given from a probability of "
            "{tag_threshold:.2f}.".format(**report)
        )
    else:
        print(
            "Estimated accuracy: {estimated_accuracy:.0%} (95% interval: {interval[0]:.0%} to "
            "{interval[1]:.0%}), from leaving out each of {checked} examples.\n"
            "With every class counting equally: {balanced_accuracy:.0%}.".format(**report)
        )
    if report["texts"] and "advice" in report:
        print(printable(_advice(**report["advice"])))
    if report.get("unlabelled"):
        used = "Learned from" if report["pile_is_used"] else "Gained nothing from"
        aim = " The figures are for texts like those." * ("traffic" in report)
        print(f"{used} {report['unlabelled']:,} unlabelled texts.{aim}")
    views = (view.values() for view in report["views"] if view["weight"] > 0)
    print_table(["way of reading a text", "weight", "accuracy alone"], views)
    for role in MODEL_ROLES:
        if (model := report.get(role)) and not report[f"{role}_is_used"]:
            print(printable(f"Predictions do without {model}: it would not pay for its time."))
    if confused := report["confused"][:_MOST_SHOWN]:
        print_table(["confused label", "taken for", "texts"], (row.values() for row in confused))
    if suspects := report["mislabelled"][:_MOST_SHOWN]:
        rows = (
            [
                row.get("place") or "added earlier",
                f"{row['text']!s:.100}",
                row["label"],
                row["looks_like"],
            ]
            for row in suspects
        )
        print_table(["where", "perhaps mislabelled", "label", "looks like"], rows)
