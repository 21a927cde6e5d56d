"""The seeded N-way K-shot sampler."""

import collections
import hashlib
import heapq
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from metaprompter_jax.data.catalog import SPLITS
from metaprompter_jax.data.examples import Examples, combined
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.settings.meta_training import Sampling

STREAMS = {"train": 0, "valid": 1, "test": 2, "hold_out": 3, "thin": 4, "dropout": 5}
"""Keeps apart the random numbers that follow from one seed."""


class Episode(NamedTuple):
    """Indices into the examples' classes and texts. Row i belongs to `classes[i]`."""

    classes: Int[np.ndarray, " ways"]
    support: Int[np.ndarray, "ways shots"]
    query: Int[np.ndarray, "ways queries"]


class Sampler:
    """Draws episodes. `sampler[i]` depends only on the examples, settings, split and `i`.

    Several datasets take turns, and each gives the tasks that it would give alone.
    """

    def __init__(self, examples: Examples, settings: Sampling, split: str = "train") -> None:
        self.examples = examples
        self.settings = settings
        self._stream = STREAMS[split]
        self._rows = [np.flatnonzero(examples.class_ids == i) for i in range(len(examples.classes))]
        self._usable, start = [], 0
        for name, part in _named(examples, f"The {split} data"):
            self._usable.append(start + _usable_classes(part, settings, settings.ways, name))
            start += len(part.classes)

    def __getitem__(self, index: int) -> Episode:
        shots, queries = self.settings.shots, self.settings.queries
        turn, dataset = divmod(index, len(self._usable))
        rng = np.random.default_rng([self.settings.seed, self._stream, turn])
        classes = rng.choice(self._usable[dataset], self.settings.ways, replace=False)
        candidates = (self._rows[class_id] for class_id in classes)
        rows = np.stack([rng.choice(ids, shots + queries, replace=False) for ids in candidates])
        return Episode(classes, support=rows[:, :shots], query=rows[:, shots:])

    def fingerprint(self, episodes: Iterable[Episode]) -> str:
        """Hashes the tasks' texts and labels. Equal hashes allow a paired comparison."""
        digest = hashlib.sha256()
        for episode in episodes:
            for rows in (episode.support, episode.query):
                content = [(self.examples.texts[i], self.examples.labels[i]) for i in rows.flat]
                digest.update(json.dumps(content).encode())
        return digest.hexdigest()[:16]


def hold_out(examples: Examples, settings: Sampling) -> tuple[Examples, Examples]:
    """Splits off a fifth of each dataset's classes, and at least `ways`, for validation."""
    advice = "Give validation data, set validate_every to 0, or lower ways, shots or queries."
    train, valid = [], []
    for name, part in _named(examples, "To hold out classes for validation, the training data"):
        usable = _usable_classes(part, settings, 2 * settings.ways, name, advice)
        shuffled = np.random.default_rng([settings.seed, STREAMS["hold_out"]]).permutation(usable)
        classes = [part.classes[i] for i in shuffled]
        count = max(settings.ways, len(classes) // 5)
        train.append(part.only(classes[count:]))
        valid.append(part.only(classes[:count]))
    return combined(train), combined(valid)


def split_classes(examples: Examples) -> dict[str, Examples]:
    """Deals the classes out to the three splits, in a shuffle that no run's seed changes."""
    order = np.random.default_rng(0).permutation(len(examples.classes))
    return {
        split: examples.only([examples.classes[i] for i in order[first :: len(SPLITS)]])
        for first, split in enumerate(SPLITS)
    }


def thin(rows: Iterable[tuple[Any, Any]], most: int, seed: int) -> list[tuple[Any, Any]]:
    """Samples up to `most` (text, label) rows of each label uniformly, and keeps their order.

    Rows stream past, and those with the highest random keys are held. 0 keeps them all.
    """
    if not most:
        return list(rows)
    rng = np.random.default_rng([seed, STREAMS["thin"]])
    heaps: dict[Any, list[tuple]] = collections.defaultdict(list)
    for index, row in enumerate(rows):
        heap = heaps[row[1]]
        push = heapq.heappush if len(heap) < most else heapq.heappushpop
        push(heap, (rng.random(), index, row))
    return [row for _, row in sorted(item[1:] for heap in heaps.values() for item in heap)]


def thinned(examples: Examples, most: int, seed: int) -> Examples:
    kept = (
        thin(zip(part.texts, part.labels, strict=True), most, seed) for part in examples.datasets
    )
    return combined([Examples([x for x, _ in rows], [y for _, y in rows]) for rows in kept])


def _named(examples: Examples, subject: str) -> list[tuple[str, Examples]]:
    """Pairs each dataset with what an error calls it."""
    parts = examples.datasets
    return [
        (subject + f" of dataset {i + 1}" * (len(parts) > 1), part) for i, part in enumerate(parts)
    ]


def _usable_classes(
    examples: Examples,
    settings: Sampling,
    needed: int,
    subject: str,
    advice: str = "Lower ways, shots or queries.",
) -> Int[np.ndarray, " classes"]:
    size = settings.shots + settings.queries
    enough = np.bincount(examples.class_ids) >= size
    if enough.sum() < needed:
        raise InputError(
            f"{subject} needs {needed} classes with at least {size} texts (shots + queries), but "
            f"has {enough.sum()} such among {len(enough)}. {advice}"
        )
    if small := [examples.classes[i] for i in np.flatnonzero(~enough)]:
        notify(f"Left out for having fewer than {size} texts (shots + queries): {listed(small)}.")
    return np.flatnonzero(enough)
