"""The `fit` command. It imports JAX late, to report a wrong flag or a bad file at once."""

import csv
import os
from dataclasses import replace
from typing import Any

from metaprompter_jax.cli.classify import VERBALIZER, load
from metaprompter_jax.cli.flags import Flags
from metaprompter_jax.cli.output import print_json, print_table
from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.escaping import printable
from metaprompter_jax.settings.classifier import MODEL_ROLES, check_precision
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.storage.locations import enable_compilation_cache
from metaprompter_jax.storage.outputs import check_outside
from metaprompter_jax.tables.columns import Columns

_MOST_SHOWN = 5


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
    flags.add("preset", "accurate, or fast for smaller models. Default: accurate")
    flags.add(
        "clean", "Strip HTML markup and quoted replies, in predictions too. Default: on", bool
    )
    flags.add("task", "text, or wic: does a word mean the same in two sentences? Default: text")
    flags.add(
        "method",
        "auto, metaprompter, repverb, similarity, warp, protoverb or module:Name; and, for wic "
        "too, pet, p_tuning, autoprompt, in_context or finetune. "
        "Default: auto, or similarity for wic",
    )
    flags.add(
        "similarity",
        "cosine, pruned_cosine or spearman; for wic, also auto. Default: cosine, and auto for wic",
    )
    flags.add("pool", "A folder from meta-train. It sets the model and template.", exists=True)
    flags.add("verbalizer", VERBALIZER)
    flags.add_model(
        "bert-base-uncased for the methods from metaprompter to module:Name, gpt2 for in_context, "
        "and otherwise, as for wic, roberta-base. With --model=none, auto does without"
    )
    flags.add("sentence_model", "auto's sentence encoder. Default: all-mpnet-base-v2")
    flags.add(
        "second_sentence_model",
        "Another for auto to try, or none. Default: e5-base-v2, beside the default",
    )
    flags.add("language", "english or multilingual default models. Default: as the examples are")
    flags.add("template", "Has {text}, {mask} and, optionally, {text_pair} and {prompt}.")
    flags.add_label_words(" With --labels or --classifier, a label may have a description instead.")
    flags.add("max_length", "Tokens kept of a text. Default: 128 to 256, by the method.", int)
    flags.add("seed", "Fixes all that is random, such as a fresh pool's values. Default: 0", int)
    flags.add("steps", "Of fine-tuning, or autoprompt's rounds. Default: by the examples.", int)
    flags.add("learning_rate", "Of fine-tuning. Default: 3e-5 for a base-sized model.", float)
    flags.add("batch_size", "Texts in a step or a round. Default: by the examples.", int)
    flags.add("ensemble_size", "Models that pet tunes. Default: one for each template.", int)
    flags.add("distill_steps", "Steps that pet takes on unlabelled texts. Default: up to 250", int)
    flags.add("candidates", "Words that autoprompt tries in a round. Default: 10", int)
    flags.add("dtype", "float32, or bfloat16, which is faster on a GPU or TPU. Default: float32")
    flags.add("include_models", "Copy the models into the folder, for use offline.", bool)
    flags.add("json", "Print the report as one JSON object.", bool)
    flags.add("weight_column", "The column that says how much each example counts: 0 or more.")
    flags.add("other_label", 'The label that means "none of these".')
    flags.add("precision", "Save a threshold for this share of right answers, such as 0.95", float)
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
    from metaprompter_jax.cli.inputs import Outline, read_texts, read_training
    from metaprompter_jax.storage import folders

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
    if options.get("task", "text") not in ("text", "wic"):
        raise InputError(f"--task must be 'text' or 'wic', not {options['task']!r}.")
    if (labels or classifier) and isinstance(words := options.get("label_words"), dict):
        # A string describes a class, as it does for from_labels.
        options["label_words"] = {x: [w] if isinstance(w, str) else w for x, w in words.items()}
    folders.check_target(output, "classifier")
    columns, form = Columns.take(options), FileFormat.take(options)
    task = options.get("task", "text")
    may_tag = task == "text" and options.get("method", "auto") == "auto" and "pool" not in options
    outline = Outline(task, tags=None if may_tag else False)
    if classifier:
        outline = Outline.saved(classifier, options)
        if os.path.realpath(output) != os.path.realpath(classifier):
            check_outside({"--output": output}, outline.models)
    for name, value in (("forget", forget), ("labels", labels), ("weight_column", weight_column)):
        if value and outline.task == "wic":
            raise InputError(f"--task=wic cannot use --{name}.")
    file, pile = None, []
    gone = read_texts(forget, columns, form, outline) if forget else []
    if train:
        file = read_training(
            train,
            columns,
            form,
            outline,
            adding=bool(classifier),
            weight_column=weight_column,
            other=options.get("other_label"),
            skip_unlabelled=skip_unlabelled,
        )
        if unlabelled:
            pile = read_texts(unlabelled, columns, form, replace(outline, columns=file.columns))
    from metaprompter_jax.auto.classifier import FittedAuto
    from metaprompter_jax.auto.repeats import wording
    from metaprompter_jax.estimators.files import add_file, fit_file

    count, sizes, removed, others = 0, dict[Any, int](), 0, set(map(wording, gone))
    if classifier:
        fitted = load(classifier, options)
        action = "Removing examples" if gone else "Adding examples" if train else "--precision"
        earlier = list(map(wording, fitted.fitted_with(FittedAuto, action).examples.texts))
        removed, others = sum(text in others for text in earlier), others.difference(earlier)
        _change(fitted, options)
        if file:
            count, sizes = add_file(fitted, file, pile, relabel, forget=gone)
        elif gone:
            fitted.forget(gone)
        if "precision" in options:
            fitted.set_precision(options["precision"])
    elif file:
        count, sizes = fit_file(fitted := _new(options), file, pile)
    else:
        fitted = _zero_shot(_new(options), labels or "", columns.label_separator)
        sizes = dict.fromkeys(fitted.classes_, 0)
    fitted.save(output, include_models or outline.holds_models)
    least = fitted.min_confidence_
    if json:
        print_json(fitted.report_ | ({} if least is None else {"min_confidence": least}))
        return
    if "views" in fitted.report_:
        _print_report(fitted.report_)
    else:
        print_table(["label", "texts"], sizes.items())
    if triggers := fitted.report_.get("triggers"):
        words = (" ".join(filter(None, row)) for row in fitted.report_["label_words"])
        print_table(["label", "label words"], zip(fitted.classes_, words, strict=True))
        print(printable(f"Triggers: {' '.join(word or '{mask}' for word in triggers)}"))
    if least is not None:
        precision = fitted.keeps_promise and fitted.precision
        promise = f"For a precision of {100 * precision:.4g}%" if precision else "As before"
        print(f"{promise}, predict answers from a confidence of {least:.3f}.")
    classes = (
        f"with {len(sizes)} tag{'s' * (len(sizes) != 1)}"
        if fitted.tag_form_
        else f"in {len(sizes)} classes"
    )
    counts = f"{count}{' more' * bool(classifier)} texts {classes}"
    done = [f"Removed {removed} example{'s' * (removed != 1)}."] if forget else []
    done += [f"Unlabelled texts forgotten: {len(others):,}."] if others else []
    done += [f"Fitted {fitted.method_} on {counts}."] if count or sizes else []
    if "views" in fitted.report_ and fitted.report_["texts"]:
        print("The folder holds the texts of its labelled examples, and no others.")
    print(*done, f"Saved to {output}")


def _new(options: dict[str, Any]) -> Any:
    from metaprompter_jax.estimators.loading import ESTIMATORS
    from metaprompter_jax.estimators.registry import method_choices
    from metaprompter_jax.features.recipes import import_verbalizer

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
    names = [name.strip() for name in next(csv.reader([labels], skipinitialspace=True))]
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


def _print_report(report: dict[str, Any]) -> None:
    names = ["label", "texts", *["precision"] * ("tag_threshold" in report), "recall"]
    rows: Any = ([row[name] for name in names] for row in report["classes"])
    print_table(names, rows)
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
    if report.get("unlabelled"):
        used = "Learned from" if report["pile_is_used"] else "Gained nothing from"
        print(f"{used} {report['unlabelled']:,} unlabelled texts.")
    rows = (view.values() for view in report["views"] if view["weight"] > 0)
    print_table(["way of reading a text", "weight", "accuracy alone"], rows)
    for role in MODEL_ROLES:
        if report.get(role) and not report[f"{role}_is_used"]:
            print(
                printable(f"Predictions do without {report[role]}: it would not pay for its time.")
            )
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
