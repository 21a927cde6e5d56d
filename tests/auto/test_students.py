import dataclasses
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

from metaprompter_jax import FewShotClassifier, InputError, Notice, load
from metaprompter_jax.auto.students import distill
from metaprompter_jax.auto.students.comparison import agreement, matching_thresholds
from metaprompter_jax.auto.students.heads import SoftLabels, fit_head
from metaprompter_jax.auto.students.pruning import pruned_layers, sparse_regression
from metaprompter_jax.auto.views import neighbour_means, unit_rows
from metaprompter_jax.cli.main import main
from metaprompter_jax.deploy.runtime import Classifier
from metaprompter_jax.models.encoder import Transformer
from metaprompter_jax.models.tuned import layer_weights
from metaprompter_jax.runtime.decision import DecisionRule
from metaprompter_jax.training.finetune import _epoch
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")

KNOWN = ["animal", "fruit", "sport"]
PILE = tiny.corpus(40, seed=2)[0]
NEW, TRUTH = tiny.corpus(5, seed=1)
ROUTED = [label if label in KNOWN else "none" for label in TRUTH]


@pytest.fixture(scope="module")
def teacher(models):
    texts, labels = tiny.corpus(6)
    labels = [label if label in KNOWN else "none" for label in labels]
    return FewShotClassifier(other_label="none", precision=0.8, **models).fit(texts, labels)


@pytest.mark.parametrize("size", ["small", "tiny"])
def test_a_student_is_an_ordinary_classifier(teacher, size, tmp_path):
    student = teacher.distill(PILE, size)
    is_right = student.predict(NEW, min_confidence=0) == ROUTED
    is_toss_up = teacher.predict_proba(NEW).max(axis=1) < 0.6
    assert (is_right | is_toss_up).all() and is_toss_up.sum() <= 1
    assert roc_auc_score(np.isin(TRUTH, KNOWN), student.in_scope(NEW)) == 1
    assert student.min_confidence_ == student.threshold_for(0.8) != teacher.min_confidence_
    report = student.report_
    assert report["agreement"] > 0.9 and report["checked"] == (len({*PILE}) - 1) // 10
    assert student.explain(["cat dog"])[0]["nearest"] == []
    student.save(tmp_path)
    for copy in (load(tmp_path), pickle.loads(pickle.dumps(student))):
        np.testing.assert_allclose(copy.predict_proba(NEW), student.predict_proba(NEW), atol=1e-6)
        assert copy.threshold_for(0.8) == student.min_confidence_
    alone = student.predict_proba(NEW[7:8])
    np.testing.assert_allclose(alone, student.predict_proba(NEW)[7:8], atol=1e-4)
    assert student.predict([]).size == 0 and np.isfinite(student.predict_proba([""])).all()
    with pytest.raises(InputError, match="A student takes no examples"):
        student.partial_fit(["cat"], ["animal"])
    with pytest.raises(InputError, match="a student already"):
        student.distill(PILE)


@pytest.mark.parametrize("size", ["small", "tiny"])
def test_a_student_holds_nothing_of_any_one_text(models, size, tmp_path):
    secrets = ["cat dog card lost card", "pear plum stolen answer"]
    texts, labels = tiny.corpus(6, KNOWN)
    teacher = FewShotClassifier(**models).fit(
        [*texts, secrets[0], secrets[0]], [*labels, "animal", "animal"], unlabelled=PILE
    )
    student = teacher.distill([*PILE, secrets[1], secrets[1].replace("a", "á")], size)
    student.save(tmp_path)
    written = b"".join(path.read_bytes() for path in tmp_path.iterdir()) + pickle.dumps(student)
    assert not [text for text in (*secrets, *texts, *PILE) if text.encode() in written]
    [file] = tmp_path.glob("*.safetensors")
    arrays = safetensors.numpy.load_file(file)
    embeddings = student._fitted.sources[size].read_examples(secrets).features
    for name, array in arrays.items():
        for vectors in (array, array.T):
            if vectors.shape[1:] == (tiny.HIDDEN,):
                assert (unit_rows(vectors) @ embeddings.T < 0.99).all(), name
    if size == "tiny":
        marks = [tiny.VOCABULARY.index(word) for word in ("card", "lost", "stolen", "answer")]
        grams, idf = (arrays[f"sources.tiny.learned.{name}"] for name in ("grams", "idf"))
        assert not np.isin([grams % 2**32, (grams >> 32) - 1], marks).any()
        assert (idf[marks] == idf[tiny.VOCABULARY.index("about")]).all()


def test_a_landmark_is_the_mean_of_three_texts_that_no_other_has():
    shares = neighbour_means(np.eye(13)) > 0
    assert shares.sum(axis=1).tolist() == [3, 3, 3, 4] and shares.sum(axis=0).max() == 1


