"""A vector for what a word means in its sentence: the paper's, or that of our `auto` method."""

import dataclasses
import functools
import importlib.resources
import re
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float

from metaprompter_jax.features.cache import FeatureCache, cached
from metaprompter_jax.features.forward import layer_features
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.runtime.tokenizer import Tokens, report_cuts
from metaprompter_jax.text.usages import MASKED_TEMPLATE, Usage, encode_usage, papers_template

Vectors = Float[np.ndarray, "usages hidden"]

# What could stand beside the word, what could replace it, and what it is said to mean.
AUTO_TEMPLATES = (
    MASKED_TEMPLATE,
    "{before}{mask}{after}",
    '{before}{target}{after} Here "{target}" means {mask}.',
)
_USAGES_AT_ONCE = 4096


def auto_depth(backbone: Backbone) -> int:
    """Counts the top layers that `auto` reads: a third of them."""
    return max(1, backbone.network.config.layers // 3)


def top_layers(
    backbone: Backbone, texts: Sequence[Tokens], depth: int, cache: FeatureCache | None = None
) -> Float[np.ndarray, "texts depth hidden"]:
    """Returns the top `depth` layers at each mask. Methods that share a cache share an entry."""
    held = max(depth, auto_depth(backbone)) if cache else depth
    encode = functools.partial(layer_features, backbone.network, depth=held)
    return cached(cache, f"top {held} {backbone.id.weights_sha256}", encode, texts)[:, -depth:]


@dataclasses.dataclass(frozen=True, eq=False)
class SenseEmbedder:
    """A view is one of the top `depth` layers, at the mask of one template.

    With no `spread`, the vector is h under the first template. With it, each view's dimensions are
    standardised, so that none dominates, and the views are summed at unit length.
    """

    backbone: Backbone
    templates: Sequence[str]
    depth: int = 1
    spread: Float[np.ndarray, "2 views hidden"] | None = None
    """Each dimension's mean and deviation over neutral sentences."""
    cache: FeatureCache | None = None

    @classmethod
    def papers(cls, backbone: Backbone, cache: FeatureCache | None = None) -> Self:
        return cls(backbone, [papers_template(backbone.tokenizer)], cache=cache)

    @classmethod
    def auto(cls, backbone: Backbone, cache: FeatureCache | None = None) -> Self:
        plain = cls.papers(backbone, cache)
        templates = plain.templates if backbone.tokenizer.causal else AUTO_TEMPLATES
        plain = dataclasses.replace(plain, templates=templates, depth=auto_depth(backbone))
        return plain.standardised(neutral_usages())

    def standardised(self, usages: Sequence[Usage]) -> Self:
        views = np.concatenate(list(self._views(self._tokens(usages))))
        spread = np.stack([views.mean(axis=0), np.maximum(views.std(axis=0), 1e-6)])
        return dataclasses.replace(self, spread=spread)

    def __call__(self, usages: Sequence[Usage]) -> tuple[Vectors, Vectors]:
        """Returns the vectors, and h under the first template, which names substitutes."""
        tokens = self._tokens(usages)
        report_cuts(max(clozes, key=lambda text: text.cut_to or 0) for clozes in tokens)
        vectors, states = np.empty((2, len(usages), self.backbone.network.config.hidden), "f")
        for part, views in enumerate(self._views(tokens)):
            rows = slice(part * _USAGES_AT_ONCE, (part + 1) * _USAGES_AT_ONCE)
            vectors[rows] = states[rows] = views[:, self.depth - 1]
            if self.spread is not None:
                views = (views - self.spread[0]) / self.spread[1]
                lengths = np.maximum(np.linalg.norm(views, axis=-1, keepdims=True), 1e-6)
                vectors[rows] = (views / lengths).sum(axis=1)
        return vectors, states

    def _tokens(self, usages: Sequence[Usage]) -> list[list[Tokens]]:
        encode = functools.partial(encode_usage, self.backbone.tokenizer)
        return [[encode(usage, template) for template in self.templates] for usage in usages]

    def _views(
        self, tokens: list[list[Tokens]]
    ) -> Iterator[Float[np.ndarray, "usages views hidden"]]:
        """Yields the views a part at a time, since a large file's would not fit in memory."""
        for start in range(0, len(tokens), _USAGES_AT_ONCE):
            part = tokens[start : start + _USAGES_AT_ONCE]
            texts = [text for clozes in part for text in clozes]
            layers = top_layers(self.backbone, texts, self.depth, self.cache)
            yield layers.reshape(len(part), -1, layers.shape[-1])


def neutral_usages() -> list[Usage]:
    """Reads model-written sentences from no dataset, each with one word in square brackets."""
    path = importlib.resources.files(__package__) / "neutral_usages.txt"
    return [Usage(*re.split(r"[\[\]]", line)) for line in path.read_text("utf-8").splitlines()]
