import concurrent.futures
import os
import pickle
import signal
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from metaprompter_jax import FewShotClassifier, InputError, Notice
from metaprompter_jax.data.episodes import Sampler
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.features.tasks import TaskBuilder
from metaprompter_jax.methods.maml import predict_tasks
from metaprompter_jax.settings.meta_training import Sampling
from metaprompter_jax.text.labels import LabelPieces
from metaprompter_jax.training.adaptation import _support_task
from metaprompter_jax.training.pools import build_preset, load_pool
from tests import tiny

TOPICS = ("sport", "animal", "fruit")
TEXTS, LABELS = tiny.corpus(4, TOPICS)
NEW, TRUTH = tiny.corpus(4, TOPICS, seed=1)


@pytest.fixture(scope="module", params=["auto", "repverb", "metaprompter"])
def fitted(request, models):
    arguments = models if request.param == "auto" else {"model": models["model"]}
    return FewShotClassifier(method=request.param, **arguments).fit(TEXTS, LABELS)


def test_it_classifies_in_sorted_class_order(fitted):
    assert fitted.classes_.tolist() == ["animal", "fruit", "sport"]
    probabilities = fitted.predict_proba(NEW)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert fitted.predict(NEW).tolist() == fitted.classes_[probabilities.argmax(axis=1)].tolist()
    assert fitted.score(NEW, TRUTH) > 0.8


def test_a_prediction_does_not_depend_on_the_other_queries(fitted):
    alone = fitted.predict_proba(NEW[:1])[0]
    np.testing.assert_allclose(fitted.predict_proba(NEW * 4)[0], alone, atol=1e-5)
    with pytest.warns(Notice, match="2 texts were cut"):
        beside = fitted.predict_proba(["rain " * 5000, NEW[0], "tin " * 999])[1]
    np.testing.assert_allclose(beside, alone, atol=1e-5)


def test_fit_and_predict_do_what_meta_test_does(pool_folder, backbone):
    saved, examples = load_pool(pool_folder), Examples(*tiny.corpus())
    episode = Sampler(examples, Sampling(ways=3, shots=2, queries=2))[0]
    preset = build_preset(backbone, saved.recipe)
    task = TaskBuilder(backbone.tokenizer, preset, examples)([episode])
    scores = predict_tasks(preset.learner, saved.pool, backbone.encoder, task)
    expected = softmax(np.asarray(scores), axis=-1)
    texts, labels = np.array(examples.texts), np.array(examples.labels)
    support, query = episode.support.ravel(), episode.query.ravel()
    classifier = FewShotClassifier(method="metaprompter", pool=pool_folder)
    classifier.fit(texts[support], labels[support])
    in_order = expected[0][:, np.argsort(episode.classes)]
    np.testing.assert_allclose(classifier.predict_proba(texts[query]), in_order, atol=1e-4)


def test_refitting_gives_the_same_result(fitted):
    again = (
        clone(fitted).fit(NEW, TRUTH).fit(pd.Series(TEXTS, index=range(5, 17)), np.array(LABELS))
    )
    np.testing.assert_allclose(again.predict_proba(NEW), fitted.predict_proba(NEW), atol=1e-6)


def test_uneven_classes(fitted):
    texts, labels = tiny.corpus(200, ["metal"])
    classifier = clone(fitted).fit([*texts, "cat dog horse cat dog horse"], [*labels, "animal"])
    assert classifier.score(*tiny.corpus(6, ["metal", "animal"], seed=2)) > 0.9


@pytest.mark.parametrize("codes", [(10, 3, 7), ("A17", "B2", "007")])
def test_codes_are_kept_and_their_names_go_unused(model, codes):
    names = dict(zip(TOPICS, codes, strict=True))
    with pytest.warns(Notice, match="codes"):
        classifier = FewShotClassifier(method="metaprompter", model=model)
        classifier.fit(TEXTS, [names[label] for label in LABELS])
    assert classifier.classes_.tolist() == sorted(codes)
    assert classifier.score(NEW, [names[label] for label in TRUTH]) > 0.9


def test_spellings_stay_apart_with_a_warning(models):
    with pytest.warns(Notice, match="differ only in case"):
        classifier = FewShotClassifier(**models).fit(TEXTS, ["Billing", "billing ", "billing"] * 4)
    assert classifier.classes_.tolist() == ["Billing", "billing", "billing "]


