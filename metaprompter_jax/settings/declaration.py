"""How a setting is declared and checked. Flags and docstrings are made from the same fields."""

import dataclasses
import inspect
import math
import numbers
import textwrap
from typing import Any, Self, TypeVar, get_args

from metaprompter_jax.errors import InputError, check_choice, listed

Documented = TypeVar("Documented", bound=type)

# For each type of setting: the values that pass for it, and how a message names them.
_ACCEPTED: dict[type, tuple[type, str]] = {
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    bool: (bool, "true or false"),
    str: (str, "text"),
}


def setting(default: Any, meaning: str, **limits: Any) -> Any:
    """Returns a dataclass field with its help text and its limits.

    The limits are `choices`, `least` and `most`, and `wanted` may word them for the message. In
    their place, `check` is a function of the name and the value, or None to take any value.
    """
    return dataclasses.field(default=default, metadata={"help": meaning, **limits})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of settings, which are checked as it is made."""

    def __post_init__(self) -> None:
        check_settings(self)

    @classmethod
    def take(cls, options: dict[str, Any], **defaults: Any) -> Self:
        """Makes the group from its settings in `options`, and removes them. None is the default."""
        given = {field.name: options.pop(field.name, None) for field in dataclasses.fields(cls)}
        chosen = {name: value for name, value in defaults.items() if name in given}
        return cls(**chosen | {name: value for name, value in given.items() if value is not None})


def flattened(*groups: Settings) -> dict[str, Any]:
    return {name: value for group in groups for name, value in dataclasses.asdict(group).items()}


def refuse_unknown(options: dict[str, Any]) -> None:
    """Refuses whatever is left once every group has taken its settings."""
    if options:
        raise InputError(f"Unknown settings: {listed(options)}.")


def check_settings(group: Any) -> None:
    """Holds each field of a dataclass to its limits, and gives it its plain Python type."""
    for field in dataclasses.fields(group):
        object.__setattr__(group, field.name, _checked(field, getattr(group, field.name)))


def checked(group: type[Settings], name: str, value: Any) -> Any:
    """Returns the value, if it is within the limits of that setting."""
    return _checked(group.__dataclass_fields__[name], value)


def value_type(field: dataclasses.Field) -> type:
    """Returns the type of a setting's default or, if that is None, the first that it allows."""
    return get_args(field.type)[0] if field.default is None else type(field.default)


def help_text(field: dataclasses.Field) -> str:
    """Returns what a setting means, with its choices and its default."""
    text = field.metadata["help"]
    if "choices" in field.metadata:
        text += f" One of: {', '.join(field.metadata['choices'])}."
    return text if field.default is None else f"{text} Default: {field.default}"


def with_documented_arguments(cls: Documented) -> Documented:
    """Explains a dataclass's settings in its docstring, as `Args` before its `Attributes`."""
    entries = (f"{field.name}: {help_text(field)}" for field in dataclasses.fields(cls))
    wrapper = textwrap.TextWrapper(96, " " * 4, " " * 8, break_on_hyphens=False)
    section = "\n".join(["Args:", *map(wrapper.fill, entries), "", "Attributes:"])
    cls.__doc__ = inspect.cleandoc(cls.__doc__ or "").replace("Attributes:", section)
    return cls


def _checked(field: dataclasses.Field, value: Any) -> Any:
    limits, kind = field.metadata, value_type(field)
    if value is None and field.default is None:
        return None
    if "check" in limits:
        if limits["check"]:
            limits["check"](field.name, value)
        return value
    accepted, description = _ACCEPTED[kind]
    is_accepted = isinstance(value, accepted)
    if is_accepted and "choices" in limits:
        check_choice(field.name, value, limits["choices"])
    if not is_accepted or (kind is float and not math.isfinite(value)):
        wanted = description
    elif "least" in limits and value < limits["least"]:
        wanted = f"at least {limits['least']}"
    elif "most" in limits and value > limits["most"]:
        wanted = f"at most {limits['most']}"
    else:
        return kind(value)  # NumPy scalars become plain ones, which JSON can store.
    raise InputError(f"{field.name} must be {limits.get('wanted', wanted)}, not {value!r}.")
