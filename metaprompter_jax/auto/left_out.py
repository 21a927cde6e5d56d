"""What a classifier says of each example, had that not been among its examples."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from metaprompter_jax.auto.traffic import Traffic
from metaprompter_jax.auto.views import EncodedLabels
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.data.tags import indicators
from metaprompter_jax.errors import listed
from metaprompter_jax.runtime.decision import DecisionRule

LEAST_SCORE = 0.01
"""A lower probability is saved only for a true class, so no threshold may rest on one."""
FEWEST_TO_JUDGE = 10  # With fewer left-out examples, an estimate is noise.
# With more of the examples alone in their class, too many classes may be still to come.
_MOST_ALONE = 0.1


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class LeftOut:
    """The leave-one-out scores, from which the report and the thresholds are drawn."""

    classes: list[Label]
    rule: DecisionRule
    indices: Int[np.ndarray, " checked"]
    """Of the examples that were left out."""
    true: Bool[np.ndarray, "checked classes"]
    probabilities: Float[np.ndarray, "checked classes"]
    in_scope: Float[np.ndarray, " checked"] | None = None
    no_estimate: str | None = None
    """Why no figure or promise can rest on these scores."""
    traffic: Traffic | None = None
    """The texts that figures and promises are for. By default, those are like the examples."""
    student_thresholds: Sequence[Sequence[float]] = ()
    """A student has its teacher's scores, and these pairs of a threshold of each."""

    @classmethod
    def of(
        cls,
        examples: Examples,
        classes: list[Label],
        labels: EncodedLabels,
        probabilities: Float[np.ndarray, "checked classes"],
        in_scope: Float[np.ndarray, " checked"] | None,
        rule: DecisionRule,
        fault: str | None,
        traffic: Traffic | None,
    ) -> Self:
        """Gathers a fit's scores. A `fault` in its features rules out any estimate."""
        members = indicators(examples.tags, classes)
        sizes, true = members.sum(axis=0), members[labels.checked].toarray() > 0
        return cls(
            classes=classes,
            rule=rule,
            indices=labels.checked,
            true=true,
            probabilities=probabilities,
            in_scope=in_scope,
            no_estimate=fault or _too_few(true, sizes, rule) or _unseen(classes, sizes, rule),
            traffic=traffic,
        )

    @classmethod
    def restore(cls, report: Mapping[str, Any], classes: list[Label], rule: DecisionRule) -> Self:
        """Reads the scores back from a saved report. Those that it does not list become 0."""
        rows, columns = report.get("left_out", []), {label: i for i, label in enumerate(classes)}
        probabilities = np.zeros((len(rows), len(classes)))
        for scores, row in zip(probabilities, rows, strict=True):
            for label, probability in row["scores"]:
                scores[columns[label]] = probability
        labels = [row["label"] if rule.has_tags else [row["label"]] for row in rows]
        in_scope = [row["in_scope"] for row in rows]
        no_estimate: str | None = "It was saved without its left-out scores. Fit it again."
        if "left_out" in report:
            sizes = np.array([row["texts"] for row in report.get("classes", [])], float)
            no_estimate = report["no_estimate"] or _unseen(classes, sizes, rule)
        return cls(
            classes=classes,
            rule=rule,
            indices=np.array([row["index"] for row in rows], int),
            true=indicators(labels, classes).toarray() > 0,
            probabilities=probabilities,
            in_scope=None if None in in_scope else np.array(in_scope, float),
            no_estimate=no_estimate,
            traffic=Traffic.restore(report),
            student_thresholds=report.get("student_thresholds", ()),
        )

    def rows(self, labels: Sequence[Any]) -> list[dict[str, Any]]:
        """Lists the scores as the report has them. `labels` has each example's, as JSON does."""
        classes, rows = np.array(self.classes, object), []
        answers = self.rule(classes, self.probabilities).rows()
        is_listed = (self.probabilities >= LEAST_SCORE) | self.true
        for place, (index, answer) in enumerate(zip(self.indices, answers, strict=True)):
            scores, columns = self.probabilities[place], np.flatnonzero(is_listed[place])
            columns = columns[np.argsort(-scores[columns], kind="stable")]
            rows.append(
                {"index": int(index), "label": labels[index], **answer}
                | {"in_scope": None if self.in_scope is None else float(self.in_scope[place])}
                | {"scores": [[classes[column], float(scores[column])] for column in columns]}
            )
        return rows


def _too_few(
    true: Bool[np.ndarray, "checked classes"],
    sizes: Float[np.ndarray, " classes"],
    rule: DecisionRule,
) -> str | None:
    """Says why too few examples could be left out for an estimate, if so."""
    if len(true) < FEWEST_TO_JUDGE:
        alike = "" if rule.has_tags else " that each have a different one in their class"
        return f"It needs {FEWEST_TO_JUDGE} examples{alike}."
    alone = np.count_nonzero((sizes > 0) & ~true.any(axis=0))
    if not rule.has_tags and alone > min(np.count_nonzero(sizes) / 2, _MOST_ALONE * sizes.sum()):
        return "Too many classes have only one example, which cannot be left out."
    return None


def _unseen(
    classes: list[Label], sizes: Float[np.ndarray, " classes"], rule: DecisionRule
) -> str | None:
    """Names the real classes that have no example. Their texts are the ones that go wrong."""
    if names := [classes[column] for column in np.flatnonzero(sizes == 0) if column != rule.other]:
        return f"It needs examples of every class, and {listed(names)} have none."
    return None
