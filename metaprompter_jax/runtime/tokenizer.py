"""Turns texts and a template into token ids, tracking the mask and the prompt by position."""

from __future__ import annotations

import bisect
import functools
import hashlib
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tokenizers

from .errors import InputError, TextsCut
from .template import MAX_CHARACTERS, Span, Template, Text

if TYPE_CHECKING:
    from jaxtyping import Int

WINDOW = 64  # The tokens in each window after a long text's first.
_ID_FIELDS = ("start_id", "end_id", "mask_id", "unknown_id")


class Tokens(NamedTuple):
    """One templated text. The prompt, if any, goes in before `ids[prompt_at]`."""

    ids: Int[np.ndarray, " tokens"]
    mask_at: int
    prompt_at: int
    cut_to: int | None = None
    """The limit in tokens, if the text was longer."""


class _Stretch(NamedTuple):
    """The tokens of a filled template between two of its special tokens."""

    ids: list[int]
    ends: list[int]
    """The offset at which each token ends."""


class TokenizerSettings(NamedTuple):
    """All that is needed of a Hugging Face tokenizer, as plain values."""

    definition: str
    """As in `tokenizer.json`."""
    start_id: int
    end_id: int
    mask_id: int
    unknown_id: int
    special_ids: list[int]
    most_tokens: int
    vocabulary_sha256: str
    """Of the tokens in order, which is the same whichever files and library they come from."""

    @classmethod
    def of(cls, pretrained: Any) -> TokenizerSettings:
        """Reads the settings of a tokenizer of `transformers`."""
        ids = pretrained.backend_tokenizer.get_vocab(with_added_tokens=False)
        vocabulary = "\n".join(sorted(ids, key=ids.get))
        return cls(
            definition=pretrained.backend_tokenizer.to_str(),
            start_id=pretrained.cls_token_id,
            end_id=pretrained.sep_token_id,
            mask_id=pretrained.mask_token_id,
            unknown_id=pretrained.unk_token_id,
            special_ids=pretrained.all_special_ids,
            most_tokens=pretrained.model_max_length,
            vocabulary_sha256=hashlib.sha256(vocabulary.encode()).hexdigest(),
        )


