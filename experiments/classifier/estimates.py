"""Do the report's estimate, thresholds and advice hold, from suggested labels and random ones?

    python -m experiments.classifier.estimates

A task's training labels play the user, as in `suggestions`. The test texts are the traffic, with
those of classes that no example has. Only MiniLM reads, unless `--default_models` is given.
"""

import functools
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import flags

from experiments import binary
from experiments.classifier import draws, suite
from metaprompter_jax import InputError, Notice
from metaprompter_jax.auto.classifier import FittedAuto, as_training_set
from metaprompter_jax.auto.thresholds import running_precision, threshold_for
from metaprompter_jax.auto.unlabelled.suggestions import Shortlist
from metaprompter_jax.data.examples import Examples

PRECISIONS = (0.8, 0.9, 0.95)
SLACK = 0.02
WAYS = ("suggested, with the pile", "random, with the pile", "random")
SHORT = [x for x in suite.HEADLINE if x not in ("sick", "rte", "bbc", "nlbse24_issues")]

SETS = binary.choices("sets", suite.ENGLISH, "The tasks.", SHORT)
LABELS = flags.DEFINE_list("labels", "20,40,80,160", "Each twice the last.")
TEXTS = flags.DEFINE_integer("texts", 600, "Texts in the pile.", lower_bound=10)
DRAWS = flags.DEFINE_integer("draws", 2, "Draws of the pile.", lower_bound=1)
DEFAULT_MODELS = flags.DEFINE_bool("default_models", False, "Use the accurate preset.")

Fit = dict[str, Any]


def judge(fitted: FittedAuto, test: Examples) -> Fit:
    """Sets a fit's claims beside what it does on the test texts."""
    probabilities, report, truth = fitted.probabilities(test.texts), fitted.report, test.labels
    right = np.array(fitted.classes, object)[probabilities.argmax(axis=1)] == truth
    confidence, reached = running_precision(probabilities.max(axis=1), 1.0 * right)
    offers = []
    for precision in PRECISIONS:
        try:
            answered = np.sum(confidence >= threshold_for(fitted.left_out, precision))
        except InputError:
            answered = 0
        hindsight = np.flatnonzero(reached >= precision).max(initial=-1) + 1
        excess = reached[answered - 1] - precision if answered else 0
        offers.append(np.round([excess, answered / len(right), hindsight / len(right)], 3).tolist())
    is_needy = np.array([label in report["advice"]["classes"] for label in truth])
    is_known = np.array([label in fitted.classes for label in truth])
    plain = np.mean([row["prediction"] == row["label"] for row in report["left_out"]] or [0])
    figures = {
        "accuracy": right.mean(),
        "estimate": report["estimated_accuracy"],
        "plain": plain,
        "gain": report["advice"]["expected_gain"],
        "unseen": 1 - is_known.mean(),
        "said_unseen": report["advice"]["unseen_share"],
        "needy": right[is_needy].mean() if is_needy.any() else None,
        "others": right[rest].mean() if (rest := is_known & ~is_needy).any() else None,
    }
    rounded = {key: x and round(float(x), 3) for key, x in figures.items()}
    interval = report["interval"] and np.round(report["interval"], 3).tolist()
    advice = report["advice"]["more_labels"]
    return rounded | {"interval": interval, "advice": advice, "offers": offers}


