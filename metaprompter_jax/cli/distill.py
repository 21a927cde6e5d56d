"""The `distill` command."""

from typing import Any

from metaprompter_jax.cli.flags import Flags
from metaprompter_jax.cli.inputs import load_saved, read_texts, saved_outline
from metaprompter_jax.cli.output import print_json, printable
from metaprompter_jax.errors import InputError, check_choice
from metaprompter_jax.settings.classifier import STUDENTS
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.storage import folders
from metaprompter_jax.tables.columns import Columns


def distill_flags(flags: Flags) -> None:
    flags.add_classifier("fit")
    flags.add("input", "Unlabelled texts, as for predict.", required=True, exists=True)
    flags.add("output", "The folder to save the student in.", required=True)
    flags.add("size", "small, a MiniLM-sized encoder, or tiny, no transformer. Default: small")
    flags.add("student_model", "The sentence encoder that the student starts from.")
    flags.add("include_models", "Copy that model into the folder, for use offline.", bool)
    flags.add("json", "Print the report as one JSON object.", bool)
    flags.add_file_format(labelled=False)


def distill(
    classifier: str,
    input: str,
    output: str,
    size: str = "small",
    student_model: str | None = None,
    include_models: bool = False,
    json: bool = False,
    **options: Any,
) -> None:
    check_choice("--size", size, STUDENTS)
    folders.check_target(output, "classifier")
    columns, form = Columns.take(options), FileFormat.take(options)
    outline = saved_outline(classifier, options, {"--output": output, "Standard output": "-"})
    if outline.task != "text":
        raise InputError("distill needs a classifier of texts, not one for Word-in-Context.")
    texts = read_texts(input, columns, form, outline)
    student = load_saved(classifier, options).distill(texts, size, student_model)
    student.save(output, include_models)
    if json:
        print_json(student.report_)
        return
    report = student.report_
    done = " and pruning" * report["pruned"]
    print(
        "Taught a {student} student on {taught:,} texts{}.\n"
        "On {checked} others it agrees with its teacher {agreement:.1%} of the time (95% interval: "
        "{interval[0]:.0%} to {interval[1]:.0%}), at {texts_per_second:,.0f} texts a "
        "second.".format(f", with fine-tuning{done}" * report["fine_tuned"], **report)
    )
    if worst := report["worst_class"]:
        line = "Its worst class is {label!r}: it agrees on {agreement:.0%} of {checked}."
        print(printable(line.format(**worst)))
    if student.min_confidence_:
        print(f"It answers from a confidence of {student.min_confidence_:.3f}.")
    print(f"Saved to {output}")
