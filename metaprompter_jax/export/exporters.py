"""For each type of source, the graph, arrays and settings from which a reader repeats it."""

import dataclasses
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from metaprompter_jax.auto.sources.base import Source
from metaprompter_jax.auto.sources.lexical import LexicalSource
from metaprompter_jax.auto.sources.mask import LAYERS, MaskSource
from metaprompter_jax.auto.sources.sentences import FOCUS, SentenceSource
from metaprompter_jax.auto.sources.students import TinySource
from metaprompter_jax.deploy.readers import StoredTokenizer
from metaprompter_jax.errors import InputError
from metaprompter_jax.export.graph import Graph
from metaprompter_jax.export.networks import mask_graph, sentence_graph
from metaprompter_jax.runtime.tokenizer import Tokenizer
from metaprompter_jax.storage import Arrays, Fields, grouped

Weighted = Bool[np.ndarray, " inputs"]
"""Which of a source's inputs have any effect. An exporter may leave out the others."""


@dataclasses.dataclass(frozen=True)
class Part:
    """One source in an export."""

    reader: str
    """Its key in `READERS`."""
    columns: Int[np.ndarray, " features"]
    """Which of the source's inputs the reader gives."""
    settings: Fields = dataclasses.field(default_factory=dict)
    arrays: Arrays = dataclasses.field(default_factory=dict)
    tokenizer: Tokenizer | None = None
    graph: Graph | None = None
    """From `ids`, of (texts, width), and any other field of `Tokens`, to a vector for each text."""

    def write(self, folder: Path, name: str) -> Fields:
        """Gives its entry in the manifest."""
        entry = {"reader": self.reader, "has_arrays": bool(self.arrays), **self.settings}
        if self.graph:
            self.graph.save(folder / f"{name}.onnx")
        if self.arrays:
            np.savez_compressed(folder / f"{name}.npz", allow_pickle=False, **self.arrays)
        if self.tokenizer:
            is_first = not (folder / "tokenizer.json").exists()
            file = "tokenizer.json" if is_first else f"{name}-tokenizer.json"
            entry["tokenizer"] = StoredTokenizer.write(self.tokenizer, folder / file)
        return entry


def _sentence(source: SentenceSource, weighted: Weighted, int8: bool) -> Part:
    network, columns = source.model.network, np.arange(len(weighted))
    middle, rest, kernel = source.whole, False, False
    if not source.takes_pairs:
        sizes = [network.size, source.whole * network.config.hidden, source.whole * network.size]
        blocks = np.split(columns, np.cumsum(sizes))
        middle, rest, kernel = kept = [bool(weighted[block].any()) for block in blocks[1:]]
        columns = np.concatenate([blocks[0], *itertools.compress(blocks[1:], kept)])
    arrays = {}
    if kernel and source.landmarks is not None:
        arrays["landmarks"] = source.landmarks
    if source.focus is not None:
        arrays["focus"] = FOCUS * source.focus
    settings = {
        "size": network.size,
        "lower_case": source.model.lower_case,
        "max_length": source.max_length,
        "more_windows": source.more_windows if rest or "focus" in arrays else 0,
        "rest": rest,
        "spread": source.spread,
    }
    graph = sentence_graph(network, source.model.tokenizer, middle, int8)
    return Part("sentence", columns, settings, arrays, source.model.tokenizer, graph)


def _tiny(source: TinySource, weighted: Weighted, int8: bool) -> Part:
    g, learned, model = Graph(), source.learned, source.model
    ids, table = (
        g.input("ids", np.int64, ["texts", "width"]),
        learned["idf"][:, None] * source.vectors,
    )
    x = g.unit_rows(g("ReduceSum", g.look_up(table, ids, int8), [1], keepdims=0), 1e-9)
    before = g("Pad", g("Add", g("Slice", ids, [0], [-1], [1]), 1), [0, 1, 0, 0])
    grams = g("Concat", ids, g("Add", g("Mul", before, np.int64(2**32)), ids), axis=1)
    # A gram that it does not know gets a last row, of zeros.
    count, scores = len(learned["grams"]), np.pad(learned["scores"], ((0, 1), (0, 0)))
    known = {"keys_int64s": learned["grams"].tolist(), "values_int64s": list(range(count))}
    rows = g("LabelEncoder", grams, **known, default_int64=count)
    sums = g("ReduceSum", g.look_up(scores, rows, int8), [1], keepdims=0)
    sums = g("Div", sums, g("Sqrt", g.cast(g("Shape", ids, start=1), np.float32)))
    g.output("vectors", g("Concat", x, sums, axis=1), np.float32, ["texts", len(weighted)])
    settings = {"size": table.shape[1], "lower_case": model.lower_case, "rest": False}
    settings |= {"max_length": source.max_length, "more_windows": source.more_windows}
    arrays = {} if source.focus is None else {"focus": FOCUS * source.focus}
    return Part("sentence", np.arange(len(weighted)), settings, arrays, model.tokenizer, g)


def _mask(source: MaskSource, weighted: Weighted, int8: bool) -> Part:
    backbone, config = source.ref.model, source.ref.model.encoder.config
    middle = bool(weighted[2 * config.hidden :].any())
    graph = mask_graph(
        backbone.encoder, backbone.tokenizer, min(LAYERS, config.layers), middle, int8
    )
    settings = {"template": source.template, "max_length": source.max_length}
    columns = np.arange((2 + middle) * config.hidden)
    return Part("mask", columns, settings, tokenizer=backbone.tokenizer, graph=graph)


def _lexical(source: LexicalSource, weighted: Weighted, int8: bool) -> Part:
    index = {
        unit: {"idf": idf, "starts": own.indptr, "landmarks": own.indices, "values": own.data}
        for unit, (idf, own) in source.index.items()
    }
    arrays = grouped(**index) | {"centre": source.centre}
    return Part("lexical", np.arange(len(weighted)), arrays=arrays)


# The first that fits is taken, so a subclass with an exporter of its own goes before its parent.
EXPORTERS: dict[type[Source], Callable[[Any, Weighted, bool], Part]] = {
    TinySource: _tiny,
    SentenceSource: _sentence,
    MaskSource: _mask,
    LexicalSource: _lexical,
}


def exporter_for(name: str, source: Source) -> Callable[[Any, Weighted, bool], Part]:
    for kind, exporter in EXPORTERS.items():
        if isinstance(source, kind):
            return exporter
    raise InputError(
        f"The classifier's {name} source ({type(source).__name__}) cannot be exported. "
        "Fit one without it, or use the classifier as it is saved."
    )
