"""A job like a help desk's: long 20News texts in 20 very uneven classes, some with one example.

    python -m experiments.classifier.tickets --raw_dir=DATA

Each fit has a new process, and its time includes imports, loading and compiling.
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

SIZES = flags.DEFINE_list("sizes", "400,4000", "Numbers of examples.")
TEXTS = flags.DEFINE_integer("texts", 200, "Test texts, from all classes alike.", lower_bound=1)


def class_sizes(total: int, classes: int) -> np.ndarray:
    """Three classes of one, and the rest falling by a fifth from each to the next."""
    shares = 0.8 ** np.arange(classes - 3)
    edges = np.round(np.cumsum(shares) / shares.sum() * (total - classes)).astype(int)
    return 1 + np.append(np.diff(edges, prepend=0), [0, 0, 0])


def measure(total: int) -> dict[str, Any]:
    test, source = draws.split_off(draws.all_classes("20news"), TEXTS.value, seed=0)
    sizes = np.empty(len(source.classes), int)
    sizes[np.argsort(-np.bincount(source.class_ids))] = class_sizes(total, len(sizes))
    train, started = draws.shots(source, sizes.tolist(), seed=0), time.perf_counter()
    with worker(Auto, draws.models()) as ask:
        figures = ask("fit", train.texts, train.labels)
        figures |= {"fit_seconds": time.perf_counter() - started, "peak_gb": ask("peak")}
        accuracy = np.mean(np.array(ask("predict", test.texts)) == test.labels)
    return figures | {"examples": len(train.texts), "accuracy": float(accuracy)}


def main() -> None:
    records, rows = binary.Records("tickets", "experiments.classifier.tickets"), []
    figures = ["examples", "fit_seconds", "peak_gb", "accuracy"]
    for total in map(int, SIZES.value):
        cell = draws.models() | {"size": total, "texts": TEXTS.value}
        run = records.get(cell, functools.partial(measure, total))
        rows.append([f"{run[figure]:.4g}" if run else "not run" for figure in figures])
    binary.print_markdown(figures, rows)


if __name__ == "__main__":
    binary.run(main)
