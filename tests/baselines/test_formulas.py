"""DS, HATT, MLADA and ContrastNet against NumPy, one unpadded text at a time."""

import jax
import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

from metaprompter_jax import Workbench
from metaprompter_jax.baselines import contrastnet
from metaprompter_jax.methods.maml import query_log_probs
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.text.packing import Shape, pack
from tests import tiny

WAYS, SHOTS, QUERIES = 3, 2, 2
SUPPORT, LABELLED = WAYS * SHOTS, WAYS * (SHOTS + QUERIES)
TARGETS = np.eye(WAYS).repeat(SHOTS, 0)
_texts, LABELS = tiny.corpus()
# Of several lengths, and with a word that all classes share.
TEXTS = [" ".join(["card"] * (n % 3) + x.split()[n % 5 :]) for n, x in enumerate(_texts)]


class FirstTask:
    def __init__(self, preset, model):
        shape = {"ways": WAYS, "shots": SHOTS, "queries": QUERIES}
        self.bench = bench = Workbench((TEXTS, LABELS), model, preset=preset, **shape)
        self.episode, self.trainable = bench.sampler[0], bench.stepper.trainable
        self.task = jax.tree.map(lambda x: x[0], bench.tasks())
        self.texts = [text for side in bench.build.sides(self.episode) for text in side]

    def vectors(self, dtype=np.float16):
        encoder, run = self.bench.backbone.encoder, jax.jit(lambda network, packed: network(packed))
        alone = (run(encoder, pack([x], Shape(16, 1, 16)))[: len(x.ids)] for x in self.texts)
        return [np.asarray(x, dtype).astype(float) for x in alone]

    def run(self, function, trainable, **changes):
        arguments = (trainable, self.bench.backbone.encoder, self.task._replace(**changes), None)
        return jax.jit(function, static_argnums=0)(self.bench.learner, *arguments)


def shaken(weights, size):
    """Far enough from the start for every weight to matter."""
    rng = np.random.default_rng(0)
    return {name: np.float32(x + rng.normal(0, size, x.shape)) for name, x in weights.items()}


def linear(weights, name, x):
    return x @ weights[f"{name}.kernel"] + weights[f"{name}.bias"]


def lstm(weights, name, inputs):
    state = cell = np.zeros(len(weights[f"{name}.recurrent"]))
    for x in inputs:
        i, f, g, o = np.split(linear(weights, name, x) + state @ weights[f"{name}.recurrent"], 4)
        cell = expit(f) * cell + expit(i) * np.tanh(g)
        state = expit(o) * np.tanh(cell)
        yield state


def attention(weights, inputs):
    ahead, behind = list(lstm(weights, "forward", inputs)), lstm(weights, "backward", inputs[::-1])
    return softmax(linear(weights, "score", np.hstack([ahead, list(behind)[::-1]]))[:, 0])


def ridge(x, penalty):
    """The primal form, where the code has the dual."""
    return np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ TARGETS)


def ridge_head(weights, features):
    x, (penalty, scale) = np.array(features), 10 ** weights["ridge"]
    return log_softmax(scale * x[SUPPORT:LABELLED] @ ridge(x[:SUPPORT], penalty), axis=1)


@pytest.mark.parametrize("trains", [True, False])
def test_ds_counts_tokens_outside_a_training_task_and_everywhere_for_a_test(model, trains):
    first = FirstTask("ds", model)
    weights, vectors = shaken(first.trainable.weights, 0.5), first.vectors()
    left_out = [sorted(set(LABELS))[index] for index in first.episode.classes] if trains else []
    counted = [x for x, label in zip(TEXTS, LABELS, strict=True) if label not in left_out]
    words = " ".join(f"[CLS] {text} [SEP]" for text in counted).split()
    pulls = ridge(np.array([x.mean(axis=0) for x in vectors[:SUPPORT]]), 1)
    features = []
    for text, x in zip(first.texts, vectors, strict=True):
        shares = np.array([words.count(tiny.VOCABULARY[i]) / len(words) for i in text.ids])
        inputs = np.column_stack([1e-5 / (1e-5 + shares), np.abs(x @ pulls).max(axis=1)])
        features.append(attention(weights, inputs) @ x)
    extra = first.task.extra if trains else None
    log_probs = first.run(query_log_probs, first.trainable._replace(weights=weights), extra=extra)
    np.testing.assert_allclose(log_probs, ridge_head(weights, features), atol=2e-3)


