"""Rejoins English text that was split into tokens in the Penn Treebank's way."""

import re
from collections.abc import Sequence

_JOINS_LEFT = re.compile(r"[-.,;:!?)\]%”’]|n['’]t|['’](s|re|ve|ll|d|m)", re.IGNORECASE)  # noqa: RUF001
_JOINS_RIGHT = re.compile(r"[-(\[$#`“‘]")  # noqa: RUF001
_QUOTES = ("'", '"')


def rejoin(tokens: Sequence[str]) -> tuple[str, list[tuple[int, int]]]:
    """The sentence as a person would write it, and each token's span in it."""
    text, spans, attached = "", [], True
    opened: set[str] = set()
    for index, token in enumerate(tokens):
        left, right = bool(_JOINS_LEFT.fullmatch(token)), bool(_JOINS_RIGHT.fullmatch(token))
        if token == "`":
            opened.add("'")
        elif token in _QUOTES:
            # With no partner to come, an apostrophe is a plural's, as in "the boys' room".
            right = token not in opened and token in tokens[index + 1 :]
            left = not right
            opened = opened | {token} if right else opened - {token}
        if not (left or attached):
            text += " "
        spans.append((len(text), len(text) + len(token)))
        text += token
        attached = right
    return text, spans
