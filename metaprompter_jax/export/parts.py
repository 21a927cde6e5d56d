"""What an export keeps of one source of features."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int

from metaprompter_jax.runtime.tokenizer import Tokenizer
from metaprompter_jax.storage.folders import Arrays, Fields

if TYPE_CHECKING:  # It needs onnx, which a fit does not.
    from metaprompter_jax.export.graph import Graph


@dataclasses.dataclass(frozen=True)
class ExportPart:
    reader: str
    """What runs it: a key of `runtime.readers.READERS`."""
    weights: Float[np.ndarray, "features classes"]
    """On the features that the reader gives."""
    columns: Int[np.ndarray, " features"] | slice = dataclasses.field(
        default_factory=lambda: slice(None)
    )
    """Which of the source's inputs those are, where the scope or the novelty reads them."""
    settings: Fields = dataclasses.field(default_factory=dict)
    arrays: Arrays = dataclasses.field(default_factory=dict)
    tokenizer: Tokenizer | None = None
    graph: "Graph | None" = None
    """From `ids`, of (texts, width), and any other field of `Tokens`, to a vector for each text."""

    @property
    def landmarks(self) -> Float[np.ndarray, "landmarks size"] | None:
        """Those of `arrays` that go into the head's graph, where their product is quickest."""
        return self.arrays.get("landmarks")

    def write(self, folder: Path, name: str) -> Fields:
        """Writes its files, and gives its entry in the manifest."""
        arrays = {key: array for key, array in self.arrays.items() if key != "landmarks"}
        entry = {"reader": self.reader, "has_arrays": bool(arrays), **self.settings}
        if self.graph:
            self.graph.save(folder / f"{name}.onnx")
        if arrays:
            np.savez_compressed(folder / f"{name}.npz", allow_pickle=False, **arrays)
        if self.tokenizer:
            is_first = not (folder / "tokenizer.json").exists()
            file = "tokenizer.json" if is_first else f"{name}-tokenizer.json"
            entry["tokenizer"] = self.tokenizer.write(folder / file)
        return entry
