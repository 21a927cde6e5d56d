"""What a fit with `method="similarity"` leaves behind."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.features.forward import layer_features
from metaprompter_jax.methods.logistic import CentroidRule, Features, Logistic, fit_centroids
from metaprompter_jax.models.backbone import Backbone, check_not_forked
from metaprompter_jax.storage import Arrays
from metaprompter_jax.text.template import Template, Text
from metaprompter_jax.text.tokenizer import report_cuts


@dataclasses.dataclass(frozen=True, eq=False)
class FittedSimilarity:
    backbone: Backbone
    template: str
    max_length: int
    classes: list[Label]
    rule: CentroidRule

    @classmethod
    def fit(
        cls, backbone: Backbone, template: str, max_length: int, measure: str, examples: Examples
    ) -> Self:
        features = _features(backbone, template, max_length, examples.texts)
        rule = fit_centroids(measure, features, examples.class_ids)
        return cls(backbone, template, max_length, examples.classes, rule)

    @property
    def takes_pairs(self) -> bool:
        return Template(self.template).takes_pairs

    def probabilities(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts classes"]:
        check_not_forked()
        features = _features(self.backbone, self.template, self.max_length, texts)
        return self.rule.probabilities(features)

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        rule = self.rule
        recipe = {"template": self.template, "max_length": self.max_length}
        recipe |= {"similarity": rule.measure, "dominant": rule.dominant}
        return recipe, {"centroids": rule.centroids, **rule.head._asdict()}

    @classmethod
    def restore(
        cls, backbone: Backbone, classes: list[Label], recipe: dict[str, Any], arrays: Arrays
    ) -> Self:
        head = Logistic(arrays["weights"], arrays["bias"])
        rule = CentroidRule(recipe["similarity"], arrays["centroids"], recipe["dominant"], head)
        return cls(backbone, recipe["template"], recipe["max_length"], classes, rule)


def _features(
    backbone: Backbone, template: str, max_length: int, texts: Sequence[Text]
) -> Features:
    parsed = Template(template)
    tokens = [backbone.tokenizer.encode(text, parsed, max_length) for text in texts]
    report_cuts(tokens)
    return layer_features(backbone.network, tokens)[:, 0]
