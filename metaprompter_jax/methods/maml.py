"""MAML (Finn, Abbeel and Levine, 2017) over any trainable pytree θ and any way to features."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Shaped

from metaprompter_jax.methods.inner_updates import InnerUpdate, Sgd
from metaprompter_jax.methods.parts import keep_settings
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.methods.verbalizers import (
    Features,
    LogProbs,
    Mixture,
    Support,
    Verbalizer,
    WordHead,
)
from metaprompter_jax.text.labels import LabelPieces

TASKS = "tasks"
"""The name of the mesh's one axis."""

Key = PRNGKeyArray | None
TaskKeys = Shaped[PRNGKeyArray, " tasks"] | None
Targets = Float[Array, "texts classes"]


class LabelledBatch(NamedTuple):
    """A batch for the feature function, with one-hot classes. A row of zeros is padding."""

    batch: PyTree
    targets: Float[Any, "texts classes"]


class Task(NamedTuple):
    support: LabelledBatch
    query: LabelledBatch
    label_pieces: LabelPieces
    extra: PyTree = None
    """Whatever else a preset gives a training task."""
    step: Any = None
    """In training, the outer step, from 1."""


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, kw_only=True)
class Learner:
    """The method that MAML trains with. Where a key is None, dropout is off.

    It is a pytree of `inner_rate`, `adapts`, its mixture's weight and the floats of `inner_update`,
    so that changing one of those compiles nothing. The rest is static.
    """

    features: Callable[[PyTree, PyTree, PyTree, Key], Features]
    """`features(trainable, frozen, batch, key)`."""
    head: Callable[[PyTree, PyTree], WordHead]
    """`head(trainable, frozen)`."""
    verbalizer: Verbalizer
    inner_update: InnerUpdate = dataclasses.field(default_factory=Sgd)
    inner_steps: int = 5
    inner_rate: float = 0.1
    adapts: Any = None
    """False skips the inner loop, as in a warm-up. With None, the program has no such switch."""
    second_order: bool = False
    loss: Callable[..., Float[Array, ""]] | None = None
    """What the outer loop lowers, in place of `task_loss` and with its arguments."""
    predict: Callable[..., LogProbs] | None = None
    """Scores the queries in place of the inner loop and the verbalizer, with the same arguments."""

    def tree_flatten(self) -> tuple[tuple[Any, ...], "Learner"]:
        mix = self.verbalizer.weight if isinstance(self.verbalizer, Mixture) else None
        leaves = (self.inner_rate, self.adapts, mix, self.inner_update)
        return leaves, self.tree_unflatten(self, (None,) * len(leaves))

    @staticmethod
    def tree_unflatten(static: "Learner", leaves: tuple[Any, ...]) -> "Learner":
        (inner_rate, adapts, mix, update), verbalizer = leaves, static.verbalizer
        if isinstance(verbalizer, Mixture):
            verbalizer = dataclasses.replace(verbalizer, weight=mix)
        return dataclasses.replace(
            static, inner_rate=inner_rate, adapts=adapts, verbalizer=verbalizer, inner_update=update
        )


def is_finite(trainable: PyTree) -> bool:
    return all(np.isfinite(part).all() for part in jax.tree.leaves(trainable))


def cross_entropy(log_probs: LogProbs, targets: Targets) -> Float[Array, ""]:
    """Averages -log P(y), with each class counting equally whatever its size."""
    return -jnp.mean(jnp.sum(targets * log_probs, axis=0) / targets.sum(axis=0))


def encode_support(
    learner: Learner, trainable: PyTree, frozen: PyTree, task: Task, key: Key
) -> Support:
    """Computes all that a verbalizer may learn from in a task."""
    features = learner.features(trainable, frozen, task.support.batch, key)
    head = learner.head(trainable, frozen)
    return Support(features, task.support.targets, task.label_pieces, head)


def support_loss(
    learner: Learner, trainable: PyTree, frozen: PyTree, task: Task, key: Key
) -> Float[Array, ""]:
    """Returns L_S(θ): the support's cross-entropy under a verbalizer that is fitted to it."""
    support = encode_support(learner, trainable, frozen, task, key)
    verbalizer = learner.verbalizer.for_inner_loop()
    log_probs = verbalizer.log_probs(verbalizer.fit(support), support.features)
    return cross_entropy(log_probs, support.targets)


def inner_step(learner: Learner, trainable: PyTree, frozen: PyTree, task: Task, key: Key) -> PyTree:
    """Takes one `inner_update` on the whole support. By default, θ ← θ - inner_rate ∇L_S(θ)."""
    # First-order MAML treats the inner gradient as a constant, but not the update's parameters.
    point = trainable if learner.second_order else jax.lax.stop_gradient(trainable)
    grads = jax.grad(support_loss, argnums=1)(learner, point, frozen, task, key)
    step, rate = learner.inner_update.step, learner.inner_rate
    if not isinstance(trainable, PromptPool):
        return step({}, trainable, grads, rate)[0]
    weights, params = step(trainable.update_params, trainable.adaptable, grads.adaptable, rate)
    return trainable._replace(keys=weights["keys"], values=weights["values"], update_params=params)


