"""Checks our counts against those in the authors' saved notebook, where nothing is random.

    python -m experiments.similarity.notebook --raw_dir=DATA

It trains on the first 32 rows of SuperGLUE's WiC, scores its dev set, and fails if a count is off
by more than 2.
"""

import functools
from typing import Any

import numpy as np

from experiments import binary
from experiments.similarity.paper import MODEL, NOTEBOOK_COUNTS
from experiments.similarity.study import embedder
from metaprompter_jax.data.similarity_sets import Split, load_wic
from metaprompter_jax.data.word_pairs import as_word_pairs
from metaprompter_jax.errors import InputError


def measure(similarity: str) -> dict[str, Any] | None:
    if not (loaded := embedder(MODEL)):
        return None
    wic = load_wic("superglue", binary.RAW_DIR.value)
    fitted = loaded.fit_wic(similarity, Split(*(part[:32] for part in wic["train"])))
    chosen = fitted.probabilities(as_word_pairs(wic["valid"].inputs)).argmax(axis=1)
    return {"right": int(np.sum(np.array(fitted.classes)[chosen] == wic["valid"].labels))}


def main() -> None:
    records = binary.Records("similarity_notebook", "experiments.similarity.notebook")
    rows, agrees = [], True
    for similarity, quoted in NOTEBOOK_COUNTS.items():
        cell = {"model": MODEL, "similarity": similarity}
        record = records.get(cell, functools.partial(measure, similarity))
        rows.append([similarity, str(record["right"]) if record else "not run", str(quoted)])
        agrees &= not record or abs(record["right"] - quoted) <= 2
    binary.print_markdown(["measure", "ours, right of 638", "the notebook (quoted)"], rows)
    if not agrees:
        raise InputError("Our counts differ from the notebook's.")


if __name__ == "__main__":
    binary.run(main)
