"""What unlabelled texts add to a few examples: a task's first 3,000 training texts, or all it has.

    python -m experiments.classifier.pile

Both fits have the same examples, and hyperparameters that never saw the task's corpus.
"""

import functools
import warnings
from typing import Any

import numpy as np
from absl import flags

from experiments import binary
from experiments.classifier import draws, suite, systems
from metaprompter_jax import Notice

SETS = binary.choices("sets", list(suite.TASKS), "The tasks.", suite.HEADLINE)
SHOTS = flags.DEFINE_integer("shots", 3, "Examples a class.", lower_bound=1)
TEXTS = flags.DEFINE_integer("texts", 3000, "Unlabelled texts.", lower_bound=1)
DRAWS = flags.DEFINE_integer("draws", 5, "Draws of the examples.", lower_bound=1)
FITS = ("alone", "with the pile")


def measure(name: str) -> dict[str, Any]:
    pool, test = suite.load(name, binary.RAW_DIR.value)
    pile = suite.pile(name, TEXTS.value, binary.RAW_DIR.value)
    trains = [pool.at(suite.draw(pool, SHOTS.value, seed)) for seed in range(DRAWS.value)]
    sources = suite.cached_sources(suite.arguments(name), trains[0])
    auto = functools.partial(systems.auto, sources, suite.unseen_hparams(name, "accurate"))
    scores = (systems.score(auto(texts), trains, test) for texts in ((), pile))
    return {"pile": len(pile), **dict(zip(FITS, scores, strict=True))}


def main() -> None:
    warnings.simplefilter("ignore", Notice)
    records = binary.Records("pile", "experiments.classifier.pile")
    plan = {"shots": SHOTS.value, "texts": TEXTS.value, "draws": DRAWS.value} | draws.given_models()
    runs = {x: records.get(plan | {"set": x}, functools.partial(measure, x)) for x in SETS.value}
    if not (runs := {name: run for name, run in runs.items() if run}):
        return

    def figures(key: str) -> np.ndarray:
        return np.array([[run[fit][key] for run in runs.values()] for fit in FITS])

    alone, helped = (np.vstack([table, table.mean(axis=0)]) for table in figures("accuracy"))
    sizes = [f"{run['pile']:,}" for run in runs.values()]
    rows = [
        [name, size, draws.shown(first), draws.shown(second - first, "+")]
        for name, size, first, second in zip(
            [*runs, "mean"], [*sizes, ""], alone, helped, strict=True
        )
    ]
    binary.print_markdown(["task", "unlabelled", "alone", "gain"], rows)
    rows = [
        [fit, draws.shown(errors.mean(axis=0)), systems.held([run[fit] for run in runs.values()])]
        for fit, errors in zip(FITS, figures("calibration_error"), strict=True)
    ]
    print()
    binary.print_markdown(["fit", "calibration error, %", "interval holds"], rows)


if __name__ == "__main__":
    binary.run(main)
