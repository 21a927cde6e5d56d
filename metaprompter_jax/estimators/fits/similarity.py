"""Similarity Prompting for texts: a regression on the similarities to each class's mean."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Float

from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.errors import check_choice
from metaprompter_jax.features.forward import layer_features
from metaprompter_jax.methods.logistic import CentroidRule, HostFeatures, Logistic, fit_centroids
from metaprompter_jax.methods.similarity import MEASURES
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.models.references import ModelRef, Models
from metaprompter_jax.runtime.template import Template, Text
from metaprompter_jax.runtime.tokenizer import report_cuts
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.storage.folders import Arrays, Fields
from metaprompter_jax.training.adaptation import starting_point


@dataclasses.dataclass(frozen=True, eq=False)
class FittedSimilarity:
    backbone: Backbone
    template: str
    max_length: int
    classes: list[Label]
    by_centroids: CentroidRule

    @classmethod
    def fit(cls, arguments: Arguments, examples: Examples, classes: list[Label]) -> Self:
        check_choice("similarity", arguments.similarity, MEASURES)
        model = arguments.defaults.papers
        backbone, recipe, _ = starting_point(arguments, examples.texts[0], classes, model, mix=1.0)
        features = _features(backbone, recipe.template, recipe.max_length, examples.texts)
        rule = fit_centroids(arguments.similarity, features, examples.class_ids)
        return cls(backbone, recipe.template, recipe.max_length, classes, rule)

    @property
    def models(self) -> Models:
        return {"model": ModelRef(self.backbone.id)}

    @property
    def takes_pairs(self) -> bool:
        return Template(self.template).takes_pairs

    def probabilities(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts classes"]:
        features = _features(self.backbone, self.template, self.max_length, texts)
        return self.by_centroids.probabilities(features)

    def stored(self) -> tuple[Fields, Arrays]:
        rule = self.by_centroids
        recipe = {"template": self.template, "max_length": self.max_length}
        recipe |= {"similarity": rule.measure, "dominant": rule.dominant}
        return recipe, {"centroids": rule.centroids, **rule.head._asdict()}

    @classmethod
    def restore(cls, models: Models, classes: list[Label], recipe: Fields, arrays: Arrays) -> Self:
        head = Logistic(arrays["weights"], arrays["bias"])
        rule = CentroidRule(recipe["similarity"], arrays["centroids"], recipe["dominant"], head)
        return cls(models["model"].model, recipe["template"], recipe["max_length"], classes, rule)


def _features(
    backbone: Backbone, template: str, max_length: int, texts: Sequence[Text]
) -> HostFeatures:
    tokens = backbone.tokenizer.encode_all(texts, Template(template), max_length)
    report_cuts(tokens)
    return layer_features(backbone.network, tokens)[:, 0]
