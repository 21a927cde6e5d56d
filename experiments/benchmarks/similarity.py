"""Times WiC embedding beside PyTorch, and Spearman beside SciPy, in turns and on the same data.

    python -m experiments.benchmarks.similarity --raw_dir=DATA --output=similarity_speed.json

Both models get the dev set's prompts as token ids, in float32, after a pass that compiles ours.
PyTorch sorts them by length, skips the masked-word head, and is taken at its best batch size.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats
from absl import app, flags

from experiments import provenance
from experiments.benchmarks.workers import worker
from metaprompter_jax.data.similarity_sets import load_wic
from metaprompter_jax.data.word_pairs import as_word_pairs
from metaprompter_jax.features.forward import layer_features
from metaprompter_jax.methods.similarity import spearman
from metaprompter_jax.models.backbone import load_backbone
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.text.usages import MASKED_TEMPLATE, encode_usage

RAW_DIR = flags.DEFINE_string("raw_dir", None, "WiC's raw files. Default: download them.")
MODEL = flags.DEFINE_string("model", "FacebookAI/roberta-base", "A masked language model.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "Turns for each contender.", lower_bound=1)
BATCHES = flags.DEFINE_list("batches", "32,64,128", "PyTorch's batch sizes; empty for no PyTorch.")
OUTPUT = flags.DEFINE_string("output", None, "A JSON file for the figures.")


class PyTorchEmbedder:
    """The peer. It runs in another process, so that its threads are never in the way of ours."""

    def __init__(self, folder: str, texts: list[Tokens]) -> None:
        import transformers

        self._model = transformers.AutoModel.from_pretrained(folder, add_pooling_layer=False).eval()
        self._texts = texts

    def embed(self, batch: int) -> np.ndarray:
        import torch

        config, texts = self._model.config, self._texts
        features = np.empty((len(texts), config.hidden_size), np.float32)
        order = sorted(range(len(texts)), key=lambda row: len(texts[row].ids))
        for start in range(0, len(order), batch):
            rows = order[start : start + batch]
            ids = torch.nn.utils.rnn.pad_sequence(
                [torch.tensor(texts[row].ids) for row in rows], True, config.pad_token_id
            )
            with torch.inference_mode():
                states = self._model(ids, ids != config.pad_token_id).last_hidden_state
            features[rows] = states[range(len(rows)), [texts[row].mask_at for row in rows]]
        return features


def race(contenders: dict[str, Callable[[], Any]]) -> dict[str, Any]:
    """Times the contenders in turn, and finds how far their results differ from ours."""
    ours = np.asarray(contenders["ours"]())
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    gap = 0.0
    for _ in range(ROUNDS.value):
        for name, run in contenders.items():
            started = time.perf_counter()
            result = np.asarray(run())
            seconds[name].append(time.perf_counter() - started)
            gap = max(gap, float(np.abs(result - ours).max() / np.abs(ours).max()))
    medians = {name: statistics.median(turns) for name, turns in seconds.items()}
    best = min((medians[name] for name in medians if name != "ours"), default=None)
    speedup = best and best / medians["ours"]
    return {"median_seconds": medians, "speedup": speedup, "largest_gap": gap, "seconds": seconds}


def measure() -> dict[str, Any]:
    backbone = load_backbone(MODEL.value)
    pairs = as_word_pairs(load_wic(raw_dir=RAW_DIR.value)["valid"].inputs)
    texts = [encode_usage(backbone.tokenizer, u, MASKED_TEMPLATE) for pair in pairs for u in pair]

    def embed() -> np.ndarray:
        return layer_features(backbone.network, texts)[:, 0]

    figures: dict[str, Any] = {"pairs": len(pairs), "tokens": sum(len(t.ids) for t in texts)}
    if BATCHES.value:
        with worker(PyTorchEmbedder, str(backbone.folder), texts) as ask:
            peers = {f"pytorch_{n}": lambda n=n: ask("embed", int(n)) for n in BATCHES.value}
            figures["embedding"] = race({"ours": embed, **peers})
    features = embed()
    first, second = features[::2].copy(), features[1::2].copy()

    def loop() -> list[float]:
        return [scipy.stats.spearmanr(a, b).statistic for a, b in zip(first, second, strict=True)]

    return figures | {"spearman": race({"ours": lambda: spearman(first, second), "scipy": loop})}


def main(argv: list[str]) -> None:
    if len(argv) > 1:
        raise app.UsageError(f"Unexpected argument {argv[1]!r}.")
    os.environ["JAX_PLATFORMS"] = "cpu"  # The peers run on the CPU, so ours must too.
    figures = measure()
    packages = ["jax", "scipy", *["torch"] * bool(BATCHES.value)]
    provenance.report("experiments.benchmarks.similarity", packages, figures, OUTPUT.value)
    if any(
        figures.get(part, {}).get("largest_gap", 0) > 1e-3 for part in ("embedding", "spearman")
    ):
        sys.exit("The results differ, so the contenders did not do the same work.")


if __name__ == "__main__":
    app.run(main)
