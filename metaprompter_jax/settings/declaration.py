"""How a setting is declared and checked. The command line makes its flags from the same fields."""

import dataclasses
import math
import numbers
from typing import Any, Self

from metaprompter_jax.errors import InputError, check_choice, listed


def setting(default: Any, meaning: str, **limits: Any) -> Any:
    """A field with its help text, and any of `least`, `most` and `choices`."""
    return dataclasses.field(default=default, metadata={"help": meaning, **limits})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _checked(field, getattr(self, field.name)))

    @classmethod
    def take(cls, options: dict[str, Any], **defaults: Any) -> Self:
        """Removes this class's settings from `options`. None stands for the default."""
        given = {field.name: options.pop(field.name, None) for field in dataclasses.fields(cls)}
        own = {name: value for name, value in defaults.items() if name in given}
        return cls(**own | {name: value for name, value in given.items() if value is not None})


def flattened(*groups: Settings) -> dict[str, Any]:
    return {name: value for group in groups for name, value in dataclasses.asdict(group).items()}


def refuse_unknown(options: dict[str, Any]) -> None:
    """Call with what is left once every class has taken its settings."""
    if options:
        raise InputError(f"Unknown settings: {listed(options)}.")


def checked(group: type[Settings], name: str, value: Any) -> Any:
    """A value that is held to the limits of that setting."""
    return _checked(group.__dataclass_fields__[name], value)


_KINDS: dict[Any, tuple[type, str]] = {
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    bool: (bool, "true or false"),
    str: (str, "text"),
}


def _checked(field: dataclasses.Field, value: Any) -> Any:
    kind: Any = type(field.default)
    limits = field.metadata
    accepted, description = _KINDS[kind]
    is_accepted = isinstance(value, accepted)
    if is_accepted and "choices" in limits:
        check_choice(field.name, value, limits["choices"])
    if not is_accepted or (kind is float and not math.isfinite(value)):
        problem = description
    elif "least" in limits and value < limits["least"]:
        problem = f"at least {limits['least']}"
    elif "most" in limits and value > limits["most"]:
        problem = f"at most {limits['most']}"
    else:
        return kind(value)  # NumPy scalars become plain ones, which JSON can store.
    raise InputError(f"{field.name} must be {problem}, not {value!r}.")
