"""WARP as a linear layer that nobody tuned. The poster's authors may have run it so."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from metaprompter_jax.methods.soft_verbalizers import Warp
from metaprompter_jax.methods.verbalizers import Support
from metaprompter_jax.settings.declaration import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlainWarp(Warp):
    """Takes full-batch SGD steps from PyTorch's start for a linear layer, or from zero."""

    start: str = setting("random", "Where the vectors start.", choices=("random", "zero"))
    transform: bool = setting(False, "Score t(h), rather than h.")
    center: bool = setting(False, "Subtract the support's mean.")
    steps: int = setting(5, "SGD's steps.", least=0)
    rate: float = setting(1e-3, "SGD's rate.", least=0)

    def _train(self, loss: Callable[[Array], Array], support: Support) -> Array:
        classes, size = support.targets.shape[1], support.features.shape[1]
        # One start serves every task, since each task has its own classes in its own order.
        start = np.random.RandomState(0).uniform(-1, 1, (classes, size)) / math.sqrt(size)

        def step(_: int, vectors: Array) -> Array:
            return vectors - self.rate * jax.grad(loss)(vectors)

        first = jnp.asarray(start * (self.start == "random"), support.features.dtype)
        return jax.lax.fori_loop(0, self.steps, step, first)
