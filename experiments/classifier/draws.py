"""What the studies of `auto` share: its models as flags, draws of examples, and their mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import flags

from experiments import binary
from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.training.intervals import half_width

MODEL = flags.DEFINE_string("model", None, "The masked model. Default: auto's own.")
SENTENCE_MODEL = flags.DEFINE_string("sentence_model", None, "The same for the sentence encoder.")


def models() -> dict[str, Any]:
    return {"model": MODEL.value, "sentence_model": SENTENCE_MODEL.value}


def given_models() -> dict[str, Any]:
    return {role: name for role, name in models().items() if name}


def shown(values: np.ndarray, sign: str = "") -> str:
    """In points: the mean over draws, and its 95% Student interval."""
    width = half_width(values.tolist())
    return f"{100 * values.mean():{sign}.1f}" + ("" if width is None else f" ± {100 * width:.1f}")


def all_classes(dataset: str) -> Examples:
    splits = load_dataset(dataset, binary.RAW_DIR.value).values()
    return Examples([x for s in splits for x in s.texts], [y for s in splits for y in s.labels])


def split_off(examples: Examples, count: int, seed: int) -> tuple[Examples, Examples]:
    """That many texts at random, and the rest."""
    rows = np.random.default_rng(seed).permutation(len(examples.texts))
    return examples.at(rows[:count]), examples.at(rows[count:])


def shots(examples: Examples, sizes: int | Sequence[int], seed: int) -> Examples:
    rng, counts = np.random.default_rng(seed), np.broadcast_to(sizes, len(examples.classes))
    each = (
        rng.permutation(np.flatnonzero(examples.class_ids == i))[:n] for i, n in enumerate(counts)
    )
    return examples.at(np.concatenate(list(each)))
