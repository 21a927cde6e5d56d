"""`auto` on HWU64's standard few-shot splits, with hyperparameters that never saw HWU64.

python -m experiments.classifier.intents
"""

import functools
from typing import Any

from scipy.stats import binomtest

from experiments import binary
from experiments.classifier import draws, systems
from experiments.classifier.suite_files import suite_file

QUOTED = {"CPFT": ["82.03", "87.13"], "ICDA": ["82.45", "87.41"]}
SYSTEMS = binary.choices("systems", systems.NAMES, "The classifiers.")


def measure(system: str, shots: int) -> dict[str, Any]:
    files = (f"train_{shots}", "test")
    train, test = (suite_file("hwu64", file, binary.RAW_DIR.value) for file in files)
    figures = systems.score(systems.build(system, "hwu64", train), [train], test)
    return {name: value for name, [value] in figures.items()} | {"texts": len(test.texts)}


def shown(run: dict[str, Any]) -> str:
    """A split is one draw, so the interval is Wilson's, over the test texts."""
    counted = binomtest(round(run["accuracy"] * run["texts"]), run["texts"])
    low, high = counted.proportion_ci(method="wilson")
    return f"{100 * run['accuracy']:.1f} ({100 * low:.1f} to {100 * high:.1f})"


def main() -> None:
    records, rows = binary.Records("intents", "experiments.classifier.intents"), []
    for system in SYSTEMS.value:
        cell = {"system": system} | draws.given_models()
        runs = (
            records.get(cell | {"shots": shots}, functools.partial(measure, system, shots))
            for shots in (5, 10)
        )
        rows.append([system, *(shown(run) if run else "not run" for run in runs)])
    rows += [[f"{name} (quoted)", *accuracies] for name, accuracies in QUOTED.items()]
    binary.print_markdown(["system", "5 a class", "10 a class"], rows)


if __name__ == "__main__":
    binary.run(main)
