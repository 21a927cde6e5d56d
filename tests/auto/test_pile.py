import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from metaprompter_jax import FewShotClassifier, InputError, Notice, load
from metaprompter_jax.auto.classifier import as_training_set
from metaprompter_jax.auto.hyperparameters import Hyperparameters
from metaprompter_jax.auto.scope import Evidence, Probe, Scope
from metaprompter_jax.auto.selection import Combined
from metaprompter_jax.auto.sources.base import ColumnGroup, FeatureBatch, Source
from metaprompter_jax.auto.unlabelled import pile as piles
from metaprompter_jax.auto.unlabelled import self_training
from metaprompter_jax.auto.unlabelled.pile_scope import Clusters, Guesses, scope_terms
from metaprompter_jax.auto.unlabelled.space import Space
from metaprompter_jax.auto.views import EncodedLabels, Prior, View, ridge
from metaprompter_jax.data.examples import Examples
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")

TOPICS = tuple(tiny.TOPICS)[:3]
TEXTS, LABELS = tiny.corpus(4, TOPICS)
PILE, _ = tiny.corpus(40, TOPICS, seed=1)
NEW, TRUTH = tiny.corpus(30, TOPICS, seed=2)
HPARAMS = Hyperparameters()
GREETINGS = Path(__file__).parent / "cases/greetings"


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Points(Source):
    """For features that a test makes itself."""

    create = restore = stored = None
    blocks = (ColumnGroup(slice(None), is_standardised=False),)

    def read(self, texts):
        return FeatureBatch(np.zeros((len(texts), 0)))

    def learn(self, features, training_set):
        return self, [
            View("ridge", "ridge", Prior(4, 2), ridge(features, training_set.labels, 1.0))
        ]


def clouds(sizes, seed):
    """Classes one unit apart in the first dimensions, and noise in all 60."""
    ids = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(seed).normal(0, 0.22, (len(ids), 60))
    return (np.eye(60)[ids] / np.sqrt(2) + noise).astype(np.float32), ids


def guessed(x, ids, pile):
    examples = Examples([f"{row:x} " * 9 for row in range(len(ids))], ids.tolist())
    training_set = as_training_set(examples, examples.classes, None)
    learned = self_training.learn_from_pile(
        {"x": Points()}, {"x": x}, training_set, {"x": pile}, HPARAMS
    )
    return (learned.views[0][1].fit if learned.views else None), training_set.labels


@pytest.mark.parametrize("sizes", [(300, 300, 300), (600, 200, 100), (800, 100, 30)])
def test_guesses_find_classes_that_three_examples_only_hint_at(sizes):
    (new, truth), gains = clouds(sizes, 1), []
    for seed in range(2, 7):
        x, ids = clouds((3, 3, 3), seed)
        fit, labels = guessed(x, ids, clouds(sizes, 0)[0])
        fits = (fit, ridge(x, labels, 1.0))
        both = [np.mean((new @ view.weights + view.bias).argmax(axis=1) == truth) for view in fits]
        gains.append(both[0] - both[1])
    assert np.mean(gains) > 0.08


def test_a_left_out_label_cannot_reach_its_own_score(monkeypatch):
    (x, ids), (pile, _) = clouds((4, 4), 1), clouds((50, 50), 0)
    monkeypatch.setattr(self_training, "folds", lambda _: list(np.arange(8)[:, None]))
    before, _ = guessed(x, ids, pile)
    after, _ = guessed(x, np.array([1, *ids[1:]]), pile)
    np.testing.assert_allclose(before.held_out[0], after.held_out[0], atol=1e-6)
    assert np.abs(before.held_out[1:] - after.held_out[1:]).max() > 0.01


