"""The work of each part of the accelerator check. Each gives its figures, and what it computed."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from experiments.benchmarks import random_model
from experiments.benchmarks.contenders import Ours, Setup, Theirs, describe_device
from metaprompter_jax import FewShotClassifier
from metaprompter_jax.features.forward import collect, mask_features
from metaprompter_jax.models.backbone import load_backbone
from metaprompter_jax.models.sentence_model import load_sentence_model
from metaprompter_jax.settings import Sampling

# The mean length of HWU64's requests.
_LENGTH = 8
_CLASSES, _SHOTS = 5, 8


class Work(NamedTuple):
    """How much to do, so that slow and fast devices both finish in time."""

    sampling: Sampling
    steps: int
    predictions: int


ON_ACCELERATOR = Work(Sampling(), steps=10, predictions=2000)
ON_CPU = Work(Sampling(shots=2, queries=5), steps=3, predictions=100)


class Outcome(NamedTuple):
    figures: dict[str, Any]
    """For the record."""
    values: Any = None
    """For the parts that compare with this one."""


def models(folder: Path, size: random_model.Size) -> Outcome:
    for family in random_model.CONFIGS:
        random_model.write_model(folder / family, family, size)
    device = jax.local_devices()[0]
    limit = (device.memory_stats() or {}).get("bytes_limit")
    own = {"runtime": device.client.platform_version, "memory_gb": limit and limit / 1e9}
    named = {key: describe_device()[key] for key in ("platform", "kind", "count")}
    return Outcome(size._asdict(), named | own)


def features(
    folder: Path, dtype: str = "float32", backwards: bool = False
) -> dict[str, np.ndarray]:
    """By family. Going backwards puts each text in another place in its batch."""
    order = slice(None, None, -1 if backwards else 1)
    texts, found = random_model.corpus(_LENGTH, each=1)[0][order], {}
    for family in ("bert", "roberta"):
        backbone = load_backbone(folder / family).in_dtype(dtype)
        tokens = [backbone.tokenizer.cloze(f"{text} is about", ".") for text in texts]
        found[family] = mask_features(backbone.encoder, tokens)[order]
    if dtype == "float32":
        model = load_sentence_model(folder / "mpnet")
        tokens = [model.tokenizer.plain(text, 2 * _LENGTH) for text in texts]
        embed = jax.jit(lambda network, packed: network.embed(packed))
        network = model.network
        found["mpnet"] = collect(lambda x, _, y: embed(x, y), network, tokens, network.size)[order]
    return found


def both_precisions(folder: Path) -> Outcome:
    exact, rounded = features(folder), features(folder, "bfloat16")
    return Outcome(_peak(), {"float32": exact, "bfloat16": rounded})


def classifier(folder: Path, predictions: int) -> Outcome:
    """The first call of each kind also loads and compiles."""
    own = FewShotClassifier(model=folder / "roberta", sentence_model=folder / "mpnet")
    examples = random_model.corpus(_LENGTH, _CLASSES, _SHOTS)
    texts, labels = random_model.corpus(_LENGTH, _CLASSES, predictions // _CLASSES, seed=1)
    fits = [_timed(own.fit, *examples)[0] for _ in range(2)]
    (first, _), (later, answers) = (_timed(own.predict, texts) for _ in range(2))
    figures = {
        "examples": len(examples[0]),
        "first_fit_seconds": fits[0],
        "fit_seconds": fits[1],
        "first_predict_seconds": first,
        "texts_per_second": len(texts) / later,
        "accuracy": float(np.mean(answers == np.array(labels))),
        "uses_masked_model": bool(own.report_["model_is_used"]),
    }
    return Outcome(figures | _peak(), _probabilities(own))


def steps(folder: Path, work: Work, preset: str, dtype: str = "float32") -> Outcome:
    """Every step has the same task, so that one compiled shape serves them all."""
    setup = Setup("", None, str(folder / "bert"), False, _LENGTH, dtype, 1, work.sampling)
    ours = Ours(setup, preset)
    start = ours.start()
    runs = [ours.step(0) for _ in range(work.steps)]
    figures = _speed(runs) | {"compile_seconds": runs[0]["compile_seconds"]}
    figures["gflops"] = runs[0]["gflop"] / figures["step_seconds"]
    return Outcome(figures | _peak(), (start, ours.describe(0)))


def pytorch(start: tuple, task: tuple, device: str, count: int) -> Outcome:
    theirs = Theirs(start, careful=True, dropout=False, device=device)
    figures = _speed([theirs.step(task) for _ in range(count)])
    return Outcome(figures | {"device_peak_gb": theirs.device()["peak_gb"]})


def on_cpu(folder: Path, work: Work, features_only: bool) -> Outcome:
    """What the device's results are compared with. JAX must not have started in this process."""
    jax.config.update("jax_platforms", "cpu")
    values: dict[str, Any] = {"features": features(folder, backwards=True)}
    if not features_only:
        own = FewShotClassifier(model=folder / "roberta", sentence_model=folder / "mpnet")
        own.fit(*random_model.corpus(_LENGTH, _CLASSES, _SHOTS))
        values["classifier"] = _probabilities(own)
        for preset in ("paper", "fast"):
            values[preset] = steps(folder, work._replace(steps=1), preset).figures["losses"][0]
    return Outcome({"compared_with": describe_device()["platform"]}, values)


def _probabilities(fitted: FewShotClassifier) -> np.ndarray:
    """On texts that mix two classes' words: a sure answer would hide any difference."""
    texts, _ = random_model.corpus(_LENGTH // 2, _CLASSES, 4, seed=2)
    return fitted.predict_proba([f"{a} {b}" for a, b in zip(texts, texts[::-1], strict=True)])


def _speed(runs: list[dict[str, float]]) -> dict[str, Any]:
    # The first step also warms up the allocator and the kernels.
    seconds = [run["seconds"] for run in runs[1:] or runs]
    return {"step_seconds": float(np.median(seconds)), "losses": [run["loss"] for run in runs]}


def _peak() -> dict[str, float | None]:
    return {"device_peak_gb": describe_device()["peak_gb"]}


def _timed(function: Callable, *arguments: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - started, result
