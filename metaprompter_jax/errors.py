"""How the library tells the user that its input needs attention."""

import importlib.util
import warnings
from collections.abc import Collection, Iterable

from .runtime.errors import InputError as InputError
from .runtime.errors import Notice as Notice
from .runtime.errors import TextsCut as TextsCut


def notify(message: str) -> None:
    warnings.warn(Notice(message), stacklevel=3)


def check_choice(name: str, value: object, allowed: Collection[str]) -> None:
    if value not in tuple(allowed):
        raise InputError(f"{name} must be one of {listed(allowed, len(allowed))}, not {value!r}.")


def listed(items: Iterable[object], most: int = 10) -> str:
    """Quotes the first few items, for a message."""
    shown = [repr(item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise InputError(
            f"This needs {' and '.join(missing)}. In the project's folder, run: "
            f"pip install '.[{extra}]'"
        )
