"""What each kind of source does outside its graph, with only onnxruntime, tokenizers and NumPy.

A reader is made from an export's folder and its settings there, and turns texts into features.
"""

import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tokenizers
from jaxtyping import Float

from metaprompter_jax.runtime.ngrams import UNITS, gram_counts, read_as
from metaprompter_jax.runtime.template import Template, Text, halves
from metaprompter_jax.runtime.tokenizer import Tokenizer, Tokens

# More would not stay in the CPU's caches.
_BATCH_TOKENS = 512
_TOKENIZER_FIELDS = (
    "start_id",
    "end_id",
    "mask_id",
    "unknown_id",
    "max_tokens",
    "prefix",
    "prefix_length",
)


def open_graph(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # The graphs are fused already, so the optimiser would only delay the start.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # A plan would be kept for every shape of batch, and memory would grow.
    options.enable_mem_pattern = False
    # An idle graph's threads must not take the cores from the next one's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def usable_cores() -> int:
    """0 leaves it to onnxruntime, which would also count cores that this process may not use."""
    cores = os.cpu_count() or 1
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    return own if own < cores else 0


class StoredTokenizer(Tokenizer):
    """A model's tokenizer, as an export keeps it. Only this class knows a tokenizer's insides."""

    def __init__(self, folder: Path, fields: dict[str, Any]) -> None:
        self._backend = tokenizers.Tokenizer.from_file(str(folder / Path(fields["file"]).name))
        self._backend.encode_special_tokens = True
        self._special, self.causal = set(fields["special_ids"]), False
        vars(self).update({name: fields[name] for name in _TOKENIZER_FIELDS})

    @staticmethod
    def write(tokenizer: Tokenizer, path: Path) -> dict[str, Any]:
        path.write_text(tokenizer._backend.to_str(), encoding="utf-8")
        fields = {name: getattr(tokenizer, name) for name in _TOKENIZER_FIELDS}
        return {"file": path.name, "special_ids": sorted(tokenizer._special), **fields}


class GraphReader:
    """A tokenizer, and a graph from tokens to a vector."""

    def __init__(self, folder: Path, name: str, settings: dict[str, Any], threads: int) -> None:
        self.settings, self.tokenizer = settings, StoredTokenizer(folder, settings["tokenizer"])
        self.graph = open_graph(folder / f"{name}.onnx", threads)
        self.arrays = _arrays(folder / f"{name}.npz") if settings["has_arrays"] else {}
        self._inputs = [given.name for given in self.graph.get_inputs()]
        self._size = self.graph.get_outputs()[0].shape[1]

    def vectors(self, texts: Sequence[Tokens]) -> Float[np.ndarray, "texts size"]:
        """A batch has texts of one length: no work goes on padding, and no row moves another."""
        found, lengths = np.empty((len(texts), self._size)), [len(own.ids) for own in texts]
        order = sorted(range(len(texts)), key=lengths.__getitem__)
        for length, group in itertools.groupby(order, lengths.__getitem__):
            while rows := list(itertools.islice(group, max(1, _BATCH_TOKENS // length))):
                feed = {
                    name: np.array([getattr(texts[row], name) for row in rows], np.int64)
                    for name in self._inputs
                }
                [found[rows]] = self.graph.run(None, feed)
        return found


class MaskReader(GraphReader):
    def __call__(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts features"]:
        template, length = Template(self.settings["template"]), self.settings["max_length"]
        return self.vectors(self.tokenizer.encode_all(texts, template, length))


class SentenceReader(GraphReader):
    """The graph's vector starts with the embedding, of `size` numbers."""

    def __call__(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts features"]:
        own, size = self.settings, self.settings["size"]
        found, rest = self._windows([half for text in texts for half in halves(text)])
        x, middle = found[:, :size], found[:, size:]
        if not isinstance(texts[0], str):
            both = (x, _unit_rows(middle)) if middle.size else ()
            cosines = [np.sum(part[::2] * part[1::2], axis=1) for part in both]
            return np.column_stack([np.abs(x[::2] - x[1::2]), *cosines])
        parts = [found, rest] if own["rest"] else [found]
        if "landmarks" in self.arrays:
            # Not `@`: NumPy's threads would go on spinning, on the cores that the graphs need.
            nearness = np.einsum("ts,ls->tl", x.astype(np.float32), self.arrays["landmarks"])
            parts.append(np.exp(2 * (nearness - 1) / own["spread"]))
        return np.hstack(parts)

    def _windows(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each text's vector, and the embedding of what lies past its first window."""
        own, size = self.settings, self.settings["size"]
        cased = [text.lower() if own["lower_case"] else text for text in texts]
        windows = self.tokenizer.windows(cased, own["max_length"], own["more_windows"])
        rows = self.vectors([window for each in windows for window in each])
        ends = np.cumsum([0, *map(len, windows)])
        found, rest = rows[ends[:-1]], rows[ends[:-1], :size]
        for text in np.flatnonzero(np.diff(ends) > 1):
            each = rows[ends[text] : ends[text + 1]]
            rest[text] = _unit_rows(each[1:, :size].sum(axis=0))
            if "focus" in self.arrays:
                scores = (each[:, :size] @ self.arrays["focus"]).max(axis=1)
                weights = np.exp(scores - scores.max())
                found[text] = weights @ each / weights.sum()
                found[text, :size] = _unit_rows(found[text, :size])
        return found, rest


class LexicalReader:
    """TF-IDF cosines with the landmarks, from a list of those that have each n-gram."""

    def __init__(self, folder: Path, name: str, settings: dict[str, Any], threads: int) -> None:
        self.arrays = _arrays(folder / f"{name}.npz")

    def __call__(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts features"]:
        sums = [sum(self._cosines(text, unit) for unit in UNITS) for text in map(read_as, texts)]
        return np.array(sums) / len(UNITS) - self.arrays["centre"]

    def _cosines(self, text: str, unit: str) -> Float[np.ndarray, " landmarks"]:
        idf, starts, landmarks, values = (
            self.arrays[f"{unit}.{part}"] for part in ("idf", "starts", "landmarks", "values")
        )
        counts, grams, _ = gram_counts([text], unit)
        weights = _unit_rows((1 + np.log(counts)) * idf[grams])
        sizes = starts[grams + 1] - starts[grams]
        places = np.arange(sizes.sum()) + np.repeat(starts[grams + 1] - sizes.cumsum(), sizes)
        products = values[places] * np.repeat(weights, sizes)
        return np.bincount(landmarks[places], products, len(self.arrays["centre"]))


# Exported folders have these names.
READERS: dict[str, Callable[..., Callable[[Sequence[Text]], np.ndarray]]] = {
    "sentence": SentenceReader,
    "mask": MaskReader,
    "lexical": LexicalReader,
}


def _arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path, allow_pickle=False) as file:
        return dict(file)


def _unit_rows(x: Float[np.ndarray, "... size"]) -> Float[np.ndarray, "... size"]:
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-9)
