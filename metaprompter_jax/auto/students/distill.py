"""Teaches a small student to give a fitted classifier's probabilities, on unlabelled texts."""

import dataclasses
import functools
import itertools
import time
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
import scipy.linalg
from jaxtyping import Array, Bool, Float

from metaprompter_jax.auto.classifier import FittedAuto
from metaprompter_jax.auto.ensemble import Ensemble
from metaprompter_jax.auto.repeats import wording
from metaprompter_jax.auto.scope import Probe, Scope, with_other
from metaprompter_jax.auto.sources.sentences import SentenceSource
from metaprompter_jax.auto.sources.students import SmallSource, StudentSource, TinySource
from metaprompter_jax.auto.students.comparison import agreement, matching_thresholds, shortfall
from metaprompter_jax.auto.students.heads import (
    LinearMap,
    SoftLabels,
    fit_head,
    nearest_class,
    with_scope,
)
from metaprompter_jax.auto.students.pruning import pruned_layers
from metaprompter_jax.auto.views import NEIGHBOURS, Inputs, neighbour_means, spread_of
from metaprompter_jax.data.examples import MAX_FIT_ROWS, Examples, is_empty
from metaprompter_jax.errors import InputError, Notice, listed, notify
from metaprompter_jax.methods.similarity import unit
from metaprompter_jax.models.encoder import Transformer
from metaprompter_jax.models.sentence_model import SentenceEncoder
from metaprompter_jax.models.tuned import with_weights
from metaprompter_jax.progress import no_bars
from metaprompter_jax.runtime.decision import DecisionRule
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.storage.folders import Arrays, PathLike
from metaprompter_jax.text.labels import WordsByLabel, names_have_meaning, words_for
from metaprompter_jax.text.packing import PackedTexts
from metaprompter_jax.training.finetune import fine_tune

_FEWEST_TEXTS = 10  # So that a tenth can be kept out.
_ENOUGH_TEXTS = 1000  # With fewer, a student may fall far short.
_MOST_CHECKED = 500  # The rest are better spent on teaching.
_FEWEST_OF_A_CLASS = 50  # A class with fewer texts gets variants.
_MOST_BORROWED = 4  # The words at each end that a variant borrows from other texts.
_MOST_LANDMARKS = 1024  # Each new text is compared with them all.
_MOST_GRAMS = 50_000  # Keeps a tiny student small.
_MOST_GRAM_SCORES = 10_000_000  # The same, where classes are many.
_TEXTS_AT_ONCE = 2000  # Bounds the memory of the teacher's features.
_PENALTY = {"kernel": 0.01, "linear": 0.03, "grams": 0.1}  # On a head's weights, by their inputs.
# The share of right answers, by the teacher's own probabilities, that a head alone may give up.
_TOLERATED = 0.02
_EPOCHS = 3  # Of fine-tuning.
_LEARNING_RATE = 1e-4
# Holds each embedding near its frozen one, which keeps what the scope needs.
_ANCHOR = 0.3
_PRUNED_ANCHOR = 5.0  # A pruned encoder must first find its way back to the whole one's.
_NEURONS = 384  # In each layer of a pruned encoder. That halves MiniLM's products.
_FEWEST_TO_COMPARE = 200  # With fewer held-out texts, a worse encoder could pass for as good.
_MOST_PRUNING_TOKENS = 25_000  # Bounds the memory of their activations.
_PRUNING_SLACK = 0.005  # The share of right answers, as in `_TOLERATED`, that passes for noise.
# What a student takes over from its teacher's report, for `threshold_for`. None of it has a text.
_INHERITED = ("left_out", "tag_threshold", "texts", "traffic")


class _Trial(NamedTuple):
    student: FittedAuto
    layers: Arrays
    embeddings: Inputs
    """Of the texts that it was taught."""
    loss: float
    """Its `shortfall` on the others."""


def student_arguments(
    teacher: FittedAuto, given: Arguments, sentence_model: PathLike | None
) -> Arguments:
    """Chooses the student's encoder: by default the teacher's if that is small, or else MiniLM."""
    encoder = teacher.models["sentence_model"]
    config = encoder.model.network.config
    if sentence_model is None and config.layers * config.hidden**2 <= 12 * 384**2:
        sentence_model = given.sentence_model or encoder.id.name
    return Arguments(
        model="none",
        sentence_model=sentence_model,
        language="multilingual" if config.vocabulary > 100_000 else given.language,
        preset="fast",
        max_length=given.max_length,
        label_words=given.label_words,
        clean=given.clean,
        other_label=given.other_label,
        precision=given.precision,
    )