def test_a_cluster_with_no_example_is_out_of_scope_unless_the_pile_lacks_it():
    x, ids = clouds((10, 10), 1)
    new, truth = clouds((100, 100, 100), 2)
    aurocs = []
    for sizes in ((300, 300, 300), (300, 300)):
        pile = np.random.default_rng(0).permutation(clouds(sizes, 0)[0])
        guesses = Guesses(4 * pile[:, :2], np.full(len(pile), 0.8))
        clusters = Clusters.of(pile, 2)
        _, strays = scope_terms(guesses, pile, clusters, x, EncodedLabels.of(ids, 2))
        aurocs.append(roc_auc_score(truth == 2, (new @ strays.directions.T + strays.floors).max(1)))
    assert aurocs[0] > 0.95 and aurocs[1] == 0.5


def test_a_pile_of_another_kind_is_set_aside():
    (x, ids), (pile, _) = clouds((4, 4), 1), clouds((50, 50), 0)
    with pytest.warns(Notice, match="unlike the examples"):
        assert (
            guessed(x, ids, (3 * np.roll(pile, 9, axis=1) + 1) * (np.arange(60) // 4 == 2))[0]
            is None
        )


@pytest.mark.parametrize("wrapped", ["pile", "examples"])
def test_what_all_of_one_side_shares_does_not_set_a_pile_aside(wrapped):
    (x, ids), (new, truth) = clouds((8, 8, 8), 1), clouds((100, 100, 100), 2)
    pile, greeting = clouds((200, 200, 200), 0)[0], 4 * np.eye(60, dtype="f")[[9, 10]].sum(axis=0)
    fit, _ = guessed(
        x + greeting * (wrapped == "examples"), ids, pile + greeting * (wrapped == "pile")
    )
    for texts in (new, new + greeting):
        assert np.mean((texts @ fit.weights + fit.bias).argmax(axis=1) == truth) > 0.85


@pytest.mark.real_models
def test_a_pile_with_greetings_is_used():
    train, pile = (pd.read_csv(GREETINGS / f"{name}.csv") for name in ("train", "pile"))
    classifier = FewShotClassifier(preset="fast", model="none")
    assert classifier.fit(train.text, train.label, unlabelled=pile.text).report_["pile_is_used"]


def test_with_a_pile_a_few_alike_examples_do_not_narrow_the_scope():
    labels, rng = EncodedLabels.of(np.arange(8) % 2, 2), np.random.default_rng(0)
    probe = Probe(1.0, 0, np.ones((1, 1)), np.zeros(1))
    # Real texts spread by 2 on the sum with a pile's probes. These eight happen to agree.
    scope, _ = Scope.of({"x": [Evidence(probe, rng.normal(0, 0.3, 8))]}, labels, has_pile=True)
    assert np.mean(scope({"x": rng.normal(0, 2, (2000, 1))}) > 0.5) > 0.95


@pytest.mark.parametrize(
    ("follows_examples", "has_gap", "classes", "drifts"),
    [(False, False, 2, True), (True, False, 2, False), (False, True, 2, False), (0, 0, 6, False)],
)
def test_guesses_drift_only_if_they_leave_the_examples_and_find_no_gap(
    follows_examples, has_gap, classes, drifts
):
    first, other = np.random.default_rng(0).normal(size=(2, 2000, classes))
    # Correlations of 0.89 and of 0.45.
    more = 2 * first + other if follows_examples else first + 2 * other
    more = np.eye(classes)[more.argmax(axis=1)] if has_gap else more
    assert self_training.has_drifted(Guesses(first, np.ones(2000)), 20 * more) is drifts


def test_guesses_that_drift_leave_the_classes_alone_but_still_tell_scope(models, monkeypatch):
    monkeypatch.setattr(self_training, "has_drifted", lambda *_: True)
    alone, fitted = (FewShotClassifier(**models).fit(TEXTS, LABELS, None, x) for x in (None, PILE))
    assert not fitted.report_["pile_is_used"]
    np.testing.assert_allclose(fitted.predict_proba(NEW), alone.predict_proba(NEW), atol=1e-4)
    assert np.abs(fitted.in_scope(NEW) - alone.in_scope(NEW)).max() > 0.01


@pytest.mark.parametrize(("lost", "won", "is_kept"), [(2, 0, True), (3, 0, False), (9, 5, True)])
def test_it_backs_off_when_the_losses_pass_chance(lost, won, is_kept):
    labels = EncodedLabels.of(np.arange(20) % 2, 2)

    def fit(wrong, views):
        answers = np.where(np.isin(np.arange(20), wrong), 1 - labels.ids, labels.ids)
        return Combined([], np.ones(views), None, np.eye(2)[answers])

    alone, helped = fit(np.arange(won), 1), fit(10 + np.arange(lost), 2)
    assert self_training.better(alone, helped, labels) is (helped if is_kept else alone)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=40))
