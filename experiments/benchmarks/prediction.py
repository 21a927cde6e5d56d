"""How fast each kind of classifier answers short requests. The peers need the `benchmark` extra.

    python -m experiments.classifier.students --raw_dir=DATA --keep=STUDENTS
    python -m experiments.benchmarks.prediction --raw_dir=DATA --work_dir=STUDENTS --group=students

Each contender has its own process, and they take turns. With `--output`, the students'
accuracy is drawn against their speed, beside the recorded fits.
"""

import contextlib
import json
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

MINILM = Arguments(preset="fast").defaults.sentence
MPNET = Arguments(preset="accurate").defaults.sentence
FITS: dict[str, dict[str, Any]] = {
    "default": {},
    "fast": {"preset": "fast"},
    "one MPNet": {"sentence_model": MPNET, "model": "none"},
}
EXPORTS = {"small, int8": ("small", True), "tiny, exported": ("tiny", False)}
PAUSE_SECONDS = 0.3  # Lets the last contender's threads stop spinning.
PEER = "SetFit on MiniLM"
ENCODER = "MPNet in PyTorch"
GROUPS = {"fits": [*FITS, ENCODER], "students": ["small", "tiny", *EXPORTS]}

WORK_DIR = flags.DEFINE_string("work_dir", None, "What `students --keep` wrote.", required=True)
GROUP = flags.DEFINE_enum("group", "students", list(GROUPS), "What is timed beside SetFit.")
ROUNDS = flags.DEFINE_integer("rounds", 5, "Turns that each contender gets.", lower_bound=1)
TEXTS = flags.DEFINE_integer("texts", 300, "Texts in a batch.", lower_bound=20)


def contender(name: str, folder: Path, texts: list, labels: list) -> tuple:
    """Fits or exports a contender if it needs that, and returns its class and arguments."""
    if name == PEER:
        return SetFit, MINILM, texts, labels
    if name == ENCODER:
        return SentenceTransformers, MPNET
    if name in EXPORTS:
        size, int8 = EXPORTS[name]
        load(folder / size).export(folder / name, int8)
        return Exported, folder / name
    if name in FITS:
        FewShotClassifier(**FITS[name]).fit(texts, labels).save(folder / name)
    return Saved, folder / name


def warm(contenders: dict[str, tuple], texts: list) -> dict[str, dict[str, list[float]]]:
    """Times each contender on a batch and on single texts, after one turn that warms it up."""
    figures = {name: {"texts_per_second": [], "one_text_ms": []} for name in contenders}
    with contextlib.ExitStack() as stack:
        asks = {name: stack.enter_context(worker(*contenders[name])) for name in contenders}
        for turn in range(-1, ROUNDS.value):
            for name, ask in asks.items():
                time.sleep(PAUSE_SECONDS)
                [batch] = ask("seconds", [texts])
                singles = ask("seconds", [[text] for text in texts[:20]])
                if turn >= 0:
                    figures[name]["texts_per_second"].append(round(len(texts) / batch, 1))
                    figures[name]["one_text_ms"].append(round(1000 * float(np.mean(singles)), 3))
    return figures


def cold(folder: Path, text: str) -> dict[str, list[float]]:
    """Times each command from its start to its answer, after one turn that fills the caches."""

    def seconds(arguments: list[str]) -> float:
        started = time.perf_counter()
        command = [sys.executable, *arguments]
        subprocess.run(command, input=text.encode(), check=True, capture_output=True)
        return round(time.perf_counter() - started, 2)

    commands = {name: [f"{folder}/{name}/predict.py"] for name in EXPORTS}
    if GROUP.value == "fits":
        flag = f"--classifier={folder}/default"
        commands = {"predict": ["-m", "metaprompter_jax", "predict", flag]}
    turns = [list(map(seconds, commands.values())) for _ in range(ROUNDS.value + 1)]
    return dict(zip(commands, np.transpose(turns[1:]).tolist(), strict=True))


def draw(speeds: dict[str, Any], path: Path) -> None:
    """Plots each contender's mean accuracy on the tasks of `students` against its speed."""
    runs = json.loads((binary.RESULTS / "students.json").read_bytes())
    sets = {run["cell"]["set"] for run in runs}
    accuracy = {
        name: np.mean([run[name] for run in runs]) for name in ("small", "small, int8", "tiny")
    }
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
    for name, mean in accuracy.items():
        point = np.median(speeds[name]["texts_per_second"]), 100 * mean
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
    names = [*GROUPS[GROUP.value], PEER]
    contenders = {name: contender(name, folder, train.texts, train.labels) for name in names}
    figures = {
        "warm": warm(contenders, test.texts[: TEXTS.value]),
        "cold_seconds": cold(folder, train.texts[0]),
    }
    packages = ["jax", "onnxruntime", "torch", "setfit", "sentence-transformers"]
    provenance.report("experiments.benchmarks.prediction", packages, figures, binary.OUTPUT.value)
    if binary.OUTPUT.value and GROUP.value == "students":
        fits = json.loads((binary.RESULTS / "prediction_fits.json").read_bytes())["warm"]
        draw(fits | figures["warm"], Path(binary.OUTPUT.value).with_suffix(".png"))


if __name__ == "__main__":
    binary.run(main)
