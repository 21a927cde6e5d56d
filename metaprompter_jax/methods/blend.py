"""`auto`'s recipe: views of the features, weighed by leave-one-out and summed into one linear map.

docs/classifier-results.md says what the constants were tuned on.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from metaprompter_jax.methods import views
from metaprompter_jax.methods.confidence import Doubt, full_class_factor
from metaprompter_jax.methods.views import Inputs, Labels, View
from metaprompter_jax.methods.weighing import Prior, Weighing, weigh

Blocks = Mapping[str, Inputs]
"""Features by kind: `sentence` or `pair`; `mask` and `head`; and the pool's log-probabilities."""

# Each view's block of features, and its weight where the examples say nothing.
VIEWS = {
    "sentence means": ("sentence", Prior(8, 2.5)),
    "sentence ridge": ("sentence", Prior(4, 2)),
    "class names": ("sentence", Prior(7, 3)),
    "pair difference": ("pair", Prior(8, 2)),
    "mask features": ("mask", Prior(3.5, 1.2)),
    "label words": ("head", Prior(0.4, 0.6)),
    "prompt pool": ("pool", Prior(0.35, 0.1)),
    "class sizes": ("sentence", Prior(0.3, 0.5)),
}
# Beside a pool the other views say much the same as it does, and start from less.
_BESIDE_A_POOL = 0.5


class Blend(NamedTuple):
    weights: dict[str, Float[np.ndarray, "size classes"]]
    bias: Float[np.ndarray, " classes"]
    doubt: Doubt | None

    def probabilities(self, blocks: Blocks) -> Float[np.ndarray, "texts classes"]:
        scores = sum(blocks[name] @ weights for name, weights in self.weights.items())
        sure = softmax(scores + self.bias, axis=1)
        doubt = self.doubt
        return doubt.flatten(sure, blocks["sentence"] @ doubt.means) if doubt else sure


def build_views(
    blocks: Blocks, labels: Labels, names: Mapping[str, Float[np.ndarray, "classes size"]]
) -> dict[str, View]:
    """`names` has the class names in the space of `sentence` and of `head`, where they are of use.

    The `pool` block must hold each checked example's scores with that example left out.
    """
    found, has_examples = {}, len(labels.ids) > 0
    if (x := blocks.get("sentence")) is not None:
        named = names.get("sentence", np.zeros((labels.classes, x.shape[1])))
        found["sentence means"] = views.class_means(x, labels, named)
        if has_examples:
            found["sentence ridge"] = views.ridge(x, labels, penalty=1.0)
        if "sentence" in names:
            found["class names"] = views.calibrated(x, labels, named)
        if np.ptp(labels.sizes):
            found["class sizes"] = views.class_sizes(x, labels)
    if "pair" in blocks:
        found["pair difference"] = views.ridge(blocks["pair"], labels, penalty=0.5)
    if "mask" in blocks:
        found["mask features"] = _standardised_ridge(blocks["mask"], labels)
    if "head" in blocks and "head" in names:
        found["label words"] = views.calibrated(blocks["head"], labels, names["head"])
    if "pool" in blocks:
        held_out = blocks["pool"][labels.checked]
        found["prompt pool"] = View(np.eye(labels.classes), np.zeros(labels.classes), held_out)
    return found


def weigh_views(found: Mapping[str, View], labels: Labels) -> Weighing:
    priors = [VIEWS[name][1] for name in found]
    if "prompt pool" in found:
        priors = [
            prior if name == "prompt pool" else prior._replace(mean=_BESIDE_A_POOL * prior.mean)
            for name, prior in zip(found, priors, strict=True)
        ]
    return weigh(np.stack([view.held_out for view in found.values()]), labels.truth, priors)


def combine(found: Mapping[str, View], weighing: Weighing, labels: Labels) -> Blend:
    """A block whose views all have no weight is left out, and need not be computed."""
    scaled, doubt = weighing.weights * full_class_factor(labels), None
    if (means := found.get("sentence means")) and len(labels.checked):
        doubt = Doubt.of(means)
        scaled *= doubt.compensation(weighing.log_probs, means.held_out)
    weights: dict[str, np.ndarray] = {}
    for (name, view), weight in zip(found.items(), scaled, strict=True):
        block = VIEWS[name][0]
        if weight > 0 or block in ("sentence", "pair"):
            weights[block] = weights.get(block, 0) + weight * view.weights
    return Blend(weights, scaled @ np.stack([view.bias for view in found.values()]), doubt)


def mask_pays(found: Mapping[str, View], labels: Labels, tokens: int) -> bool:
    """Whether the masked model's views lower the log loss by enough for reading `tokens`.

    A few examples prove little, so those views start with a credit.
    """
    others = {name: view for name, view in found.items() if VIEWS[name][0] not in ("mask", "head")}
    gain = weigh_views(others, labels).cost - weigh_views(found, labels).cost
    return gain + 1.5 > 5e-4 * tokens


def _standardised_ridge(x: Inputs, labels: Labels) -> View:
    variance = x.var(axis=0, dtype=np.float64)
    # A few examples misjudge a dimension's spread, so it is pulled towards the usual one.
    scale = 1 / np.sqrt((variance + np.median(variance) / 2 + 1e-8) * x.shape[1])
    view = views.ridge(x * scale, labels, penalty=1.0)
    return view._replace(weights=scale[:, None] * view.weights)