def test_folds_share_out_the_checked_examples_and_empty_no_class(ids):
    labels = EncodedLabels.of(np.array(ids), 4)
    folds = self_training.folds(labels)
    assert sorted(place for fold in folds for place in fold) == list(range(len(labels.checked)))
    for fold in folds:
        assert set(np.delete(ids, labels.checked[fold])) == set(ids)


def test_the_space_is_centred_and_its_axes_are_uncorrelated():
    x, _ = clouds((100, 100), 0)
    space = Space.of({"x": Points()}, {"x": x})
    points = space({"x": x})
    np.testing.assert_allclose(points.T @ points / 200, np.diag(space.variances), atol=1e-5)
    assert np.abs(points.mean(axis=0)).max() < 1e-5 and space.variances.sum() == pytest.approx(1)


@given(st.lists(st.text("abAB ", max_size=4), max_size=30), st.randoms())
def test_the_sample_ignores_order_case_repeats_and_blanks(texts, random):
    def keys(pile):
        return [" ".join(text.lower().split()) for text in piles.sample(pile)]

    assert keys(texts) == keys(random.sample(texts * 2, 2 * len(texts)))
    assert sorted(keys(texts)) == sorted({" ".join(x.lower().split()) for x in texts} - {""})


@pytest.fixture(scope="module")
def fitted(models):
    return FewShotClassifier(**models).fit(
        TEXTS, LABELS, unlabelled=[*PILE, "", None, np.nan, *TEXTS, *PILE]
    )


def test_a_fit_reports_its_pile_and_predicts_each_text_alone(fitted, models):
    assert fitted.report_["unlabelled"] == len(set(PILE)) and fitted.report_["pile_is_used"]
    together = fitted.predict_proba(NEW)
    np.testing.assert_allclose(fitted.predict_proba(NEW[:1]), together[:1], atol=1e-5)
    alone = FewShotClassifier(**models).fit(TEXTS, LABELS)
    assert np.abs(alone.predict_proba(NEW) - together).max() > 1e-3
    assert fitted.score(NEW, TRUTH) > 0.95
    strangers, _ = tiny.corpus(30, tuple(tiny.TOPICS)[3:], seed=3)
    known = [1] * len(NEW) + [0] * len(strangers)
    assert roc_auc_score(known, fitted.in_scope([*NEW, *strangers])) > 0.8


def test_random_labels_get_an_estimate_near_chance(models):
    texts, _ = tiny.corpus(8, TOPICS, seed=4)
    rng, classifier = np.random.default_rng(0), FewShotClassifier(**models | {"model": "none"})
    labels = (rng.permutation(np.arange(24) % 2) for _ in range(6))
    reports = [classifier.fit(texts, x, unlabelled=PILE).report_ for x in labels]
    rows = [row for report in reports for row in report["left_out"]]
    assert np.mean([row["prediction"] == row["label"] for row in rows]) < 0.6
    assert np.mean([report["interval"][0] < 0.5 for report in reports]) > 0.8
    assert np.mean([report["estimated_accuracy"] for report in reports]) < 0.65


