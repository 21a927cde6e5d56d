"""What each source reads, and which of them a fit keeps."""

import csv
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from metaprompter_jax import FewShotClassifier, InputError, Notice, load
from metaprompter_jax.auto.classifier import as_training_set
from metaprompter_jax.auto.hyperparameters import Hyperparameters
from metaprompter_jax.auto.sources import SOURCES
from metaprompter_jax.auto.sources.lexical import LexicalSource
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.deploy.runtime import Classifier
from metaprompter_jax.models import hub, sentence_model
from tests import tiny

TEXTS, LABELS = tiny.corpus(8, ("sport", "animal", "fruit"))
NEW, TRUTH = tiny.corpus(4, ("sport", "animal", "fruit"), seed=1)
FILLER = "topic is about answer "


def test_the_lexical_cosines_are_tf_idfs_over_the_n_grams_of_several_texts():
    known = ["Win a PRIZE now, now!", "see you at noon", "ราคา ok?", "see a prize at noon, ราคา"]
    new = ["now see a prize!", "ราคา"]
    training_set = as_training_set(Examples(known, [0, 1, 1, 0]), [0, 1], None)
    source, _ = LexicalSource().learn(np.zeros((4, 0)), training_set)
    expected = 0
    for pad, options in (
        ("", {"token_pattern": r"\w+|[^\w\s]", "ngram_range": (1, 2)}),
        (" ", {"analyzer": "char", "ngram_range": (1, 4), "lowercase": False}),
    ):
        old, asked = ([pad + text + pad for text in texts] for texts in (known, new))
        # Any other n-gram counts only towards a text's length, as one that no example has.
        grams = TfidfVectorizer(**options).fit(old + asked).vocabulary_
        vectorizer = TfidfVectorizer(vocabulary=grams, sublinear_tf=True, **options).fit(old)
        is_shared = (vectorizer.transform(old).toarray() > 0).sum(axis=0) > 1
        vectorizer.idf_ = np.where(is_shared, vectorizer.idf_, 1 + np.log(1 + len(old)))
        ours, theirs = (vectorizer.transform(x).toarray()[:, is_shared] for x in (asked, old))
        expected += ours @ theirs.T / 2
    np.testing.assert_allclose(source.read(new).features + source.centre, expected, atol=1e-6)


def test_form_decides_where_the_models_cannot_see_it(models):
    texts, _ = tiny.corpus(12, ("sport", "animal"))
    mixed = [text.upper() if row % 2 else text for row, text in enumerate(texts)]
    fitted = FewShotClassifier(**models).fit(mixed, [0, 1] * 12)
    assert fitted.predict(["golf polo chess", "GOLF POLO CHESS"]).tolist() == [0, 1]


def test_the_first_words_decide_where_every_text_has_the_same_words(blind, monkeypatch, tmp_path):
    monkeypatch.delitem(SOURCES, "lexical")
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.permutation(["cat", "red", "tin", "golf", "snow"])) for _ in range(90)]
    firsts = [text.split()[0] for text in texts]
    fitted = FewShotClassifier(model="none", sentence_model=blind).fit(texts[:60], firsts[:60])
    assert fitted.score(texts[60:], firsts[60:]) >= 0.9
    fitted.save(tmp_path / "saved")
    load(tmp_path / "saved").export(tmp_path / "export")
    exported = Classifier(tmp_path / "export").predict_proba(texts[60:])
    np.testing.assert_allclose(exported, fitted.predict_proba(texts[60:]), atol=1e-3)


def test_with_no_examples_both_encoders_read_the_names(models, blind):
    encoders = {"sentence_model": blind, "second_sentence_model": models["sentence_model"]}
    names = {topic: tiny.TOPICS[topic] for topic in set(LABELS)}
    fitted = FewShotClassifier.from_labels(names, model="none", **encoders)
    assert fitted.score(NEW, TRUTH) == 1
    # One example of a class cannot show that either encoder is needless.
    assert fitted.partial_fit(TEXTS[::8], LABELS[::8]).report_["second_sentence_model_is_used"]


