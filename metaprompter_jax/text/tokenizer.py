"""Turns texts and a template into token ids, tracking the mask and the prompt by position."""

import hashlib
import math
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from jaxtyping import Int

from metaprompter_jax.errors import InputError, TextsCut
from metaprompter_jax.text.template import MAX_CHARACTERS, Template, Text

WINDOW = 64


class Tokens(NamedTuple):
    """One templated text. The prompt, if any, goes in before `ids[prompt_at]`."""

    ids: Int[np.ndarray, " tokens"]
    mask_at: int
    prompt_at: int
    cut_to: int | None = None


class TokenizerSettings(NamedTuple):
    """All that is needed of a Hugging Face tokenizer, as plain values."""

    definition: str
    """As in `tokenizer.json`."""
    start_id: Any
    end_id: Any
    mask_id: Any
    unknown_id: Any
    special_ids: list[int]
    most_tokens: Any
    vocabulary_sha256: str
    """Of the tokens in order, which is the same whichever files and library they come from."""

    @classmethod
    def of(cls, pretrained: Any) -> "TokenizerSettings":
        ids = pretrained.backend_tokenizer.get_vocab(with_added_tokens=False)
        return cls(
            pretrained.backend_tokenizer.to_str(),
            pretrained.cls_token_id,
            pretrained.sep_token_id,
            pretrained.mask_token_id,
            pretrained.unk_token_id,
            pretrained.all_special_ids,
            pretrained.model_max_length,
            hashlib.sha256("\n".join(sorted(ids, key=ids.get)).encode()).hexdigest(),
        )


