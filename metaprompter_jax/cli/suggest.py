"""The `suggest` command."""

import dataclasses
import os
import warnings
from typing import Any

import metaprompter_jax
from metaprompter_jax.cli.flags import VERBALIZER, Flags
from metaprompter_jax.cli.inputs import load_saved, saved_outline
from metaprompter_jax.data.examples import as_string, check_count
from metaprompter_jax.errors import InputError, Notice
from metaprompter_jax.settings.classifier import MODEL_ROLES, Arguments
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.storage.locations import enable_compilation_cache
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.reader import open_table
from metaprompter_jax.tables.writers import check_output, write_table
from metaprompter_jax.text.language import with_language


def suggest_flags(flags: Flags) -> None:
    flags.add(
        "input", "The texts. Rows that have a label are passed over.", required=True, exists=True
    )
    flags.add("count", "How many rows to choose, up to 5,000. Default: 20", int)
    flags.add("output", "A new file for them, as for predict. Default: CSV on standard output.")
    flags.add("classifier", "A folder from fit, for choosing what it still lacks.", exists=True)
    flags.add_arguments(
        "preset", "language", "max_length", "clean", prefix="Without --classifier: "
    )
    flags.add("sentence_model", "The sentence encoder, or where the classifier's is now.")
    flags.add("model", "Where the classifier's masked model is now, if it has moved.")
    flags.add("second_sentence_model", "The same for its second sentence encoder.")
    flags.add("entailment_model", "The same for its entailment model.")
    flags.add("verbalizer", VERBALIZER)
    flags.add_file_format(tags=True)


def suggest(
    input: str,
    count: int = 20,
    output: str | None = None,
    classifier: str | None = None,
    **options: Any,
) -> None:
    from metaprompter_jax.labelling.pile import read_pile

    check_count(count, "--count")
    check_output(output)
    columns, form, earlier = Columns.take(options), FileFormat.take(options), None
    if classifier:
        if stray := set(options) - {*MODEL_ROLES, "verbalizer"}:
            raise InputError(f"--{min(stray)} cannot change a saved classifier.")
        outline = saved_outline(classifier, options, {"--output": output, "Standard output": "-"})
        if outline.task != "text":
            raise InputError("suggest needs a classifier of texts, not one for Word-in-Context.")
        earlier = outline.columns
    elif "verbalizer" in options:
        raise InputError("--verbalizer needs --classifier.")
    else:
        Arguments(**options)  # Refuses a bad value before the file is read.
    pile = read_pile(input, columns, form, earlier)
    if output and os.path.isfile(output) and os.path.getsize(output):
        _check_untouched(output, pile)
    free = [item for key, item in pile.items.items() if key not in pile.labels]
    chooser = load_saved(classifier, options) if classifier else _from_labels_in(pile, options)
    rows = chooser.suggest([item.text for item in free], count)
    write_table(output, pile.names, ([*free[row].cells, ""] for row in rows))
    if output:
        print(f"Wrote {len(rows):,} rows to {output}. Fill in its column {pile.names[-1]!r}.")


def _check_untouched(output: str, pile: Any) -> None:
    """Refuses to replace anything but a round of suggestions in which nobody has written."""
    copied = {item.text: item.cells for item in pile.items.values()}
    advice = "which would be lost. Choose another --output."
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Notice),
            open_table(output, FileFormat(), pile.written) as table,
        ):
            is_untouched = list(table.header.names) == pile.names and all(
                list(map(as_string, row[1]))
                == [*map(as_string, copied.get(table.text(row, pile.written), row[1][:-1])), ""]
                for row in table
            )
    except InputError as error:
        raise InputError(f"{output} exists, and may have labels, {advice}") from error
    if not is_untouched:
        raise InputError(f"{output} has labels or other data, {advice}")


def _from_labels_in(pile: Any, options: dict[str, Any]) -> Any:
    """Fits a chooser to the pile's labels. It needs no model but the first sentence encoder."""
    enable_compilation_cache()
    arguments = dataclasses.replace(
        Arguments(**options), model="none", second_sentence_model="none", entailment_model="none"
    )
    arguments = with_language(arguments, [item.text for item in pile.items.values()])
    chooser = metaprompter_jax.FewShotClassifier(**vars(arguments))
    tags = list(pile.labels.values())
    if len(set(tags)) > 1:
        labels = [row[0] if set(map(len, tags)) == {1} else set(row) for row in tags]
        with warnings.catch_warnings(action="ignore", category=Notice):
            chooser.fit([pile.items[key].text for key in pile.labels], labels)
    return chooser
