"""The work of each part of the accelerator check. Each gives its figures, and what it computed."""

import csv
import dataclasses
import functools
import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from experiments.benchmarks import random_model
from experiments.benchmarks.contenders import Ours, StepSettings, Theirs, describe_device
from experiments.benchmarks.turns import taking_turns
from metaprompter_jax import FewShotClassifier, Notice
from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.features.forward import collect, mask_features
from metaprompter_jax.models.backbone import load_backbone
from metaprompter_jax.models.inference import frozen_jit
from metaprompter_jax.models.sentence_model import SentenceEncoder, load_sentence_model
from metaprompter_jax.settings.meta_training import Sampling

# The mean length of HWU64's requests.
_LENGTH = 8
_CLASSES = 5
_SHOTS = 8
_PEER_BATCH_SIZES = (128, 512, 2048)


class Work(NamedTuple):
    """How much to do, so that slow and fast devices both finish in time."""

    sampling: Sampling
    steps: int
    predictions: int
    cold_flags: dict[str, int]
    """For a cold run on random texts, which are too easy for early stopping to be typical."""
    cold_tasks: int


ON_ACCELERATOR = Work(
    sampling=Sampling(),
    steps=50,
    predictions=18_000,
    cold_flags={"steps": 500, "patience": 10},
    cold_tasks=300,
)
ON_CPU = Work(
    sampling=Sampling(shots=2, queries=5),
    steps=2,
    predictions=100,
    cold_flags={"steps": 1, "valid_tasks": 1},
    cold_tasks=1,
)


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Random weights and texts in `folder`, but for any real ones that are named."""

    folder: Path
    raw_dir: str | None = None
    model: str | None = None
    sentence_model: str | None = None

    @property
    def bert(self) -> str:
        return self.model or str(self.folder / "bert")

    @property
    def mpnet(self) -> str:
        return self.sentence_model or str(self.folder / "mpnet")

    def short_texts(self, count: int) -> list[str]:
        if not self.raw_dir:
            return random_model.corpus(2 * _LENGTH, _CLASSES, count // _CLASSES, seed=3)[0]
        splits = load_dataset("huffpost", self.raw_dir).values()
        headlines = np.array([text for split in splits for text in split.texts], object)
        return np.random.default_rng(0).permutation(headlines)[:count].tolist()


class Outcome(NamedTuple):
    figures: dict[str, Any]
    """For the record."""
    values: Any = None
    """For the parts that compare with this one."""


def models(inputs: Inputs, size: random_model.Size) -> Outcome:
    for family in random_model.CONFIGS:
        random_model.write_model(inputs.folder / family, family, size)
    device = jax.local_devices()[0]
    limit = (device.memory_stats() or {}).get("bytes_limit")
    runtime = {"runtime": device.client.platform_version, "memory_gb": limit and limit / 1e9}
    named = {key: describe_device()[key] for key in ("platform", "kind", "count")}
    return Outcome(size._asdict(), named | runtime)


def features(folder: Path, dtype: str, backwards: bool = False) -> dict[str, np.ndarray]:
    """Encodes some texts with each family. Backwards, each has another place in its batch."""
    order = slice(None, None, -1 if backwards else 1)
    texts, by_family = random_model.corpus(_LENGTH, per_class=1)[0][order], {}
    for family in ("bert", "roberta"):
        backbone = load_backbone(folder / family).in_dtype(dtype)
        tokens = [backbone.tokenizer.cloze(f"{text} is about", ".") for text in texts]
        by_family[family] = mask_features(backbone.encoder, tokens)[order]
    model = load_sentence_model(folder / "mpnet").in_dtype(dtype)
    tokens = [model.tokenizer.plain(text, 2 * _LENGTH) for text in texts]
    network, embed = model.network, frozen_jit(SentenceEncoder.embed)
    vectors = collect(lambda copy, _, packed: embed(copy, packed), network, tokens, network.size)
    return by_family | {"mpnet": vectors[order]}


def both_precisions(inputs: Inputs) -> Outcome:
    with taking_turns(inputs.folder):
        values = {dtype: features(inputs.folder, dtype) for dtype in ("float32", "bfloat16")}
    return Outcome(_peak(), values)


def classifier(inputs: Inputs) -> Outcome:
    with taking_turns(inputs.folder):
        fitted = _fitted(inputs.folder)
        texts, labels = random_model.corpus(_LENGTH, _CLASSES, 20, seed=1)
        figures = {"accuracy": float(fitted.score(texts, labels))}
        return Outcome(figures | _peak(), _probabilities(fitted))


def steps(inputs: Inputs, work: Work, preset: str, dtype: str = "float32") -> Outcome:
    """Repeats a run's first task, padded as that run would pad it."""
    with taking_turns(inputs.folder) as wait:
        ours = _ours(inputs, work, preset, dtype)
        start, runs = ours.start(), [ours.step(0) for _ in range(2)]
        wait()
        seconds = ours.queued_seconds(work.steps)
    figures = {
        "step_seconds": seconds,
        "losses": [run["loss"] for run in runs],
        "compile_seconds": runs[0]["compile_seconds"],
        "gflops": runs[0]["gflop"] / seconds,
    }
    return Outcome(figures | _peak(), (start, ours.describe(0)))