@pytest.mark.parametrize("good", ["sentence_model", "second_sentence_model"])
def test_the_examples_choose_between_the_encoders(models, blind, good, monkeypatch, tmp_path):
    unbiased = Hyperparameters(prices={"sentence+second": [9, 0]})
    monkeypatch.setattr(Hyperparameters, "shipped", lambda preset: unbiased)
    monkeypatch.delitem(SOURCES, "lexical")
    encoders = {"sentence_model": blind, "second_sentence_model": blind}
    encoders[good] = models["sentence_model"]
    fitted = FewShotClassifier(model="none", **encoders).fit(TEXTS, LABELS)
    assert [role for role in encoders if fitted.report_[f"{role}_is_used"]] == [good]
    fitted.save(tmp_path, include_models=True)
    loaded = load(tmp_path)
    assert loaded.explain(NEW) == fitted.explain(NEW)
    assert [row["nearest"][0]["label"] for row in loaded.explain(NEW)] == TRUTH
    assert loaded.partial_fit(NEW, TRUTH).score(NEW, TRUTH) == 1


@pytest.mark.parametrize("pooled", [False, True])
def test_no_more_than_two_transformers_are_kept(models, pool_folder, pooled, monkeypatch):
    tempting = {f"sentence+second+{name}": [-99, 0] for name in ("mask", "pool")}
    monkeypatch.setattr(Hyperparameters, "shipped", lambda preset: Hyperparameters(prices=tempting))
    more = {
        "second_sentence_model": models["sentence_model"],
        "pool": pool_folder if pooled else None,
    }
    report = FewShotClassifier(**models, **more).fit(TEXTS, LABELS).report_
    assert sum(used for key, used in report.items() if key.endswith("is_used")) in (1, 2)


def test_a_model_that_is_out_of_reach_is_an_error_and_not_another_classifier(models, monkeypatch):
    def offline(name, load=sentence_model.load_sentence_model):
        if "e5" in name:
            raise hub.HubError("No network.")
        return load(models["sentence_model"])

    monkeypatch.setattr(sentence_model, "load_sentence_model", offline)
    with pytest.raises(InputError, match="No network"):
        FewShotClassifier(model="none").fit(TEXTS, LABELS)
    alone = FewShotClassifier(model="none", second_sentence_model="none").fit(TEXTS, LABELS)
    assert alone.score(NEW, TRUTH) == 1


@pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")
@pytest.mark.parametrize("examples_are_long", [False, True])
def test_a_request_at_the_end_of_a_long_text_is_read(models, examples_are_long, monkeypatch):
    monkeypatch.delitem(SOURCES, "lexical")
    texts, new = ([FILLER * 40 + f"{text} " * 8 for text in short] for short in (TEXTS, NEW))
    fitted = FewShotClassifier(**models | {"model": "none"})
    assert fitted.fit(texts if examples_are_long else TEXTS, LABELS).score(new, TRUTH) == 1
    fitted.set_params(max_length=40).fit(TEXTS, LABELS)
    assert fitted.score(new, TRUTH) == pytest.approx(1 / 3)


def test_a_length_past_the_models_own_is_read_in_windows(models):
    fitted = FewShotClassifier(max_length=2000, **models | {"model": "none"}).fit(TEXTS, LABELS)
    with pytest.warns(Notice, match="cut to 1984 tokens"):
        fitted.predict(["cat " * 2100])


@pytest.mark.real_models
def test_on_the_default_models_a_negation_is_understood():
    def read(name):
        text = (Path(__file__).parent / "cases/negation" / name).read_text()
        return list(zip(*list(csv.reader(text.splitlines()))[1:], strict=True))

    fitted, (texts, labels) = FewShotClassifier().fit(*read("train.csv")), read("test.csv")
    assert fitted.score(texts, labels) >= 0.75
    assert sentence_model.load_sentence_model("intfloat/e5-base-v2").prompt == "query: "
