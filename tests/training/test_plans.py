"""What a GPU or a TPU would do with a run, chosen here by `METAPROMPTER_PLAN`."""

import collections
import json
import threading

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaprompter_jax import InputError, Workbench, meta_test, meta_train, outer_step
from metaprompter_jax.features.sizes import TextSize, choose_sizes
from metaprompter_jax.methods.maml import meta_loss
from metaprompter_jax.models import platforms
from metaprompter_jax.text.packing import balanced_groups
from metaprompter_jax.training.pools import load_pool
from tests import tiny

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")]


def uneven(seed):
    """Texts of very different lengths, so that no two tasks need the same room."""
    texts, labels = tiny.corpus(seed=seed)
    rng = np.random.default_rng(seed)
    return [
        " ".join(text.split()[: rng.integers(1, 7)] * rng.integers(1, 4)) for text in texts
    ], labels


DATA = {"train": uneven(0), "valid": uneven(1)}
PLAN = {"steps": 8, "validate_every": 4, "valid_tasks": 5}


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setenv("METAPROMPTER_PLAN", "accelerator")


@pytest.fixture
def compiled():
    """Counts the programs that are compiled, or read from the disk, by their function."""
    counts = collections.Counter()

    def count(event, seconds, fun_name="", **details):
        counts[fun_name] += event.endswith("backend_compile_duration")

    jax.monitoring.register_event_duration_secs_listener(count)
    yield counts
    jax.monitoring.unregister_event_duration_listener(count)


