"""What `auto` knows before it sees an example: penalties, priors and prices, learned on many tasks.

Each source states defaults for its views. The recipe holds the factors that correct them.
"""

import dataclasses
import functools
import importlib.resources
import json
from typing import Self

import numpy as np
from jaxtyping import Float

from metaprompter_jax.auto.views import Labels, Prior

Traits = Float[np.ndarray, "4"]


def traits(labels: Labels, transformers: int = 1) -> Traits:
    """A constant, the classes, their size, and whether a second transformer reads the texts.

    Both counts are held within what the recipe was learned on.
    """
    shots = labels.in_scope[labels.distinct].sum() / max(int(np.count_nonzero(labels.sizes)), 1)
    counts = np.clip([labels.classes, shots], 2, [100, 32])
    return np.array([1, *np.log(counts / [6, 8]), transformers > 1])


@dataclasses.dataclass(frozen=True)
class AutoRecipe:
    """Views are known as `source.view`."""

    penalties: dict[str, float] = dataclasses.field(default_factory=dict)
    """The factor on a view's ridge penalty."""
    priors: dict[str, list[list[float]]] = dataclasses.field(default_factory=dict)
    """Each trait's coefficient in the log of the factors on a view's mean and deviation."""
    sharpening: list[float] = dataclasses.field(default_factory=lambda: [0.0] * 4)
    """The same for the factor on a new text's scores."""
    prices: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    """What a line-up of transformers adds to its sources' own costs."""
    omitted: list[str] = dataclasses.field(default_factory=list)
    """Views to do without."""

    @classmethod
    @functools.cache
    def shipped(cls, preset: str) -> Self:
        text = (importlib.resources.files(__package__) / "recipes.json").read_bytes()
        return cls(**json.loads(text)[preset])

    def penalties_of(self, source: str) -> dict[str, float]:
        found = ((key.partition("."), factor) for key, factor in self.penalties.items())
        return {view: factor for (own, _, view), factor in found if own == source}

    def prior(self, view: str, default: Prior, task: Traits) -> Prior:
        logs = np.array(self.priors.get(view, np.zeros((2, len(task))))) @ task
        return Prior(*(np.exp(logs) * default).tolist())

    def price(self, lineup: str, least_loss: float) -> float:
        """Most of it grows with the trial's least loss, since so does the trial's noise.

        Where a trial is all but perfect, only the sources' costs are left, and one model wins.
        """
        constant, share = self.prices.get(lineup, (0, 0))
        return constant + share * least_loss
