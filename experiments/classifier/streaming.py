"""The command's time and memory: `predict` on ten times the rows, and answers that need no model.

    python -m experiments.classifier.streaming

The classifier has 8 examples of each of HWU64's test classes, and the rows are Liu54's.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from absl import flags

from experiments import binary
from experiments.classifier import draws
from experiments.provenance import resident_gb
from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.tables.writers import write_table

ROWS = flags.DEFINE_integer("rows", 1500, "Rows of the smaller file.", lower_bound=1)


def timed(folder: Path, *arguments: str, status: int = 0) -> dict[str, Any]:
    command, started = [sys.executable, "-m", "metaprompter_jax", *arguments], time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, ended, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(ended) != status:
        raise RuntimeError(f"{command} did not end with the status {status}.")
    return {"seconds": time.perf_counter() - started, "peak_gb": resident_gb(usage)}


def measure(folder: Path) -> dict[str, Any]:
    train = draws.shots(load_dataset("hwu64", binary.RAW_DIR.value)["test"], 8, seed=0)
    rows = zip(train.texts, train.labels, strict=True)
    write_table(folder / "train.csv", ["text", "label"], map(list, rows))
    models = [f"--{name}={value}" for name, value in draws.models().items() if value]
    timed(folder, "fit", "--train=train.csv", "--output=classifier", *models)
    runs, source = {}, draws.all_classes("liu54")
    # The first file is run twice, so that neither figure includes its compiling.
    for count in (ROWS.value, ROWS.value, 10 * ROWS.value):
        texts = draws.split_off(source, count, seed=0)[0].texts
        write_table(folder / "new.csv", ["text"], ([text] for text in texts))
        runs[f"predict, {len(texts):,} rows"] = timed(
            folder, "predict", "--classifier=classifier", "--input=new.csv"
        )
    for flag, status in (("--help", 0), ("--trian=train.csv", 1), ("--train=trian.csv", 1)):
        # A child's peak starts at its parent's, which would hide one so small.
        seconds = timed(folder, "fit", flag, "--output=unused", status=status)["seconds"]
        runs[f"fit {flag}"] = {"seconds": seconds}
    return {"runs": runs}


def main() -> None:
    records = binary.Records("streaming", "experiments.classifier.streaming")
    with tempfile.TemporaryDirectory() as folder:
        cell = draws.models() | {"rows": ROWS.value}
        record = records.get(cell, functools.partial(measure, Path(folder)))
    rows = [
        [name, f"{run['seconds']:.3g}", f"{run['peak_gb']:.2f}" if "peak_gb" in run else ""]
        for name, run in (record["runs"] if record else {}).items()
    ]
    binary.print_markdown(["command", "seconds", "peak GB"], rows)


if __name__ == "__main__":
    binary.run(main)
