"""Teaches a small student to give a fitted classifier's probabilities, on unlabelled texts."""

import dataclasses
import functools
import time
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
import scipy.linalg
import scipy.optimize
from jaxtyping import Array, Float
from scipy.special import log_expit, log_softmax, logit

from metaprompter_jax.arguments import Arguments
from metaprompter_jax.auto.classifier import FittedAuto
from metaprompter_jax.auto.ensemble import Ensemble
from metaprompter_jax.auto.repeats import wording
from metaprompter_jax.auto.scope import Probe, Scope
from metaprompter_jax.auto.sources.students import SmallSource, StudentSource, TinySource
from metaprompter_jax.auto.thresholds import wilson
from metaprompter_jax.auto.views import POOL, Inputs, spread_of, unit_rows
from metaprompter_jax.data.examples import MAX_FIT_ROWS, is_empty
from metaprompter_jax.errors import InputError, Notice, notify
from metaprompter_jax.methods.similarity import unit
from metaprompter_jax.progress import no_bars
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.text.packing import PackedTexts
from metaprompter_jax.training.finetune import fine_tune

_FEWEST_TEXTS, _ENOUGH_TEXTS, _MOST_CHECKED = 10, 1000, 500
_LANDMARKS, _GRAMS, _MOST_GRAM_SCORES = 1024, 50_000, 10_000_000
_MAX_LENGTH = 128
_TEXTS_AT_ONCE = 2000
_PENALTY = {"kernel": 0.01, "linear": 0.03, "grams": 0.1}
# The share of right answers, by the teacher's own probabilities, that a head alone may give up.
_TOLERATED = 0.02
_EPOCHS, _RATE = 3, 1e-4
# Holds each embedding near its frozen one, which keeps what the scope needs.
_ANCHOR = 0.3
# What a student takes over from its teacher's report, for `threshold_for`.
_INHERITED = ("left_out", "no_estimate", "tag_threshold", "texts")


class Teaching(NamedTuple):
    texts: list[Text]
    probabilities: Float[np.ndarray, "texts classes"]
    """Of the real classes, given that the text has one."""
    in_scope: Float[np.ndarray, " texts"] | None
    are_tags: bool

    def at(self, rows: slice) -> "Teaching":
        scope = None if self.in_scope is None else self.in_scope[rows]
        return Teaching(self.texts[rows], self.probabilities[rows], scope, self.are_tags)


def student_arguments(teacher: FittedAuto, given: Arguments, sentence_model: Any) -> Arguments:
    """By default, the teacher's own encoder if that is small, and otherwise MiniLM."""
    own, language = teacher.models["sentence_model"], given.language
    config = own.model.network.config
    if sentence_model is None and config.layers * config.hidden**2 <= 12 * 384**2:
        sentence_model = given.sentence_model or own.id.name
    return Arguments(
        model="none",
        sentence_model=sentence_model,
        language="multilingual" if config.vocabulary > 100_000 else language,
        preset="fast",
        max_length=given.max_length or _MAX_LENGTH,
        **{
            name: getattr(given, name)
            for name in ("label_words", "clean", "other_label", "precision")
        },
    )


