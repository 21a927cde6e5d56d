"""Finds examples that repeat one another. Left out one by one, each would give its twin away."""

import collections
import itertools
import re
from collections.abc import Sequence

import numpy as np
import scipy.sparse
from jaxtyping import Int

from metaprompter_jax.data.examples import Examples, fold
from metaprompter_jax.errors import listed, notify
from metaprompter_jax.runtime.template import Text, halves

# The cosine of two texts' character 5-grams, from which they count as one.
_NEAR = 0.8
_CHARACTERS = 500  # From each end.
_ROWS_AT_ONCE = 500  # Bounds the memory that their cosines take.
_ID = re.compile(r"[a-z]*\d[a-z\d]*|://\S+|\S{1,64}@\S+")  # Numbers, codes and addresses.
_WORD = re.compile(r"[\u3040-\u9fff]|\w+")  # Chinese and Japanese go by characters.
_LONGEST_SLOT = 3  # Words, as of a name. A longer stretch is what the text has to say.
_SHORTEST_TEMPLATE = 4  # Words.


def wording(text: Text) -> str:
    """Returns the text without case or spacing, by which two texts count as the same."""
    return "\n".join(map(fold, halves(text)))


def repeat_groups(examples: Examples) -> Int[np.ndarray, " examples"]:
    """Finds for each example the first of its class that it repeats, or nearly, or else itself."""
    keys = list(zip(map(wording, examples.texts), examples.class_ids, strict=True))
    firsts: dict[tuple, int] = {}
    groups = np.array([firsts.setdefault(key, row) for row, key in enumerate(keys)], int)
    rows = np.array(list(firsts.values()), int)
    if len(rows) < 2:
        return groups
    grams, class_ids = _weighted_grams([keys[row][0] for row in rows]), examples.class_ids[rows]
    leaders, columns = np.full(len(rows), -1), grams.T.tocsr()
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        near = (grams[start : start + _ROWS_AT_ONCE] @ columns >= _NEAR).tolil().rows
        for row, others in enumerate(near, start):
            # Only a group's first text draws others in, so that no chain joins unlike texts.
            if leaders[row] < 0:
                free = [i for i in others if leaders[i] < 0 and class_ids[i] == class_ids[row]]
                leaders[[row, *free]] = row
    return rows[leaders[np.searchsorted(rows, groups)]]


def templates(texts: Sequence[Text]) -> list[tuple[str, ...] | None]:
    """Gives the words that each text would keep as a template, or None if it cannot be one.

    Its slots are the ids, and the words that far fewer texts have than have its median word.
    """
    starts = (wording(text)[: 4 * _CHARACTERS] for text in texts)
    worded = [_WORD.findall(_ID.sub(" ", text)) for text in starts]
    holders = collections.Counter(word for words in worded for word in set(words))

    def template(words: list[str]) -> tuple[str, ...] | None:
        counts = np.array([holders[word] for word in words] or [0])
        is_fixed = counts > np.median(counts) / 2
        slots = (len(list(run)) for fixed, run in itertools.groupby(is_fixed) if not fixed)
        kept = tuple(itertools.compress(words, is_fixed))
        is_template = len(kept) >= _SHORTEST_TEMPLATE and max(slots, default=0) <= _LONGEST_SLOT
        return kept if is_template else None

    return list(map(template, worded))


def report_repeats(examples: Examples, groups: Int[np.ndarray, " examples"]) -> None:
    if count := len(groups) - len(set(groups)):
        notify(
            f"Examples that repeat, or nearly repeat, an earlier one of their class: {count:,}. "
            "The estimate leaves each out together with its repeats."
        )
    labels: dict[str, dict] = collections.defaultdict(dict)
    for text, label in zip(examples.texts, examples.labels, strict=True):
        labels[wording(text)].setdefault(label, text)
    if conflicts := [by_label for by_label in labels.values() if len(by_label) > 1]:
        notify(
            f"Texts that have more than one label: {len(conflicts):,}. Every label is kept. "
            f"The first is {next(iter(conflicts[0].values()))!r:.80}, with {listed(conflicts[0])}. "
            "To correct a label, add the text with partial_fit(relabel=True) or fit --relabel."
        )


def _weighted_grams(texts: list[str]) -> scipy.sparse.csr_matrix:
    """Returns unit vectors of 5-grams. One that every text has, as in a form, weighs nothing."""
    # Slow to import, and only for fitting.
    from sklearn.feature_extraction.text import HashingVectorizer
    from sklearn.preprocessing import normalize

    hashing = HashingVectorizer(
        analyzer="char", ngram_range=(5, 5), binary=True, norm=None, alternate_sign=False
    )
    ends = (x if len(x) < 2 * _CHARACTERS else x[:_CHARACTERS] + x[-_CHARACTERS:] for x in texts)
    grams = hashing.transform(f" {text} " for text in ends)
    counts = np.bincount(grams.indices)[grams.indices]
    # In a large file common 5-grams are ignored, so that the work grows with its size, not faster.
    is_rare = counts <= max(100, 25e6 / len(texts))
    # Not log(texts / counts), which would make the few 5-grams that two twins do not share decide.
    grams.data = is_rare * np.sqrt(1 - counts / len(texts))
    grams.eliminate_zeros()
    return normalize(grams)
