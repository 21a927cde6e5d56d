import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.flatten_util import ravel_pytree

from metaprompter_jax.data.episodes import Sampler
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.features.presets.base import Preset
from metaprompter_jax.features.presets.paper import prompted_features
from metaprompter_jax.features.tasks import TaskBuilder
from metaprompter_jax.features.verbalizer_factory import build_verbalizer
from metaprompter_jax.methods import maml
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.settings.meta_training import Recipe, Sampling
from metaprompter_jax.training.pools import build_preset
from tests import tiny
from tests.parts import Cosine, MetaSgd

RECIPE = Recipe(prompts=3, prompt_length=2, inner_steps=2, inner_rate=1.0)
FIRST = maml.Learner(
    features=prompted_features,
    head=Preset.head,
    verbalizer=build_verbalizer(RECIPE),
    inner_steps=2,
    inner_rate=1.0,
)
SECOND = dataclasses.replace(FIRST, second_order=True)
SGD = optax.sgd(1.0)
loss_and_grad = jax.jit(jax.value_and_grad(maml.task_loss, argnums=1), static_argnums=0)


def flat(tree):
    return np.asarray(ravel_pytree(tree)[0])


def one(tasks, index):
    return jax.tree.map(lambda x: x[index], tasks)


@pytest.fixture(scope="module")
def problem(backbone):
    texts, labels = tiny.corpus()
    examples = Examples([" ".join(t.split()[: 1 + i % 6]) for i, t in enumerate(texts)], labels)
    preset = build_preset(backbone, RECIPE)
    assert preset.learner == FIRST
    build = TaskBuilder(backbone.tokenizer, preset, examples)
    sampler = Sampler(examples, Sampling(ways=3, shots=2, queries=2))
    pool = preset.start(build.label_pieces, 0)
    return pool, backbone.encoder, build([sampler[i] for i in range(3)])


def test_the_second_order_gradient_matches_finite_differences(problem):
    pool, encoder, tasks = problem
    with jax.enable_x64():
        pool, encoder = jax.tree.map(lambda x: x.astype(jnp.float64), (pool, nnx.clone(encoder)))
        encoder.words.dtype = encoder.positions.dtype = jnp.float64
        point, unflatten = ravel_pytree(pool)

        def at(x, learner=SECOND):
            return loss_and_grad(learner, unflatten(x), encoder, one(tasks, 0), None)

        directions = np.random.default_rng(0).normal(size=(6, len(point)))
        slopes = [(at(point + 1e-6 * d)[0] - at(point - 1e-6 * d)[0]) / 2e-6 for d in directions]
        np.testing.assert_allclose(directions @ flat(at(point)[1]), slopes, rtol=1e-5)
        # The check can tell the two orders apart.
        assert not np.allclose(directions @ flat(at(point, FIRST)[1]), slopes, rtol=1e-2)


@pytest.mark.parametrize("learner", [dataclasses.replace(FIRST, inner_steps=1), SECOND])
def test_the_gradient_of_learned_rates_matches_finite_differences(problem, learner):
    """One step's gradient does not depend on the rates, so there the first order is exact too."""
    pool, encoder, tasks = problem
    learner = dataclasses.replace(learner, inner_update=MetaSgd())
    with jax.enable_x64():
        pool, encoder = jax.tree.map(lambda x: x.astype(jnp.float64), (pool, nnx.clone(encoder)))
        encoder.words.dtype = encoder.positions.dtype = jnp.float64
        point, unflatten = ravel_pytree(MetaSgd().start(pool.adaptable))

        def at(x):
            with_rates = pool._replace(update_params=unflatten(x))
            return loss_and_grad(learner, with_rates, encoder, one(tasks, 0), None)

        directions = np.random.default_rng(0).normal(size=(4, len(point)))
        slopes = [(at(point + 1e-5 * d)[0] - at(point - 1e-5 * d)[0]) / 2e-5 for d in directions]
        assert np.abs(slopes).min() > 1e-7
        np.testing.assert_allclose(directions @ flat(at(point)[1].update_params), slopes, rtol=1e-4)


