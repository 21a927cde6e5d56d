import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from experiments.benchmarks import device_parts, random_model
from experiments.benchmarks.device_check import Check
from experiments.benchmarks.workers import run_apart
from metaprompter_jax.settings.meta_training import Sampling
from tests.experiments.test_binaries import run_here

IMPORTED = {name: sys.modules[name] for name in sys.modules if name.startswith("experiments")}


@pytest.fixture(autouse=True)
def modules_as_imported(monkeypatch):
    """The tests of binaries forget these modules, and pickle must find the very same functions."""
    for name, module in IMPORTED.items():
        monkeypatch.setitem(sys.modules, name, module)


pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The model has 2 layers")]


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    """Takes the CPU for a TPU. Each part runs once, in this process, and can then be spoiled."""
    folder, known = tmp_path_factory.mktemp("check"), {}
    sampling, cold_flags = Sampling(ways=2, shots=1, queries=1), {"steps": 2, "validate_every": 0}
    work = device_parts.Work(sampling, 2, predictions=40, cold_flags=cold_flags, cold_tasks=2)

    def run(spoil=lambda key, outcome: outcome):
        def here(seconds, function, *arguments):
            key = " ".join([function.__name__, *(x for x in arguments if isinstance(x, str))])
            if key not in known:
                known[key] = function(*arguments)
            if key == "models":
                known[key].values["platform"] = "tpu"
            return spoil(key, known[key]), 0.0

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(device_parts, "ON_ACCELERATOR", work)
            patch.setattr(device_parts, "subprocess", SimpleNamespace(run=run_here))
            return Check(device_parts.Inputs(folder), random_model.TINY, math.inf, here).run(False)

    return run


def failed(record):
    names = {name for name, part in record["parts"].items() if part["status"] == "failed"}
    assert record["passed"] == (not names)
    return names


def test_a_sound_device_passes_every_part(check):
    record = check()
    parts = record["parts"]
    assert not failed(record), parts
    assert parts["expert_pytorch"]["status"] == "skipped" and parts["expert_pytorch"]["reason"]
    assert parts["cold_run"]["steps"] == 2 and parts["prediction"]["texts"] == 40
    compared = ["bert", "roberta", "mpnet", "probability", "paper_loss", "fast_loss"]
    assert {f"{name}_gap" for name in compared} < set(parts["agreement"])
    assert parts["features"]["bert_bfloat16_gap"] > 0
    assert parts["agreement"]["paper_bfloat16_loss_gap"] > 0
    assert parts["paper"]["losses"][1] < parts["paper"]["losses"][0]


def test_a_device_that_rounds_its_float32_fails(check):
    def rounded(key, outcome):
        if key != "both_precisions":
            return outcome
        values = outcome.values
        return outcome._replace(values=values | {"float32": values["bfloat16"]})

    assert failed(check(rounded)) == {"agreement"}


@pytest.mark.parametrize(
    ("key", "figures", "expected"),
    [
        ("steps fast bfloat16", {"losses": [9.0]}, {"agreement"}),
        ("steps fast", {"losses": [math.nan]}, {"fast", "agreement"}),
        ("classifier", {"accuracy": 0.2}, {"classifier"}),
    ],
)
def test_a_wrong_result_fails(check, key, figures, expected):
    def wrong(part, outcome):
        return outcome._replace(figures=outcome.figures | figures) if part == key else outcome

    assert failed(check(wrong)) == expected


def test_a_part_that_breaks_loses_no_other_parts_figures(check):
    def broken(key, outcome):
        if key == "steps paper":
            raise MemoryError("The device is full.")
        return outcome

    record = check(broken)
    parts = record["parts"]
    assert failed(record) == {"paper", "agreement"}
    assert parts["paper"]["errors"] == ["MemoryError: The device is full."]
    assert parts["paper_bfloat16"]["losses"] and "fast_loss_gap" in parts["agreement"]


def test_a_part_may_raise_crash_or_hang():
    result, peak = run_apart(300, abs, -2)
    assert result == 2 and peak > 0
    with pytest.raises(RuntimeError, match="ValueError"):
        run_apart(300, int, "x")
    with pytest.raises(RuntimeError, match="code 3"):
        run_apart(300, os._exit, 3)
    with pytest.raises(TimeoutError):
        run_apart(0.01, signal.pause)


def test_the_command_writes_its_record_and_fails_when_time_runs_out(tmp_path):
    command = [sys.executable, "-m", "experiments.benchmarks.accelerator", "--tiny", "--minutes=0"]
    done = subprocess.run(
        [*command, f"--output={tmp_path / 'out.json'}"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    record = json.loads((tmp_path / "out.json").read_text())
    assert done.returncode == 1 and failed(record) == set(record["parts"]) - {"speedups"}
    assert record["hardware"] and {"python", "jax", "jaxlib"} < set(record["versions"])
