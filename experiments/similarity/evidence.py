"""Asks whether more evidence would help Word-in-Context's `auto`, on the dev set.

    python -m experiments.similarity.evidence --raw_dir=DATA --models=FacebookAI/roberta-base

Every row is a threshold on one similarity, fitted to the same draws of 16 examples a class.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from absl import flags
from jaxtyping import Float, Int

from experiments import binary
from experiments.similarity import study
from experiments.similarity.sets import dataset, draw
from metaprompter_jax.data.similarity_sets import Split
from metaprompter_jax.data.word_pairs import as_word_pairs
from metaprompter_jax.features.senses import SenseEmbedder, Vectors, neutral_usages, top_layers
from metaprompter_jax.methods.logistic import fit_platt
from metaprompter_jax.methods.similarity import cosine
from metaprompter_jax.models.backbone import load_backbone
from metaprompter_jax.models.ops import in_blocks
from metaprompter_jax.text.usages import MAX_TOKENS, Usage
from metaprompter_jax.training.intervals import half_width

PILE = flags.DEFINE_integer("pile", 400, "Training pairs, which the draws come from.", 100)

Similarities = Float[np.ndarray, " pairs"]
_SUBSTITUTES = 200


def own_vectors(senses: SenseEmbedder, usages: Sequence[Usage]) -> Vectors:
    """The top layers at the word's first piece, with no template, summed as `auto` sums views."""
    tokenizer, texts = senses.backbone.tokenizer, []
    for before, target, after in (*usages, *neutral_usages()):
        whole = tokenizer.plain(before + target + after, MAX_TOKENS)
        texts.append(whole._replace(mask_at=1 + len(tokenizer.pieces(before.strip()))))
    layers = top_layers(senses.backbone, texts, senses.depth, senses.cache)
    own, neutral = np.split(layers, [len(usages)])
    own = (own - neutral.mean(axis=0)) / neutral.std(axis=0)
    return (own / np.linalg.norm(own, axis=-1, keepdims=True)).sum(axis=1)


def rank_overlap(ranked: Int[np.ndarray, "usages substitutes"]) -> Similarities:
    """A substitute that both usages of a pair have counts 1 / sqrt(its two ranks multiplied)."""
    pairs = zip(ranked[::2], ranked[1::2], strict=True)
    shared = (np.intersect1d(*pair, return_indices=True)[1:] for pair in pairs)
    return np.array([np.sum(((first + 1) * (second + 1)) ** -0.5) for first, second in shared])


def similarities(senses: SenseEmbedder, rows: Sequence[Any], pile: int) -> dict[str, Similarities]:
    """Of each row, by each kind of evidence. The first `pile` rows are the unlabelled pairs."""
    usages = [usage for pair in as_word_pairs(rows) for usage in pair]
    (vectors, states), own = senses(usages), own_vectors(senses, usages)
    logits = senses.backbone.network.word_logits
    count = min(_SUBSTITUTES, senses.backbone.network.config.vocabulary)
    overlap = rank_overlap(in_blocks(lambda x: jax.lax.top_k(logits(x), count)[1], states))

    def compared(vectors: Vectors) -> Similarities:
        return np.asarray(cosine(vectors[::2], vectors[1::2]))

    auto, (on_pile, _) = compared(vectors), senses.standardised(usages[: 2 * pile])(usages)
    return {
        "auto": auto,
        "the word's own vectors alone": compared(own),
        "auto with them": compared(vectors + own),
        "auto with them at half weight": compared(vectors + own / 2),
        "rank overlap alone": overlap,
        "auto with it": auto / auto[:pile].std() + overlap / overlap[:pile].std() / 3,
        "auto, standardised on the pile": compared(on_pile),
    }


def measure(model: str) -> dict[str, Any]:
    backbone, wic = load_backbone(model), dataset("wic")
    senses = SenseEmbedder.auto(backbone, study.Embedder(backbone).cache)
    chosen = np.random.default_rng(0).permutation(len(wic["train"].labels))[: PILE.value]
    rows = [*(wic["train"].inputs[row] for row in chosen), *wic["valid"].inputs]
    labels = [*(wic["train"].labels[row] for row in chosen), *wic["valid"].labels]
    class_ids, pile = np.unique(labels, return_inverse=True)[1], len(chosen)
    draws = [
        draw(Split(list(range(pile)), labels[:pile]), seed).inputs
        for seed in range(study.DRAWS.value)
    ]

    def right(scores: Similarities, examples: list[int], pull: float = 0) -> np.ndarray:
        head = fit_platt(scores[examples, None], class_ids[examples])
        threshold = -head.bias[1] / head.weights[1, 0]
        threshold += pull * (np.median(scores[:pile]) - threshold)
        return (scores[pile:] > threshold) == class_ids[pile:]

    found = similarities(senses, rows, pile)
    trials = {name: (scores, 0.0) for name, scores in found.items()}
    trials["auto, its threshold halfway to the pile's median"] = (found["auto"], 0.5)
    means = {
        name: np.mean([right(scores, examples, pull) for examples in draws], axis=0)
        for name, (scores, pull) in trials.items()
    }
    gains = {name: own - means["auto"] for name, own in means.items()}
    return {
        "accuracy": {name: own.mean() for name, own in means.items()},
        "gain": {name: [own.mean(), half_width(own.tolist())] for name, own in gains.items()},
    }


def main() -> None:
    records = binary.Records("wic_evidence", "experiments.similarity.evidence")
    cell = {"model": study.only_model(), "pile": PILE.value, "draws": study.DRAWS.value}
    if record := records.get(cell, lambda: measure(study.only_model())):
        rows = [
            [name, f"{100 * record['accuracy'][name]:.1f}", f"{100 * gain:+.1f} ± {100 * half:.1f}"]
            for name, (gain, half) in record["gain"].items()
        ]
        binary.print_markdown(["evidence", "dev accuracy", "gain, paired by row"], rows)


if __name__ == "__main__":
    binary.run(main)