def distill(
    teacher: FittedAuto, texts: Sequence[Text], size: str, arguments: Arguments
) -> FittedAuto:
    """Teaches a student. A tenth of the texts is kept out, to measure it and set its thresholds."""
    if teacher.takes_pairs:
        raise InputError("distill needs a classifier of single texts, not of pairs.")
    if teacher.is_student:
        raise InputError("This is a student already. Distill its teacher.")
    examples = {wording(text): text for text in teacher.examples.texts}
    distinct = {wording(text): text for text in texts if not is_empty(text)}
    pile = [text for key, text in distinct.items() if key not in examples]
    _check_size(len(texts), len(pile))
    pile = [pile[row] for row in np.random.default_rng(0).permutation(len(pile))]
    source = (SmallSource if size == "small" else TinySource).untaught(arguments)
    answers = _ask(teacher, [*pile, *examples.values()])
    is_checked = _held_out(answers, len(pile))
    checked, taught = (answers.at(np.flatnonzero(rows)) for rows in (is_checked, ~is_checked))
    count = len(taught.texts)
    with warnings.catch_warnings(action="ignore", category=Notice):
        taught = _with_variants(teacher, taught, arguments.label_words)
        if isinstance(source, TinySource):
            student = _teach_tiny(teacher, source, taught)
        else:
            student = _teach_small(teacher, source, taught, checked)
        figures = _measure(student, checked)
    if unchecked := [row["label"] for row in figures["class_agreement"] if not row["checked"]]:
        notify(f"Too few of the texts are of the classes {listed(unchecked)} to check those.")
    report = {name: value for name, value in teacher.report.items() if name in _INHERITED}
    report |= {"method": "auto", "student": size, "taught": count}
    report |= {"no_estimate": teacher.left_out.no_estimate}
    report |= student.sources[size].describe(True) | figures
    left_out = dataclasses.replace(
        teacher.left_out, student_thresholds=report["student_thresholds"]
    )
    return dataclasses.replace(student, left_out=left_out, report=report)


def _check_size(given: int, new: int) -> None:
    if given > MAX_FIT_ROWS:
        raise InputError(f"{given:,} texts pass the limit of {MAX_FIT_ROWS:,}.")
    if new < _FEWEST_TEXTS:
        raise InputError(
            f"distill needs {_FEWEST_TEXTS} different texts besides the examples, and does best "
            f"with thousands. It got {new}."
        )
    if new < _ENOUGH_TEXTS:
        notify(
            f"With only {new} texts besides the examples, a student may fall far short of "
            "its teacher. Evaluate it."
        )


def _ask(teacher: FittedAuto, texts: list[Text]) -> SoftLabels:
    probabilities, in_scope = [], []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        inputs = teacher.inputs(texts[start : start + _TEXTS_AT_ONCE])
        probabilities.append(teacher.ensemble.probabilities(inputs))
        in_scope.append(teacher.scope(inputs) if teacher.scope else np.ones(len(probabilities[-1])))
    return SoftLabels(texts, np.vstack(probabilities), np.hstack(in_scope), teacher.rule.has_tags)