def test_pairs(fitted):
    classifier = clone(fitted).fit([("tin", text) for text in TEXTS], LABELS)
    assert classifier.score(np.array([("tin", text) for text in NEW]), TRUTH) > 0.8
    with pytest.raises(InputError, match="takes pairs"):
        classifier.predict(NEW)


def test_it_abstains_only_when_asked(fitted):
    confidence = fitted.predict_proba(NEW).max(axis=1)
    threshold = np.median(confidence)
    expected = np.where(confidence < threshold, "?", fitted.predict(NEW))
    assert fitted.predict(NEW, min_confidence=threshold, unknown="?").tolist() == expected.tolist()


def test_one_string_and_no_strings(fitted):
    with pytest.raises(InputError, match="not one string"):
        fitted.predict("one string")
    assert (fitted.predict([]).shape, fitted.predict_proba([]).shape) == ((0,), (0, 3))
    with pytest.raises(NotFittedError):
        clone(fitted).predict(NEW)


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        (["a", "b"], ["x", "x"], "two classes"),
        ([], [], "two classes"),
        (["a", "b"], ["x"], "2 texts but 1 labels"),
        (["a", " "], ["x", "y"], r"texts\[1\] has an empty text"),
        (pd.Series(["a", None]), ["x", "y"], r"texts\[1\] is"),
        (["a", "b"], pd.Series([1, None]), r"labels\[1\] is nan"),
        (["a", "b"], ["x", 1], "only strings or only numbers"),
        (["a", ("b", "c")], ["x", "y"], "single texts or pairs"),
        ([("a", "x"), ("b", "y")], ["x", "y"], "holds the labels"),
        (["a"] * 10_001, range(10_001), "limit of 10,000"),
        (["a"] * 100_002, [0, 1] * 50_001, "limit of 100,000"),
    ],
    ids=range(11),
)
def test_bad_training_data_is_named(model, texts, labels, message):
    with pytest.raises(InputError, match=message):
        FewShotClassifier(model=model).fit(texts, labels)


@pytest.mark.parametrize(
    "arguments",
    [
        {"method": "nearest"},
        {"language": "latin"},
        {"sentence_model": "any", "method": "repverb"},
        {"similarity": "spearman"},
        {"similarity": "spearman", "method": "repverb"},
        {"similarity": "auto", "method": "similarity"},
        {"pool": "folder", "method": "similarity"},
        {"max_length": 0},
        {"label_words": {"plant": ["tree"]}},
        {"pool": "folder", "method": "repverb"},
        {"label_words": {"sport": ["golf"]}, "method": "repverb"},
    ],
)
def test_an_argument_that_cannot_be_used_is_refused(model, arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        FewShotClassifier(model=model, **arguments).fit(TEXTS, LABELS)


def test_grid_search_works_and_prints_nothing(models, capfd):
    search = GridSearchCV(
        FewShotClassifier(**models), {"max_length": [6, 9]}, cv=2, error_score="raise"
    )
    assert search.fit(TEXTS, LABELS).best_score_ > 0.8
    assert capfd.readouterr() == ("", "")


def test_threads_and_pickles_give_the_serial_result(fitted):
    expected = fitted.predict_proba(NEW)
    data = pickle.dumps(fitted)
    assert len(data) < 50_000  # The tiny model's weights alone are over 80,000 bytes.
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        for result in threads.map(pickle.loads(data).predict_proba, [NEW] * 8):
            np.testing.assert_allclose(result, expected, atol=1e-6)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_use_after_a_fork_is_an_error(fitted):
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if child == 0:
        try:
            signal.alarm(20)
            fitted.predict(NEW)
        except RuntimeError as error:
            os._exit(7 if "forked" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


@pytest.mark.parametrize(("most", "sizes"), [(2, [1, 1]), (4, [2, 1, 1]), (99, [6, 1, 2])])
def test_where_memory_is_short_classes_take_turns_in_adapting(most, sizes):
    preset = SimpleNamespace(
        most_texts=lambda _: most, batches=lambda groups, rows: [np.array(groups)]
    )
    class_ids = np.array([0] * 6 + [1, 2, 2])
    pieces = LabelPieces(np.arange(3)[:, None], np.ones((3, 1)))
    task = _support_task(preset, list(range(9)), class_ids, pieces)
    assert task.support.targets.sum(0).tolist() == sizes
    named = task.label_pieces.ids[task.support.targets.argmax(1), 0]
    assert named.tolist() == class_ids[task.support.batch].tolist()
