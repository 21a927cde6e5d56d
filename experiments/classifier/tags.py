"""Micro-F1 from 100 texts with tags. SetFit needs the `benchmark` extra.

    python -m experiments.classifier.tags

Each rival has several heads, and is scored with the one that turns out best on the test texts.
"""

import functools
import warnings
from typing import Any

import numpy as np
from absl import flags
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier

from experiments import binary
from experiments.benchmarks.workers import worker
from experiments.classifier import draws, suite
from experiments.classifier.classifiers import SetFit
from experiments.classifier.tag_sets import TAG_SETS, tagged
from metaprompter_jax.auto.classifier import FittedAuto
from metaprompter_jax.data.tags import indicators
from metaprompter_jax.settings.classifier import Arguments

EXAMPLES, TEST = 100, 600

SETS = binary.choices("sets", TAG_SETS, "The tasks.")
SYSTEMS = binary.choices("systems", ["auto", "logistic", "setfit"], "The classifiers.")
DRAWS = flags.DEFINE_integer("draws", 3, "Draws of the examples.", lower_bound=1)


def heads(known: np.ndarray, targets: np.ndarray, new: np.ndarray) -> dict[str, np.ndarray]:
    """One against the rest. The first is SetFit's default."""
    settings = {"plain, C=1": {}} | {
        f"balanced, C={c}": {"C": c, "class_weight": "balanced"} for c in (0.1, 1, 10, 100)
    }
    return {
        name: OneVsRestClassifier(LogisticRegression(**options)).fit(known, targets).predict(new)
        for name, options in settings.items()
    }


def measure(system: str, name: str, seed: int) -> dict[str, Any]:
    train, test = tagged(name, "train", EXAMPLES, seed), tagged(name, "test", TEST, 0)
    targets, both = indicators(train.tags, train.classes).toarray(), (train.texts, test.texts)
    if system == "setfit":
        with worker(SetFit, Arguments(preset="fast").defaults.sentence) as ask:
            ask("fit_tags", train.texts, targets.astype(int).tolist())
            known, new = (np.array(ask("encode", texts)) for texts in both)
    else:
        sources = suite.cached_sources(Arguments(**draws.models()), train)
        known, new = (suite.embeddings(sources["sentence"], texts) for texts in both)
    if system == "auto":
        fitted = FittedAuto.fit(sources, train.classes, train, None)
        answers = {"its own": fitted.rule.given(fitted.probabilities(test.texts))}
    else:
        answers = heads(known, targets, new)
    # Tags that no example has count as missed.
    unseen = sorted(set(test.classes) - set(train.classes))
    true = indicators(test.tags, [*train.classes, *unseen]).toarray()
    padded = {x: np.pad(given, ((0, 0), (0, len(unseen)))) for x, given in answers.items()}
    return {"micro_f1": {x: f1_score(true, given, average="micro") for x, given in padded.items()}}


def main() -> None:
    records, rows = binary.Records("tags", "experiments.classifier.tags"), []
    warnings.simplefilter("ignore", UserWarning)
    for name in SETS.value:
        best = {}
        for system in SYSTEMS.value:
            cell = {"system": system, "set": name} | draws.given_models()
            runs = [
                records.get(cell | {"draw": seed}, functools.partial(measure, system, name, seed))
                for seed in range(DRAWS.value)
            ]
            if all(runs):
                table = np.array([[*run["micro_f1"].values()] for run in runs if run])
                best[system] = table[:, table.mean(axis=0).argmax()]
        rivals = [scores for system, scores in best.items() if system != "auto"]
        lead = best["auto"] - max(rivals, key=np.mean) if rivals and "auto" in best else None
        figures = (draws.shown(best[x]) if x in best else "not run" for x in SYSTEMS.value)
        rows.append([name, *figures, "" if lead is None else draws.shown(lead, "+")])
    binary.print_markdown(["micro-F1", *SYSTEMS.value, "lead over the better rival"], rows)


if __name__ == "__main__":
    binary.run(main)
