"""`auto` beside logistic regression, on tasks that its hyperparameters never saw.

    python -m experiments.classifier.benchmark
    python -m experiments.classifier.benchmark --sets=sib200_ru,sib200_zh,xsid_de

Features are cached, so after the first run an idea takes seconds a task. All systems get the same
draws of examples. An interval is a 95% Student interval over the draws, and leads are paired.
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
SYSTEMS = binary.choices("systems", systems.NAMES, "The first is compared with the others.")
SHOTS = flags.DEFINE_list("shots", list(map(str, suite.SHOTS)), "Examples a class.")
DRAWS = flags.DEFINE_integer("draws", 5, "Draws of the examples.", lower_bound=1)
UNEVEN = flags.DEFINE_boolean("uneven", False, "Give the classes different numbers of examples.")


@functools.lru_cache(1)
def _system(system: str, name: str) -> systems.System:
    return systems.build(system, name, suite.load(name, binary.RAW_DIR.value)[0])


def measure(system: str, name: str, shots: int) -> dict[str, Any]:
    pool, test = suite.load(name, binary.RAW_DIR.value)
    trains = [pool.at(suite.draw(pool, shots, seed, UNEVEN.value)) for seed in range(DRAWS.value)]
    with warnings.catch_warnings(action="ignore", category=Notice):
        return systems.score(_system(system, name), trains, test)


def print_accuracy(runs: dict[tuple, Any], shots: int) -> None:
    first, *rivals = SYSTEMS.value
    table = np.array(
        [[runs[name, system, shots]["accuracy"] for system in SYSTEMS.value] for name in SETS.value]
    )
    rows = [
        [name, draws.shown(ours), *(draws.shown(ours - theirs, "+") for theirs in others)]
        for name, (ours, *others) in zip(
            [*SETS.value, "mean"], [*table, table.mean(axis=0)], strict=True
        )
    ]
    binary.print_markdown([f"{shots} a class", first, *(f"lead over {x}" for x in rivals)], rows)


def print_confidence(runs: dict[tuple, Any]) -> None:
    rows = []
    for system in SYSTEMS.value:
        for shots in map(int, SHOTS.value):
            cells = [runs[name, system, shots] for name in SETS.value]
            errors = np.mean([run["calibration_error"] for run in cells], axis=0)
            held = systems.held(cells)
            two = ["+" in subset for run in cells for subset in run.get("lineup", [])]
            rows.append([system, str(shots), draws.shown(errors), held, systems.share(two)])
    header = ["system", "a class", "calibration error, %", "interval holds", "two transformers"]
    binary.print_markdown(header, rows)


def main() -> None:
    records, runs = binary.Records("classifier", "experiments.classifier.benchmark"), {}
    for name in SETS.value:
        for system in SYSTEMS.value:
            for shots in map(int, SHOTS.value):
                cell = {"system": system, "set": name, "shots": shots, "draws": DRAWS.value}
                cell |= {"uneven": True} if UNEVEN.value else {}
                run = functools.partial(measure, system, name, shots)
                runs[name, system, shots] = records.get(cell | draws.given_models(), run)
    if missing := [key for key, run in runs.items() if not run]:
        print(f"{len(missing)} of {len(runs)} cells were not run.")
        return
    for shots in map(int, SHOTS.value):
        print_accuracy(runs, shots)
        print()
    print_confidence(runs)


if __name__ == "__main__":
    binary.run(main)
