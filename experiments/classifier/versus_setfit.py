"""`auto` beside SetFit, on the same draws of 8 examples a class. Needs the `benchmark` extra.

    python -m experiments.classifier.versus_setfit --raw_dir=DATA

Each fit has a new process, and its time includes imports, loading and compiling. An interval is a
95% Student interval over the draws. They share their test texts, so the lead also gets an interval
over those texts, each averaged over the draws.
"""

import functools
import math
import time
from typing import Any

import numpy as np
from absl import flags

from experiments import binary
from experiments.benchmarks.workers import worker
from experiments.classifier import draws
from experiments.classifier.classifiers import Auto, SetFit
from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.data.similarity_sets import load_sick, load_sst2
from metaprompter_jax.training.intervals import half_width

SHOTS = 8
# Each peer's model and its seconds for a fit. Beyond them the first is capped, the second not run.
PEERS = {
    "setfit": ("sentence-transformers/all-MiniLM-L6-v2", 600),
    "setfit_mpnet": ("sentence-transformers/all-mpnet-base-v2", 1200),
}

SETS = binary.choices("sets", ["sst2", "sick", "huffpost", "20news", "hwu64"], "The datasets.")
SYSTEMS = binary.choices("systems", ["auto", *PEERS], "The classifiers.")
DRAWS = flags.DEFINE_integer("draws", 3, "Draws of the examples.", lower_bound=1)
TEXTS = flags.DEFINE_integer("texts", 500, "Test texts.", lower_bound=2)


@functools.cache
def test_and_source(name: str) -> tuple[Examples, Examples]:
    """The test texts, and those that examples are drawn from."""
    raw = binary.RAW_DIR.value
    if name in ("sst2", "sick"):
        splits = load_sst2(raw_dir=raw) if name == "sst2" else load_sick(False, raw)
        test, source = (Examples(*map(list, splits[split])) for split in ("test", "train"))
        return draws.split_off(test, TEXTS.value, seed=0)[0], source
    whole = draws.all_classes(name) if name == "hwu64" else load_dataset(name, raw)["test"]
    return draws.split_off(whole, TEXTS.value, seed=0)


@functools.cache
def step_cap(system: str, name: str) -> int | None:
    """The steps that a peer can afford, if it wants more. One draw is timed for all."""
    train, (model, budget) = draws.shots(test_and_source(name)[1], SHOTS, 0), PEERS[system]
    # SetFit pairs every two texts of different classes, as many again of one, 16 to a step.
    wanted = math.ceil(len(train.texts) * (len(train.texts) - SHOTS) / 16)
    with worker(SetFit, model) as ask:
        affordable = math.ceil(budget / ask("seconds_a_step", train.texts, train.labels))
    return affordable if affordable < wanted else None


def measure(system: str, name: str, seed: int) -> dict[str, Any]:
    test, source = test_and_source(name)
    train = draws.shots(source, SHOTS, seed)
    # MPNet has twice the time for several times the work: where MiniLM is capped, it is out.
    if system == "setfit_mpnet" and (step_cap("setfit", name) or step_cap(system, name)):
        return {"too_slow": True}
    cap = step_cap(system, name) if system in PEERS else None
    started = time.perf_counter()
    with (
        worker(SetFit, PEERS[system][0]) if system in PEERS else worker(Auto, draws.models()) as ask
    ):
        figures = ask("fit", train.texts, train.labels, *([cap] if cap else []))
        figures["fit_seconds"] = time.perf_counter() - started
        figures |= ask("measure", test.texts) | {"peak_gb": ask("peak")}
    right = np.array(figures.pop("predictions")) == np.array(test.labels)
    return figures | {"right": "".join(map(str, right.astype(int)))}


def interval(values: np.ndarray) -> str:
    width = half_width(values.tolist())
    return "" if width is None else f"± {100 * width:.1f}"


def shown(values: np.ndarray, sign: str = "") -> str:
    """The mean and its interval over draws, from a row for each draw and a column for each text."""
    return f"{100 * values.mean():{sign}.1f} {interval(values.mean(axis=1))}".rstrip()


def main() -> None:
    records, rows = binary.Records("versus_setfit", "experiments.classifier.versus_setfit"), []
    for name in SETS.value:
        right = {}
        for system in SYSTEMS.value:
            cell = {"system": system, "set": name, "texts": TEXTS.value}
            cell |= draws.models() if system == "auto" else {}
            runs = [
                records.get(cell | {"draw": seed}, functools.partial(measure, system, name, seed))
                for seed in range(DRAWS.value)
            ]
            if not all(run and "right" in run for run in runs):
                rows.append([name, system, "not run", *[""] * 6])
                continue
            right[system] = np.array([list(map(int, run["right"])) for run in runs])
            lead = ["", ""]
            if system in PEERS and "auto" in right:
                paired = right["auto"] - right[system]
                lead = [shown(paired, "+"), interval(paired.mean(axis=0))]
            costs = (
                f"{np.mean([run[figure] for run in runs]):.3g}"
                for figure in ("fit_seconds", "texts_per_second", "latency", "peak_gb")
            )
            capped = ", capped" * any(run.get("max_steps", -1) > 0 for run in runs)
            rows.append([name, system + capped, shown(right[system]), *lead, *costs])
    costs_header = ["fit, s", "texts a second", "one text, s", "peak GB"]
    header = ["set", "system", "accuracy", "auto's lead", "its interval over texts"]
    binary.print_markdown([*header, *costs_header], rows)


if __name__ == "__main__":
    binary.run(main)
