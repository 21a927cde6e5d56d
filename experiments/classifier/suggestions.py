"""Simulated labelling: suggestions and the pile, against twice as many labels drawn at random.

    python -m experiments.classifier.suggestions

A task's training labels play the user, who knows no class until a text has shown it. Each round
labels as many texts as there are classes. Each draw has its own nine tenths of the pile.
"""

import functools
import warnings
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from experiments import binary
from experiments.classifier import draws, suite
from metaprompter_jax import Notice
from metaprompter_jax.auto.classifier import FittedAuto, as_training_set
from metaprompter_jax.auto.unlabelled.suggestions import Shortlist
from metaprompter_jax.data.examples import Examples

SETS = binary.choices("sets", list(suite.TASKS), "The tasks.", suite.HEADLINE)
TEXTS = flags.DEFINE_integer("texts", 2000, "Texts in the pile.", lower_bound=10)
DRAWS = flags.DEFINE_integer("draws", 3, "Draws of the pile.", lower_bound=1)
# Labels a class, on average.
BUDGETS = (2, 4, 8)
WAYS = {"random": (*BUDGETS, 16), "suggested": BUDGETS, "suggested, with the pile": BUDGETS}


def measure(name: str, seed: int) -> dict[str, Any]:
    pool, test = suite.load(name, binary.RAW_DIR.value)
    whole = suite.training(name, TEXTS.value, binary.RAW_DIR.value)
    pile = draws.split_off(whole, len(whole.texts) // 10, seed)[1]
    sources = suite.cached_sources(suite.arguments(name), pool.at([0]))
    hparams, count = suite.unseen_hparams(name, "accurate"), len(pool.classes)

    def score(train: Examples, unlabelled: Any = ()) -> list[float | None]:
        """The accuracy, and the fit's own estimate of it."""
        if len(train.classes) < 2:
            return [test.labels.count(train.classes[0]) / len(test.labels), None]
        fit = FittedAuto.fit(sources, train.classes, train, None, hparams=hparams, pile=unlabelled)
        predicted = np.array(train.classes, object)[fit.probabilities(test.texts).argmax(axis=1)]
        return [float(np.mean(predicted == test.labels)), fit.report["estimated_accuracy"]]

    shortlist, rows = Shortlist(sources["sentence"], pile.texts), list[int]()
    shortlist.encode()
    for _ in range(max(BUDGETS)):
        known = pile.at(rows)
        rows += shortlist.suggest(
            as_training_set(known, known.classes, None) if rows else None, count
        )
    chosen = [pile.at(rows[: budget * count]) for budget in BUDGETS]
    at_random = (pile.at(range(len(pile.texts))[: x * count]) for x in WAYS["random"])
    scores = map(score, at_random), map(score, chosen), (score(x, pile.texts) for x in chosen)
    return dict(zip(WAYS, map(list, scores), strict=True))


def draw_curves(curves: dict[str, dict[str, np.ndarray]]) -> Figure:
    rows = -(-len(curves) // 5)
    figure = Figure((12, 2.2 * rows + 0.6), layout="constrained")
    for place, (name, ways) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(rows, 5, place, title=name, xscale="log")
        for way, budgets in WAYS.items():
            axes.plot(budgets, 100 * ways[way].mean(axis=0), marker="o", markersize=3, label=way)
        axes.set_xticks(WAYS["random"], map(str, WAYS["random"]))
        axes.minorticks_off()
    figure.supxlabel("labels a class, on average")
    figure.supylabel("test accuracy, %")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(WAYS))
    return figure


def main() -> None:
    warnings.simplefilter("ignore", Notice)
    records = binary.Records("suggestions", "experiments.classifier.suggestions")
    plan, curves, errors = {"texts": TEXTS.value} | draws.given_models(), {}, []
    for name in SETS.value:
        runs = [
            records.get(plan | {"set": name, "draw": seed}, functools.partial(measure, name, seed))
            for seed in range(DRAWS.value)
        ]
        if all(runs):
            both = {way: np.array([run[way] for run in runs], float) for way in WAYS}
            curves[name] = {way: table[..., 0] for way, table in both.items()}
            errors.append([np.diff(table[:, : len(BUDGETS)]).ravel() for table in both.values()])
    if not curves:
        return
    curves["mean"] = {
        way: np.mean([curve[way] for curve in curves.values()], axis=0) for way in WAYS
    }
    rows = []
    for name, ways in curves.items():
        random, suggested, with_pile = ways.values()
        leads = (suggested - random[:, :-1], with_pile - random[:, :-1], with_pile - random[:, 1:])
        rows.append([name, *(draws.shown(lead.mean(axis=1), "+") for lead in leads)])
    binary.print_markdown(["lead over random", "suggested", "with the pile", "against twice"], rows)
    for way, error in zip(WAYS, np.nanmean(errors, axis=(0, 2)), strict=True):
        print(f"The estimate less the test accuracy, {way}: {100 * error:+.1f}")
    draw_curves(curves).savefig(records.path.with_suffix(".png"), dpi=90)


if __name__ == "__main__":
    binary.run(main)
