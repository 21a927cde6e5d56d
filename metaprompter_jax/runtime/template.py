"""Templates such as `{text}. Topic is about {mask}.`"""

import collections
import dataclasses
import string
from typing import NamedTuple, NoReturn

from .errors import InputError

Text = str | tuple[str, str]

DEFAULT_TEMPLATE = "{text}. Topic is about {mask}."
DEFAULT_PAIR_TEMPLATE = "{text}? Answer: {mask}, {text_pair}"
MAX_CHARACTERS = 1_000_000
# Fields that stand for one of the model's special tokens.
_MARKS = ("mask", "sep", "cls")
_ONCE = ("text", "text_pair", "mask", "prompt")


class Span(NamedTuple):
    """Where a field's characters lie in one stretch of a filled template."""

    stretch: int
    start: int
    end: int


class Filled(NamedTuple):
    """A template with a text in it, split at its special tokens. The prompt has no width."""

    stretches: list[str]
    spans: dict[str, Span]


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
            if field is not None and field not in (*_ONCE, *_MARKS):
                self._refuse(f"has the unknown field {{{field}}}")
            if spec or conversion:
                self._refuse(f"has formatting options in {{{field}}}")
        for field in _ONCE:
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
    def marks(self) -> list[str]:
        """The fields that are special tokens, in order."""
        return [field for _, field in self.parts if field in _MARKS]

    @property
    def asks_last(self) -> bool:
        """Whether the mask follows all of the user's text, with some of the template in between."""
        literal, field = [part for part in self.parts if part[1] not in (None, "prompt")][-1]
        return field == "mask" and bool(literal.strip())

    def render(self, text: Text) -> Filled:
        """Fills in the text, or both texts of a pair."""
        if isinstance(text, str) == self.takes_pairs:
            wanted = "pairs of texts" if self.takes_pairs else "single texts: give one column"
            raise InputError(f"The template {self.source!r} takes {wanted}.")
        values = dict(zip(("text", "text_pair"), halves(text), strict=False))
        stretches, spans = [""], {}
        for literal, field in self.parts:
            stretches[-1] += literal
            if field in _MARKS:
                stretches.append("")
            elif field:
                start = len(stretches[-1])
                stretches[-1] += values.get(field, "").strip()[:MAX_CHARACTERS]
                spans[field] = Span(len(stretches) - 1, start, len(stretches[-1]))
        return Filled(stretches, spans)

    def _refuse(self, reason: str) -> NoReturn:
        raise InputError(
            f"The template {self.source!r} {reason}. It needs one {{text}} and one {{mask}}, and "
            f"may have one {{text_pair}}, one {{prompt}}, and any {{sep}} or {{cls}}. "
            f"For example: {DEFAULT_TEMPLATE!r}"
        ) from None


def halves(text: Text) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else text


def default_template(example: Text) -> str:
    return DEFAULT_TEMPLATE if isinstance(example, str) else DEFAULT_PAIR_TEMPLATE