def distill(
    teacher: FittedAuto, texts: Sequence[Text], size: str, arguments: Arguments
) -> FittedAuto:
    """A tenth of the texts is kept out of training, to measure the student."""
    if teacher.takes_pairs:
        raise InputError("distill needs a classifier of single texts, not of pairs.")
    if len(texts) > MAX_FIT_ROWS:
        raise InputError(f"{len(texts):,} texts pass the limit of {MAX_FIT_ROWS:,}.")
    known = set(map(wording, teacher.examples.texts))
    distinct = {wording(text): text for text in texts if not is_empty(text)}
    pile = [text for key, text in distinct.items() if key not in known]
    if len(pile) < _FEWEST_TEXTS:
        raise InputError(
            f"distill needs {_FEWEST_TEXTS} different texts besides the examples, and does best "
            f"with thousands. It got {len(pile)}."
        )
    if len(pile) < _ENOUGH_TEXTS:
        notify(
            f"With only {len(pile)} texts besides the examples, a student may fall far short of "
            "its teacher. Evaluate it."
        )
    pile = [pile[row] for row in np.random.default_rng(0).permutation(len(pile))]
    source = (SmallSource if size == "small" else TinySource).untaught(arguments)
    whole = _ask(teacher, pile + teacher.examples.texts)
    count = min(len(pile) // 10, _MOST_CHECKED)
    checked, taught = whole.at(slice(count)), whole.at(slice(count, None))
    with warnings.catch_warnings(action="ignore", category=Notice):
        if isinstance(source, TinySource):
            student = _student(teacher, "tiny", taught, *_teach_tiny(source, taught))
        else:
            student = _teach_small(teacher, source, taught, checked)
        figures = _measure(student, teacher, checked.texts)
    report = {name: own for name, own in teacher.report.items() if name in _INHERITED}
    report |= {"method": "auto", "student": size, "taught": len(taught.texts)}
    return dataclasses.replace(
        student, report=report | student.sources[size].describe(True) | figures
    )


def _ask(teacher: FittedAuto, texts: list[Text]) -> Teaching:
    probabilities, in_scope = [], []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        inputs = teacher.inputs(texts[start : start + _TEXTS_AT_ONCE])
        probabilities.append(teacher.ensemble.probabilities(inputs))
        in_scope += [teacher.scope(inputs)] if teacher.scope else []
    scope = np.concatenate(in_scope) if in_scope else None
    return Teaching(texts, np.concatenate(probabilities), scope, teacher.rule.has_tags)


Head = tuple[Float[np.ndarray, "inputs classes"], Float[np.ndarray, " classes"]]


def fit_head(blocks: Sequence[Any], penalties: Sequence[float], lesson: Teaching) -> Head:
    """Logistic regression onto the teacher's probabilities. A block of inputs may be sparse."""
    targets, sizes = lesson.probabilities.astype(np.float32), [own.shape[1] for own in blocks]
    decay = np.repeat([*penalties, 1e-3], [*sizes, 1])[:, None]

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(len(decay), -1)
        *parts, scores = np.split(weights.astype(np.float32), np.cumsum(sizes))
        scores = scores + sum(x @ own for x, own in zip(blocks, parts, strict=True))
        logs = log_expit(scores) if lesson.are_tags else log_softmax(scores, axis=1)
        losses = (1 - targets) * scores - logs if lesson.are_tags else -targets * logs
        errors = np.exp(logs) - targets
        slope = np.vstack([*(x.T @ errors for x in blocks), errors.sum(axis=0)]) + decay * weights
        return losses.sum(dtype=float) + np.sum(decay * weights**2) / 2, slope.ravel()

    start = np.zeros(len(decay) * targets.shape[1])
    best = scipy.optimize.minimize(
        cost, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}
    )
    weights = best.x.reshape(len(decay), -1)
    return weights[:-1], weights[-1]


