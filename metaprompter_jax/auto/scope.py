"""How likely a text is to belong to any real class.

Confidence cannot say, since it must also be low between two close classes.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from metaprompter_jax.auto.views import Inputs, Labels, LinearFit, Prior
from metaprompter_jax.auto.weighing import weigh_yes_no
from metaprompter_jax.storage.folders import Arrays, Fields

# On the scale of the probes' sum, where no example can tell.
_USUAL_EDGE = -6.4  # Where in-scope texts end.
_USUAL_DEVIATION = 1.0  # How they spread.


class Probe(NamedTuple):
    """A weight times the largest of several linear scores, such as the nearest class's cosine."""

    weight: float
    start: int
    """The first of its source's inputs that it reads."""
    matrix: Float[np.ndarray, "size scores"]
    bias: Float[np.ndarray, " scores"]

    def __call__(self, inputs: Inputs) -> Float[np.ndarray, " texts"]:
        columns = inputs[:, self.start : self.start + len(self.matrix)]
        return self.weight * np.max(columns @ self.matrix + self.bias[None], axis=1)


class Evidence(NamedTuple):
    probe: Probe
    held_out: Float[np.ndarray, " checked"]

    @classmethod
    def of(cls, weight: float, fit: LinearFit, less: float = 0.0) -> "Evidence":
        rows = np.flatnonzero(fit.weights.any(axis=1))
        start, end = (int(rows[0]), rows[-1] + 1) if len(rows) else (0, 0)
        probe = Probe(weight, start, fit.weights[start:end], fit.bias - less)
        return cls(probe, weight * (fit.held_out.max(axis=1) - less))


class Scope(NamedTuple):
    """The sigmoid of a sum of probes."""

    probes: list[tuple[str, Probe]]
    """Each with the name of its source."""
    bias: float

    @classmethod
    def of(
        cls, evidence: Mapping[str, Sequence[Evidence]], labels: Labels
    ) -> tuple["Scope", Float[np.ndarray, " checked"]]:
        """Fits a scope, and gives what it says of the left-out examples.

        Each source's nearest class comes first. The probes' weights are fixed, since fitting them
        gained nothing. Their scale is fitted.
        """
        real = labels.in_scope[labels.checked]
        if not real.any():
            evidence = {name: items[:1] for name, items in list(evidence.items())[:1]}
        named = [(name, each) for name, items in evidence.items() for each in items]
        scores = np.sum([each.held_out for _, each in named], axis=0) / len(evidence)
        edge, deviation = _USUAL_EDGE, _USUAL_DEVIATION
        if real.any():
            # A few examples may be alike by chance, hence the floor.
            deviation = max(scores[real].std(), _USUAL_DEVIATION)
            edge = scores[real].mean() - 2 * deviation
        slope, intercept = 2 / deviation, 0.0
        if real.any() and not real.all():
            priors = [Prior(slope, slope / 2)], Prior(0, 2)
            fit = weigh_yes_no(scores[None] - edge, real, *priors, labels.votes)
            slope, intercept = max(fit.weights[0], slope / 10), float(fit.intercept)
        scale = float(slope) / len(evidence)
        probes = [(name, probe._replace(weight=probe.weight * scale)) for name, (probe, _) in named]
        scope = cls(probes, float(intercept - slope * edge))
        return scope, expit(slope * scores + scope.bias)

    def __call__(self, inputs: Mapping[str, Inputs]) -> Float[np.ndarray, " texts"]:
        return expit(sum(probe(inputs[name]) for name, probe in self.probes) + self.bias)

    def stored(self) -> tuple[Fields, Arrays]:
        probes = [[name, probe.weight, probe.start] for name, probe in self.probes]
        arrays = {
            f"{number}.{part}": getattr(probe, part)
            for number, (_, probe) in enumerate(self.probes)
            for part in ("matrix", "bias")
        }
        return {"probes": probes, "bias": self.bias}, arrays

    @classmethod
    def restore(cls, fields: Fields, arrays: Arrays) -> "Scope":
        probes = [
            (name, Probe(float(weight), int(start), arrays[f"{i}.matrix"], arrays[f"{i}.bias"]))
            for i, (name, weight, start) in enumerate(fields["probes"])
        ]
        return cls(probes, float(fields["bias"]))


def with_other(
    probabilities: Float[np.ndarray, "texts real"],
    in_scope: Float[np.ndarray, " texts"],
    column: int,
    are_tags: bool,
) -> Float[np.ndarray, "texts classes"]:
    """The other label gets what the scope leaves. A tag's probability already allows for it."""
    real = probabilities if are_tags else probabilities * in_scope[:, None]
    return np.insert(real, column, 1 - in_scope, axis=1)
