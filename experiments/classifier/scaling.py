"""How a fit's time and memory grow with its examples, up to the limit.

    python -m experiments.classifier.scaling

Each fit has a new process, and its time includes imports, loading and compiling. A text joins the
halves of two HWU64 requests of one intent, so that there are enough different ones.
"""

import functools
import time
from typing import Any

import numpy as np
from absl import flags

from experiments import binary
from experiments.benchmarks.workers import worker
from experiments.classifier import draws
from experiments.classifier.classifiers import Auto
from metaprompter_jax.settings.classifier import PRESETS

SIZES = flags.DEFINE_list("sizes", "100,1000,10000", "Numbers of examples.")
PRESET = flags.DEFINE_enum("preset", "accurate", PRESETS, "Chooses the models.")


def spliced(count: int) -> tuple[list[str], list]:
    whole, rng, texts = draws.all_classes("hwu64"), np.random.default_rng(0), []
    mates = [np.flatnonzero(whole.class_ids == class_id) for class_id in range(len(whole.classes))]
    rows = rng.integers(len(whole.texts), size=count)
    for row in rows:
        first, second = (
            whole.texts[x].split() for x in (row, rng.choice(mates[whole.class_ids[row]]))
        )
        texts.append(" ".join(first[: (len(first) + 1) // 2] + second[len(second) // 2 :]))
    return texts, [whole.labels[row] for row in rows]


def measure(count: int) -> dict[str, Any]:
    arguments, examples = draws.models() | {"preset": PRESET.value}, spliced(count)
    started = time.perf_counter()
    with worker(Auto, arguments) as ask:
        used = ask("fit", *examples)
        return used | {"fit_seconds": time.perf_counter() - started, "peak_gb": ask("peak")}


def main() -> None:
    records, rows = binary.Records("scaling", "experiments.classifier.scaling"), []
    for count in map(int, SIZES.value):
        cell = {"examples": count, "preset": PRESET.value}
        run = records.get(cell | draws.given_models(), functools.partial(measure, count))
        figures = (f"{run[x]:.3g}" if run else "not run" for x in ("fit_seconds", "peak_gb"))
        rows.append([f"{count:,}", *figures])
    binary.print_markdown(["examples", "fit, s", "peak GB"], rows)


if __name__ == "__main__":
    binary.run(main)
