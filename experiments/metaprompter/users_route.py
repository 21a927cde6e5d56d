"""What a user gets from their own files, with default flags and class names for label words.

    python -m experiments.metaprompter.users_route --dataset=hwu64 --raw_dir=DATA

Writes a dataset's training and validation classes as CSV, and times `meta-train` on them with empty
caches. Then scores its pool on the test classes, by `meta_test` and through `FewShotClassifier`.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from experiments import provenance
from metaprompter_jax import FewShotClassifier, meta_test
from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.data.episodes import Episode, Sampler
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.settings.meta_training import Sampling
from metaprompter_jax.training.intervals import half_width

DATASET = flags.DEFINE_string("dataset", "hwu64", "Whose classes fill the files.")
RAW_DIR = flags.DEFINE_string("raw_dir", None, "The dataset's raw files. Default: download them.")
MODEL = flags.DEFINE_string("model", None, "The backbone. Default: bert-base-uncased")
COPIES = flags.DEFINE_integer("copies", 1, "Makes the files this many times larger.", lower_bound=1)
STEPS = flags.DEFINE_integer("steps", None, "Outer steps. Default: meta-train's.")
TASKS = flags.DEFINE_integer("tasks", 300, "Test tasks for meta_test; 0 for none.", lower_bound=0)
FITS = flags.DEFINE_integer("fits", 300, "The first so many also get a classifier.", lower_bound=0)
WORK_DIR = flags.DEFINE_string("work_dir", None, "A new folder for the files, pool and caches.")
OUTPUT = flags.DEFINE_string("output", None, "A JSON file for the figures.")


def write_csv(path: Path, examples: Examples, copies: int) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for copy in range(copies):
            # Equal texts would share one cache entry, and hide any growth in memory.
            texts = (f"{copy} {text}" if copy else text for text in examples.texts)
            writer.writerows(zip(texts, examples.labels, strict=True))


def timed_training(folder: Path) -> dict[str, float]:
    given = {split: folder / f"{split}.csv" for split in ("train", "valid")}
    options = {**given, "output": folder / "pool", "model": MODEL.value, "steps": STEPS.value}
    arguments = [f"--{name}={value}" for name, value in options.items() if value is not None]
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "metaprompter_jax", "meta-train", *arguments],
        env=os.environ | {"METAPROMPTER_CACHE": str(folder / "cache")},
        stdout=sys.stderr,
        check=True,
    )
    seconds = time.perf_counter() - started
    return {"seconds": seconds, "peak_gb": provenance.peak_gb(children=True)}


def fitted_accuracy(pool: Path, examples: Examples, episode: Episode) -> float:
    texts, labels = np.array(examples.texts, object), np.array(examples.labels, object)
    support, query = episode.support.ravel(), episode.query.ravel()
    classifier = FewShotClassifier(method="metaprompter", pool=pool)
    classifier.fit(texts[support], labels[support])
    return float(np.mean(classifier.predict(texts[query]) == labels[query]))


def summary(scores: list[float]) -> dict[str, Any]:
    rounded = [round(score, 5) for score in scores]
    return {"accuracy": np.mean(scores), "interval": half_width(scores), "task_accuracies": rounded}


def measure(folder: Path) -> dict[str, Any]:
    splits = load_dataset(DATASET.value, RAW_DIR.value)
    for split in ("train", "valid"):
        write_csv(folder / f"{split}.csv", splits[split], COPIES.value)
    figures: dict[str, Any] = timed_training(folder)
    pool, test = folder / "pool", splits["test"]
    if TASKS.value:
        tested = meta_test(pool=pool, input=(test.texts, test.labels), tasks=TASKS.value)
        figures["meta_test"] = summary(tested.task_accuracies)
    sampler = Sampler(test, Sampling(), "test")
    if episodes := [sampler[i] for i in range(min(FITS.value, TASKS.value))]:
        figures["classifier"] = summary([fitted_accuracy(pool, test, task) for task in episodes])
    return figures


def main(argv: list[str]) -> None:
    if len(argv) > 1:
        raise app.UsageError(f"Unexpected argument {argv[1]!r}.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(WORK_DIR.value or Path(scratch, "work"))
        folder.mkdir(parents=True)
        figures = measure(folder)
    command = provenance.command("experiments.metaprompter.users_route")
    text = json.dumps({"command": command, "hardware": provenance.hardware(), **figures})
    print(text)
    if OUTPUT.value:
        Path(OUTPUT.value).write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    app.run(main)
