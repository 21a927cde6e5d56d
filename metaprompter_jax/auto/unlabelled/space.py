"""The directions in which a pile's texts differ most. They are found without any label."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float

from metaprompter_jax.auto.sources.base import ColumnGroup, Sources
from metaprompter_jax.auto.views import Inputs
from metaprompter_jax.storage.folders import Arrays

Points = Float[np.ndarray, "texts directions"]

_MOST_DIRECTIONS = 300  # The rest hold little of the variance.
_STRONG = 0.02  # A direction with a larger share of the variance is damped, lest it decide alone.
_FAINT = 0.002  # One with a smaller share is mostly noise.
_TINY = 1e-12  # Keeps a divisor from being zero.


class Space(NamedTuple):
    """In it the pile has a mean of zero, uncorrelated axes, and a total variance of about one."""

    centres: dict[str, Float[np.ndarray, " _size"]]
    matrices: dict[str, Float[np.ndarray, "_size directions"]]
    variances: Float[np.ndarray, " directions"]

    @classmethod
    def of(cls, sources: Sources, features: Arrays) -> "Space":
        """Finds the principal axes of all the sources' damped features, side by side."""
        centres = {name: x.mean(axis=0) for name, x in features.items()}
        maps, parts = [], []
        for name, x in features.items():
            for block in sources[name].blocks:
                centred = x[:, block.columns] - centres[name][block.columns]
                maps.append((name, block.columns, damping := _damping(centred, block)))
                parts.append(centred @ damping)
        joined = np.hstack(parts)
        scale = 1 / np.sqrt(joined.var(axis=0).sum() + _TINY)
        variances, axes = _principal_axes(joined * scale)
        matrices = {name: np.zeros((len(centres[name]), len(variances)), "f") for name in centres}
        ends = np.cumsum([part.shape[1] for part in parts])
        for (name, columns, damping), rotation in zip(maps, np.split(axes, ends[:-1]), strict=True):
            matrices[name][columns] = scale * damping @ rotation
        return cls(centres, matrices, variances)

    def ignoring(self, direction: Float[np.ndarray, " directions"]) -> "Space":
        """Projects one direction out."""
        unit = direction / np.linalg.norm(direction)
        matrices = {name: x - np.outer(x @ unit, unit) for name, x in self.matrices.items()}
        return self._replace(matrices=matrices)

    def part(self, name: str, features: Float[np.ndarray, "texts size"]) -> Points:
        """Projects one source's features. A text's point is the sum over the sources."""
        return (features - self.centres[name]).astype(np.float32) @ self.matrices[name]

    def linear(
        self,
        name: str,
        weights: Float[np.ndarray, "axes scores"],
        bias: Float[np.ndarray, " scores"],
    ) -> tuple[Float[np.ndarray, "size scores"], Float[np.ndarray, " scores"]]:
        """Turns a linear map of that projection into one of the source's features."""
        composed = self.matrices[name] @ weights
        return composed, bias - self.centres[name] @ composed

    def __call__(self, features: Arrays) -> Points:
        return np.sum([self.part(name, features[name]) for name in self.matrices], axis=0)


def _damping(centred: Inputs, block: ColumnGroup) -> Float[np.ndarray, "size kept"]:
    """Maps onto principal axes, scaled by v / (v + faint) / √(1 + v / strong) at variance v."""
    spread = centred.var(axis=0)
    scales = 1 / np.sqrt(spread + np.median(spread) / 2 + _TINY) ** block.is_standardised
    scales /= np.sqrt(spread @ scales**2 + _TINY)
    variances, axes = _principal_axes(centred * scales)
    gains = variances / (variances + _FAINT) / np.sqrt(1 + variances / _STRONG)
    return scales[:, None] * axes * gains * np.sqrt(block.weight / (variances @ gains**2 + _TINY))


def _principal_axes(
    centred: Inputs,
) -> tuple[Float[np.ndarray, " kept"], Float[np.ndarray, "size kept"]]:
    variances, axes = scipy.linalg.eigh(centred.T @ centred / len(centred), driver="evd")
    return variances[-_MOST_DIRECTIONS:].clip(0), axes[:, -_MOST_DIRECTIONS:]
