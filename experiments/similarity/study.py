"""Scores Similarity Prompting over draws of 16 examples a class, with the classifiers' own rules.

Each text is embedded once, and kept in the cache for other draws, measures and binaries.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from absl import flags
from jaxtyping import Bool, Float
from sklearn.utils.class_weight import compute_sample_weight

from experiments import binary
from experiments.similarity.paper import MODEL as PAPERS_MODEL
from experiments.similarity.paper import SHOTS, TEMPLATES
from metaprompter_jax.data.similarity_sets import Split, load_sick, load_sst2, load_wic
from metaprompter_jax.data.word_pairs import as_word_pairs
from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.estimators.fitted_word_pairs import FittedWordPairs
from metaprompter_jax.features.cache import DiskStore, Entry, FeatureCache
from metaprompter_jax.features.forward import layer_features
from metaprompter_jax.features.senses import AUTO_TEMPLATES, auto_depth
from metaprompter_jax.locations import cache_folder
from metaprompter_jax.methods.logistic import fit_centroids
from metaprompter_jax.models.backbone import Backbone, Network, load_backbone
from metaprompter_jax.settings import Recipe
from metaprompter_jax.text.template import Template
from metaprompter_jax.text.tokenizer import Tokens

DRAWS = flags.DEFINE_integer("draws", 5, "Draws of the training examples.", lower_bound=2)
MODELS = flags.DEFINE_list("models", None, "Hugging Face names or folders. Default: the paper's.")

_TEXTS_AT_ONCE = 4096
_DISK_BYTES = 8e9


def only_model() -> str:
    if MODELS.value and len(MODELS.value) > 1:
        raise InputError("This binary takes one model in --models.")
    return MODELS.value[0] if MODELS.value else PAPERS_MODEL


@functools.cache
def dataset(name: str) -> dict[str, Split]:
    if name.startswith("sick"):
        return load_sick(name == "sick_balanced", binary.RAW_DIR.value)
    return {"wic": load_wic, "sst2": load_sst2}[name](raw_dir=binary.RAW_DIR.value)


def draw(train: Split, seed: int) -> Split:
    rng, labels = np.random.default_rng(seed), np.array(train.labels)
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    rows = np.concatenate([rng.choice(own, SHOTS, replace=False) for own in classes])
    return Split([train.inputs[row] for row in rows], labels[rows].tolist())


class Embedder:
    """A model whose features come from the cache."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        # As deep as any recipe looks, so that all of them share an entry.
        self._depth = auto_depth(backbone)
        identity = f"{backbone.id.weights_sha256} top {self._depth} layers"
        disk = DiskStore(cache_folder("embeddings"), _DISK_BYTES)
        self._cache = FeatureCache(self._compute, identity, 2e9, disk)

    def layers(
        self, network: Network, texts: Sequence[Tokens], depth: int
    ) -> Float[np.ndarray, "texts depth hidden"]:
        """Stands in for `layer_features`."""
        return np.stack([entry["layers"][-depth:] for entry in self._cache(texts)])

    def texts(self, texts: Sequence[Any], template: str) -> Float[np.ndarray, "texts hidden"]:
        encode, parsed = self.backbone.tokenizer.encode, Template(template)
        tokens = [encode(text, parsed, Recipe.max_length) for text in texts]
        return self.layers(self.backbone.network, tokens, 1)[:, 0]

    def fit_wic(self, similarity: str, train: Split) -> FittedWordPairs:
        pairs = as_word_pairs(train.inputs)
        return FittedWordPairs.fit(self.backbone, similarity, pairs, train.labels, self.layers)

    def _compute(self, texts: Sequence[Tokens]) -> Iterator[tuple[int, Entry]]:
        # A part at a time, so that an interrupted run keeps most of its work.
        order = sorted(range(len(texts)), key=lambda row: len(texts[row].ids))
        for start in range(0, len(order), _TEXTS_AT_ONCE):
            rows = order[start : start + _TEXTS_AT_ONCE]
            part = layer_features(self.backbone.network, [texts[row] for row in rows], self._depth)
            yield from ((row, {"layers": layers}) for row, layers in zip(rows, part, strict=True))


@functools.lru_cache(maxsize=1)
def embedder(model: str) -> Embedder | None:
    try:
        return Embedder(load_backbone(model))
    except InputError as error:
        notify(f"Not run: {error}")
        return None


class Study:
    """The cells of the result file that Tables 1 to 3 and the pruning study share."""

    def __init__(self, name: str) -> None:
        self._records = binary.Records("similarity", f"experiments.similarity.{name}")

    def accuracies(
        self, model: str, name: str, similarity: str, split: str = "test", template: str = "manual"
    ) -> Float[np.ndarray, " draws"]:
        """In percent, for each draw. Empty if it was not run."""
        wording = TEMPLATES.get((name.partition("_")[0], template))
        cell = {"model": model, "dataset": name, "split": split, "similarity": similarity}
        cell |= {"template": wording, "draws": DRAWS.value}
        if similarity == "auto":
            cell["template"] = list(AUTO_TEMPLATES)

        def measure() -> dict[str, Any] | None:
            if not (loaded := embedder(model)):
                return None
            test = dataset(name)[split]
            draws = [draw(dataset(name)["train"], seed) for seed in range(DRAWS.value)]
            right = np.array([_right(loaded, similarity, wording, train, test) for train in draws])
            if name == "sick_weighted":
                right = right * compute_sample_weight("balanced", test.labels)
            return {"rows": len(test.labels), "right": right.sum(axis=1).round(2).tolist()}

        record = self._records.get(cell, measure)
        return 100 * np.array(record["right"]) / record["rows"] if record else np.empty(0)


def shown(values: Float[np.ndarray, " draws"], sign: str = "") -> str:
    """The mean and the sample standard deviation."""
    return f"{values.mean():{sign}.1f} ± {values.std(ddof=1):.1f}" if values.size else "not run"


def gain(ours: Float[np.ndarray, " draws"], baseline: Float[np.ndarray, " draws"]) -> str:
    """Paired by draw."""
    return shown(ours - baseline, "+") if ours.size and baseline.size else "not run"


def _right(
    model: Embedder, similarity: str, template: str | None, train: Split, test: Split
) -> Bool[np.ndarray, " rows"]:
    classes, class_ids = np.unique(train.labels, return_inverse=True)
    if template is None:
        probabilities = model.fit_wic(similarity, train).probabilities(as_word_pairs(test.inputs))
    else:
        rule = fit_centroids(similarity, model.texts(train.inputs, template), class_ids)
        probabilities = rule.probabilities(model.texts(test.inputs, template))
    return classes[probabilities.argmax(axis=1)] == np.array(test.labels)
