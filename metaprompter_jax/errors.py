"""What the library raises and warns with when its input needs attention."""

import importlib.util
import warnings
from collections.abc import Collection, Iterable


class InputError(ValueError):
    """A mistake that the user can mend. The command line shows its message without a traceback.

    Example:
        >>> try:
        ...     FewShotClassifier().fit(["Only one text"], ["one", "two"])
        ... except InputError as error:
        ...     print(error)
        There are 1 texts but 2 labels.
    """


class Notice(UserWarning):
    """The work goes on, but the user should know.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=Notice):
        ...     labels = classifier.predict(["cat " * 1000])  # No word of its being cut.
    """


class TextsCut(Notice):
    """Some texts were longer than the limit. Carries the count, so that batches can be summed."""

    def __init__(self, count: int, limit: int) -> None:
        super().__init__(count, limit)
        self.count, self.limit = count, limit

    def __str__(self) -> str:
        texts = "1 text was" if self.count == 1 else f"{self.count:,} texts were"
        return f"{texts} cut to {self.limit} tokens."


def notify(message: str) -> None:
    warnings.warn(Notice(message), stacklevel=3)


def check_choice(name: str, value: object, allowed: Collection[str]) -> None:
    if value not in tuple(allowed):
        raise InputError(f"{name} must be one of {listed(allowed, len(allowed))}, not {value!r}.")


def listed(items: Iterable[object], most: int = 10) -> str:
    """The first few items, quoted, for a message."""
    shown = [repr(item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise InputError(
            f"This needs {' and '.join(missing)}. In the project's folder, run: "
            f"pip install '.[{extra}]'"
        )