def test_the_floats_of_parts_compile_nothing_and_are_not_learned(problem):
    pool, encoder, tasks = problem
    optimizer, traces = optax.adamw(0.1, weight_decay=1.0), []

    @jax.jit
    def step(learner, pool):
        traces.append(learner)
        return maml.outer_step(learner, optimizer, pool, optimizer.init(pool), encoder, tasks, None)

    def run(power, gain):
        learner = dataclasses.replace(FIRST, inner_update=MetaSgd(gain), inner_steps=1)
        params = {"mean": np.zeros(tiny.HIDDEN, np.float32), "scale": np.float32(2)}
        rates = MetaSgd().start(pool.adaptable)
        return step(learner, PromptPool(pool.keys, pool.values, Cosine(power), params, rates))

    results = [run(*floats) for floats in [(1.0, 1.0), (3.0, 1.0), (1.0, 30.0)]]
    assert len(traces) == 1 and len({float(loss) for *_, loss in results}) == 3
    stepped = results[1][0]
    assert stepped.attention.power == 3 and stepped.attention_params["scale"] != 2


def test_the_first_order_gradient_is_the_query_gradient_after_plain_sgd(problem):
    pool, encoder, tasks = problem
    task, adapted = one(tasks, 0), pool
    support_grad = jax.jit(jax.grad(maml.support_loss, argnums=1), static_argnums=0)
    for _ in range(2):
        adapted = jax.tree.map(
            jnp.subtract, adapted, support_grad(FIRST, adapted, encoder, task, None)
        )
    expected = loss_and_grad(
        dataclasses.replace(FIRST, inner_steps=0), adapted, encoder, task, None
    )
    np.testing.assert_allclose(
        flat(loss_and_grad(FIRST, pool, encoder, task, None)), flat(expected), atol=1e-5
    )


@pytest.mark.parametrize("second_order", [False, True])
@pytest.mark.slow
def test_the_vmapped_step_equals_a_loop_over_tasks(problem, second_order):
    pool, encoder, tasks = problem
    # Dropout with the first order only, since it is slow to compile.
    learner, keys = (
        (SECOND, None) if second_order else (FIRST, jax.random.split(jax.random.key(0), 3))
    )
    stepped, _, loss = maml.outer_step(learner, SGD, pool, SGD.init(pool), encoder, tasks, keys)
    looped = [flat(loss_and_grad(learner, pool, encoder, *one((tasks, keys), i))) for i in range(3)]
    mean = np.mean(looped, axis=0)
    assert np.abs(mean[1:]).max() > 1e-3
    np.testing.assert_allclose([loss, *(flat(pool) - flat(stepped))], mean, atol=1e-5)


def test_the_backbone_is_an_argument_and_not_a_constant(problem):
    pool, encoder, tasks = problem
    traced = maml.outer_step.trace(FIRST, SGD, pool, SGD.init(pool), encoder, tasks, None).jaxpr
    assert sum(np.size(constant) for constant in traced.consts) < tiny.HIDDEN
    assert (len(tiny.VOCABULARY), tiny.HIDDEN) in [value.shape for value in traced.in_avals]


def test_the_backbone_can_be_moved_into_trainable(problem):
    pool, encoder, tasks = problem
    learner = dataclasses.replace(
        FIRST,
        features=lambda both, _, batch, key: prompted_features(*both, batch, key),
        head=lambda both, _: both[1],
        inner_steps=0,
    )
    _, (_, grads) = loss_and_grad(learner, (pool, encoder), None, one(tasks, 0), None)
    assert np.abs(grads.layers[0].up.kernel[...]).max() > 0
    assert np.abs(grads.head_dense.kernel[...]).max() > 0


def test_the_loss_weighs_classes_equally_and_skips_padding():
    log_probs = jnp.log(jnp.array([[0.5, 0.5], [0.5, 0.5], [0.75, 0.25], [0.1, 0.9]]))
    targets = jnp.array([[1.0, 0], [1, 0], [0, 1], [0, 0]])
    assert maml.cross_entropy(log_probs, targets) == pytest.approx((math.log(2) + math.log(4)) / 2)
