"""Keeps users' text as text wherever it is shown, and JSON valid."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

# Controls, the marks that reverse a line's direction, and what XML cannot hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str, keep: str = "") -> str:
    """Spells out each character that a terminal or a picture would act on, but those in `keep`."""
    return _UNPRINTABLE.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], text)


def as_json(value: Any, ensure_ascii: bool = True, default: Callable[[Any], Any] = str) -> str:
    """Returns valid JSON, in which NaN and infinity at any depth become null."""
    return json.dumps(_finite(value), ensure_ascii=ensure_ascii, default=default)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
