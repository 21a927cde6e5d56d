"""The `label` command. The page works before JAX is imported."""

import contextlib
import functools
import math
import os
import sys
from typing import Any

from metaprompter_jax.cli.flags import Flags, split_labels
from metaprompter_jax.errors import InputError, require_extra
from metaprompter_jax.escaping import printable
from metaprompter_jax.interrupts import Terminated
from metaprompter_jax.settings.classifier import MODEL_ROLES, Arguments
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.storage import folders
from metaprompter_jax.storage.outputs import check_distinct, check_outside
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.text.language import with_language

PORT = 8001
# A request needs the interpreter back after each call to the system. At the usual 5 ms a turn,
# a busy worker would delay it by tenths of a second.
_SECONDS_A_TURN = 0.0005


def label_flags(flags: Flags) -> None:
    flags.add("input", "The texts. Any labels in it count as examples.", required=True, exists=True)
    flags.add(
        "output", "The .csv, .tsv or .jsonl file for the labels, to start or resume.", required=True
    )
    flags.add("save_to", "The classifier's folder. Default: NAME_classifier for --output=NAME.csv")
    flags.add("save_only", "Save the classifier as the page would, and serve no page.", bool)
    flags.add("port", f"0 picks a free one. Default: {PORT}", int)
    flags.add("labels", "Class names between commas, to start with. The page can add more.")
    flags.add("other_label", 'The label for "none of these". Default: other')
    flags.add_arguments("preset", "language", *MODEL_ROLES, "max_length", "clean")
    flags.add_file_format(tags=True)


def label(
    input: str,
    output: str,
    save_to: str | None = None,
    save_only: bool = False,
    port: int = PORT,
    labels: str = "",
    other_label: str | None = None,
    **options: Any,
) -> None:
    require_extra("serve", "fastapi", "uvicorn")
    from metaprompter_jax.labelling.access import job_token
    from metaprompter_jax.labelling.command import saving_command
    from metaprompter_jax.labelling.pile import check_name, read_pile
    from metaprompter_jax.labelling.routes import Page
    from metaprompter_jax.labelling.saver import check_saveable, report_saved
    from metaprompter_jax.labelling.store import check_labels_file, open_store
    from metaprompter_jax.serving.process import SECONDS_TO_FINISH, listen, run

    given = {"input": input, "output": output, "save_to": save_to, "other_label": other_label}
    given |= options
    columns, form = Columns.take(options), FileFormat.take(options)
    arguments = Arguments(**options)
    classes = split_labels(" ".join(labels.split()))
    for name in classes:
        check_name(name, "--labels: ")
    if other_label is not None:
        check_name(other_label := other_label.strip(), "--other_label: ")
    check_labels_file(output)
    folder = os.path.expanduser(save_to or f"{os.path.splitext(output)[0]}_classifier")
    _check_places(input, output, folder, options)
    pile = read_pile(input, columns, form)
    arguments = with_language(arguments, [item.text for item in pile.items.values()])
    if arguments.language == "multilingual":
        given["language"] = arguments.language

    if save_only:
        from metaprompter_jax.labelling.learner import final_classifier

        with open_store(output, pile, other_label, classes) as store:
            check_saveable(store, store.labels, folder)
            final_classifier(store, store.labels, arguments).save(folder)
        return report_saved(store.labels, folder)
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(listen(port=port))
        store = stack.enter_context(open_store(output, pile, other_label, classes))
        token = job_token(output)
        command = functools.partial(saving_command, store, folder, given)
        page = Page(store, arguments, folder, token=token, command=command)
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SECONDS_A_TURN)

        def work() -> None:
            print("Open that address in a browser. Ctrl-C stops, and loses no label.", flush=True)
            page.worker.run()

        try:
            run(page.app, listener, work, path=f"/?token={token}")
        finally:
            _print_summary(len(store.labels), output, command())
            # Whoever pressed Ctrl-C is there to press it again.
            is_unattended = isinstance(sys.exception(), Terminated)
            page.saver.finish(SECONDS_TO_FINISH if is_unattended else math.inf)


def _check_places(input: str, output: str, folder: str, options: dict[str, Any]) -> None:
    folders.check_target(folder, "classifier")
    inputs = {f"--{role}": os.path.expanduser(options.get(role, "")) for role in MODEL_ROLES}
    inputs["--input"] = input
    outputs = {"--output": output, "--save_to": folder}
    check_distinct(outputs, inputs)
    check_outside(outputs, inputs)
    if os.path.realpath(folder) == os.path.dirname(os.path.realpath(output)):
        raise InputError("--save_to needs a folder of its own, not the one that holds --output.")


def _print_summary(count: int, output: str, command: str) -> None:
    if count:
        labels = f"{count:,} label{'s' * (count != 1)}"
        print(printable(f"{output} has {labels}. To make a classifier from it, run:"))
        print(printable(f"  {command}"))
