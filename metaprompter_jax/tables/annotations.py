"""Settles what an annotation tool's export says of a text, where several people answered."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from metaprompter_jax.errors import listed
from metaprompter_jax.tables.fields import leaves, values_at


class Unsettled(str):
    """Stands for a label, and says why there is none. Only reading it as a label is an error."""


def majority(answers: Sequence[Iterable[str]], task: str) -> list[str] | Unsettled:
    """Gives the labels that most answers have. No label is a result only if most have none."""
    ballots = [dict.fromkeys(answer, 1) or {"": 1} for answer in answers]
    votes = collections.Counter(label for ballot in ballots for label in ballot)
    winners = [label for label, count in votes.items() if count > len(ballots) / 2]
    if winners and len(ballots) / 2 not in votes.values():
        return list(filter(None, winners))
    return Unsettled(
        f"The annotators of {task} disagree, with no majority among "
        f"{listed(label or 'no label' for label in votes)}. Settle it, and export again."
    )


def is_task(item: dict[str, Any]) -> bool:
    return isinstance(item.get("data"), dict) and isinstance(item.get("annotations"), list)


def with_label(task: dict[str, Any], place: str) -> dict[str, Any]:
    """Gives a task of Label Studio a `label`, and `choices` by the name of each question."""
    list(leaves(task, place))  # Checks its depth.
    answers, truths = [], []
    for annotation in task["annotations"]:
        if isinstance(annotation, dict) and not annotation.get("was_cancelled"):
            answers.append(_choices(annotation))
            truths += answers[-1:] if annotation.get("ground_truth") else []
    choices: dict[str, list[str] | Unsettled] = {}
    for question in dict.fromkeys(name for answer in answers for name in answer):
        # Whoever answered only other questions has no vote on this one.
        voters = [answer for answer in answers if question in answer or not answer]
        ballots = [answer.get(question, []) for answer in truths or voters]
        choices[question] = majority(ballots, f"task {task['id']}" if "id" in task else "the task")
    label: list[str] | str | None = next(iter(choices.values()), [] if answers else None)
    if len(choices) > 1:
        flags = " or ".join(f"--label_column=choices.{question}" for question in choices)
        label = Unsettled(f"It answers several questions. Choose with {flags}.")
    elif isinstance(label, list) and len(label) == 1:
        [label] = label
    return {"label": label, "choices": choices} | task


def _choices(annotation: dict[str, Any]) -> dict[str, list[str]]:
    choices: dict[str, list[str]] = {}
    for result in values_at(annotation, ["result"]):
        for kind in ("choices", "taxonomy", "rating"):
            values = values_at(result, ["value", kind])
            if labels := [str(value) for value in values if value is not None]:
                choices.setdefault(str(result.get("from_name")), []).extend(labels)
    return choices