def careful_pytorch(inputs: Inputs, work: Work, device: str, start: tuple, task: tuple) -> Outcome:
    with taking_turns(inputs.folder) as wait:
        theirs = Theirs(start, careful=True, dropout=False, device=device)
        losses = [theirs.step(task)["loss"] for _ in range(2)]
        wait()
        seconds = np.median([theirs.step(task)["seconds"] for _ in range(min(work.steps, 10))])
    return Outcome({"step_seconds": float(seconds), "losses": losses})


def expert_pytorch(inputs: Inputs, work: Work, device: str, start: tuple, task: tuple) -> Outcome:
    with taking_turns(inputs.folder) as wait:
        import torch

        from experiments.benchmarks.pytorch_expert import ExpertStep, PyTorchTask

        torch.set_default_device(device)
        expert = ExpertStep(*start)
        compile_seconds, loss = _timed(expert.prepare, [PyTorchTask(*task)])
        wait()
        expert(2)
        seconds = _timed(expert, work.steps)[0] / work.steps
    return Outcome({"step_seconds": seconds, "losses": [loss], "compile_seconds": compile_seconds})


def prediction(inputs: Inputs, work: Work, dtype: str) -> Outcome:
    """Times a whole classifier on one MPNet: the encoder, the lexical view and the decision."""
    with (
        taking_turns(inputs.folder) as wait,
        warnings.catch_warnings(action="ignore", category=Notice),
    ):
        texts = inputs.short_texts(2 * work.predictions)
        fitted = FewShotClassifier(model="none", sentence_model=inputs.mpnet, dtype=dtype)
        fitted.fit(texts[: _CLASSES * _SHOTS], [*"abcde"] * _SHOTS)
        return Outcome(_prediction_speed([fitted.predict], texts, wait) | _peak())


def sentence_transformers(inputs: Inputs, work: Work, device: str) -> Outcome:
    """Times the encoder alone, in float16 on a GPU, with the best of several batch sizes."""
    with taking_turns(inputs.folder) as wait:
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(inputs.mpnet, device=device)
        model = model.half() if device == "cuda" else model
        ways = [functools.partial(model.encode, batch_size=size) for size in _PEER_BATCH_SIZES]
        return Outcome(_prediction_speed(ways, inputs.short_texts(2 * work.predictions), wait))