@pytest.mark.parametrize("size", ["small", "tiny"])
def test_a_student_reads_as_far_as_its_teacher(models, size, tmp_path):
    def late(texts):
        return ["topic is about card " * 40 + f"{text} " * 10 for text in texts]

    teacher = FewShotClassifier(**models | {"model": "none"}).fit(*tiny.corpus(6, KNOWN))
    pile, (texts, labels) = tiny.corpus(20, KNOWN, seed=2)[0], tiny.corpus(5, KNOWN, seed=1)
    student = teacher.distill(pile[::2] + late(pile[1::2]), size)
    assert student.score(late(texts), labels) > 0.9 and teacher.score(late(texts), labels) == 1
    student.export(tmp_path)  # Refused unless it agrees, on a long text too.


@pytest.mark.parametrize("size", ["small", "tiny"])
def test_classes_that_the_texts_lack_are_learned_and_named(models, size):
    teacher = FewShotClassifier(**models).fit(*tiny.corpus(2))
    pile = [f"{text} topic is about card" for text in tiny.corpus(300, ["animal"], seed=2)[0]]
    with pytest.warns(Notice) as notices:
        student = teacher.distill(pile, size)
    assert any("'weather' to check" in str(notice.message) for notice in notices)
    new = [f"{text} about card" for text in NEW]
    assert student.score(new, TRUTH) > 0.85


def test_the_worst_class_shows_through_a_high_agreement():
    teacher, student = (np.eye(3)[np.repeat([0, 1], sizes)] for sizes in ([96, 4], [99, 1]))
    report = agreement(student, teacher, DecisionRule(), ["common", "rare", "absent"])
    assert report["agreement"] == 0.97 and report["class_agreement"][2]["agreement"] is None
    assert report["worst_class"] == {"label": "rare", "checked": 4, "agreement": 0.25}


@given(st.integers(0, 99), st.floats(0.55, 0.95))
def test_a_timid_student_routes_as_many_as_its_teacher_and_a_poor_one_far_fewer(seed, least):
    scores, noise = np.random.default_rng(seed).normal(0, 3, (2, 400, 2))
    teacher = softmax(scores, axis=1)

    def coverage(student):
        pairs = np.array(matching_thresholds(student, teacher, DecisionRule()))
        assert (np.diff(pairs, axis=0) >= 0).all()
        return np.mean(student.max(axis=1) >= np.interp(least, *pairs.T))

    wanted = np.mean(teacher.max(axis=1) >= least)
    assert coverage(softmax(scores / 3, axis=1)) == pytest.approx(wanted, abs=0.04)
    assert coverage(softmax(noise, axis=1)) < 0.05


def test_a_tiny_student_runs_no_transformer_and_keeps_tags(models, monkeypatch):
    teacher = FewShotClassifier(**models).fit(*tiny.tagged(40))
    student, (texts, tags) = teacher.distill(tiny.tagged(300, 2)[0], "tiny"), tiny.tagged(30, 1)
    monkeypatch.delattr(Transformer, "all_states")
    assert student.score([*texts, "cat " * 60], [*tags, ["animal"]]) > 0.85


@pytest.mark.slow
def test_fine_tuning_learns_word_order_which_a_head_cannot(models, monkeypatch, tmp_path):
    """The tiny encoder is all but blind to order, and this teacher reads pairs of words."""
    rng, words = np.random.default_rng(0), ["red", "green", "blue", "tin", "rain", "golf"]

    def texts(count):
        ends = [" ".join(rng.choice(words, 4)) for _ in range(count)]
        return [f"{['cat dog', 'dog cat'][row % 2]} {end}" for row, end in enumerate(ends)]

    teacher = FewShotClassifier(**models).fit(texts(60), ["first", "second"] * 30)
    pile, new, truth = texts(500), texts(60), ["first", "second"] * 30
    monkeypatch.setattr(distill, "_TOLERATED", 1)
    frozen = teacher.distill(pile)
    monkeypatch.setattr(distill, "_TOLERATED", -1)
    monkeypatch.setattr(distill, "_LEARNING_RATE", 3e-3)
    monkeypatch.setattr(distill, "_EPOCHS", 10)
    tuned = teacher.distill(pile)
    assert tuned.report_["fine_tuned"] and not frozen.report_["fine_tuned"]
    assert tuned.score(new, truth) > 0.95 > frozen.score(new, truth)
    tuned.save(tmp_path)
    for copy in (load(tmp_path), pickle.loads(pickle.dumps(tuned))):
        np.testing.assert_allclose(copy.predict_proba(new), tuned.predict_proba(new), atol=1e-6)
    assert teacher.score(new, truth) == 1


