"""Does `threshold_for` keep its promise, and how many texts does it answer?

    python -m experiments.classifier.thresholds
    python -m experiments.classifier.thresholds --on=train --margins=1,1.3,1.6,2
    python -m experiments.classifier.thresholds --tags

The second scores the training texts that were not drawn, and is how the margin was chosen.
"""

import collections
import functools
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from absl import flags

from experiments import binary
from experiments.classifier import draws, suite
from experiments.classifier.tag_sets import TAG_SETS, tagged
from metaprompter_jax import InputError, Notice
from metaprompter_jax.auto.classifier import FittedAuto
from metaprompter_jax.auto.thresholds import MARGIN, routed, running_precision, threshold_for
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.data.tags import indicators
from metaprompter_jax.settings.classifier import Arguments

PRECISIONS = (0.9, 0.95)
# Tags are harder, and few fits could offer those.
TAG_PRECISIONS = (0.6, 0.7, 0.8, 0.9)
TAG_EXAMPLES = (100, 300)
TAG_POOL = 1500
TAG_TEST = 1000
SLACK = 0.02

SETS = binary.choices("sets", suite.ENGLISH, "The tasks.", suite.HEADLINE)
TAGS = flags.DEFINE_bool("tags", False, "Take the tasks with tags, in place of --sets and --shots.")
SHOTS = flags.DEFINE_list("shots", "8,32", "Examples a class.")
DRAWS = flags.DEFINE_integer("draws", 5, "Draws of the examples.", lower_bound=1)
ON = flags.DEFINE_enum("on", "test", ["train", "test"], "The texts to score.")
MARGINS = flags.DEFINE_list("margins", str(MARGIN), "In standard deviations.")


def offers(fitted: FittedAuto, new: Examples) -> Iterator[tuple[str, list[float]]]:
    """Yields each offer's precision and coverage, and the best coverage for these very texts."""
    probabilities = fitted.probabilities(new.texts)
    # Tags that no example has count as missed.
    unseen = sorted(set(new.classes) - set(fitted.classes))
    every = indicators(new.tags, [*fitted.classes, *unseen]).toarray()
    true, possible = every[:, : len(fitted.classes)], routed(fitted.rule, probabilities, 1e-9)
    _, running = running_precision(probabilities[possible], true[possible])
    covered = np.arange(1, len(running) + 1) * (running if new.tagged else 1) / every.sum()
    for margin, precision in itertools.product(MARGINS.value, precisions()):
        try:
            threshold = threshold_for(fitted.left_out, precision, float(margin))
        except InputError:
            continue
        right = true[routed(fitted.rule, probabilities, threshold)]
        coverage = (right.sum() if new.tagged else len(right)) / every.sum()
        hindsight = covered[running >= precision].max(initial=0)
        figures = right.mean() if len(right) else 1, coverage, hindsight
        yield f"{margin} {precision}", np.round(figures, 4).tolist()


def precisions() -> tuple[float, ...]:
    return TAG_PRECISIONS if TAGS.value else PRECISIONS


def measure(name: str, shots: int) -> dict[str, Any]:
    """Collects the offers of each draw. With tags, `shots` counts all of the examples."""
    if TAGS.value:
        pool, test = tagged(name, "train", TAG_POOL, 0), tagged(name, "test", TAG_TEST, 0)
        arguments, hparams = Arguments(**draws.models()), None
    else:
        pool, test = suite.load(name, binary.RAW_DIR.value)
        arguments, hparams = suite.arguments(name), suite.unseen_hparams(name, "accurate")
    sources, offered = suite.cached_sources(arguments, pool), collections.defaultdict(list)
    for seed in range(DRAWS.value):
        if TAGS.value:
            rows = np.random.default_rng([seed, shots]).permutation(len(pool.texts))[:shots]
        else:
            rows = suite.draw(pool, shots, seed)
        train = pool.at(rows)
        new = test if ON.value == "test" else pool.at(np.setdiff1d(range(len(pool.texts)), rows))
        if len(new.texts) < 100:
            return {"fits": 0, "offers": {}}
        with warnings.catch_warnings(action="ignore", category=Notice):
            fitted = FittedAuto.fit(sources, train.classes, train, None, hparams=hparams)
            for key, figures in offers(fitted, new):
                offered[key].append(figures)
    return {"fits": DRAWS.value, "offers": offered}


def main() -> None:
    records, runs = binary.Records("thresholds", "experiments.classifier.thresholds"), []
    plan = {"draws": DRAWS.value, "on": ON.value, "margins": MARGINS.value} | draws.given_models()
    tasks = (TAG_SETS, TAG_EXAMPLES) if TAGS.value else (SETS.value, map(int, SHOTS.value))
    for name, shots in itertools.product(*tasks):
        cell = {"set": name, "shots": shots} | plan
        runs.append(records.get(cell, functools.partial(measure, name, shots)))
    done, rows = [run for run in runs if run], []
    for margin, precision in itertools.product(MARGINS.value, precisions()):
        made = [offer for run in done for offer in run["offers"].get(f"{margin} {precision}", [])]
        reached, *coverages = np.reshape(made, (-1, 3)).T
        figures = (reached >= precision - SLACK, reached, *coverages)
        offered = f"{len(made)} of {sum(run['fits'] for run in done)}"
        shown = (f"{figure.mean():.1%}" if made else "" for figure in figures)
        rows.append([margin, f"{precision:.0%}", offered, *shown])
    names = ["offered", "at most 2 points short", "precision", "coverage", "in hindsight"]
    binary.print_markdown(["margin", "promise", *names], rows)


if __name__ == "__main__":
    binary.run(main)
