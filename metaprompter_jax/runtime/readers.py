"""Turns texts into a source's features, from what an export keeps of that source."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .embeddings import gaussian_kernel, pair_features, text_features
from .graphs import open_graph
from .ngrams import UNITS, GramScores, gram_counts, opening, read_as, summed_scores, tf_idf
from .questions import Questions
from .template import Template, Text, halves
from .tokenizer import Tokenizer, Tokens

if TYPE_CHECKING:
    from jaxtyping import Float

# More would not stay in the CPU's caches.
_BATCH_TOKENS = 512
# A graph of up to this size has steps too short to share, so each thread runs a batch of its own.
_SMALL_BYTES = 30_000_000


class GraphReader:
    """Holds a source's tokenizer, and its graph from tokens to a vector."""

    def __init__(self, folder: Path, name: str, settings: dict[str, Any], threads: int) -> None:
        self.settings, self.tokenizer = settings, Tokenizer.read(folder, settings["tokenizer"])
        is_small = sum(file.stat().st_size for file in folder.glob(f"{name}.*")) <= _SMALL_BYTES
        self.graph = open_graph(folder / f"{name}.onnx", 1 if is_small else threads)
        self._workers = (threads or os.cpu_count() or 1) if is_small else 1
        self.arrays = _arrays(folder, name) if settings["has_arrays"] else {}
        self._inputs = [tensor.name for tensor in self.graph.get_inputs()]
        self._size = self.graph.get_outputs()[0].shape[1]

    def vectors(self, texts: Sequence[Tokens]) -> Float[np.ndarray, "texts size"]:
        """Runs the graph on texts of one length at a time, so that padding can change no result."""
        vectors, lengths = np.empty((len(texts), self._size)), [len(text.ids) for text in texts]
        order, batches = sorted(range(len(texts)), key=lengths.__getitem__), []
        for length, group in itertools.groupby(order, lengths.__getitem__):
            while rows := list(itertools.islice(group, max(1, _BATCH_TOKENS // length))):
                batches.append(rows)

        # The largest go first, so that the threads end together.
        waiting = iter(sorted(batches, key=lambda rows: -len(rows) * lengths[rows[0]]))

        def work() -> None:
            for rows in waiting:
                feed = {
                    name: np.array([getattr(texts[row], name) for row in rows], np.int64)
                    for name in self._inputs
                }
                [vectors[rows]] = self.graph.run(None, feed)

        with ThreadPoolExecutor(self._workers) as pool:
            helpers = [pool.submit(work) for _ in batches[1 : self._workers]]
            work()
        for helper in helpers:
            helper.result()
        return vectors


class MaskReader(GraphReader):
    """Runs the graph on each text in a template."""

    def __call__(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts features"]:
        template, length = Template(self.settings["template"]), self.settings["max_length"]
        return self.vectors(self.tokenizer.encode_all(texts, template, length))


class SentenceReader(GraphReader):
    """Runs the graph on windows of each text. Its vector starts with the embedding."""

    def __call__(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts features"]:
        settings = self.settings
        windows = self.tokenizer.windows(
            [half for text in texts for half in halves(text)],
            max_length=settings["max_length"],
            more=settings["more_windows"],
            lower_case=settings["lower_case"],
        )
        embeddings, middle, rest = text_features(
            self.vectors([window for text in windows for window in text]),
            window_counts=list(map(len, windows)),
            size=settings["size"],
            focus=self.arrays.get("focus"),
        )
        if not isinstance(texts[0], str):
            return pair_features(embeddings, middle)
        blocks = [embeddings, middle, rest] if settings["rest"] else [embeddings, middle]
        if "landmarks" in self.arrays:  # In later exports, the head has them.
            # NumPy's threads would go on spinning, on the cores that the graphs need.
            landmarks, spread = self.arrays["landmarks"], settings["spread"]
            blocks.append(gaussian_kernel(embeddings, landmarks, spread, threaded=False))
        return np.hstack(blocks)


class EntailmentReader(GraphReader):
    """Runs the graph on each question about a text."""

    def __call__(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts features"]:
        tokens = Questions(**self.settings["questions"]).tokens(self.tokenizer, texts)
        return self.vectors(tokens).reshape(len(texts), -1)


class GramReader:
    """Scores each class by a text's n-grams."""

    def __init__(self, folder: Path, name: str, settings: dict[str, Any], threads: int) -> None:
        arrays = _arrays(folder, name)
        self._bias = arrays["bias"]
        self._tables = {
            unit: GramScores(**{part: arrays[f"{unit}.{part}"] for part in GramScores._fields})
            for unit in UNITS
        }

    def __call__(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts classes"]:
        return summed_scores(texts, self._tables) + self._bias[None]


class OpeningReader(GramReader):
    """Scores each class by the n-grams of a text's first words."""

    def __call__(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts classes"]:
        return super().__call__(list(map(opening, texts)))


class LandmarkReader:
    """Gives TF-IDF cosines with each example, which is what a head of format 1 takes."""

    def __init__(self, folder: Path, name: str, settings: dict[str, Any], threads: int) -> None:
        self._arrays = _arrays(folder, name)

    def __call__(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts landmarks"]:
        sums = [sum(self._cosines(text, unit) for unit in UNITS) for text in map(read_as, texts)]
        return np.array(sums) / len(UNITS) - self._arrays["centre"][None]

    def _cosines(self, text: str, unit: str) -> Float[np.ndarray, " landmarks"]:
        idf, starts, landmarks, values = (
            self._arrays[f"{unit}.{part}"] for part in ("idf", "starts", "landmarks", "values")
        )
        weights, grams, _ = tf_idf(gram_counts([text], unit), idf)
        sizes = starts[grams + 1] - starts[grams]
        places = np.arange(sizes.sum()) + np.repeat(starts[grams + 1] - sizes.cumsum(), sizes)
        products = values[places] * np.repeat(weights, sizes)
        return np.bincount(landmarks[places], products, len(self._arrays["centre"]))


# Exported folders have these names.
READERS: dict[str, Callable[..., Callable[[Sequence[Text]], np.ndarray]]] = {
    "sentence": SentenceReader,
    "mask": MaskReader,
    "entailment": EntailmentReader,
    "grams": GramReader,
    "opening": OpeningReader,
    "lexical": LandmarkReader,
}


def _arrays(folder: Path, name: str) -> dict[str, np.ndarray]:
    with np.load(folder / f"{name}.npz", allow_pickle=False) as file:
        return dict(file)