def convolve(weights, name, x):
    kernel = weights[f"{name}.kernel"]
    result = np.tile(weights[f"{name}.bias"].astype(float), (len(x), 1))
    for at, tap in np.ndindex(len(x), kernel.shape[1]):
        if 0 <= (source := at + tap - (kernel.shape[1] - 1) // 2) < len(x):
            result[at] += x[source] @ kernel[:, tap]
    return result.clip(0)


def test_hatt(model):
    first = FirstTask("hatt", model)
    weights = shaken(first.trainable, 0.02)
    features = np.array([convolve(weights, "encoder", x).max(axis=0) for x in first.vectors()])
    logits = np.zeros((WAYS * QUERIES, WAYS))
    for column, examples in enumerate(np.split(features[:SUPPORT], WAYS)):
        hidden = (convolve(weights, "first", values[:, None]) for values in examples.T)
        hidden = np.array([convolve(weights, "second", x).ravel() for x in hidden])
        z = np.logaddexp(0, linear(weights, "third", hidden)[:, 0])
        for row, query in enumerate(features[SUPPORT:]):
            products = linear(weights, "likeness", examples) * linear(weights, "likeness", query)
            prototype = softmax(np.tanh(products).sum(axis=1)) @ examples
            logits[row, column] = -z @ (prototype - query) ** 2
    log_probs = first.run(query_log_probs, weights)
    np.testing.assert_allclose(log_probs, log_softmax(logits, axis=1), rtol=1e-3, atol=2e-3)


def test_mladas_lstm_raises_the_loss_that_its_discriminator_lowers(model):
    first = FirstTask("mlada", model)
    weights, vectors = shaken(first.trainable, 0.2), first.vectors()
    labelled, others = (
        {tiny.VOCABULARY[i] for text in part for i in text.ids[1:-1]} - {"card"}
        for part in (first.texts[:LABELLED], first.texts[LABELLED:])
    )
    assert len(first.texts) == LABELLED + WAYS * QUERIES and not labelled & others

    def losses(weights):
        shares = [attention(weights, x) for x in vectors]
        log_probs = ridge_head(weights, [a @ x for a, x in zip(shares, vectors, strict=True)])
        x = np.array([np.pad(a, (0, 500 - len(a))) for a in shares[SUPPORT:]])
        for index in range(3):
            x = linear(weights, f"discriminator.{index}", x.clip(0))
        queries, others = np.split(log_softmax(x, axis=1), 2)
        right = log_probs[np.arange(WAYS * QUERIES), np.arange(WAYS).repeat(QUERIES)]
        return -np.array([right.mean(), queries[:, 1].mean() + others[:, 0].mean()])

    loss, grads = first.run(jax.value_and_grad(first.bench.learner.loss, argnums=1), weights)
    assert loss == pytest.approx(losses(weights).sum(), rel=1e-3)
    for name, sign in (("score.kernel", -1), ("discriminator.2.kernel", 1)):
        way = np.random.default_rng(1).normal(size=weights[name].shape)
        up, down = (losses(weights | {name: weights[name] + x * way}) for x in (1e-6, -1e-6))
        of_queries, of_discriminator = (up - down) / 2e-6
        assert abs(of_discriminator) > 0.02 * abs(of_queries)
        expected = of_queries + sign * of_discriminator
        assert np.vdot(grads[name], way) == pytest.approx(expected, rel=0.01)


def test_the_contrastive_loss_by_hand():
    # Each text has a product of 4 with its partner, and of 0 with the two others.
    features, groups = 2 * np.eye(2, dtype=np.float32).repeat(2, 0), np.array([0, 0, 1, 1])
    loss = contrastnet.contrastive_loss(features, groups, 2.0)
    assert loss == pytest.approx(np.log(1 + 2 / np.e**2), rel=1e-5)


def contrast(x, groups, temperature):
    losses = []
    for row, group in enumerate(groups):
        log_probs = log_softmax(np.delete(x @ x[row], row) / temperature)
        losses.append(-log_probs[np.delete(groups, row) == group].mean())
    return np.mean(losses)


def test_contrastnet(model):
    first = FirstTask("contrastnet", model)
    x = np.array([states[0] for states in first.vectors(np.float32)])
    classes = np.r_[np.arange(WAYS).repeat(SHOTS), np.arange(WAYS).repeat(QUERIES)]
    halves = np.split(x[LABELLED:], 2)
    texts = np.vstack([half[:2] for half in halves])
    tasks = np.array([rows.mean(axis=0) for half in halves for rows in np.split(half[2:], 2)])
    for step, share in ((1, 0.95), (5001, 0.475), (20_000, 0)):
        expected = share * contrast(x[:LABELLED], classes, 5)
        expected += (1 - share) * contrast(texts, [0, 1] * 2, 7)
        expected += 0.1 * contrast(tasks, [0, 1] * 2, 3)
        loss = first.run(first.bench.learner.loss, first.trainable, step=step)
        assert loss == pytest.approx(expected, rel=1e-4)
    assert first.bench.step_arguments(7)[1][3].step.tolist() == [7]

    means = np.array([rows.mean(axis=0) for rows in np.split(x[:SUPPORT], WAYS)])
    expected = log_softmax(x[SUPPORT:LABELLED] @ means.T, axis=1)
    np.testing.assert_allclose(first.run(query_log_probs, first.trainable), expected, atol=1e-3)


def test_an_edit_swaps_or_deletes_a_tenth_and_keeps_the_special_tokens():
    rng, ids = np.random.default_rng(0), np.arange(22)
    copies = [contrastnet.edited(Tokens(ids, 0, 0), rng).ids for _ in range(20)]
    assert {(x[0], x[-1], len(x), len(set(x))) for x in copies} == {(0, 21, n, n) for n in (20, 22)}
    assert all((x != ids).sum() == 4 for x in copies if len(x) == 22)
    assert contrastnet.edited(Tokens(ids[:3], 0, 0), rng).ids.tolist() == [0, 1, 2]