class Tokenizer:
    """Wraps a Hugging Face tokenizer so that nothing in a user's text is a special token."""

    def __init__(self, settings: TokenizerSettings, max_tokens: int, prefix: str = "") -> None:
        self._backend: Any = tokenizers.Tokenizer.from_str(settings.definition)
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = True
        self.max_tokens = max_tokens
        self.start_id: int = settings.start_id
        self.end_id: int = settings.end_id
        self.mask_id: int = settings.mask_id
        self.unknown_id: int = settings.unknown_id
        self.causal = settings.start_id is None
        """GPT-2 has none of those tokens. Its last token takes the mask's part."""
        self._special = set(settings.special_ids) - {self.unknown_id}
        self.prefix, self.prefix_length = prefix, len(self._split(prefix))
        """A sentence encoder's prompt, which `plain` puts before each text, and its tokens."""
        if prefix and self.prefix_length + 2 >= max_tokens:
            raise InputError(f"The prompt leaves no room for text in {max_tokens} tokens.")

    def pieces(self, text: str) -> list[int]:
        """The ids of a text as it stands, with nothing around them."""
        return [token for token, _ in self._split(text[:MAX_CHARACTERS])]

    def word_pieces(self, words: str) -> list[int]:
        """The ids of words as they appear in the middle of a sentence."""
        return [token for token, _ in self._split(" " + words.strip())]

    def whole_word(self, token: int) -> str | None:
        """The word that a token spells, unless it is a part of a word, a mark or special."""
        word = self._backend.decode([token]).strip()
        return word if word.isalpha() and self.word_pieces(word) == [token] else None

    def plain(self, text: str, max_length: int) -> Tokens:
        """The text with no template and no mask, cut to `max_length` tokens or to what fits."""
        return self.windows(text, max_length, 0)[0]

    def plain_pair(self, pair: tuple[str, str], max_length: int) -> Tokens:
        """Two texts with a separator between them, cut to `max_length` tokens or to what fits."""
        limit = min(max_length, self.max_tokens - 3)
        first, second = (self.pieces(text.strip()) for text in pair)
        kept = _shares([len(first), len(second)], limit)
        ids = [self.start_id, *first[: kept[0]], self.end_id, *second[: kept[1]], self.end_id]
        is_cut = len(first) + len(second) > limit
        return Tokens(np.array(ids, np.int32), 0, 0, limit if is_cut else None)

    def windows(self, text: str, max_length: int, more: int) -> list[Tokens]:
        """The text's start, and up to `more` short windows spread over the rest, to its end."""
        limit = min(max_length, self.max_tokens - 2 - self.prefix_length)
        ids = [token for token, _ in self._split(self.prefix + text.strip()[:MAX_CHARACTERS])]
        prefix, ids = ids[: self.prefix_length], ids[self.prefix_length :]
        size = min(WINDOW, limit)
        count = min(more, max(0, math.ceil((len(ids) - limit) / size)))
        starts = np.linspace(len(ids) - size, limit, count).astype(int)[::-1] if count else ()
        most = limit + more * size
        return [
            Tokens(
                np.array([self.start_id, *prefix, *own, self.end_id], np.int32),
                mask_at=0,
                prompt_at=0,
                cut_to=most if len(ids) > most else None,
            )
            for own in (ids[:limit], *(ids[start : start + size] for start in starts))
        ]

    def cloze(self, left: str, right: str) -> Tokens:
        """The mask between two texts, uncut."""
        ids, _, mask_at = self._around_mask(left, right)
        return Tokens(ids, mask_at, prompt_at=0)

    def encode(
        self, text: Text, template: Template, max_length: int, prompt_length: int = 0
    ) -> Tokens:
        """Cuts the user's text, never the template, to `max_length` tokens or to what fits."""
        rendered, spans = template.render(text)
        if self.causal and not template.asks_last:
            example = "{text} {text_pair} Answer:" if template.takes_pairs else "{text} It was"
            raise InputError(
                f"GPT-2 reads from left to right, so a template must end in words of its own and "
                f"then {{mask}}, unlike {template.source!r}. Try '{example} {{mask}}'."
            )
        mask_start = spans["mask"][0]
        ids, ends, mask_at = self._around_mask(rendered[:mask_start], rendered[mask_start:])
        is_mask = np.arange(len(ids)) == mask_at

        owned = [
            np.flatnonzero((ends > spans[field][0]) & (ends <= spans[field][1]) & ~is_mask)
            for field in ("text", "text_pair")
            if field in spans
        ]
        room = self.max_tokens - prompt_length - (len(ids) - sum(map(len, owned)))
        if room < len(owned):
            raise InputError(
                f"The template and the prompt leave no room for text in the model's "
                f"{self.max_tokens} tokens."
            )
        limit = min(max_length, room)
        keep = np.ones(len(ids), bool)
        for rows, share in zip(owned, _shares([len(rows) for rows in owned], limit), strict=True):
            keep[rows[share:]] = False

        before_prompt = ends <= spans["prompt"][0]
        order = list(spans)
        before_prompt[mask_at] = order.index("mask") < order.index("prompt")
        return Tokens(
            ids=ids[keep],
            mask_at=int(keep[:mask_at].sum()),
            prompt_at=int((keep & before_prompt).sum()),
            cut_to=None if keep.all() else limit,
        )

    def _around_mask(
        self, left: str, right: str
    ) -> tuple[Int[np.ndarray, " tokens"], Int[np.ndarray, " tokens"], int]:
        """The ids, where each one ends in `left + right`, and the mask's index."""
        # Like the reference tokenizers, split at the mask, which swallows the space before it.
        pieces = self._split(left.rstrip())
        mask_at = len(pieces) - 1
        if not self.causal:
            after = [(token, len(left) + end) for token, end in self._split(right)]
            last = (self.end_id, len(left + right) + 1)
            pieces = [(self.start_id, -1), *pieces, (self.mask_id, len(left)), *after, last]
            mask_at += 2
        ids, ends = np.array(pieces, np.int32).T.copy()
        return ids, ends, mask_at

    def _split(self, text: str) -> list[tuple[int, int]]:
        """(id, end offset) for each token."""
        encoding = self._backend.encode(text, add_special_tokens=False)
        pieces = []
        for token, (_, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if token in self._special:
                # XLM-RoBERTa has `</s>` and `<mask>` among its ordinary pieces too: spell them out.
                letters = map(self._backend.token_to_id, self._backend.id_to_token(token))
                pieces += [(self.unknown_id if i is None else i, end) for i in letters]
            else:
                pieces.append((token, end))
        return pieces


def report_cuts(texts: Iterable[Tokens]) -> None:
    """One notice for all the texts that were cut."""
    report_limits(text.cut_to for text in texts)


def report_limits(cuts: Iterable[int | None]) -> None:
    if limits := [limit for limit in cuts if limit is not None]:
        warnings.warn(TextsCut(len(limits), max(limits)), stacklevel=3)


def _shares(lengths: list[int], limit: int) -> list[int]:
    """How many tokens each half of a pair keeps: the longer half is cut first."""
    if len(lengths) == 1:
        return [limit]
    first = min(lengths[0], max(limit - lengths[1], (limit + 1) // 2))
    return [first, limit - first]
