"""How likely a text is to belong to any real class.

Confidence cannot say, since it must also be low between two close classes.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from metaprompter_jax.auto.views import EncodedLabels, Inputs, LinearFit, Prior
from metaprompter_jax.auto.weighing import weigh_yes_no
from metaprompter_jax.storage.folders import Arrays, Fields

# On the scale of the probes' sum, where no example can tell.
_USUAL_EDGE = -6.4  # Where in-scope texts end.
_USUAL_DEVIATION = 1.0  # How they spread.
_PILE_DEVIATION = 1.8  # The same with a pile's probes in the sum.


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
    """A probe, and its value for each left-out example."""

    probe: Probe
    held_out: Float[np.ndarray, " checked"]

    @classmethod
    def of(cls, weight: float, fit: LinearFit, offset: float = 0.0) -> "Evidence":
        """Makes the probe weight * (a view's largest score - offset)."""
        rows = np.flatnonzero(fit.weights.any(axis=1))
        start, end = (int(rows[0]), rows[-1] + 1) if len(rows) else (0, 0)
        probe = Probe(weight, start, fit.weights[start:end], fit.bias - offset)
        return cls(probe, weight * (fit.held_out.max(axis=1) - offset))


class Scope(NamedTuple):
    """The sigmoid of a sum of probes."""

    probes: list[tuple[str, Probe]]
    """Each with the name of its source."""
    bias: float

    @classmethod
    def of(
        cls, evidence: Mapping[str, Sequence[Evidence]], labels: EncodedLabels, has_pile: bool
    ) -> tuple["Scope", Float[np.ndarray, " checked"]]:
        """Fits a scope, and gives what it says of the left-out examples.

        Each source's nearest class comes first. The probes' weights are fixed, since fitting them
        gained nothing. Their scale is fitted.
        """
        is_real = labels.in_scope[labels.checked]
        if not is_real.any():
            evidence = {name: terms[:1] for name, terms in list(evidence.items())[:1]}
        named = [(name, term) for name, terms in evidence.items() for term in terms]
        scores = np.sum([term.held_out for _, term in named], axis=0) / len(evidence)
        edge, deviation = _USUAL_EDGE, _USUAL_DEVIATION
        if is_real.any():
            # A few examples may be alike by chance, hence the floor.
            deviation = max(scores[is_real].std(), _PILE_DEVIATION if has_pile else deviation)
            edge = scores[is_real].mean() - 2 * deviation
        sharpness, intercept = 2 / deviation, 0.0
        if is_real.any() and not is_real.all():
            prior, margins = Prior(sharpness, sharpness / 2), scores[None] - edge
            fit = weigh_yes_no(margins, is_real, [prior], intercept=Prior(0, 2), votes=labels.votes)
            sharpness, intercept = max(fit.weights[0], sharpness / 10), float(fit.intercept)
        scale = float(sharpness) / len(evidence)
        probes = [(name, probe._replace(weight=probe.weight * scale)) for name, (probe, _) in named]
        scope = cls(probes, float(intercept - sharpness * edge))
        return scope, expit(sharpness * scores + scope.bias)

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
    """Inserts P(other) = 1 - in_scope. Classes share the rest, but tags already allow for it."""
    real = probabilities if are_tags else probabilities * in_scope[:, None]
    return np.insert(real, column, 1 - in_scope, axis=1)