def cold_run(inputs: Inputs, work: Work) -> Outcome:
    """Times the commands `meta-train --preset=paper` and `meta-test`, from an empty cache."""
    folder, flags = inputs.folder, {"model": inputs.bert, **vars(work.sampling)}
    if inputs.raw_dir:
        train = test = {"dataset": "hwu64", "raw_dir": inputs.raw_dir}
    else:
        with (data := folder / "texts.csv").open("w", newline="") as file:
            texts, labels = random_model.corpus(_LENGTH, per_class=200)
            csv.writer(file).writerows([("text", "label"), *zip(texts, labels, strict=True)])
        train, test = {"train": data}, {"input": data}
    if not inputs.raw_dir or work == ON_CPU:
        train = train | work.cold_flags

    def command(name: str, **more: Any) -> str:
        words = [f"--{flag}={value}" for flag, value in (flags | more).items()]
        environment = os.environ | {"METAPROMPTER_CACHE": str(folder / "cold")}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        call = [sys.executable, "-m", "metaprompter_jax", name, *words]
        done = subprocess.run(call, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr[-2000:])
        return done.stdout

    pool = folder / "pool"
    training, _ = _timed(command, "meta-train", preset="paper", output=pool, **train)
    testing, printed = _timed(
        command, "meta-test", pool=pool, tasks=work.cold_tasks, json=True, **test
    )
    result, rows = json.loads(printed), (pool / "metrics.jsonl").read_text().splitlines()
    figures = {
        "run_seconds": training + testing,
        "train_seconds": training,
        "test_seconds": testing,
        "steps": len(rows),
        "step_seconds": float(np.median([json.loads(row)["seconds"] for row in rows])),
    }
    return Outcome(figures | {name: result[name] for name in ("accuracy", "interval")})


def on_cpu(inputs: Inputs, work: Work, features_only: bool) -> Outcome:
    """Computes what the device is compared with. JAX must not have started in this process."""
    jax.config.update("jax_platforms", "cpu")
    with taking_turns(inputs.folder):
        values: dict[str, Any] = {"features": features(inputs.folder, "float32", backwards=True)}
        if not features_only:
            values["classifier"] = _probabilities(_fitted(inputs.folder))
            for preset in ("paper", "fast"):
                values[preset] = _ours(inputs, work, preset, "float32").first_loss()
    return Outcome({"compared_with": describe_device()["platform"]}, values)


def _ours(inputs: Inputs, work: Work, preset: str, dtype: str) -> Ours:
    setup = StepSettings(
        dataset="hwu64",
        raw_dir=inputs.raw_dir,
        model=inputs.bert,
        dropout=False,
        random_length=0 if inputs.raw_dir else _LENGTH,
        dtype=dtype,
        tasks_per_step=1,
        sampling=work.sampling,
    )
    return Ours(setup, preset)


def _fitted(folder: Path) -> FewShotClassifier:
    unfitted = FewShotClassifier(model=folder / "roberta", sentence_model=folder / "mpnet")
    return unfitted.fit(*random_model.corpus(_LENGTH, _CLASSES, _SHOTS))


def _probabilities(fitted: FewShotClassifier) -> np.ndarray:
    """Scores texts that mix two classes' words: a sure answer would hide any difference."""
    texts, _ = random_model.corpus(_LENGTH // 2, _CLASSES, 4, seed=2)
    return fitted.predict_proba([f"{a} {b}" for a, b in zip(texts, texts[::-1], strict=True)])


def _prediction_speed(
    ways: list[Callable[[list[str]], Any]], texts: list[str], wait: Callable[[], None]
) -> dict[str, Any]:
    """Warms up on half of the texts, and times the quickest way on the other half."""
    seen, new = texts[::2], texts[1::2]
    for predict in ways:
        predict(seen), predict(seen[:1])
    wait()
    rates = [len(new) / _timed(predict, new)[0] for predict in ways]
    one_text = np.median([_timed(ways[0], [text])[0] for text in new[:20]])
    return {"texts": len(new), "texts_per_second": max(rates), "one_text_seconds": float(one_text)}


def _peak() -> dict[str, float | None]:
    return {"device_peak_gb": describe_device()["peak_gb"]}


def _timed(function: Callable, *arguments: Any, **keywords: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - started, result
