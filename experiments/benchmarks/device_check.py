"""Runs the parts of the accelerator check, holds them to their limits, and keeps the record."""

import functools
import importlib.util
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from experiments.benchmarks import device_parts as parts
from experiments.benchmarks.device_parts import Outcome
from experiments.benchmarks.random_model import Size
from metaprompter_jax.threads import map_in_threads

Runner = Callable[..., tuple[Any, float]]
"""`run(seconds, function, *arguments)` gives the function's result and its peak memory."""

# TF32 rounds by up to 5e-4 and bfloat16 by 4e-3, so the features' limit lies below both.
FEATURE_GAP = 1e-4
RESULT_GAP = 1e-3  # For a probability or a loss in float32.
BFLOAT16_GAP = 0.05  # As a share of the value in float32.
LEAST_ACCURACY = 0.8  # The texts are easy: no two classes share a word.


class Check:
    """Runs the parts, and gives each a `status`: `passed`, `failed` or `skipped`."""

    def __init__(self, inputs: parts.Inputs, size: Size, seconds: float, run: Runner) -> None:
        self._inputs, self._size, self._runner = inputs, size, run
        # No one part may hang for so long that the others get no time.
        self._deadline, self._longest = time.monotonic() + seconds, seconds / 2
        self.entries: dict[str, dict[str, Any]] = {}
        self.values: dict[str, Any] = {}
        self.work = parts.ON_CPU

    def run(self, side_by_side: bool = True) -> dict[str, Any]:
        """Runs every part. On an accelerator, those of one stage compile side by side."""
        stages: list[dict[str, Callable[[str], None]]] = [
            {"models": self._models},
            {"cold_run": self._cold_run},
            {
                "features": self._features,
                "classifier": self._classifier,
                "cpu": self._on_cpu,
                **dict.fromkeys(["paper", "fast", "paper_bfloat16", "fast_bfloat16"], self._steps),
            },
            {
                "careful_pytorch": self._careful,
                "expert_pytorch": self._expert,
                "prediction": self._prediction,
                "sentence_transformers": self._sentence_transformers,
            },
            {"agreement": self._agreement, "speedups": self._speedups},
        ]
        for stage in stages:
            self.entries |= {name: {"status": "passed"} for name in stage}
            threads = len(stage) if side_by_side and self.work is parts.ON_ACCELERATOR else 1
            list(map_in_threads(self._run_part, stage.items(), threads))
        return {
            "passed": all(entry["status"] != "failed" for entry in self.entries.values()),
            "device": self.values.get("models"),
            "work": self.work._asdict() | {"sampling": vars(self.work.sampling)},
            "parts": self.entries,
        }

    def _run_part(self, named: tuple[str, Callable[[str], None]]) -> None:
        (name, part), started = named, time.monotonic()
        try:
            part(name)
        except Exception as error:
            self._fail(name, f"{type(error).__name__}: {error}")
        entry = self.entries[name]
        entry["seconds"] = time.monotonic() - started
        print(f"{name}: {entry['status']}", *entry.get("errors", ()), file=sys.stderr)

    def _models(self, name: str) -> None:
        if self._measure(name, parts.models, self._size).values["platform"] != "cpu":
            self.work = parts.ON_ACCELERATOR

    def _cold_run(self, name: str) -> None:
        self._measure(name, parts.cold_run, self.work)

    def _features(self, name: str) -> None:
        values = self._measure(name, parts.both_precisions).values
        for family, rounded in values["bfloat16"].items():
            gap = _relative_gap(rounded, values["float32"][family])
            self._limit(name, f"{family}_bfloat16_gap", gap, BFLOAT16_GAP)

    def _classifier(self, name: str) -> None:
        figures = self._measure(name, parts.classifier).figures
        if figures["accuracy"] < LEAST_ACCURACY:
            self._fail(name, f"The accuracy is under {LEAST_ACCURACY}.")

    def _steps(self, name: str) -> None:
        figures = self._measure(name, parts.steps, self.work, *name.split("_")).figures
        if not np.isfinite(figures["losses"]).all():
            self._fail(name, "A loss is not finite.")

    def _on_cpu(self, name: str) -> None:
        # A CPU would only run the same programs again, and has no time for that.
        self._measure(name, parts.on_cpu, self.work, self._value("models")["platform"] == "cpu")

    def _careful(self, name: str) -> None:
        if device := self._peer_device(name, "torch"):
            arguments = (self.work, device, *self._value("paper"))
            losses = self._measure(name, parts.careful_pytorch, *arguments).figures["losses"]
            # The second loss follows from the first gradient.
            gaps = np.abs(np.subtract(losses, self.entries["paper"]["losses"]))
            self._limit(name, "loss_gap", gaps.max(), RESULT_GAP)

    def _expert(self, name: str) -> None:
        if device := self._peer_device(name, "torch", needs_gpu=True):
            self._measure(name, parts.expert_pytorch, self.work, device, *self._value("paper"))
            self._limit(name, "relative_loss_gap", self._loss_gap(name, "paper"), BFLOAT16_GAP)

    def _prediction(self, name: str) -> None:
        is_cpu = self._value("models")["platform"] == "cpu"
        self._measure(name, parts.prediction, self.work, "float32" if is_cpu else "bfloat16")

    def _sentence_transformers(self, name: str) -> None:
        if device := self._peer_device(name, "sentence_transformers"):
            self._measure(name, parts.sentence_transformers, self.work, device)

    def _peer_device(self, name: str, package: str, needs_gpu: bool = False) -> str | None:
        """Gives PyTorch's name for the device, or else marks the part as skipped."""
        platform = self._value("models")["platform"]
        if not importlib.util.find_spec(package):
            reason = f"{package} is not installed."
        elif platform == "tpu" or (needs_gpu and platform != "gpu"):
            reason = f"It does not run on a {platform.upper()}."
        else:
            return "cuda" if platform == "gpu" else "cpu"
        self.entries[name] |= {"status": "skipped", "reason": reason}
        return None

    def _agreement(self, name: str) -> None:
        limit = functools.partial(self._limit, name)
        for part, expected in self._value("cpu").items():
            if part not in self.values:
                self._fail(name, f"{part} gave nothing to compare.")
            elif part == "features":
                for family, computed in self.values[part]["float32"].items():
                    limit(f"{family}_gap", _relative_gap(computed, expected[family]), FEATURE_GAP)
            elif part == "classifier":
                limit("probability_gap", np.abs(self.values[part] - expected).max(), RESULT_GAP)
            else:
                gap = abs(self.entries[part]["losses"][0] - expected)
                limit(f"{part}_loss_gap", gap, RESULT_GAP)
        for preset in ("paper", "fast"):
            if {preset, rounded := f"{preset}_bfloat16"} <= self.values.keys():
                limit(f"{rounded}_loss_gap", self._loss_gap(rounded, preset), BFLOAT16_GAP)

    def _speedups(self, name: str) -> None:
        """Compares like with like, wherever both sides ran."""
        for peer, ours in (("careful_pytorch", "paper"), ("expert_pytorch", "paper_bfloat16")):
            if {peer, ours} <= self.values.keys():
                theirs, seconds = (self.entries[part]["step_seconds"] for part in (peer, ours))
                self.entries[name][f"{ours}_over_{peer}"] = theirs / seconds
        if set(pair := ("prediction", "sentence_transformers")) <= self.values.keys():
            rate, theirs = (self.entries[part]["texts_per_second"] for part in pair)
            self.entries[name]["_over_".join(pair)] = rate / theirs

    def _loss_gap(self, rounded: str, exact: str) -> float:
        return abs(self.entries[rounded]["losses"][0] / self.entries[exact]["losses"][0] - 1)

    def _measure(self, name: str, function: Callable[..., Outcome], *arguments: Any) -> Outcome:
        if (seconds := min(self._longest, self._deadline - time.monotonic())) <= 0:
            raise TimeoutError("No time was left.")
        outcome, peak = self._runner(seconds, function, self._inputs, *arguments)
        self.entries[name] |= outcome.figures | {"host_peak_gb": peak}
        self.values[name] = outcome.values
        return outcome

    def _value(self, name: str) -> Any:
        if name not in self.values:
            raise RuntimeError(f"It needs {name}, which failed.")
        return self.values[name]

    def _limit(self, name: str, figure: str, gap: float, most: float) -> None:
        self.entries[name][figure] = float(gap)
        if math.isnan(gap) or gap > most:
            self._fail(name, f"{figure} is {gap:.2g}, over the limit of {most}.")

    def _fail(self, name: str, error: str) -> None:
        self.entries[name]["status"] = "failed"
        self.entries[name].setdefault("errors", []).append(error)


def _relative_gap(computed: np.ndarray, expected: np.ndarray) -> float:
    """Returns the largest ‖computed - expected‖ / ‖expected‖ of any text's feature."""
    return np.max(np.linalg.norm(computed - expected, axis=1) / np.linalg.norm(expected, axis=1))