def test_a_saved_classifier_goes_on_learning_from_its_pile(fitted, models, tmp_path):
    fitted.save(tmp_path)
    more = tiny.corpus(2, TOPICS, seed=5)
    with_texts, without = (
        FewShotClassifier(**models).fit(TEXTS, LABELS, unlabelled=pile).partial_fit(*more)
        for pile in (PILE, None)
    )
    for copy in (load(tmp_path), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_allclose(copy.predict_proba(NEW), fitted.predict_proba(NEW), atol=1e-6)
        report = copy.partial_fit(*more).report_
        assert report["pile_is_used"] and 0 <= len(set(PILE)) - report["unlabelled"] < piles.GROUP
        near, far = (np.abs(copy.in_scope(NEW) - x.in_scope(NEW)) for x in (with_texts, without))
        assert near.mean() < far.mean()
    assert "unlabelled" not in copy.partial_fit([], [], unlabelled=[]).report_


def test_the_traffic_is_saved_and_gives_the_same_threshold(fitted, tmp_path):
    fitted.save(tmp_path)
    loaded, traffic = load(tmp_path), fitted.report_["traffic"]
    assert loaded.report_ == fitted.report_ and len(traffic["confidences"]) == len(set(PILE)) // 4
    # Twelve examples alone could never support it.
    assert loaded.threshold_for(0.85) == fitted.threshold_for(0.85) in traffic["routed"]
    assert loaded.partial_fit(*tiny.corpus(2, TOPICS, seed=5)).report_["traffic"] == traffic
    assert "traffic" not in loaded.partial_fit([], [], unlabelled=[]).report_


def test_a_summary_has_the_means_of_like_texts_and_no_texts_own_features(monkeypatch):
    x, ids = clouds((16, 16, 19), 0)
    x[np.arange(len(x)), ids] += 10
    monkeypatch.setattr(piles, "read_pile", lambda *_: {"x": x})
    texts = [f"text {row}" for row in range(len(x))]
    summary = piles.Summary.of({"x": Points()}, texts)
    means = summary.means["x"]
    assert sorted(means.argmax(axis=1)) == [0, 0, 1, 1, 2, 2] and means.max(axis=1).min() > 10
    assert np.linalg.norm(x[:, None] - means[None], axis=2).min() > 1
    assert sorted(summary.without(["TEXT 0"]).means["x"].argmax(axis=1)).count(0) < 2


def test_it_serves_tags_other_pairs_and_names_alone(models):
    texts, tags = tiny.tagged(30)
    pairs = list(zip(PILE, reversed(PILE), strict=True))
    other = FewShotClassifier(**models, other_label=TOPICS[2])
    for fitted in (
        FewShotClassifier(**models).fit(texts, tags, unlabelled=tiny.tagged(120)[0]),
        other.fit(TEXTS, LABELS, unlabelled=PILE),
        FewShotClassifier(**models).fit(pairs[::10], [0, 1] * 6, unlabelled=pairs),
        FewShotClassifier.from_labels(TOPICS, **models).partial_fit([], [], unlabelled=PILE),
    ):
        probabilities = fitted.predict_proba(pairs[:5] if fitted.takes_pairs_ else NEW)
        assert fitted.report_["unlabelled"] > 50 and np.isfinite(probabilities).all()


def test_a_pile_that_cannot_help_changes_nothing(models):
    alone = FewShotClassifier(**models).fit(TEXTS, LABELS).predict_proba(NEW)
    with pytest.warns(Notice, match="but there are 5"):
        few = FewShotClassifier(**models).fit(TEXTS, LABELS, unlabelled=PILE[:5])
    assert not few.report_["pile_is_used"]
    np.testing.assert_allclose(few.predict_proba(NEW), alone, atol=1e-6)


@pytest.mark.parametrize(
    ("pile", "message"),
    [
        ("one", "unlabelled must be a list"),
        (["a", 3], r"unlabelled\[1\]"),
        ([("a", "b")], "differ"),
    ],
)
def test_a_bad_pile_is_named(models, pile, message):
    with pytest.raises(InputError, match=message):
        FewShotClassifier(**models).fit(TEXTS, LABELS, unlabelled=pile)


def test_a_method_that_cannot_use_a_pile_says_so(model):
    with pytest.raises(InputError, match="repverb"):
        FewShotClassifier(method="repverb", model=model).fit(TEXTS, LABELS, unlabelled=PILE)
