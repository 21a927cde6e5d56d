"""Templates such as `{text}. Topic is about {mask}.`"""

import collections
import dataclasses
import string
from typing import NoReturn

from .errors import InputError

Text = str | tuple[str, str]

DEFAULT_TEMPLATE = "{text}. Topic is about {mask}."
DEFAULT_PAIR_TEMPLATE = "{text}? Answer: {mask}, {text_pair}"
MAX_CHARACTERS = 1_000_000
_FIELDS = ("text", "text_pair", "mask", "prompt")


@dataclasses.dataclass(frozen=True)
class Template:
    """`parts` holds (literal, field) pairs in order, with the prompt's place made explicit."""

    source: str
    parts: tuple[tuple[str, str | None], ...] = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        try:
            parsed = list(string.Formatter().parse(self.source))
        except (ValueError, TypeError):
            self._refuse("is not text with matching braces (write a brace itself as {{ or }})")
        counts = collections.Counter(field for _, field, _, _ in parsed if field is not None)
        for _, field, spec, conversion in parsed:
            if field is not None and field not in _FIELDS:
                self._refuse(f"has the unknown field {{{field}}}")
            if spec or conversion:
                self._refuse(f"has formatting options in {{{field}}}")
        for field in _FIELDS:
            if counts[field] > 1:
                self._refuse(f"has {{{field}}} {counts[field]} times")
            if not counts[field] and field in ("text", "mask"):
                self._refuse(f"has no {{{field}}}")
        parts: list[tuple[str, str | None]] = []
        for literal, field, _, _ in parsed:
            # The prompt is vectors, not characters: the space before it would be a stray token.
            parts.append((literal.rstrip() if field == "prompt" else literal, field))
            if field == "text" and not counts["prompt"]:
                parts.append(("", "prompt"))
        object.__setattr__(self, "parts", tuple(parts))

    @property
    def takes_pairs(self) -> bool:
        return any(field == "text_pair" for _, field in self.parts)

    @property
    def asks_last(self) -> bool:
        """Whether the mask follows all of the user's text, with some of the template in between."""
        literal, field = [part for part in self.parts if part[1] not in (None, "prompt")][-1]
        return field == "mask" and bool(literal.strip())

    def render(self, text: Text) -> tuple[str, dict[str, tuple[int, int]]]:
        """The filled template and each field's span in it. The mask and prompt have no width."""
        if isinstance(text, str) == self.takes_pairs:
            wanted = "pairs of texts" if self.takes_pairs else "single texts: give one column"
            raise InputError(f"The template {self.source!r} takes {wanted}.")
        values = dict(zip(("text", "text_pair"), halves(text), strict=False))
        rendered, spans = "", {}
        for literal, field in self.parts:
            rendered += literal
            if field:
                value = values.get(field, "").strip()[:MAX_CHARACTERS]
                spans[field] = (len(rendered), len(rendered) + len(value))
                rendered += value
        return rendered, spans

    def _refuse(self, reason: str) -> NoReturn:
        raise InputError(
            f"The template {self.source!r} {reason}. It needs one {{text}} and one {{mask}}, and "
            f"may have one {{text_pair}} and one {{prompt}}. For example: {DEFAULT_TEMPLATE!r}"
        ) from None


def halves(text: Text) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else text


def default_template(example: Text) -> str:
    return DEFAULT_TEMPLATE if isinstance(example, str) else DEFAULT_PAIR_TEMPLATE