def losses(folder):
    return [json.loads(row)["loss"] for row in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_a_run_and_its_test_compile_one_step_and_one_evaluation(
    accelerator, compiled, small, tmp_path, preset
):
    # No other test has this length of prompt, so none has compiled these programs.
    settings = small | PLAN | DATA | {"preset": preset, "prompt_length": 5, "inner_steps": None}
    meta_train(output=tmp_path / "a", warm_up=0.5, **settings)
    assert load_pool(tmp_path / "a").training["dtype"] == "bfloat16"
    meta_test(pool=tmp_path / "a", input=DATA["valid"], tasks=5, **small | {"inner_steps": None})
    others = {"warm_up": 0.25, "inner_rate": 0.3, "outer_rate": 0.01, "mix": 0.3}
    meta_train(output=tmp_path / "b", **settings | others)
    assert (compiled["jit(_guarded_steps)"], compiled["jit(_evaluate)"]) == (1, 1)
    assert losses(tmp_path / "a")[0] != pytest.approx(losses(tmp_path / "b")[0], abs=1e-3)


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_both_plans_make_the_same_run_even_with_dropout(small, tmp_path, monkeypatch, preset):
    results = []
    for plan in ("cpu", "accelerator"):
        monkeypatch.setenv("METAPROMPTER_PLAN", plan)
        output = tmp_path / plan
        meta_train(output=output, preset=preset, dtype="float32", **small | PLAN | DATA)
        scored = meta_test(pool=output, input=DATA["valid"], tasks=5, dtype="float32", **small)
        results.append([*losses(output), *scored.task_accuracies])
    np.testing.assert_allclose(*results, atol=1e-4)


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_bfloat16_keeps_the_gradient_and_lowers_for_accelerators(accelerator, small, preset):
    gradients = []
    for dtype in ("float32", "bfloat16"):
        bench = Workbench(DATA["train"], preset=preset, dtype=dtype, dropout=False, **small)
        static, (pool, _, *rest) = static, arrays = bench.step_arguments()
        gradient = platforms.TunedJit(jax.grad(meta_loss, argnums=1))(static[0], pool, *rest)
        gradients.append(np.ravel(gradient.values))
    exact, rounded = gradients
    # The tiny model's few, large weights round worse than a real one's.
    assert 0 < np.linalg.norm(rounded - exact) < 0.1 * np.linalg.norm(exact)
    # On a GPU the step may call cuDNN, which no TPU has.
    targets = ("cuda",) if jax.default_backend() == "gpu" else ("cuda", "tpu")
    text = outer_step.trace(*static, *arrays).lower(lowering_platforms=targets).as_text()
    assert "xbf16>" in text


def test_the_fast_cache_is_on_the_device_only_where_it_fits(accelerator, small, monkeypatch):
    held = Workbench(DATA["train"], **small).tasks().query.batch.kept
    monkeypatch.setattr("metaprompter_jax.features.devices.activation_memory", lambda: 1e6)
    monkeypatch.setattr("metaprompter_jax.features.presets.fast.Fast._token_bytes", 10_000)
    sent = Workbench(DATA["train"], **small).tasks().query.batch.kept
    assert isinstance(held.tokens, jax.Array) and isinstance(sent.tokens, np.ndarray)
    np.testing.assert_array_equal(held.visible, sent.visible)
    np.testing.assert_allclose(
        np.array(held.tokens)[sent.visible], sent.tokens[sent.visible], atol=0.05
    )


def test_queued_steps_resume_to_the_same_pool_in_the_dtype_that_they_began_in(
    accelerator, small, tmp_path, monkeypatch
):
    settings, stop = small | PLAN | DATA, threading.Event()
    meta_train(output=tmp_path / "whole", **settings)
    stop.set()
    for folder in ("broken", "moved"):
        assert meta_train(output=tmp_path / folder, stop=stop, **settings).steps == 1
    meta_train(output=tmp_path / "broken", **settings)
    tiny.assert_same_weights(*(load_pool(tmp_path / name).pool for name in ("whole", "broken")))
    monkeypatch.setenv("METAPROMPTER_PLAN", "cpu")
    assert meta_train(output=tmp_path / "moved", **settings).finished
    assert load_pool(tmp_path / "moved").training["dtype"] == "bfloat16"


def test_a_nan_in_the_middle_of_a_queue_keeps_the_last_good_pool(accelerator, small, tmp_path):
    """Each step multiplies the pool by 1 - rate * decay, until float32 overflows."""
    settings = small | {"train": DATA["train"], "validate_every": 0, "decay": False}
    settings |= {"outer_rate": 1.0, "weight_decay": 1e8}
    with pytest.raises(InputError, match=r"at step [3-6]\. The pool of step [2-5] is kept"):
        meta_train(output=tmp_path / "a", steps=8, **settings)
    kept = load_pool(tmp_path / "a")
    assert len(losses(tmp_path / "a")) == kept.training["step"]
    bench = Workbench(steps=8, **settings)
    for step in range(1, kept.training["step"] + 1):
        bench.stepper(step, bench.tasks(step))
    assert np.isfinite(kept.pool.values).all()
    np.testing.assert_allclose(kept.pool.values, bench.stepper.trainable.values, rtol=1e-4)


def test_each_platform_gets_only_its_own_compiler_options(monkeypatch):
    for name in ("cpu", "gpu", "tpu"):
        monkeypatch.setattr(platforms, "platform", lambda name=name: name)
        options = platforms.compiler_options()
        assert all(option.startswith(f"xla_{name}_") for option in options)
        assert options.get("xla_gpu_enable_triton_gemm") is (False if name == "gpu" else None)


SIZES = st.builds(TextSize, st.integers(3, 200), st.integers(200, 300))


@given(st.lists(SIZES, min_size=1, max_size=30), st.sampled_from(list(platforms.PLANS)))
def test_few_sizes_hold_every_task(needs, plan):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("METAPROMPTER_PLAN", plan)
        sizes = choose_sizes(needs, lambda size: 1e12 * (size.tokens + size.width))
    assert len(sizes) <= {"cpu": 3, "accelerator": 1}[plan]
    assert all(any(size.holds(need) for size in sizes) for need in needs)


def test_a_size_is_added_only_where_it_saves_more_than_it_takes_to_compile(monkeypatch):
    monkeypatch.setenv("METAPROMPTER_PLAN", "cpu")
    needs = [TextSize(10, 16)] * 50 + [TextSize(11, 16)] * 10 + [TextSize(40, 64)]
    # Padding 50 tasks from 10 to 11 tokens costs 50 units, and 60 from 11 to 40 costs 1,740.
    for unit, expected in ((1e8, [40]), (1e10, [11, 40]), (1e12, [10, 11, 40])):
        sizes = choose_sizes(needs, lambda size, unit=unit: unit * size.tokens)
        assert [size.tokens for size in sizes] == expected


@given(st.lists(st.integers(1, 60), min_size=1, max_size=80), st.integers(1, 9))
def test_a_size_fixes_a_shape_that_holds_each_micro_batch(lengths, parts):
    shape = TextSize(np.mean(lengths), max(lengths)).shape(len(lengths), parts)
    for group in balanced_groups(np.array(lengths), parts):
        assert len(group) <= shape.texts and sum(lengths[row] for row in group) <= shape.tokens