def measure(name: str, seed: int) -> dict[str, list[Fit]]:
    preset = "accurate" if DEFAULT_MODELS.value else "fast"
    models = {} if DEFAULT_MODELS.value else {"model": "none"}
    whole = suite.training(name, 5 * TEXTS.value // 3, binary.RAW_DIR.value)
    pile = draws.split_off(whole, min(TEXTS.value, 4 * len(whole.texts) // 5), 100 + seed)[0]
    test = suite.load(name, binary.RAW_DIR.value)[1]
    sources = suite.cached_sources(suite.arguments(name, preset=preset, **models), pile.at([0]))
    hparams, budgets = suite.unseen_hparams(name, preset), list(map(int, LABELS.value))
    shortlist, rows = Shortlist(sources["sentence"], pile.texts), list[int]()
    shortlist.encode()
    while len(rows) < min(budgets[-1], len(pile.texts) - 10):
        known = pile.at(rows)
        training_set = as_training_set(known, known.classes, None) if rows else None
        rows += shortlist.suggest(training_set, max(10, len(rows) // 20 * 10))

    def fits(order: Sequence[int], unlabelled: Sequence[Any]) -> list[Fit]:
        trains = (pile.at(order[:budget]) for budget in budgets)
        fit = functools.partial(FittedAuto.fit, hparams=hparams, pile=unlabelled)
        return [judge(fit(sources, x.classes, x, None), test) for x in trains if x.classes[1:]]

    at_random = range(len(pile.texts))
    runs = fits(rows, pile.texts), fits(at_random, pile.texts), fits(at_random, ())
    return dict(zip(WAYS, runs, strict=True))


def figures_of(fits: list[Fit]) -> dict[str, tuple[float, float]]:
    """Gives each figure of a task as a sum and the count that divides it."""
    told = [fit for fit in fits if fit["estimate"] is not None]
    errors, plain = (
        np.array([x[key] - x["accuracy"] for x in told]) for key in ("estimate", "plain")
    )
    excess, answered, hindsight = np.reshape([fit["offers"] for fit in told], (-1, 3)).T
    is_offered = answered > 0
    held = sum(fit["interval"][0] <= fit["accuracy"] <= fit["interval"][1] for fit in told)
    return {
        "fits with an estimate": (len(told), len(fits)),
        "mean error": (errors.sum(), len(told)),
        "mean absolute error": (abs(errors).sum(), len(told)),
        "mean error of plain leave-one-out": (plain.sum(), len(told)),
        "its mean absolute error": (abs(plain).sum(), len(told)),
        "intervals that hold": (held, len(told)),
        "thresholds offered": (is_offered.sum(), len(answered)),
        "at most 2 points short": (np.sum(excess[is_offered] >= -SLACK), is_offered.sum()),
        "not short at all": (np.sum(excess[is_offered] >= 0), is_offered.sum()),
        "coverage, of hindsight's": (answered.sum(), hindsight[is_offered].sum()),
        "the same, with refusals as none": (answered.sum(), hindsight.sum()),
    }


def advice_of(runs: list[list[Fit]]) -> dict[str, tuple[float, float]]:
    """The same for the advice. A gain is from one budget to the next."""
    fits = [fit for run in runs for fit in run]
    steps = [(a, b["accuracy"] - a["accuracy"]) for x in runs for a, b in itertools.pairwise(x)]
    told = [(fit["gain"], gain) for fit, gain in steps if fit["gain"] is not None]
    lists = {
        f"gain after {verdict}": [gain for fit, gain in steps if fit["advice"] == verdict]
        for verdict in ("needed", "helps", "little_gain")
    }
    lists["error of the expected gain"] = [said - gain for said, gain in told]
    lists["error of the unseen share"] = [
        x["said_unseen"] - x["unseen"] for x in fits if x["said_unseen"] is not None
    ]
    lists["recall of needy classes, less the others'"] = [
        x["needy"] - x["others"] for x in fits if None not in (x["needy"], x["others"])
    ]
    return {key: (sum(values), len(values)) for key, values in lists.items()}


def shown(by_task: np.ndarray) -> str:
    """Gives a ratio of sums in percent, with a 95% interval from resampling the tasks."""
    resampled = np.random.default_rng(0).choice(by_task, (2000, len(by_task))).sum(axis=1)
    if not len(resampled := resampled[resampled[:, 1] > 0]):
        return ""
    low, high = 100 * np.quantile(np.divide(*resampled.T), [0.025, 0.975])
    return f"{100 * np.divide(*by_task.sum(axis=0)):.1f} ({low:.1f} to {high:.1f})"


def main() -> None:
    warnings.simplefilter("ignore", Notice)
    records, tasks = binary.Records("estimates", "experiments.classifier.estimates"), []
    plan = {"texts": TEXTS.value, "labels": LABELS.value, "default_models": DEFAULT_MODELS.value}
    for name in SETS.value:
        cells = (plan | draws.given_models() | {"set": name, "draw": x} for x in range(DRAWS.value))
        runs = [records.get(x, functools.partial(measure, name, x["draw"])) for x in cells]
        if by_way := [[run[way] for run in runs if run] for way in WAYS if any(runs)]:
            tasks.append(
                [figures_of([x for run in way for x in run]) | advice_of(way) for way in by_way]
            )
    rows = [
        [key, *(shown(np.array([way[key] for way in ways])) for ways in zip(*tasks, strict=True))]
        for key in (tasks[0][0] if tasks else ())
    ]
    binary.print_markdown(["%", *WAYS], rows)


if __name__ == "__main__":
    binary.run(main)
