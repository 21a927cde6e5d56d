"""How fast each kind of classifier answers short requests. The peers need the `benchmark` extra.

    python -m experiments.classifier.students --raw_dir=DATA --keep=STUDENTS
    python -m experiments.benchmarks.prediction --raw_dir=DATA --work_dir=STUDENTS --release=OLD

Each contender has its own process, and they take turns. `--release` is a checkout of release 0.1.0,
whose command is timed beside this one. With `--output`, it also draws accuracy against speed.
"""

import contextlib
import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from experiments import binary, provenance
from experiments.benchmarks.predictors import Exported, Saved, SentenceTransformers, SetFit
from experiments.benchmarks.workers import worker
from experiments.classifier import suite
from metaprompter_jax import FewShotClassifier, Notice, load
from metaprompter_jax.plots.style import new_figure
from metaprompter_jax.settings.classifier import Arguments

MINILM, MPNET = (Arguments(preset=own).defaults.sentence for own in ("fast", "accurate"))
FITS: dict[str, dict[str, Any]] = {
    "default": {},
    "fast": {"preset": "fast"},
    "one MPNet": {"sentence_model": MPNET, "model": "none"},
}
PEER = "SetFit on MiniLM"

WORK_DIR = flags.DEFINE_string("work_dir", None, "What `students --keep` wrote.", required=True)
RELEASE = flags.DEFINE_string("release", None, "A checkout of release 0.1.0.")
ROUNDS = flags.DEFINE_integer("rounds", 5, "Turns that each contender gets.", lower_bound=1)
TEXTS = flags.DEFINE_integer("texts", 300, "Texts in a batch.", lower_bound=20)


def prepare(folder: Path, texts: list, labels: list) -> dict[str, tuple]:
    """Each contender's class and arguments."""
    found: dict[str, tuple] = {}
    for name, arguments in FITS.items():
        FewShotClassifier(**arguments).fit(texts, labels).save(folder / name)
        found[name] = (Saved, folder / name)
    for size, name, int8 in (("small", "small, int8", True), ("tiny", "tiny, exported", False)):
        load(folder / size).export(folder / name, int8)
        found |= {size: (Saved, folder / size), name: (Exported, folder / name)}
    return found | {
        PEER: (SetFit, MINILM, texts, labels),
        "MPNet in PyTorch": (SentenceTransformers, MPNET),
    }


def warm(contenders: dict[str, tuple], texts: list) -> dict[str, dict[str, list[float]]]:
    figures: dict[str, Any] = {x: {"texts_per_second": [], "one_text_ms": []} for x in contenders}
    with contextlib.ExitStack() as stack:
        asks = {name: stack.enter_context(worker(*own)) for name, own in contenders.items()}
        for turn in range(-1, ROUNDS.value):
            for name, ask in asks.items():
                batch, singles = (
                    ask("seconds", [texts])[0],
                    ask("seconds", [[x] for x in texts[:20]]),
                )
                if turn >= 0:
                    figures[name]["texts_per_second"].append(round(len(texts) / batch, 1))
                    figures[name]["one_text_ms"].append(round(1000 * float(np.mean(singles)), 3))
    return figures


def cold(folder: Path, texts: list, labels: list) -> dict[str, list[float]]:
    """Seconds from starting a process to its answer, with whatever an earlier run has cached."""

    def run(checkout: Any, *arguments: Any) -> float:
        started, place = time.perf_counter(), os.environ | {"PYTHONPATH": str(checkout)}
        line, text = [sys.executable, *map(str, arguments)], texts[0].encode()
        subprocess.run(line, input=text, env=place, cwd=folder, check=True, capture_output=True)
        return round(time.perf_counter() - started, 2)

    command, here = ("-m", "metaprompter_jax"), Path(binary.__file__).parents[1]
    lines = {"predict": (here, *command, "predict", "--classifier=default")}
    lines |= {
        name: ("", folder / name / "predict.py") for name in ("small, int8", "tiny, exported")
    }
    if RELEASE.value:
        rows = [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]
        (folder / "train.json").write_text(json.dumps(rows))
        run(RELEASE.value, *command, "fit", "--train=train.json", "--output=released")
        lines["predict, release 0.1.0"] = (
            RELEASE.value,
            *command,
            "predict",
            "--classifier=released",
        )
    turns = [[run(*line) for line in lines.values()] for _ in range(ROUNDS.value + 1)]
    return dict(zip(lines, np.transpose(turns[1:]).tolist(), strict=True))


def draw(speeds: dict[str, Any], path: Path) -> None:
    """The accuracies are means over the tasks of `students`."""
    runs = json.loads((binary.RESULTS / "students.json").read_bytes())
    sets = {run["cell"]["set"] for run in runs}
    accuracy = {x: np.mean([run[x] for run in runs]) for x in ("small", "small, int8", "tiny")}
    accuracy["default"] = np.mean([run["teacher"] for run in runs])
    accuracy["tiny, exported"] = accuracy["tiny"]
    draws = {run["cell"]["draw"] for run in runs}
    accuracy["fast"] = np.mean(
        [
            np.take(run["accuracy"], [*draws])
            for run in json.loads((binary.RESULTS / "classifier.json").read_bytes())
            if (cell := run["cell"])["set"] in sets and "uneven" not in cell
            if (cell["system"], cell["shots"]) == ("fast", 8)
        ]
    )
    figure, [axes] = new_figure(7, 4)
    for name, own in accuracy.items():
        point = np.median(speeds[name]["texts_per_second"]), 100 * own
        axes.scatter(*point, color="C0")
        above = -14 if "," in name else 7
        axes.annotate(name, point, (0, above), textcoords="offset points", ha="center")
    axes.axvline(np.median(speeds[PEER]["texts_per_second"]), color="grey", ls=":", label=PEER)
    axes.set(xscale="log", xlabel="texts a second", ylabel=f"mean accuracy on {len(sets)} tasks, %")
    axes.margins(0.15)
    axes.legend(frameon=False, loc="lower left")
    figure.savefig(path)


def main() -> None:
    warnings.simplefilter("ignore", Notice)
    pool, test = suite.load("hwu64", binary.RAW_DIR.value)
    train, folder = pool.at(suite.draw(pool, 8, 0)), Path(WORK_DIR.value, "hwu64").resolve()
    figures = {
        "warm": warm(prepare(folder, train.texts, train.labels), test.texts[: TEXTS.value]),
        "cold_seconds": cold(folder, train.texts, train.labels),
    }
    packages = ["jax", "onnxruntime", "torch", "setfit", "sentence-transformers"]
    provenance.report("experiments.benchmarks.prediction", packages, figures, binary.OUTPUT.value)
    if binary.OUTPUT.value:
        draw(figures["warm"], Path(binary.OUTPUT.value).with_suffix(".png"))


if __name__ == "__main__":
    binary.run(main)