def _teach_tiny(source: TinySource, lesson: Teaching) -> tuple[StudentSource, Inputs, Head]:
    pieces, classes = source.pieces(lesson.texts)[0], lesson.probabilities.shape[1]
    source = source.counted(pieces, min(_GRAMS, _MOST_GRAM_SCORES // classes))
    x, penalties = source.embed(pieces), (_PENALTY["linear"], _PENALTY["grams"])
    weights, bias = fit_head([x, source.bag(pieces)], penalties, lesson)
    dense, scores = np.split(weights.astype(np.float32), [x.shape[1]])
    source = dataclasses.replace(source, learned=source.learned | {"scores": scores})
    return source, x, (np.vstack([dense, np.eye(classes, dtype=np.float32)]), bias)


def _teach_small(
    teacher: FittedAuto, source: StudentSource, lesson: Teaching, checked: Teaching
) -> FittedAuto:
    """A head on the frozen encoder, unless that falls short and fine-tuning does better."""
    x = source.read_examples(lesson.texts).features
    frozen = _student(teacher, "small", lesson, *_kernel_head(source, x, lesson))
    if (shortfall := _shortfall(frozen, checked)) <= _TOLERATED:
        return frozen
    head = tuple(own.astype(np.float32) for own in fit_head([x], [_PENALTY["linear"]], lesson))
    tokens = [own[0] for own in source.windows(lesson.texts)]
    losses, targets = _LOSSES[lesson.are_tags], (lesson.probabilities.astype(np.float32), x)
    layers, _ = fine_tune(source.model.network, head, losses, tokens, targets, _EPOCHS, _RATE)
    source = dataclasses.replace(source, learned=layers)
    x = source.read_examples(lesson.texts).features
    tuned = _student(teacher, "small", lesson, *_kernel_head(source, x, lesson))
    return tuned if _shortfall(tuned, checked) < shortfall else frozen


def _losses(
    are_tags: bool, network: Any, head: Any, packed: PackedTexts, targets: Any
) -> Float[Array, " texts"]:
    (weights, bias), (wanted, frozen) = head, targets
    # An empty slot's embedding would be zero, whose length has no gradient.
    x = unit(jnp.where(packed.filled[:, :1], network.embed(packed), frozen))
    scores, drift = x @ weights + bias[None], 1 - jnp.sum(x * frozen, axis=1)
    if are_tags:
        return optax.sigmoid_binary_cross_entropy(scores, wanted).sum(axis=1) + _ANCHOR * drift
    return optax.softmax_cross_entropy(scores, wanted) + _ANCHOR * drift


# Made once, so that a second student finds its step compiled.
_LOSSES = [functools.partial(_losses, are_tags) for are_tags in (False, True)]


def _kernel_head(
    source: StudentSource, x: Inputs, lesson: Teaching
) -> tuple[StudentSource, Inputs, Head]:
    """On the embedding, and on its kernel values with some of the texts, by Nyström's method."""
    source = dataclasses.replace(source, spread=spread_of(x)).with_landmarks(x[: POOL * _LANDMARKS])
    kernel = source.kernel(x)
    among = source.kernel(np.asarray(source.landmarks)) + 1e-3 * np.eye(kernel.shape[1])
    whitening = scipy.linalg.inv(scipy.linalg.cholesky(among))
    blocks = [x, (kernel @ whitening).astype(np.float32)]
    weights, bias = fit_head(blocks, [10 * _PENALTY["linear"], _PENALTY["kernel"]], lesson)
    weights[x.shape[1] :] = whitening @ weights[x.shape[1] :]
    return source, x, (weights, bias)


def _student(
    teacher: FittedAuto, name: str, lesson: Teaching, source: StudentSource, x: Inputs, head: Head
) -> FittedAuto:
    """`x` has the embeddings of the lesson's texts, which end with the teacher's examples."""
    return dataclasses.replace(
        teacher,
        sources={name: source},
        features={name: x[len(x) - len(teacher.examples.texts) :]},
        ensemble=Ensemble({name: head[0]}, head[1], None, lesson.are_tags),
        scope=None if lesson.in_scope is None else _scope(name, x, lesson.in_scope, lesson),
    )


def _scope(name: str, x: Inputs, in_scope: Float[np.ndarray, " texts"], lesson: Teaching) -> Scope:
    """The nearest class's cosine explains what it can, and a linear map the rest.

    A linear map alone would call a text that is like none of these an average one.
    """
    means = unit_rows((lesson.probabilities * in_scope[:, None]).T @ x).T
    nearest, odds = (x @ means).max(axis=1), logit(in_scope.clip(1e-4, 1 - 1e-4))
    slope = max(np.cov(nearest, odds)[0, 1] / (nearest.var(ddof=1) + 1e-9), 0)
    rest, centre = odds - slope * nearest, x.mean(axis=0)
    gram = (x - centre).T @ (x - centre) + 0.3 * np.eye(len(centre))
    weights = np.linalg.solve(gram, (x - centre).T @ rest)[:, None]
    probes = (
        Probe(float(slope), 0, means, np.zeros(means.shape[1])),
        Probe(1.0, 0, weights, -centre @ weights),
    )
    return Scope([(name, probe) for probe in probes], float(rest.mean()))


def _shortfall(student: FittedAuto, checked: Teaching) -> float:
    """How much less often it is right than the teacher, were the teacher's probabilities true."""
    ours, theirs = (
        student.ensemble.probabilities(student.inputs(checked.texts)),
        checked.probabilities,
    )
    if checked.are_tags:
        differs = (ours > 0.5) != (theirs > 0.5)
        return float(np.sum(differs * np.abs(2 * theirs - 1)) / theirs.sum())
    return float(np.mean(theirs.max(axis=1) - theirs[np.arange(len(ours)), ours.argmax(axis=1)]))


def _measure(student: FittedAuto, teacher: FittedAuto, texts: list[Text]) -> dict[str, Any]:
    with no_bars():
        ours, theirs = (own.rule.given(own.probabilities(texts)) for own in (student, teacher))
        started = time.perf_counter()
        student.probabilities(texts)
        seconds = time.perf_counter() - started
    agreement = float((ours == theirs).all(axis=1).mean())
    return {
        "checked": len(texts),
        "agreement": agreement,
        "interval": [float(wilson(agreement, len(texts), z)) for z in (-1.96, 1.96)],
        "texts_per_second": len(texts) / seconds,
    }