class Tokenizer:
    """Wraps a Hugging Face tokenizer so that nothing in a user's text is a special token."""

    _known_characters = math.inf
    _known_words: dict[str, list[int]]

    def __init__(self, settings: TokenizerSettings, max_tokens: int, prefix: str = "") -> None:
        self._backend: Any = tokenizers.Tokenizer.from_str(settings.definition)
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = True
        self.max_tokens = max_tokens
        self.start_id, self.end_id = settings.start_id, settings.end_id
        self.mask_id, self.unknown_id = settings.mask_id, settings.unknown_id
        self.causal = settings.start_id is None
        """GPT-2 has None for the start, the end and the mask. Its last token acts as the mask."""
        self._special = set(settings.special_ids) - {self.unknown_id}
        self.prefix, self.prefix_length = prefix, len(self.pieces(prefix))
        """A sentence encoder's prompt, which `plain` puts before each text, and its tokens."""
        if prefix and self.prefix_length + 2 >= max_tokens:
            raise InputError(f"The prompt leaves no room for text in {max_tokens} tokens.")

    def write(self, path: Path) -> dict[str, Any]:
        """Writes a `tokenizer.json`, and gives the other values that `read` takes."""
        path.write_text(self._backend.to_str(), encoding="utf-8")
        fields = {name: getattr(self, name) for name in (*_ID_FIELDS, "max_tokens", "prefix")}
        return {"file": path.name, "special_ids": sorted(self._special), **fields}

    @classmethod
    def read(cls, folder: Path, fields: dict[str, Any]) -> Tokenizer:
        settings = TokenizerSettings(
            definition=(folder / Path(fields["file"]).name).read_text(encoding="utf-8"),
            special_ids=fields["special_ids"],
            most_tokens=fields["max_tokens"],
            vocabulary_sha256="",
            **{name: fields[name] for name in _ID_FIELDS},
        )
        return cls(settings, fields["max_tokens"], fields["prefix"])

    def pieces(self, text: str) -> list[int]:
        """Returns the ids of a text as it stands, with nothing around them."""
        return self._ids([text[:MAX_CHARACTERS]])[0]

    def word_pieces(self, words: str) -> list[int]:
        """Returns the ids of words as they appear in the middle of a sentence."""
        return self._ids([" " + words.strip()])[0]

    def whole_word(self, token: int) -> str | None:
        """Returns the word that a token spells, or None for a piece, a mark or a special token."""
        word = self._backend.decode([token]).strip()
        return word if word.isalpha() and self.word_pieces(word) == [token] else None

    def plain(self, text: str, max_length: int) -> Tokens:
        """Encodes a text with no template or mask, cut to `max_length` tokens or to what fits."""
        return self.windows([text], max_length, more=0)[0][0]

    def plain_pair(self, pair: tuple[str, str], max_length: int, separators: int = 1) -> Tokens:
        """Encodes two texts with separators, cut to `max_length` tokens or to what fits."""
        limit = min(max_length, self.max_tokens - 2 - separators)
        first, second = (self.pieces(text.strip()) for text in pair)
        kept = _shares([len(first), len(second)], limit)
        ids = [*first[: kept[0]], *[self.end_id] * separators, *second[: kept[1]]]
        return self._framed(ids, cut_to=limit if len(first) + len(second) > limit else None)

    def windows(
        self, texts: Sequence[str], max_length: int, more: int, lower_case: bool = False
    ) -> list[list[Tokens]]:
        """Encodes each text's start, and up to `more` short windows spread over the rest."""
        limit = min(max_length, self.max_tokens - 2 - self.prefix_length)
        size = min(WINDOW, limit)
        most_read = limit + more * size

        def cut(ids: list[int]) -> list[Tokens]:
            if len(ids) <= self.prefix_length + limit:
                return [self._framed(ids)]
            prefix, ids = ids[: self.prefix_length], ids[self.prefix_length :]
            count = min(more, math.ceil((len(ids) - limit) / size))
            starts = np.linspace(len(ids) - size, limit, count).astype(int)[::-1]
            parts = (ids[:limit], *(ids[start : start + size] for start in starts))
            cut_to = most_read if len(ids) > most_read else None
            return [self._framed(prefix + part, cut_to) for part in parts]

        cased = map(str.lower, texts) if lower_case else texts
        prefixed = [self.prefix + text.strip()[:MAX_CHARACTERS] for text in cased]
        return list(map(cut, self._ids(prefixed)))

    def cloze(self, left: str, right: str) -> Tokens:
        """Encodes two texts with the mask between them, uncut."""
        before, after = self._ids([left.rstrip(), right])
        if self.causal:
            return Tokens(np.array(before, np.int32), len(before) - 1, prompt_at=0)
        return self._framed([*before, self.mask_id, *after])._replace(mask_at=len(before) + 1)

    def encode(
        self, text: Text, template: Template, max_length: int, prompt_length: int = 0
    ) -> Tokens:
        return self.encode_all([text], template, max_length, prompt_length)[0]

    def encode_all(
        self, texts: Sequence[Text], template: Template, max_length: int, prompt_length: int = 0
    ) -> list[Tokens]:
        """Encodes each text in the template. Only the text is cut, to `max_length` or to fit."""
        filled = list(map(template.render, texts))
        if self.causal and not (template.asks_last and template.marks == ["mask"]):
            example = "{text} {text_pair} Answer:" if template.takes_pairs else "{text} It was"
            raise InputError(
                f"GPT-2 reads from left to right, so a template must end in words of its own and "
                f"then {{mask}}, with no {{sep}} or {{cls}}, unlike {template.source!r}. "
                f"Try '{example} {{mask}}'."
            )
        # Like the reference tokenizers, split at each special token, which swallows a space.
        columns = list(zip(*(text.stretches for text in filled), strict=True))
        stretches = [self._stretches([x.rstrip() for x in column]) for column in columns[:-1]]
        if filled and not self.causal:
            stretches.append(self._stretches(columns[-1]))
        marks = template.marks
        return [
            self._joined(parts, marks, text.spans, max_length, prompt_length)
            for text, *parts in zip(filled, *stretches, strict=True)
        ]

    def _framed(self, ids: list[int], cut_to: int | None = None) -> Tokens:
        framed = np.array([self.start_id, *ids, self.end_id], np.int32)
        return Tokens(framed, mask_at=0, prompt_at=0, cut_to=cut_to)

    def _stretches(self, texts: Sequence[str]) -> list[_Stretch]:
        # Much of a template is the same few words for every text.
        distinct = list(dict.fromkeys(texts))
        encoded = dict(zip(distinct, self._ids_and_ends(distinct), strict=True))
        return [encoded[text] for text in texts]

    def _joined(
        self,
        stretches: Sequence[_Stretch],
        marks: Sequence[str],
        spans: dict[str, Span],
        max_length: int,
        prompt_length: int,
    ) -> Tokens:
        """Puts the special tokens between the stretches, and cuts the user's texts to fit."""
        if self.causal:
            ids, firsts, mask_at = stretches[0].ids, [0], len(stretches[0].ids) - 1
        else:
            special = {"mask": self.mask_id, "sep": self.end_id, "cls": self.start_id}
            ids, firsts = [self.start_id], []
            for stretch, mark in zip(stretches, [*marks, "sep"], strict=True):
                firsts.append(len(ids))
                ids += [*stretch.ids, special[mark]]
            mask_at = firsts[marks.index("mask") + 1] - 1

        def places(span: Span) -> range:
            if span.stretch == len(stretches):  # A causal model reads nothing after its mask.
                return range(len(ids), len(ids))
            first, ends = firsts[span.stretch], stretches[span.stretch].ends
            return range(*(first + bisect.bisect(ends, at) for at in (span.start, span.end)))

        texts = [places(spans[field]) for field in ("text", "text_pair") if field in spans]
        lengths, prompt_at = list(map(len, texts)), places(spans["prompt"]).start
        room = self.max_tokens - prompt_length - (len(ids) - sum(lengths))
        if room < len(texts):
            raise InputError(
                f"The template and the prompt leave no room for text in the model's "
                f"{self.max_tokens} tokens."
            )
        if sum(lengths) <= (limit := min(max_length, room)):
            return Tokens(np.array(ids, np.int32), mask_at, prompt_at)
        keep = np.ones(len(ids), bool)
        for text, share in zip(texts, _shares(lengths, limit), strict=True):
            keep[text.start + share : text.stop] = False
        mask_at, prompt_at = int(keep[:mask_at].sum()), int(keep[:prompt_at].sum())
        return Tokens(np.array(ids, np.int32)[keep], mask_at, prompt_at, cut_to=limit)

    def _ids(self, texts: Sequence[str]) -> list[list[int]]:
        if not self._splits_at_spaces or sum(map(len, texts)) > MAX_CHARACTERS:
            return self._encoded_ids(texts)
        # Most words have been seen before, and looking one up is ten times as fast.
        if self._known_characters > MAX_CHARACTERS:
            self._known_words, self._known_characters = {}, 0
        known, words = self._known_words, [text.split(" ") for text in texts]
        new = list(set(itertools.chain.from_iterable(words)).difference(known))
        known.update(zip(new, self._encoded_ids(new), strict=True))
        self._known_characters += sum(map(len, new))
        return [[token for word in text for token in known[word]] for text in words]

    @functools.cached_property
    def _splits_at_spaces(self) -> bool:
        """Tells whether a text's tokens are those of its words, each taken alone, as in BERT."""
        backend = self._backend
        kinds = (type(part).__name__ for part in (backend.normalizer, backend.pre_tokenizer))
        added = (token.content for token in backend.get_added_tokens_decoder().values())
        return tuple(kinds) == ("BertNormalizer", "BertPreTokenizer") and " " not in "".join(added)

    def _encoded_ids(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self._encodings(self._backend.encode_batch_fast, texts)
        return [
            ids if self._special.isdisjoint(ids) else [*itertools.chain(*map(self._spelled, ids))]
            for ids in (encoding.ids for encoding in encodings)
        ]

    def _ids_and_ends(self, texts: Sequence[str]) -> Iterator[_Stretch]:
        """Yields each text's ids, and the offset at which each of its tokens ends."""
        for encoding in self._encodings(self._backend.encode_batch, texts):
            ids, ends = encoding.ids, [end for _, end in encoding.offsets]
            if not self._special.isdisjoint(ids):
                spelled = list(map(self._spelled, ids))
                ends = [end for end, part in zip(ends, spelled, strict=True) for _ in part]
                ids = list(itertools.chain(*spelled))
            yield _Stretch(ids, ends)

    def _encodings(self, encode: Callable[..., list[Any]], texts: Sequence[str]) -> Iterator[Any]:
        """Encodes some texts at a time, since an encoding is a hundred times its text's size."""
        start = characters = 0
        for end, text in enumerate(texts, 1):
            characters += len(text)
            if characters >= MAX_CHARACTERS or end == len(texts):
                yield from encode(texts[start:end], add_special_tokens=False)
                start, characters = end, 0

    def _spelled(self, token: int) -> list[int]:
        """Spells out a special token. XLM-RoBERTa has `</s>` and `<mask>` as ordinary pieces."""
        if token not in self._special:
            return [token]
        letters = map(self._backend.token_to_id, self._backend.id_to_token(token))
        return [self.unknown_id if letter is None else letter for letter in letters]


def report_cuts(texts: Iterable[Tokens]) -> None:
    """Gives one notice for all the texts that were cut."""
    report_limits(text.cut_to for text in texts)


def report_limits(cuts: Iterable[int | None]) -> None:
    if limits := [limit for limit in cuts if limit is not None]:
        warnings.warn(TextsCut(len(limits), max(limits)), stacklevel=3)


def _shares(lengths: list[int], limit: int) -> list[int]:
    """Returns how many tokens each half of a pair keeps. The longer half is cut first."""
    if len(lengths) == 1:
        return [limit]
    first = min(lengths[0], max(limit - lengths[1], (limit + 1) // 2))
    return [first, limit - first]
