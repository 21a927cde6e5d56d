"""`auto`'s hyperparameters, which were meta-learned on many tasks.

Each source states defaults for its views. These are the factors that correct them.
"""

import dataclasses
import functools
import importlib.resources
import json
from typing import Self

import numpy as np
from jaxtyping import Float

from metaprompter_jax.auto.views import EncodedLabels, Prior

Traits = Float[np.ndarray, "4"]


def traits(labels: EncodedLabels, transformers: int = 1) -> Traits:
    """Describes a task as (1, log(classes / 6), log(shots / 8), whether it has two transformers).

    Both counts are held within the range that the hyperparameters were learned on.
    """
    shots = labels.in_scope[labels.distinct].sum() / max(int(np.count_nonzero(labels.sizes)), 1)
    counts = np.clip([labels.classes, shots], 2, [100, 32])
    return np.array([1, *np.log(counts / [6, 8]), transformers > 1])


@dataclasses.dataclass(frozen=True)
class Hyperparameters:
    """Its fields are the keys of `recipes.json`. Views are known as `source.view`."""

    penalties: dict[str, float] = dataclasses.field(default_factory=dict)
    """The factor on a view's ridge penalty."""
    priors: dict[str, list[list[float]]] = dataclasses.field(default_factory=dict)
    """Each trait's coefficient in the log of the factors on a view's mean and deviation."""
    sharpening: list[float] = dataclasses.field(default_factory=lambda: [0.0] * 4)
    """The same for the factor on a new text's scores."""
    prices: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    """For each subset of transformers, the two coefficients of its `subset_penalty`."""

    @classmethod
    @functools.cache
    def shipped(cls, preset: str) -> Self:
        text = (importlib.resources.files(__package__) / "recipes.json").read_bytes()
        return cls(**json.loads(text)[preset])

    def penalties_of(self, source: str) -> dict[str, float]:
        keys = ((key.partition("."), factor) for key, factor in self.penalties.items())
        return {view: factor for (name, _, view), factor in keys if name == source}

    def prior(self, view: str, default: Prior, task: Traits) -> Prior:
        """Returns a view's mean and deviation for a task: default * exp(coefficients @ traits)."""
        logs = np.array(self.priors.get(view, np.zeros((2, len(task))))) @ task
        return Prior(*(np.exp(logs) * default).tolist())

    def subset_penalty(self, subset: str, least_loss: float) -> float:
        """Returns constant + share * the trial's least loss, with which the trial's noise grows.

        Where a trial is all but perfect, only the sources' costs are left, and one model wins.
        """
        constant, share = self.prices.get(subset, (0, 0))
        return constant + share * least_loss
