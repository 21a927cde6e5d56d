"""The directions in which a pile's texts differ most. They are found without any label."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float

from metaprompter_jax.auto.lineup import Sources
from metaprompter_jax.auto.sources.base import Block
from metaprompter_jax.auto.views import Inputs
from metaprompter_jax.storage.folders import Arrays

Points = Float[np.ndarray, "texts directions"]

_MOST_DIRECTIONS = 300
# As shares of a block's variance. A direction above the first is damped, so that none decides
# alone, and one below the second is mostly noise.
_STRONG, _FAINT = 0.02, 0.002
_TINY = 1e-12


class Space(NamedTuple):
    """In it the pile has a mean of zero, uncorrelated axes, and a total variance of about one."""

    centres: dict[str, Float[np.ndarray, " _size"]]
    matrices: dict[str, Float[np.ndarray, "_size directions"]]
    variances: Float[np.ndarray, " directions"]

    @classmethod
    def of(cls, sources: Sources, features: Arrays) -> "Space":
        centres = {name: x.mean(axis=0) for name, x in features.items()}
        maps, parts = [], []
        for name, x in features.items():
            for block in sources[name].blocks:
                centred = x[:, block.columns] - centres[name][block.columns]
                maps.append((name, block.columns, own := _damping(centred, block)))
                parts.append(centred @ own)
        joined = np.hstack(parts)
        scale = 1 / np.sqrt(joined.var(axis=0).sum() + _TINY)
        variances, axes = _principal_axes(joined * scale)
        matrices = {x: np.zeros((len(own), len(variances)), "f") for x, own in centres.items()}
        ends = np.cumsum([part.shape[1] for part in parts])
        for (name, columns, own), turn in zip(maps, np.split(axes, ends[:-1]), strict=True):
            matrices[name][columns] = scale * own @ turn
        return cls(centres, matrices, variances)

    def part(self, name: str, features: Float[np.ndarray, "texts size"]) -> Points:
        """One source's term of the sum."""
        return (features - self.centres[name]).astype(np.float32) @ self.matrices[name]

    def linear(
        self,
        name: str,
        weights: Float[np.ndarray, "axes scores"],
        bias: Float[np.ndarray, " scores"],
    ) -> tuple[Float[np.ndarray, "size scores"], Float[np.ndarray, " scores"]]:
        """A linear map of that term, as one of the source's features."""
        own = self.matrices[name] @ weights
        return own, bias - self.centres[name] @ own

    def __call__(self, features: Arrays) -> Points:
        return np.sum([self.part(name, features[name]) for name in self.matrices], axis=0)


def _damping(centred: Inputs, block: Block) -> Float[np.ndarray, "size kept"]:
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
