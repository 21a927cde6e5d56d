"""The bound on a gradient's memory, on made-up devices."""

import types

import jax
import pytest

from metaprompter_jax import meta_test
from metaprompter_jax.features.devices import Devices, activation_memory
from metaprompter_jax.features.presets.base import Preset
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.text.labels import label_pieces
from metaprompter_jax.training.pools import build_preset
from tests import tiny


@pytest.fixture
def pretend(monkeypatch):
    def devices(*limits):
        stats = ({"bytes_limit": limit} for limit in limits)
        made_up = [types.SimpleNamespace(memory_stats=device_stats.copy) for device_stats in stats]
        monkeypatch.setattr(jax, "local_devices", lambda: made_up)
        monkeypatch.setattr(jax, "device_count", lambda: len(limits))

    return devices


@pytest.fixture(scope="module")
def texts(backbone):
    return [backbone.tokenizer.cloze("cat dog " * 3, ".")] * 6


def test_the_bound_is_a_share_of_the_smallest_device(pretend):
    pretend(None)
    assert activation_memory() == 3.5e9
    pretend(80e9, 16e9)
    assert activation_memory() == 3.2e9


def test_the_paper_preset_recomputes_only_if_a_devices_own_tasks_do_not_fit(
    pretend, backbone, texts
):
    def micro_batches(limit, devices, tasks):
        pretend(*[limit] * devices)
        [batch] = build_preset(backbone, Recipe()).batches([texts] * tasks, rows=[0])
        return batch.queries.shape[1]

    assert micro_batches(2e6, devices=1, tasks=1) == micro_batches(2e6, devices=8, tasks=8) == 1
    assert micro_batches(2e6, devices=1, tasks=8) == micro_batches(2e6, devices=8, tasks=57) > 1
    assert micro_batches(16e6, devices=1, tasks=8) == 1


def test_the_fast_preset_recomputes_only_if_a_devices_own_tasks_do_not_fit(
    pretend, backbone, texts
):
    def recomputes(devices, tasks):
        pretend(*[3e6] * devices)
        preset = build_preset(backbone, Recipe(preset="fast", depth=2))
        pool = preset.start(label_pieces(backbone.tokenizer, ["cat", "iron"]), 0)
        [batch] = jax.tree.map(lambda x: x[0], preset.batches([texts] * tasks, rows=[0]))
        program = jax.make_jaxpr(preset.learner.features)(pool, preset.encoder, batch, None)
        return any(step.primitive.name == "scan" for step in program.eqns)

    assert [recomputes(1, 1), recomputes(8, 8), recomputes(1, 8)] == [False, False, True]


def test_a_classifier_adapts_on_the_same_examples_on_any_device(pretend, backbone, texts):
    recipe = Recipe(preset="fast", depth=2)
    on_a_cpu = build_preset(backbone, recipe).most_texts(texts)
    pretend(80e9)
    assert build_preset(backbone, recipe).most_texts(texts) == on_a_cpu


def test_meta_test_keeps_to_the_bound_that_all_processes_share(monkeypatch, small):
    bounds, task_memory = set(), Preset.task_memory

    def noted(self, tasks):
        bounds.add(bound := task_memory(self, tasks))
        return bound

    monkeypatch.setattr(Devices, "activation_memory", lambda self: 2e9)
    monkeypatch.setattr(Preset, "task_memory", noted)
    meta_test(input=tiny.corpus(), tasks=1, preset="fast", depth=2, **small)
    assert bounds == {2e9}