def adapt(learner: Learner, trainable: PyTree, frozen: PyTree, task: Task, key: Key) -> PyTree:
    """Runs the inner loop, which takes `inner_steps` such steps from θ to θ'."""

    def step(trainable: PyTree, key: Key) -> tuple[PyTree, None]:
        return inner_step(learner, trainable, frozen, task, key), None

    if learner.inner_steps == 0:
        return trainable
    keys = None if key is None else jax.random.split(key, learner.inner_steps)
    # Second order would otherwise hold every step's activations at once.
    body = jax.checkpoint(step) if learner.second_order else step

    def loop(start: PyTree) -> PyTree:
        return jax.lax.scan(body, start, keys, length=learner.inner_steps)[0]

    if learner.adapts is None:
        return loop(trainable)
    return jax.lax.cond(learner.adapts, loop, lambda start: start, trainable)


def query_log_probs(
    learner: Learner, trainable: PyTree, frozen: PyTree, task: Task, key: Key
) -> LogProbs:
    """Adapts, encodes the support again with what was learned, and scores the queries."""
    if learner.predict:
        return learner.predict(learner, trainable, frozen, task, key)
    adapt_key, support_key, query_key = [None] * 3 if key is None else jax.random.split(key, 3)
    adapted = adapt(learner, trainable, frozen, task, adapt_key)
    state = learner.verbalizer.fit(encode_support(learner, adapted, frozen, task, support_key))
    features = learner.features(adapted, frozen, task.query.batch, query_key)
    return learner.verbalizer.log_probs(state, features)


def task_loss(
    learner: Learner, trainable: PyTree, frozen: PyTree, task: Task, key: Key
) -> Float[Array, ""]:
    """Returns L_Q(θ'): the queries' cross-entropy after adapting to the support."""
    return cross_entropy(query_log_probs(learner, trainable, frozen, task, key), task.query.targets)


def meta_loss(
    learner: Learner,
    trainable: PyTree,
    frozen: PyTree,
    tasks: Task,
    keys: TaskKeys,
    weights: Float[Array, " tasks"] | None = None,
) -> Float[Array, ""]:
    """Returns Σ_t w_t L_Q(θ'_t) over the leading axis of `tasks`. By default it is the mean."""
    loss = learner.loss or task_loss
    losses = jax.vmap(lambda task, key: loss(learner, trainable, frozen, task, key))(tasks, keys)
    return losses.mean() if weights is None else jnp.sum(losses * weights)


@jax.jit(static_argnums=1, static_argnames="mesh")
def outer_step(
    learner: Learner,
    optimizer: optax.GradientTransformation,
    trainable: PyTree,
    optimizer_state: optax.OptState,
    frozen: PyTree,
    tasks: Task,
    keys: TaskKeys,
    weights: Float[Array, " tasks"] | None = None,
    mesh: Mesh | None = None,
) -> tuple[PyTree, optax.OptState, Float[Array, ""]]:
    """Takes one optimiser step on `meta_loss`. It is jitted, with `optimizer` and `mesh` static.

    Args:
        learner: The features, head, verbalizer and inner loop.
        optimizer: Any Optax optimiser.
        trainable: What is meta-learned, such as a prompt pool.
        optimizer_state: Its state.
        frozen: The encoder, which gets no gradient.
        tasks: A meta-batch, with a leading axis of tasks.
        keys: One for each task's dropout, or None for no dropout.
        weights: Each task's weight in the loss. By default they count equally.
        mesh: With one, each device takes its own tasks, and `weights` must be given.

    Returns:
        The new `trainable`, the optimiser's new state, and the loss before the update.

    Example:
        >>> bench = Workbench((texts, labels), model, ways=3, shots=2, queries=2)
        >>> static, arrays = bench.step_arguments()
        >>> pool, state, loss = outer_step(*static, *arrays)
        >>> pool.values.shape[:2]
        (8, 3)
    """

    def loss_and_grads(
        shared: tuple[Learner, PyTree, PyTree], local: tuple
    ) -> tuple[Array, PyTree]:
        results = jax.value_and_grad(meta_loss, argnums=1)(*shared, *local)
        return jax.lax.psum(results, TASKS) if mesh else results

    on_devices = _by_task(loss_and_grads, mesh, PartitionSpec())
    loss, grads = on_devices((learner, trainable, frozen), (tasks, keys, weights))
    updates, optimizer_state = optimizer.update(grads, optimizer_state, trainable)
    return keep_settings(trainable, optax.apply_updates(trainable, updates)), optimizer_state, loss


@jax.jit(static_argnames="mesh")
def predict_tasks(
    learner: Learner, trainable: PyTree, frozen: PyTree, tasks: Task, mesh: Mesh | None = None
) -> Float[Array, "tasks texts classes"]:
    """Returns the log-probabilities of each task's queries, with dropout off."""

    def predict(shared: tuple[Learner, PyTree, PyTree], local: Task) -> Array:
        return jax.vmap(lambda task: query_log_probs(*shared, task, None))(local)

    return _by_task(predict, mesh, PartitionSpec(TASKS))((learner, trainable, frozen), tasks)


def _by_task(function: Callable, mesh: Mesh | None, result: PartitionSpec) -> Callable:
    """Runs `function(shared, local)` on each device's run of tasks."""
    if mesh is None:
        return function
    # Under the check, the inner loop's gradient of a shared pool would be summed over devices.
    inputs = (PartitionSpec(), PartitionSpec(TASKS))
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=result, check_vma=False)
