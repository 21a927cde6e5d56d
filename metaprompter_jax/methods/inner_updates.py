"""The rule by which MAML's inner loop steps."""

import abc
import dataclasses

import jax
from jaxtyping import Array, Float

from metaprompter_jax.methods.parts import Params, Part


class InnerUpdate(Part, abc.ABC):
    """Adapts `weights`, a dictionary of the pool's `keys` and `values`, to a task's support.

    A subclass is a frozen dataclass. Its `float` fields are traced, and the others are static.

    Example:
        >>> import dataclasses, numpy as np
        >>> @dataclasses.dataclass(frozen=True)
        ... class Sign(InnerUpdate):
        ...     def step(self, params, weights, grads, rate):
        ...         return {x: weights[x] - rate * np.sign(grads[x]) for x in weights}, params
        >>> print(Sign().step({}, {"keys": 1.0}, {"keys": 30.0}, 0.25)[0]["keys"])
        0.75
    """

    def start(self, weights: Params) -> Params:
        """Returns the rule's own parameters by name, which the outer loop then learns."""
        return {}

    @abc.abstractmethod
    def step(
        self, params: Params, weights: Params, grads: Params, rate: float | Float[Array, ""]
    ) -> tuple[Params, Params]:
        """Returns the new weights, and the `params` for this task's next step.

        `grads` is the gradient of the support's loss, and `rate` is `inner_rate`. A change to
        `params`, such as momentum, lasts until the task ends.
        """


@dataclasses.dataclass(frozen=True)
class Sgd(InnerUpdate):
    """θ ← θ - rate ∇L_S(θ), for any pytree θ."""

    def step(
        self, params: Params, weights: Params, grads: Params, rate: float | Float[Array, ""]
    ) -> tuple[Params, Params]:
        return jax.tree.map(lambda weight, grad: weight - rate * grad, weights, grads), params
