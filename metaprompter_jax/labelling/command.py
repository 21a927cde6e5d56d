"""Writes the command that makes the same classifier as the page's Save does."""

import shlex
from collections.abc import Mapping
from typing import Any

from metaprompter_jax.labelling.store import Store
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.settings.files import FileFormat


def saving_command(store: Store, folder: str, options: Mapping[str, Any]) -> str:
    """Gives a `fit` command, or one of `label` where `fit` would misread the input or the labels.

    `options` are the flags that `label` was given. Those of `fit` apply to both of its files.
    """
    labels, separator = store.labels, store.pile.columns.label_separator
    columns, form = store.pile.column_flags(), FileFormat.take(dict(options))
    would_split = separator and any(separator in name for name in store.counts(labels))
    if columns is None or form != FileFormat() or options["input"] == "-" or would_split:
        return shlex.join(["metaprompter", "label", *_flags(options), "--save_only"])
    fit = {"train": store.path, "unlabelled": options["input"], "output": folder}
    fit |= {name: options[name] for name in options if name in Arguments.__dataclass_fields__}
    fit |= {"other_label": store.other_label(labels), "label_separator": separator}
    if any(row.labels == () for row in store.examples(labels)):
        fit["empty_is_no_tag"] = True
    return shlex.join(["metaprompter", "fit", *_flags(fit), *columns])


def _flags(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, given in options.items():
        if isinstance(given, bool):
            flags.append(f"--{name}" if given else f"--no{name}")
        elif given is not None:
            flags += [f"--{name}={x}" for x in (given if isinstance(given, list) else [given])]
    return flags
