"""Random weights of BERT-base's shape, and random texts, for a benchmark with no network."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax import nnx

from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.families.bert import BERT

_FIXED_WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "topic", "is", "about", "."]
_CONFIG = EncoderConfig()


def write_model(folder: Path) -> None:
    """Both sides load it as they would a real checkpoint."""
    rng, tensors = np.random.default_rng(0), {}
    shapes = nnx.state(nnx.eval_shape(lambda: Encoder(_CONFIG, nnx.Rngs(0))))
    for place, variable in nnx.to_flat_state(shapes):
        name, shape = BERT.source(place), variable.shape
        noise = 0.02 * rng.standard_normal(shape[:: -1 if place[-1] == "kernel" else 1], np.float32)
        tensors[name if name.startswith("cls.") else f"bert.{name}"] = noise + (
            place[-1] == "scale"
        )
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps({"model_type": "bert"}))
    (folder / "vocab.txt").write_text("\n".join([*_FIXED_WORDS, *_words()]) + "\n")


def corpus(mean_length: int) -> tuple[list[str], list[str]]:
    """20 classes of 40 texts, each of half to one and a half times the mean length."""
    rng, words = np.random.default_rng(0), np.array(_words())
    labels = [label for label in words[:20].tolist() for _ in range(40)]
    lengths = rng.integers(-(-mean_length // 2), 3 * mean_length // 2 + 1, len(labels))
    return [" ".join(rng.choice(words, length)) for length in lengths], labels


def _words() -> list[str]:
    letters = str.maketrans("0123456789", "abcdefghij")
    return [f"w{n}".translate(letters) for n in range(_CONFIG.vocabulary - len(_FIXED_WORDS))]