def _held_out(answers: SoftLabels, pile: int) -> Bool[np.ndarray, " texts"]:
    """Marks a tenth of the first `pile` texts, and one of each class that has several there."""
    is_checked = np.arange(len(answers.texts)) < min(pile // 10, _MOST_CHECKED)
    likeliest = answers.probabilities[:pile].argmax(axis=1)
    _, firsts, sizes = np.unique(likeliest, return_index=True, return_counts=True)
    is_checked[firsts[sizes > 1]] = True
    return is_checked


def _with_variants(
    teacher: FittedAuto, taught: SoftLabels, words: WordsByLabel | None
) -> SoftLabels:
    """Adds the teacher's answers on texts that are made up for the rare classes.

    Each sets a class's name, or one of its texts, between the start and the end of other texts.
    Otherwise every greeting would be a sign of the common classes.
    """
    rng, likeliest = np.random.default_rng(0), taught.probabilities.argmax(axis=1)
    real = [label for label in teacher.classes if label != teacher.other]
    are_named = names_have_meaning(real, words)
    wanted, variants = min(_FEWEST_OF_A_CLASS, len(likeliest) // len(real)), list[Text]()
    for column, name in enumerate(words_for(real, words)):
        texts = [taught.texts[row] for row in np.flatnonzero(likeliest == column)]
        middles = itertools.cycle([" ".join(name)] * are_named + texts)
        for middle in itertools.islice(middles, max(wanted - len(texts), 0)):
            start, end = (
                str(taught.texts[row]).split() for row in rng.integers(len(likeliest), size=2)
            )
            before, after = rng.integers(_MOST_BORROWED + 1, size=2)
            variants.append(
                " ".join([*start[:before], str(middle), *end[max(len(end) - after, 0) :]])
            )
    return taught.with_variants(_ask(teacher, variants)) if variants else taught


def _focused(
    teacher: FittedAuto, source: StudentSource, soft_labels: SoftLabels
) -> tuple[StudentSource, Inputs]:
    """Sets where the student looks in a long text, and gives the texts' embeddings.

    As its teacher does, it looks where the text is like a class, or else everywhere.
    """
    size = source.model.network.size
    source = dataclasses.replace(source, focus=np.zeros((size, 1), np.float32))
    x = source.read_examples(soft_labels.texts).features
    is_long = np.array([len(windows) > 1 for windows in source.windows(soft_labels.texts)])
    short, long = np.flatnonzero(~is_long), np.flatnonzero(is_long)
    focuses = (s.focus for s in teacher.sources.values() if isinstance(s, SentenceSource))
    if len(short) and any(focus is not None for focus in focuses):
        focus = soft_labels.at(short).class_means(x[short]) / spread_of(x)
        source = dataclasses.replace(source, focus=focus)
        x[long] = source.read_examples(soft_labels.at(long).texts).features
    return source, x


def _teach_tiny(teacher: FittedAuto, untaught: TinySource, soft_labels: SoftLabels) -> FittedAuto:
    classes = soft_labels.probabilities.shape[1]
    counted = untaught.counted(
        soft_labels.texts[: soft_labels.originals], min(_MOST_GRAMS, _MOST_GRAM_SCORES // classes)
    )
    source, _ = _focused(teacher, counted, soft_labels)
    assert isinstance(source, TinySource)
    x, bag, _ = source.encode(soft_labels.texts)
    head = fit_head([x, bag], (_PENALTY["linear"], _PENALTY["grams"]), soft_labels)
    weights, bias = with_scope(head, x, bag, soft_labels)
    dense, scores = np.split(weights.astype(np.float32), [x.shape[1]])
    source = dataclasses.replace(source, learned=source.learned | {"scores": scores})
    head = LinearMap(np.vstack([dense, np.eye(len(bias), dtype=np.float32)]), bias)
    return _student(teacher, "tiny", source, head, x, soft_labels)


def _teach_small(
    teacher: FittedAuto, source: StudentSource, soft_labels: SoftLabels, checked: SoftLabels
) -> FittedAuto:
    """Fits a head on the frozen encoder, and fine-tunes that if it falls short.

    Then it tries a pruned copy, which is kept if it does as well.
    """
    wanted = _expected(checked, teacher.rule)
    tokens = [windows[0] for windows in source.windows(soft_labels.texts)]

    def taught(layers: Arrays) -> _Trial:
        learned = dataclasses.replace(source, learned=layers)
        student, x = _with_kernel_head(teacher, learned, soft_labels)
        loss = shortfall(student.probabilities(checked.texts), wanted, checked.are_tags)
        return _Trial(student, layers, embeddings=x, loss=loss)

    best, network = taught({}), source.model.network
    if best.loss > _TOLERATED:
        tuned = taught(_tuned_layers(network, tokens, soft_labels, best.embeddings, _ANCHOR))
        best = min(best, tuned, key=lambda trial: trial.loss)
    # Pruning knows only BERT's layers.
    is_wide = type(network.transformer) is Transformer and network.config.intermediate > _NEURONS
    if is_wide and len(checked.texts) >= _FEWEST_TO_COMPARE:
        totals = np.cumsum([len(text.ids) for text in tokens])
        network = with_weights(network, best.layers)
        sample = tokens[: np.searchsorted(totals, _MOST_PRUNING_TOKENS)]
        network = with_weights(network, pruned_layers(network, sample, _NEURONS))
        layers = _tuned_layers(network, tokens, soft_labels, best.embeddings, _PRUNED_ANCHOR)
        pruned = taught(layers)
        best = pruned if pruned.loss <= best.loss + _PRUNING_SLACK else best
    return best.student


def _tuned_layers(
    network: SentenceEncoder,
    tokens: Sequence[Tokens],
    soft_labels: SoftLabels,
    embeddings: Inputs,
    anchor: float,
) -> Arrays:
    """Fine-tunes towards the teacher's answers. `anchor` holds it near the given embeddings."""
    linear = fit_head([embeddings], [_PENALTY["linear"]], soft_labels)
    head, losses = tuple(part.astype(np.float32) for part in linear), _LOSSES[soft_labels.are_tags]
    by_text = (soft_labels.probabilities, soft_labels.weights, embeddings, [anchor] * len(tokens))
    targets = tuple(np.asarray(part, np.float32) for part in by_text)
    return fine_tune(network, head, losses, tokens, targets, _EPOCHS, _LEARNING_RATE)[0]


def _losses(
    are_tags: bool, network: SentenceEncoder, head: tuple, packed: PackedTexts, targets: tuple
) -> Float[Array, " texts"]:
    """Returns each text's weight * (cross-entropy + anchor * (1 - cos(embedding, frozen one)))."""
    (weights, bias), (wanted, counts, frozen, anchors) = head, targets
    # An empty slot's embedding would be zero, whose length has no gradient.
    x = unit(jnp.where(packed.filled[:, :1], network.embed(packed), frozen))
    scores, drift = x @ weights + bias[None], 1 - jnp.sum(x * frozen, axis=1)
    if are_tags:
        losses = optax.sigmoid_binary_cross_entropy(scores, wanted).sum(axis=1)
    else:
        losses = optax.softmax_cross_entropy(scores, wanted)
    return counts * (losses + anchors * drift)


# Made once, so that a second student finds its step compiled.
_LOSSES = [functools.partial(_losses, are_tags) for are_tags in (False, True)]


def _with_kernel_head(
    teacher: FittedAuto, source: StudentSource, soft_labels: SoftLabels
) -> tuple[FittedAuto, Inputs]:
    """Fits a head on the embedding and its kernel values, by Nyström's method."""
    source, x = _focused(teacher, source, soft_labels)
    means = neighbour_means(x[: soft_labels.originals][: NEIGHBOURS * _MOST_LANDMARKS])
    source = dataclasses.replace(source, spread=spread_of(x), landmarks=means)
    among = source.kernel(means) + 1e-3 * np.eye(len(means))
    whitening = scipy.linalg.inv(scipy.linalg.cholesky(among))
    kernel = (source.kernel(x) @ whitening).astype(np.float32)
    head = fit_head([x, kernel], [10 * _PENALTY["linear"], _PENALTY["kernel"]], soft_labels)
    head = with_scope(head, x, kernel, soft_labels)
    head.weights[x.shape[1] :] = whitening @ head.weights[x.shape[1] :]
    return _student(teacher, "small", source, head, x, soft_labels), x


def _student(
    teacher: FittedAuto,
    name: str,
    source: StudentSource,
    head: LinearMap,
    x: Inputs,
    soft_labels: SoftLabels,
) -> FittedAuto:
    """Builds a student field by field, so that nothing else of the teacher's can come along."""
    probes = nearest_class(x, soft_labels), Probe(1.0, 0, head.weights[:, -1:], np.zeros(1))
    return FittedAuto(
        sources={name: source},
        classes=teacher.classes,
        examples=Examples([], [], tagged=soft_labels.are_tags),
        features={name: np.zeros((0, x.shape[1]), np.float32)},
        ensemble=Ensemble({name: head.weights[:, :-1]}, head.bias[:-1], None, soft_labels.are_tags),
        left_out=teacher.left_out,
        report={},
        preset=teacher.preset,
        rule=teacher.rule,
        scope=teacher.scope and Scope([(name, probe) for probe in probes], float(head.bias[-1])),
    )


def _expected(answers: SoftLabels, rule: DecisionRule) -> Float[np.ndarray, "texts classes"]:
    """Gives the teacher's probabilities of every class, "none of these" among them."""
    if rule.other is None:
        return answers.probabilities
    return with_other(answers.probabilities, answers.in_scope, rule.other, rule.has_tags)


def _measure(student: FittedAuto, checked: SoftLabels) -> dict[str, Any]:
    with no_bars():
        student.probabilities(checked.texts)  # Compiles.
        started = time.perf_counter()
        given = student.probabilities(checked.texts)
        seconds = time.perf_counter() - started
    rule, wanted = student.rule, _expected(checked, student.rule)
    return agreement(given, wanted, rule, student.classes) | {
        "texts_per_second": len(checked.texts) / seconds,
        "student_thresholds": matching_thresholds(given, wanted, rule),
    }
