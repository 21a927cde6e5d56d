"""Each command's own absl flags, most of them made from the settings' definitions."""

import collections
import csv
import dataclasses
import itertools
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.settings.classifier import MODEL_ROLES, Arguments
from metaprompter_jax.settings.declaration import Settings, help_text, value_type
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.settings.meta_training import explained
from metaprompter_jax.settings.parts import import_named
from metaprompter_jax.storage.outputs import check_distinct

_DEFINE: dict[type, Callable[..., object]] = {
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
    str: flags.DEFINE_string,
    list: flags.DEFINE_multi_string,
}

ANY_FOLDER = "fit, distill or export"
VERBALIZER = "The module:Name of a verbalizer of your own that a saved folder uses."
_PART = "The module:Name of any other part of your own that a saved folder uses. Repeatable."
LABEL_WORDS = "A JSON file, or JSON, that maps labels to lists of words."
_OUTPUTS = ("output", "plot")
# These are inputs too, where they name something on disk.
_MAYBE_PATHS = (*MODEL_ROLES, "label_words")


class Flags:
    """A command's flags. One that is not given is left out, so the library has the defaults."""

    def __init__(self) -> None:
        self.values = flags.FlagValues()
        self._required: list[str] = []
        self._paths: list[str] = []
        self._updated: list[str] = []
        self._meanings: dict[str, str] = {}

    def add(
        self,
        name: str,
        meaning: str,
        kind: type = str,
        required: bool = False,
        exists: bool = False,
        updates: bool = False,
    ) -> None:
        """Adds a flag. `exists` marks an input's path, and `updates` one --output may replace."""
        meaning += " Required." if required else ""
        _DEFINE[kind](name, None, meaning, flag_values=self.values)
        self._meanings[name] = meaning
        if required:
            self._required.append(name)
        if exists:
            self._paths.append(name)
        if updates:
            self._updated.append(name)
        if name == "verbalizer":
            self.add("part", _PART, list)

    def add_settings(self, *groups: type[Settings]) -> None:
        for field in (field for group in groups for field in dataclasses.fields(group)):
            self.add(field.name, explained(field), type(field.default))

    def add_arguments(self, *names: str, prefix: str = "") -> None:
        """Adds a flag for each of these arguments of a classifier."""
        for name in names:
            field = Arguments.__dataclass_fields__[name]
            self.add(name, prefix + help_text(field), value_type(field), exists=name == "pool")

    def add_classifier(self, made_by: str = "fit or distill", updates: bool = False) -> None:
        """Adds the flags that load a saved classifier."""
        self.add(
            "classifier", f"A folder from {made_by}.", required=True, exists=True, updates=updates
        )
        self.add("model", "Where the classifier's model is now, if it has moved.")
        self.add("sentence_model", "The same for its sentence encoder.")
        self.add("second_sentence_model", "The same for its second one.")
        self.add("entailment_model", "The same for its entailment model.")
        self.add("verbalizer", VERBALIZER)

    def add_file_format(self, labelled: bool = True, tags: bool = False) -> None:
        self.add("text_column", "The column of texts. Repeat it to join several.", list)
        self.add("text_pair_column", "The column with the second text of each pair.")
        if labelled:
            self.add(
                "label_column", "The column of labels. Repeat it for columns of 0 and 1.", list
            )
        if tags:
            self.add("label_separator", "What stands between a text's tags in one cell, such as |")
        if "skip_unlabelled" in self._meanings:  # The other thing that an empty label can mean.
            self.add("empty_is_no_tag", "A text whose label is empty has none of the tags.", bool)
        self.add_settings(FileFormat)

    def help(self) -> str:
        lines = [
            f"  --{'[no]' if self.values[name].boolean else ''}{name}\n      {meaning}"
            for name, meaning in self._meanings.items()
        ]
        return "\n".join([*lines, "  --flagfile\n      A file with more flags, one on each line."])

    def parse(self, arguments: Sequence[str]) -> dict[str, Any]:
        """Returns the flags that were given, after checking their paths."""
        try:
            _, *stray = self.values(["metaprompter", *arguments])
        except flags.Error as error:
            raise InputError(str(error).removeprefix("ERROR:: ")) from error
        if stray:
            raise InputError(f"Unexpected argument {stray[0]!r}. Write flags as --name=value.")
        values = self.values.flag_values_dict()
        given = {name: value for name, value in values.items() if value is not None}
        # Overriding a flag file is usual, but two --train flags look as if both were read.
        counts = collections.Counter(argument.partition("=")[0] for argument in arguments)
        for flag, count in counts.items():
            if count > 1 and flag[:2] == "--" and not isinstance(given.get(flag[2:], []), list):
                notify(f"{flag} is given {count} times. Only the last is used.")
        # A shell leaves the tilde in --name=~/path alone.
        for name in {*self._paths, *_OUTPUTS} & set(given):
            given[name] = os.path.expanduser(given[name])
        for name in self._required:
            if not given.get(name):
                raise InputError(f"--{name} is required.")
        for name in self._paths:
            place = given.get(name, "-")
            if place != "-" and not place.startswith("gs://") and not Path(place).exists():
                raise InputError(f"--{name}: {given[name]} does not exist.")
        self._check_outputs(given, arguments)
        for name in given.pop("part", []):
            import_named("part", name, {})
        if "label_words" in given:
            given["label_words"] = _read_label_words(given["label_words"])
        return given

    def _check_outputs(self, given: dict[str, Any], arguments: Sequence[str]) -> None:
        names = [name for name in (*self._paths, *_MAYBE_PATHS) if name not in self._updated]
        inputs = {f"--{name}": os.path.expanduser(given[name]) for name in names if name in given}
        if "input" in self._paths and "output" in self._meanings:
            inputs.setdefault("--input", "-")
        outputs = {f"--{name}": given.get(name) for name in _OUTPUTS}
        for argument, following in itertools.pairwise([*arguments, ""]):
            flag, _, path = argument.partition("=")
            if flag in ("--flagfile", "-flagfile"):
                check_distinct(outputs, {flag: os.path.expanduser(path or following)})
        check_distinct(outputs | {"Standard output": "-"}, inputs)


def split_labels(flag: str) -> list[str]:
    """Splits the value of --labels at its commas. Quotation marks keep a name in one piece."""
    return [name.strip() for name in next(csv.reader([flag], skipinitialspace=True))]


def _read_label_words(value: str) -> Any:
    try:
        inline = value.lstrip().startswith(("{", "["))
        return json.loads(value if inline else Path(value).expanduser().read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"--label_words is neither JSON nor a JSON file: {error}") from error