@pytest.mark.slow
def test_a_pruned_student_is_kept_only_if_it_does_as_well(teacher, monkeypatch, tmp_path):
    monkeypatch.setattr(distill, "_NEURONS", 16)
    monkeypatch.setattr(distill, "_FEWEST_TO_COMPARE", 10)
    monkeypatch.setattr(distill, "_TOLERATED", 1)
    student = teacher.distill(PILE)
    assert student.report_["pruned"] and student.report_["agreement"] > 0.9
    student.save(tmp_path / "saved")
    student.export(tmp_path / "exported")
    for copy in (load(tmp_path / "saved"), Classifier(tmp_path / "exported")):
        np.testing.assert_allclose(copy.predict_proba(NEW), student.predict_proba(NEW), atol=1e-4)
    monkeypatch.setattr(distill, "_LEARNING_RATE", 10.0)  # Ruins it.
    assert not teacher.distill(PILE).report_["pruned"]


def test_pruning_finds_the_neurons_that_matter(teacher):
    source = distill.SmallSource.untaught(distill.Arguments(sentence_model=teacher.sentence_model))
    rng, layers = np.random.default_rng(0), layer_weights(source.model.network)
    for name in (name for name in layers if "up.kernel" in name or "down.kernel" in name):
        layers[name] = rng.normal(0, 0.3, layers[name].shape).astype(np.float32)
        if "down" in name:
            layers[name][rng.permutation(tiny.INTERMEDIATE)[12:]] = 0
    whole = dataclasses.replace(source, learned=layers)
    tokens = [windows[0] for windows in source.windows(PILE)]
    pruned = dataclasses.replace(source, learned=pruned_layers(whole.model.network, tokens, 16))
    frozen, wanted, given = (x.read_examples(NEW).features for x in (source, whole, pruned))
    assert np.abs(given - wanted).max() < 0.05 * np.abs(frozen - wanted).max()


@given(st.integers(0, 99))
def test_each_pick_of_a_sparse_regression_is_the_best_that_is_left(seed):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(1, 1, (40, 5)) @ rng.normal(size=(5, 5)), rng.uniform(0.1, 2, 40)
    y = x @ rng.normal(size=(5, 2)) + rng.normal(size=(40, 2))
    alpha = 0.01 * weights.sum() * np.cov(x.T, aweights=weights, ddof=0).diagonal().mean()

    def cost(columns):
        ridge = Ridge(alpha).fit(x[:, columns], y, weights)
        errors = weights @ (ridge.predict(x[:, columns]) - y) ** 2
        return errors.sum() + alpha * np.sum(ridge.coef_**2)

    kept, (kernel, bias) = sparse_regression(x, y, weights, 2)
    assert kept[1] == min({*range(5)} - {kept[0]}, key=lambda column: cost([kept[0], column]))
    expected = Ridge(alpha).fit(x[:, kept], y, weights).predict(x[:, kept])
    np.testing.assert_allclose(x[:, kept] @ kernel + bias, expected, atol=1e-6)


@pytest.mark.parametrize("are_tags", [False, True])
def test_the_head_is_logistic_regression(are_tags):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 4)).astype(np.float32), rng.integers(3, size=200)
    soft_labels = SoftLabels([], np.eye(3)[y], np.ones(200), are_tags)
    weights, _ = fit_head([x[:, :1], x[:, 1:]], [2, 2], soft_labels)
    counts = np.maximum(200 / 3 / np.bincount(y)[y], 1)
    theirs = LogisticRegression(C=0.5, tol=1e-8).fit(x, y == 0 if are_tags else y, counts)
    np.testing.assert_allclose(weights[:, 0], theirs.coef_[0], atol=5e-3)


def test_an_epoch_has_each_text_once_in_a_shape_that_holds_it():
    lengths = np.random.default_rng(0).integers(2, 600, 300)
    batches = list(_epoch(lengths, np.random.default_rng(0)))
    assert sorted(row for rows, _ in batches for row in rows) == list(range(300))
    for rows, shape in batches:
        assert (np.array([lengths[rows].sum(), len(rows), lengths[rows].max()]) <= shape).all()


def test_what_cannot_be_distilled_is_refused(teacher, models):
    texts, labels = tiny.corpus(3)
    pairs = list(zip(texts, texts, strict=True))
    for refusing, pile, size, message in [
        (teacher, PILE, "huge", "size must be"),
        (teacher, ["cat"] * 50 + [" "], "tiny", "It got 1"),
        (teacher, pairs, "tiny", "single texts"),
        (FewShotClassifier(**models).fit(pairs, labels), pairs, "tiny", "not of pairs"),
    ]:
        with pytest.raises(InputError, match=message):
            refusing.distill(pile, size)


def test_the_command(teacher, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    teacher.save("teacher")
    (tmp_path / "pile.txt").write_text("\n".join(PILE))
    flags = ["distill", "--classifier=teacher", "--input=pile.txt", "--size=tiny"]
    assert main([*flags, "--output=teacher"]) == 1
    assert main([*flags, "--output=student", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == load("student").report_
    assert main([*flags, "--output=student"]) == 0
    assert "Its worst class is" in capsys.readouterr().out
