"""The accuracy of students beside their teacher's, from 8 examples a class and 3,000 other texts.

    python -m experiments.classifier.students

`--keep=DIR` saves each first draw's students, for `experiments.benchmarks.prediction` to time.
"""

import functools
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from experiments import binary
from experiments.classifier import draws, suite
from metaprompter_jax import FewShotClassifier, InputError, Notice
from metaprompter_jax.auto.classifier import FittedAuto
from metaprompter_jax.deploy.runtime import Classifier
from metaprompter_jax.settings.classifier import STUDENTS

SHOTS = 8
SHORT = ["hwu64", "sst2", "tweet_emotion", "sms_spam", "huffpost", "mtop_intent_en"]
SYSTEMS = ["teacher", "small", "small, int8", "tiny"]

SETS = binary.choices("sets", list(suite.TASKS), "The tasks.", SHORT)
TEXTS = flags.DEFINE_integer("texts", 3000, "Unlabelled texts.", lower_bound=10)
DRAWS = flags.DEFINE_integer("draws", 2, "Draws of the examples.", lower_bound=1)
KEEP = flags.DEFINE_string("keep", None, "A folder for the students.")


def measure(name: str, seed: int) -> dict[str, Any]:
    pool, test = suite.load(name, binary.RAW_DIR.value)
    train, arguments = pool.at(suite.draw(pool, SHOTS, seed)), suite.arguments(name)
    sources, hparams = (
        suite.cached_sources(arguments, train),
        suite.unseen_hparams(name, "accurate"),
    )
    fitted: Any = FittedAuto.fit(sources, train.classes, train, None, hparams=hparams)
    teacher = FewShotClassifier(**vars(arguments))._adopt(fitted, "auto", None, {})
    pile = suite.pile(name, TEXTS.value, binary.RAW_DIR.value)
    students = {size: teacher.distill(pile, size) for size in STUDENTS}
    figures = {x: student.score(test.texts, test.labels) for x, student in students.items()}
    figures["teacher"] = teacher.score(test.texts, test.labels)
    with tempfile.TemporaryDirectory() as folder:
        try:
            students["small"].export(folder, int8=True)
            figures["small, int8"] = np.mean(Classifier(folder).predict(test.texts) == test.labels)
        except InputError as error:
            figures["refused"] = str(error)
    for size, student in students.items():
        figures[f"{size} agrees"] = student.report_["agreement"]
        if KEEP.value and not seed:
            student.save(Path(KEEP.value, name, size))
    return figures | {key: students["small"].report_[key] for key in ("fine_tuned", "taught")}


def main() -> None:
    records = binary.Records("students", "experiments.classifier.students")
    warnings.simplefilter("ignore", Notice)
    plan, runs = {"texts": TEXTS.value} | draws.given_models(), []
    # A draw at a time, so that an interrupted run has whole tables.
    for seed in range(DRAWS.value):
        cells = (
            (plan | {"set": x, "draw": seed}, functools.partial(measure, x, seed))
            for x in SETS.value
        )
        runs.append([records.get(*cell) or {} for cell in cells])
    table = np.array([[[run.get(x, np.nan) for x in SYSTEMS] for run in row] for row in runs])
    rows = [
        [name, draws.shown(teacher), *(draws.shown(x - teacher, "+") for x in others)]
        for name, (teacher, *others) in zip(
            [*SETS.value, "mean"], [*table.transpose(1, 2, 0), table.mean(axis=1).T], strict=True
        )
    ]
    binary.print_markdown(["task", *SYSTEMS], rows)


if __name__ == "__main__":
    binary.run(main)
