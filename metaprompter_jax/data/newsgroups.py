"""Cuts a Usenet message down to its subject and its words."""

import re

_QUOTE_MARKS = re.compile(r"^(?:[ \t]*(?:\w{0,3}>|[|:#}]))+", re.MULTILINE)
# In the order in which they go.
_NOISE = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^From: .*",
        r"^Subject:(?: *R[eE]:)*",
        # Who is being quoted, which may take two lines.
        r"^ *In (?:article |message )?<.*(?:(?<!:)\n.*(?:writes|wrote|says):? *$)?",
        r"^.*\b(?:writes|wrote): *$",
        r"(?<!\S)\S+@\S+",
        r"[^\w\s]{4,}|_{3,}",
    )
]


def plain_message(message: str) -> str:
    """Removes a message's sender, attributions, addresses, quotation marks and ruled lines."""
    text = _QUOTE_MARKS.sub("", message)
    for noise in _NOISE:
        text = noise.sub(" ", text)
    return " ".join(text.split()) or message
