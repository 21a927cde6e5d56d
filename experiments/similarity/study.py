"""Scores Similarity Prompting over draws of 16 examples a class, with the classifiers' own rules.

Each text is embedded once, and kept in the cache for other draws, measures and binaries.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import flags
from jaxtyping import Bool, Float
from sklearn.utils.class_weight import compute_sample_weight

from experiments import binary
from experiments.similarity.paper import MODEL as PAPERS_MODEL
from experiments.similarity.paper import TEMPLATES
from experiments.similarity.sets import dataset, draw
from metaprompter_jax.data.similarity_sets import Split
from metaprompter_jax.data.word_pairs import as_word_pairs
from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.estimators.fits.word_pairs import FittedWordPairs
from metaprompter_jax.features.cache import DiskStore, FeatureCache
from metaprompter_jax.features.senses import AUTO_TEMPLATES, top_layers
from metaprompter_jax.methods.logistic import fit_centroids
from metaprompter_jax.models.backbone import Backbone, load_backbone
from metaprompter_jax.runtime.template import Template
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.storage.locations import cache_folder

DRAWS = flags.DEFINE_integer("draws", 5, "Draws of the training examples.", lower_bound=2)
MODELS = flags.DEFINE_list("models", None, "Hugging Face names or folders. Default: the paper's.")

_DISK_BYTES = 8e9


def only_model() -> str:
    if MODELS.value and len(MODELS.value) > 1:
        raise InputError("This binary takes one model in --models.")
    return MODELS.value[0] if MODELS.value else PAPERS_MODEL


class Embedder:
    """A model whose features come from the cache."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self.cache = FeatureCache(2e9, DiskStore(cache_folder("embeddings"), _DISK_BYTES))

    def texts(self, texts: Sequence[Any], template: str) -> Float[np.ndarray, "texts hidden"]:
        encode, parsed = self.backbone.tokenizer.encode, Template(template)
        tokens = [encode(text, parsed, Recipe.max_length) for text in texts]
        return top_layers(self.backbone, tokens, 1, self.cache)[:, 0]

    def fit_wic(self, similarity: str, train: Split) -> FittedWordPairs:
        pairs = as_word_pairs(train.inputs)
        return FittedWordPairs.fit(self.backbone, similarity, pairs, train.labels, self.cache)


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
        """Returns each draw's accuracy in percent. It is empty if the cell was not run."""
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
    """Formats the mean and the sample standard deviation."""
    return f"{values.mean():{sign}.1f} ± {values.std(ddof=1):.1f}" if values.size else "not run"


def gain(ours: Float[np.ndarray, " draws"], baseline: Float[np.ndarray, " draws"]) -> str:
    """Formats our gain over a baseline, paired by draw."""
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
