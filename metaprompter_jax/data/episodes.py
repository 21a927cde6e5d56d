"""The seeded N-way K-shot sampler."""

import collections
import hashlib
import heapq
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from metaprompter_jax.data.examples import Examples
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
    """Draws episodes. `sampler[i]` depends only on the examples, settings, split and `i`."""

    def __init__(self, examples: Examples, settings: Sampling, split: str = "train") -> None:
        self.examples = examples
        self.settings = settings
        self._stream = STREAMS[split]
        self._rows = [np.flatnonzero(examples.class_ids == i) for i in range(len(examples.classes))]
        self._usable = _usable_classes(examples, settings, settings.ways, f"The {split} data")

    def __getitem__(self, index: int) -> Episode:
        shots, queries = self.settings.shots, self.settings.queries
        rng = np.random.default_rng([self.settings.seed, self._stream, index])
        classes = rng.choice(self._usable, self.settings.ways, replace=False)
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
    """Splits off a fifth of the classes, and at least `ways` of them, for validation."""
    usable = _usable_classes(
        examples,
        settings,
        needed=2 * settings.ways,
        subject="To hold out classes for validation, the training data",
        advice="Give validation data, set validate_every to 0, or lower ways, shots or queries.",
    )
    shuffled = np.random.default_rng([settings.seed, STREAMS["hold_out"]]).permutation(usable)
    names = [examples.classes[i] for i in shuffled]
    count = max(settings.ways, len(names) // 5)
    return examples.only(names[count:]), examples.only(names[:count])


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
    rows = thin(zip(examples.texts, examples.labels, strict=True), most, seed)
    return Examples([text for text, _ in rows], [label for _, label in rows])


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
