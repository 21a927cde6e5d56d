"""Runs the parts of the accelerator check, holds them to their limits, and keeps the record."""

import functools
import importlib.util
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmarks import device_parts as parts
from experiments.benchmarks.device_parts import Outcome
from experiments.benchmarks.random_model import Size

Runner = Callable[..., tuple[Any, float]]
"""`run(seconds, function, *arguments)` gives the function's result and its peak memory."""

# TF32 rounds by up to 5e-4 and bfloat16 by 4e-3, so the features' limit lies below both.
FEATURE_GAP, RESULT_GAP, BFLOAT16_GAP = 1e-4, 1e-3, 0.05
LEAST_ACCURACY = 0.8


class Check:
    """A part's entry has a `status`: `passed`, `failed` with `errors`, or `skipped`."""

    def __init__(self, folder: Path, size: Size, seconds: float, run: Runner) -> None:
        self._folder, self._size, self._runner = folder, size, run
        # No one part may hang for so long that the others get no time.
        self._deadline, self._longest = time.monotonic() + seconds, seconds / 2
        self.entries: dict[str, dict[str, Any]] = {}
        self.values: dict[str, Any] = {}
        self.work = parts.ON_CPU

    def run(self) -> dict[str, Any]:
        todo: dict[str, Callable[[str], None]] = {
            "models": self._models,
            "features": self._features,
            "classifier": self._classifier,
            "paper": self._steps,
            "fast": self._steps,
            "pytorch": self._pytorch,
            "agreement": self._agreement,
            "paper_bfloat16": self._bfloat16,
            "fast_bfloat16": self._bfloat16,
        }
        for name, part in todo.items():
            entry = self.entries[name] = {"status": "passed"}
            started = time.monotonic()
            try:
                part(name)
            except Exception as error:
                self._fail(name, f"{type(error).__name__}: {error}")
            entry["seconds"] = time.monotonic() - started
            print(f"{name}: {entry['status']}", *entry.get("errors", ()), file=sys.stderr)
        return {
            "passed": all(entry["status"] != "failed" for entry in self.entries.values()),
            "device": self.values.get("models"),
            "work": self.work._asdict() | {"sampling": vars(self.work.sampling)},
            "parts": self.entries,
        }

    def _models(self, name: str) -> None:
        if self._measure(name, parts.models, self._folder, self._size).values["platform"] != "cpu":
            self.work = parts.ON_ACCELERATOR

    def _features(self, name: str) -> None:
        found = self._measure(name, parts.both_precisions, self._folder).values
        for family, rounded in found["bfloat16"].items():
            gap = _relative_gap(rounded, found["float32"][family])
            self._limit(name, f"{family}_bfloat16_gap", gap, BFLOAT16_GAP)

    def _classifier(self, name: str) -> None:
        figures = self._measure(name, parts.classifier, self._folder, self.work.predictions).figures
        if figures["accuracy"] < LEAST_ACCURACY:
            self._fail(name, f"The accuracy is under {LEAST_ACCURACY}.")

    def _steps(self, name: str) -> None:
        figures = self._measure(
            name, parts.steps, self._folder, self.work, *name.split("_")
        ).figures
        if not np.isfinite(figures["losses"]).all():
            self._fail(name, "A loss is not finite.")

    def _bfloat16(self, name: str) -> None:
        self._steps(name)
        rounded, exact = self.entries[name], self._entry(name.removesuffix("_bfloat16"))
        rounded["speedup_over_float32"] = exact["step_seconds"] / rounded["step_seconds"]
        gap = abs(rounded["losses"][0] / exact["losses"][0] - 1)
        self._limit(name, "relative_loss_gap", gap, BFLOAT16_GAP)

    def _pytorch(self, name: str) -> None:
        entry, platform = self.entries[name], self._value("models")["platform"]
        if not importlib.util.find_spec("torch"):
            entry |= {"status": "skipped", "reason": "torch is not installed."}
        elif not (device := {"cpu": "cpu", "gpu": "cuda"}.get(platform)):
            entry |= {"status": "skipped", "reason": f"PyTorch does not run on a {platform} here."}
        else:
            self._measure(name, parts.pytorch, *self._value("paper"), device, self.work.steps)
            ours = {own: self.entries[own] for own in ("paper", "fast") if own in self.values}
            entry["our_speedup"] = {
                own: entry["step_seconds"] / ours[own]["step_seconds"] for own in ours
            }
            # The second loss follows from the first gradient. After it, rounding adds up.
            gaps = np.abs(np.subtract(entry["losses"], ours["paper"]["losses"]))
            self._limit(name, "loss_gap", gaps[:2].max(), RESULT_GAP)

    def _agreement(self, name: str) -> None:
        # A CPU would only run the same programs again, and has no time for that.
        is_cpu = self._value("models")["platform"] == "cpu"
        cpu = self._measure(name, parts.on_cpu, self._folder, self.work, is_cpu).values
        limit = functools.partial(self._limit, name)
        for part, expected in cpu.items():
            if part not in self.values:
                self._fail(name, f"{part} gave nothing to compare.")
            elif part == "features":
                for family, found in self.values[part]["float32"].items():
                    limit(f"{family}_gap", _relative_gap(found, expected[family]), FEATURE_GAP)
            elif part == "classifier":
                limit("probability_gap", np.abs(self.values[part] - expected).max(), RESULT_GAP)
            else:
                limit(
                    f"{part}_loss_gap", abs(self.entries[part]["losses"][0] - expected), RESULT_GAP
                )

    def _measure(self, name: str, function: Callable[..., Outcome], *arguments: Any) -> Outcome:
        if (seconds := min(self._longest, self._deadline - time.monotonic())) <= 0:
            raise TimeoutError("No time was left.")
        outcome, peak = self._runner(seconds, function, *arguments)
        self.entries[name] |= outcome.figures | {"host_peak_gb": peak}
        self.values[name] = outcome.values
        return outcome

    def _value(self, name: str) -> Any:
        if name not in self.values:
            raise RuntimeError(f"It needs {name}, which failed.")
        return self.values[name]

    def _entry(self, name: str) -> dict[str, Any]:
        self._value(name)
        return self.entries[name]

    def _limit(self, name: str, figure: str, gap: float, most: float) -> None:
        self.entries[name][figure] = float(gap)
        if math.isnan(gap) or gap > most:
            self._fail(name, f"{figure} is {gap:.2g}, over the limit of {most}.")

    def _fail(self, name: str, error: str) -> None:
        self.entries[name]["status"] = "failed"
        self.entries[name].setdefault("errors", []).append(error)


def _relative_gap(found: np.ndarray, expected: np.ndarray) -> float:
    """The furthest that any text's feature has moved, as a share of its length."""
    return np.max(np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1))
