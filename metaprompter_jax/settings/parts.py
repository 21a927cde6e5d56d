"""How a part of the method is named and saved: as `module:Name`, with its arguments in JSON.

Only a name that the caller gives is imported. One from a saved folder must pass `check_imported`.
"""

import dataclasses
import json
import numbers
import pkgutil
import sys
from collections.abc import Mapping
from typing import Any

from metaprompter_jax.errors import InputError, listed

PARTS = ("preset", "attention", "inner_update", "verbalizer")
"""The settings of a recipe that name code."""

_NAMED_BY_CALLER: set[str] = set()


def name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def is_float(field: dataclasses.Field) -> bool:
    return field.type in (float, "float")


def import_named(setting: str, name: Any, built_in: Mapping[str, Any]) -> Any:
    """Returns what a built-in name or a `module:Name` stands for."""
    if isinstance(name, str) and name in built_in:
        return built_in[name]
    if not isinstance(name, str) or ":" not in name:
        known = f"one of {listed(built_in, len(built_in))} or " if built_in else ""
        raise InputError(f"{setting} must be {known}module:Name, not {name!r:.80}.")
    try:
        named = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"The {setting} {name!r} cannot be imported: {error}. "
            "Is it at the top level of a module on PYTHONPATH?"
        ) from error
    _NAMED_BY_CALLER.add(name)
    return named


def check_imported(recipe: Mapping[str, Any], *settings: str) -> None:
    """Refuses a saved recipe if one of those parts would take an import."""
    named = {setting: recipe.get(setting, "") for setting in settings}
    if missing := {setting: name for setting, name in named.items() if takes_import(name)}:
        parts = " and ".join(f"the {setting} {name!r}" for setting, name in missing.items())
        flags = " ".join(
            f"--{'verbalizer' if setting == 'verbalizer' else 'part'}={name}"
            for setting, name in missing.items()
        )
        raise InputError(
            f"The saved folder needs {parts}, and a folder never causes an import. If you trust "
            f"that code, import it first, or give {flags}."
        )


def takes_import(name: str) -> bool:
    """Says whether a name stands for code that is not loaded yet."""
    module, is_code, path = name.partition(":")
    if not is_code or name in _NAMED_BY_CALLER:
        return False
    try:
        # Not getattr, which makes a lazy package import its parts.
        scope = sys.modules[module]
        for attribute in path.split("."):
            scope = vars(scope)[attribute]
    except (KeyError, TypeError):
        return True
    return False


def call_with_json(setting: str, function: Any, arguments: str, **defaults: Any) -> Any:
    """Calls a part's class or factory with the arguments in `<setting>_settings`."""
    try:
        return function(**defaults | json.loads(arguments or "{}"))
    except (TypeError, json.JSONDecodeError) as error:
        raise InputError(
            f"{setting}_settings must be a JSON object of the {setting}'s arguments: {error}"
        ) from error


@dataclasses.dataclass(frozen=True)
class Slot:
    """A setting that takes a subclass of `base`. Its arguments are in `<setting>_settings`."""

    setting: str
    base: type
    built_in: Mapping[str, type]
    modes: tuple[str, ...] = ()
    """Other values of the setting, which stand for no class."""

    def import_given(self, name: str | None) -> None:
        """Imports a name that the caller gave, so that a saved folder may use it."""
        if name is not None and name not in self.modes:
            self.kind(name)

    def kind(self, name: str) -> Any:
        """Returns the class of that name."""
        kind = import_named(self.setting, name, {**self.built_in, **dict.fromkeys(self.modes)})
        # A saved folder may supply the name, so nothing but such a class is ever called.
        if not (isinstance(kind, type) and issubclass(kind, self.base)):
            raise InputError(f"{name} is not a subclass of {self.base.__name__}.")
        return kind

    def name(self, kind: type) -> str:
        names = {known: name for name, known in self.built_in.items()}
        return names.get(kind, name_of(kind))

    def build(self, recipe: Any, **defaults: Any) -> Any:
        """Returns the part that the recipe names."""
        name, arguments = getattr(recipe, self.setting), getattr(recipe, f"{self.setting}_settings")
        return call_with_json(self.setting, self.kind(name), arguments, **defaults)

    def describe(self, part: Any) -> dict[str, Any]:
        """Returns settings that build this very part, whatever its class's defaults become."""
        if not isinstance(part, self.base):
            raise InputError(
                f"{self.setting} must be a name or an instance of {self.base.__name__}, "
                f"not {part!r:.80}."
            )
        kind: Any = type(part)
        name = self.name(kind)
        try:
            fields = [field for field in dataclasses.fields(kind) if field.init]
            arguments = {field.name: _plain(field, getattr(part, field.name)) for field in fields}
            text = json.dumps(arguments) if arguments else ""
            is_same = call_with_json(self.setting, self.kind(name), text) == part
        except (TypeError, InputError):
            is_same = False
        if not is_same:
            raise InputError(
                f"{name} cannot be saved. It must be a dataclass at the top level of a module, "
                "whose fields are numbers, text or booleans."
            )
        return {self.setting: name, f"{self.setting}_settings": text}


def _plain(field: dataclasses.Field, value: Any) -> Any:
    """Returns a `float` field's number as a float, so that 3 and 3.0 are saved alike."""
    return float(value) if is_float(field) and isinstance(value, numbers.Real) else value
