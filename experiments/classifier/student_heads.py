"""What it costs a student to hold nothing of any one text, and whether it routes as its teacher.

    python -m experiments.classifier.student_heads

It scores training texts that neither saw. No student is fine-tuned, so that each text is encoded
once. In the task `hwu64, other`, two thirds of the classes are one label for "none of these".
"""

import contextlib
import dataclasses
import functools
import warnings
from typing import Any
from unittest import mock

import numpy as np

from experiments import binary
from experiments.classifier import draws, suite
from metaprompter_jax import InputError, Notice
from metaprompter_jax.auto import views
from metaprompter_jax.auto.classifier import FittedAuto
from metaprompter_jax.auto.sources import students
from metaprompter_jax.auto.students import distill
from metaprompter_jax.auto.thresholds import threshold_for
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.estimators.evaluation import evaluate
from metaprompter_jax.settings.classifier import STUDENTS

SHOTS = 8
TEXTS = 2000
SCORED = 600
PRECISION = 0.8
TASKS = ["hwu64, other", "huffpost", "sms_spam", "sst2", "tweet_emotion"]


def figures(fitted: FittedAuto, test: Examples, min_confidence: float | None) -> list[Any]:
    """Gives the accuracy, and the precision and coverage if there is a threshold."""
    rule = dataclasses.replace(fitted.rule, min_confidence=min_confidence)
    report = evaluate(test.tags, fitted.classes, fitted.probabilities(test.texts), rule)
    return [report.get(name) for name in ("accuracy", "precision", "coverage")]


def promised(fitted: FittedAuto) -> float | None:
    with contextlib.suppress(InputError):
        return threshold_for(fitted.left_out, PRECISION)
    return None


def measure(task: str) -> dict[str, Any]:
    name, _, other = task.partition(", ")
    pool, _ = suite.load(name, binary.RAW_DIR.value)
    texts = suite.training(name, TEXTS + SCORED, binary.RAW_DIR.value)
    train, real = pool.at(suite.draw(pool, SHOTS, 0)), pool.classes[:: 3 if other else 1]
    new = [row for row in range(TEXTS, len(texts.texts)) if texts.texts[row] not in train.texts]
    test = texts.at(new).only(pool.classes)
    train, test = (
        Examples(part.texts, [label if label in real else other for label in part.labels])
        for part in (train, test)
    )
    arguments = suite.arguments(name, preset="fast", model="none")
    sources = suite.cached_sources(arguments, train)
    teacher = FittedAuto.fit(sources, train.classes, train, None, "fast", other=other or None)
    pile, record = texts.texts[:TEXTS], {}
    record["teacher"] = figures(teacher, test, promised(teacher))
    cached = dataclasses.replace(
        students.SmallSource.untaught(arguments), cache=sources["sentence"].cache
    )
    for size in STUDENTS:
        with (
            mock.patch.object(distill, "_TOLERATED", np.inf),
            mock.patch.object(students.SmallSource, "untaught", return_value=cached),
        ):
            student = distill.distill(teacher, pile, size, arguments)
            with (
                mock.patch.object(students, "_FEWEST_TEXTS", 1),
                mock.patch.object(views, "NEIGHBOURS", 1),
                mock.patch.object(distill, "NEIGHBOURS", 1),
            ):
                revealing = distill.distill(teacher, pile, size, arguments)
        record[size] = figures(student, test, promised(student))
        record[f"{size} at the teacher's threshold"] = figures(student, test, promised(teacher))
        record[f"{size} that reveals texts"] = figures(revealing, test, None)
    return {"figures": record}


def main() -> None:
    records = binary.Records("student_heads", "experiments.classifier.student_heads")
    warnings.simplefilter("ignore", Notice)
    cells = {x: records.get({"set": x}, functools.partial(measure, x)) for x in TASKS}
    runs = {task: cell["figures"] for task, cell in cells.items() if cell}
    rows = [
        [task, system, *("" if x is None else f"{x:.1%}" for x in values)]
        for task, run in runs.items()
        for system, values in run.items()
    ]
    binary.print_markdown(["task", "system", "accuracy", "precision", "coverage"], rows)
    for size in STUDENTS:
        gains = [run[size][0] - run[f"{size} that reveals texts"][0] for run in runs.values()]
        print(f"Privacy changes the accuracy of {size} by {draws.shown(np.array(gains), '+')}.")


if __name__ == "__main__":
    binary.run(main)
