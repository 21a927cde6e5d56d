"""Word-in-Context rows: two sentences, and where the word is in each."""

from collections.abc import Mapping
from typing import Any

import regex

from metaprompter_jax.data.examples import as_list, as_string, well_formed
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.text.usages import Usage, WordPair

_COUNTED = "counted in characters from 0 with the end left out"
SPAN_ADVICE = f"start1, end1, start2 and end2, {_COUNTED}"


class UnplacedWordError(InputError):
    """A row does not show where its word is."""


def as_word_pairs(rows: Any, name: str = "rows") -> list[WordPair]:
    """Reads Word-in-Context rows from a list of mappings or a data frame."""
    rows = rows.to_dict("records") if hasattr(rows, "columns") else as_list(rows, name)
    pairs = [word_pair(row, f"{name}[{index}]") for index, row in enumerate(rows)]
    if split := [usage for pair in pairs for usage in pair if _splits_a_word(usage)]:
        before, target, after = split[0]
        shown = f"{before[-15:]}[{target}]{after[:15]}"
        notify(f"Some spans end inside a word, as in {shown!r}. Spans are {SPAN_ADVICE}.")
    return pairs


def word_pair(row: Any, place: str) -> WordPair:
    if isinstance(row, WordPair):
        return row
    if not isinstance(row, Mapping):
        raise InputError(f"{place} is {row!r:.60}, not a mapping with sentence1 and sentence2.")
    return WordPair(_usage(row, "1", place), _usage(row, "2", place))


def _usage(row: Mapping[str, Any], side: str, place: str) -> Usage:
    name = f"sentence{side}"
    sentence = row.get(name)
    if not isinstance(sentence, str) or not sentence.strip():
        raise InputError(f"{place} has no text under {name!r}. Its keys are {listed(row)}.")
    sentence = well_formed(sentence)
    span = [_given(row, f"{edge}{side}") for edge in ("start", "end")]
    if any(span):
        # pandas turns a column of whole numbers into floats if one is missing.
        numbers = [regex.fullmatch(r"([0-9]{1,12})(\.0*)?", edge) for edge in span]
        start, end = (int(number[1]) if number else -1 for number in numbers)
        if not (0 <= start < end <= len(sentence) and sentence[start:end].strip()):
            raise UnplacedWordError(
                f"{place}: start{side}={span[0]!r:.20} and end{side}={span[1]!r:.20} mark no word "
                f"in the {len(sentence)} characters of {name}. Give {SPAN_ADVICE}."
            )
    else:
        start, end = _find(_given(row, "word"), sentence, side, place)
    # A space inside the span would become a token of its own.
    start += len(sentence[start:end]) - len(sentence[start:end].lstrip())
    end = start + len(sentence[start:end].rstrip())
    return Usage(sentence[:start], sentence[start:end], sentence[end:])


def _given(row: Mapping[str, Any], key: str) -> str:
    """Gives the value as text, or nothing for a missing one, such as NaN or pandas' NA."""
    value = row.get(key)
    return "" if repr(value) == "<NA>" else as_string(value).strip()


def _find(word: str, sentence: str, side: str, place: str) -> tuple[int, int]:
    if not word:
        raise UnplacedWordError(
            f"{place} does not say which word is meant. Give word, or {SPAN_ADVICE}."
        )
    matches = list(regex.finditer(rf"(?i)(?<!\w){regex.escape(word)}(?!\w)", sentence))
    if len(matches) != 1:
        raise UnplacedWordError(
            f"{place}: {word!r:.40} occurs {len(matches)} times in sentence{side} as a whole word. "
            f"Give its span there, or that of its inflected form: start{side} and end{side}, "
            f"{_COUNTED}."
        )
    return matches[0].span()


def _splits_a_word(usage: Usage) -> bool:
    """Says whether the span cuts a word. Scripts with no case often lack spaces, so never count."""
    after = "" if usage.after.startswith("n't") else usage.after[:1]
    edges = (usage.before[-1:] + usage.target[0], usage.target[-1] + after)
    return any(regex.fullmatch(r"\p{Cased_Letter}{2}", edge) for edge in edges)
