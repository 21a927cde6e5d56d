"""The paper's three datasets, and draws of 16 training examples a class."""

import functools

import numpy as np

from experiments import binary
from experiments.similarity.paper import SHOTS
from metaprompter_jax.data.similarity_sets import Split, load_sick, load_sst2, load_wic


@functools.cache
def dataset(name: str) -> dict[str, Split]:
    if name.startswith("sick"):
        return load_sick(name == "sick_balanced", binary.RAW_DIR.value)
    return {"wic": load_wic, "sst2": load_sst2}[name](raw_dir=binary.RAW_DIR.value)


def draw(train: Split, seed: int) -> Split:
    rng, labels = np.random.default_rng(seed), np.array(train.labels)
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    rows = np.concatenate([rng.choice(members, SHOTS, replace=False) for members in classes])
    return Split([train.inputs[row] for row in rows], labels[rows].tolist())
