import itertools
import shutil

import jax
import numpy as np
import pytest

from metaprompter_jax import FewShotClassifier, InputError, Notice, load
from metaprompter_jax.auto.hyperparameters import Hyperparameters
from metaprompter_jax.auto.repeats import repeat_groups
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.features import forward
from tests import tiny

TEXTS, LABELS = tiny.corpus(6, ("sport", "animal", "fruit"))
NEW, TRUTH = tiny.corpus(4, ("sport", "animal", "fruit"), seed=1)


@pytest.fixture(scope="module", params=["plain", "pool"])
def arguments(request, models):
    return models | (
        {"pool": str(request.getfixturevalue("pool_folder"))} if request.param == "pool" else {}
    )


@pytest.fixture
def encoded(monkeypatch):
    """Every sequence of ids that a model is run on."""
    seen, pack = [], forward.pack

    def spy(texts, *rest):
        seen.extend(text.ids.tolist() for text in texts)
        return pack(texts, *rest)

    monkeypatch.setattr(forward, "pack", spy)
    return seen


@pytest.fixture
def with_the_mask(monkeypatch):
    hparams = Hyperparameters(prices={"sentence+mask": [-99, 0]})
    monkeypatch.setattr(Hyperparameters, "shipped", lambda preset: hparams)


def test_the_report_finds_a_planted_mistake(arguments):
    report = FewShotClassifier(**arguments).fit(TEXTS, ["fruit", *LABELS[1:]]).report_
    assert report["estimated_accuracy"] == pytest.approx(1 - 1 / report["checked"])
    assert report["checked"] == len(set(repeat_groups(Examples(TEXTS, ["fruit", *LABELS[1:]]))))
    assert report["confused"] == [{"label": "fruit", "taken_for": "sport", "texts": 1}]
    [suspect] = report["mislabelled"]
    assert (suspect["index"], suspect["text"], suspect["looks_like"]) == (0, TEXTS[0], "sport")
    assert ("prompt pool" in [view["view"] for view in report["views"]]) == ("pool" in arguments)


def test_random_labels_get_no_flattering_estimate(arguments):
    texts, labels = tiny.corpus(30, ("sport", "animal"))
    fitted = FewShotClassifier(**arguments).fit(texts, np.random.default_rng(0).permutation(labels))
    assert fitted.report_["estimated_accuracy"] < 0.7
    assert fitted.predict_proba(NEW).max(axis=1).mean() < 0.7


def test_a_fit_that_is_no_better_than_guessing_says_so(models):
    with pytest.warns(Notice, match="no better than always naming"):
        FewShotClassifier(**models).fit(TEXTS * 2, ["A1"] * 18 + ["A2"] * 18)


def test_a_class_is_added_to_a_saved_classifier_without_the_old_texts(arguments, encoded, tmp_path):
    FewShotClassifier(**arguments).fit(TEXTS[:12], LABELS[:12]).save(tmp_path)
    grown = FewShotClassifier.load(tmp_path)
    encoded.clear()
    grown.partial_fit(TEXTS[12:], LABELS[12:])
    old = {tiny.VOCABULARY.index(word) for text in TEXTS[:12] for word in text.split()}
    assert encoded and not old & {token for ids in encoded for token in ids}
    assert grown.score(NEW, TRUTH) == 1
    if "pool" not in arguments:
        whole = FewShotClassifier(**arguments).fit(TEXTS, LABELS)
        np.testing.assert_allclose(grown.predict_proba(NEW), whole.predict_proba(NEW), atol=1e-4)
    with pytest.raises(InputError, match="only strings or only numbers"):
        grown.partial_fit(["cat"], [1])


def test_a_folder_with_its_models_works_anywhere(models, pool_folder, tmp_path):
    copies = {
        name: shutil.copytree(path, tmp_path / "models" / name) for name, path in models.items()
    }
    fitted = [
        FewShotClassifier(pool=pool, **copies).fit(TEXTS, LABELS) for pool in (None, pool_folder)
    ]
    expected = [classifier.explain(NEW) for classifier in fitted]
    for index, classifier in enumerate(fitted):
        classifier.save(tmp_path / f"full{index}", include_models=True)
    fitted[0].save(tmp_path / "light")
    shutil.rmtree(tmp_path / "models")
    for index, classifier in enumerate(fitted):
        loaded = FewShotClassifier.load(
            shutil.move(tmp_path / f"full{index}", tmp_path / f"{index}")
        )
        assert loaded.report_ == classifier.report_
        np.testing.assert_allclose(
            *([row["confidence"] for row in x] for x in (loaded.explain(NEW), expected[index]))
        )
    assert FewShotClassifier.load(tmp_path / "light", **models).score(NEW, TRUTH) == 1


def test_a_model_that_does_not_pay_is_tried_on_a_sample_and_never_run_again(
    models, encoded, monkeypatch
):
    monkeypatch.setattr("metaprompter_jax.auto.selection._TRIAL", 24)
    texts, labels = tiny.corpus(60, ("sport", "animal", "fruit"))
    fitted = FewShotClassifier(**models).fit(texts, labels)
    assert not fitted.report_["model_is_used"]
    assert [row["words"] for row in fitted.explain(NEW)] == [[]] * len(NEW)
    assert sum(tiny.VOCABULARY.index("[MASK]") in ids for ids in encoded) == 24


@pytest.mark.filterwarnings("ignore:.*cut to")
@pytest.mark.usefixtures("with_the_mask")
def test_the_sentence_encoder_reads_on_where_the_mask_stops(models, encoded, monkeypatch, tmp_path):
    monkeypatch.setattr("metaprompter_jax.auto.sources.mask.MAX_LENGTH", 4)
    FewShotClassifier(**models).fit(TEXTS, LABELS).save(tmp_path)
    encoded.clear()
    FewShotClassifier.load(tmp_path).predict(["cat " * 12])
    assert [ids.count(tiny.VOCABULARY.index("cat")) for ids in encoded] == [12, 4]


@pytest.mark.usefixtures("with_the_mask")
def test_explain_gives_the_nearest_examples_and_the_heads_top_words(models, backbone, monkeypatch):
    monkeypatch.setattr("metaprompter_jax.auto.classifier._DECIDING", 0.01)
    fitted = FewShotClassifier(template="{text} is {mask}", **models).fit(TEXTS, LABELS)
    [explanation] = fitted.explain(TEXTS[7:8])
    assert explanation["nearest"][0] == {
        "text": TEXTS[7],
        "label": "animal",
        "similarity": pytest.approx(1),
    }
    assert explanation["confidence"] == pytest.approx(
        fitted.predict_proba(TEXTS[7:8]).max(), abs=1e-6
    )
    h = forward.mask_features(backbone.encoder, [backbone.tokenizer.cloze(f"{TEXTS[7]} is", "")])
    ranked = [tiny.VOCABULARY[i] for i in np.argsort(-backbone.encoder.word_logits(h)[0])]
    assert explanation["words"] == [word for word in ranked if word.isalpha()][:5]
    monkeypatch.setattr("metaprompter_jax.auto.classifier._DECIDING", 1)
    assert fitted.explain(TEXTS[7:8])[0]["words"] == []
    assert fitted.explain([]) == []


@pytest.mark.real_models
def test_zero_shot_on_real_models():
    classifier = FewShotClassifier.from_labels(
        [2, 1], label_words={1: ["cooking"], 2: ["football"]},
        sentence_model="sentence-transformers/all-MiniLM-L6-v2",
    )  # fmt: skip
    assert classifier.predict(["He scored twice", "Fry the onions"]).tolist() == [2, 1]


def test_what_needs_auto_or_names_says_so(models):
    with pytest.raises(InputError, match="codes"):
        FewShotClassifier.from_labels(["A1", "A2"], **models)
    other = FewShotClassifier(method="repverb", model=models["model"]).fit(TEXTS, LABELS)
    for call in (lambda: other.explain(NEW), lambda: other.partial_fit(NEW, TRUTH)):
        with pytest.raises(InputError, match="needs method='auto'"):
            call()


def distinct_texts(count, most_words):
    rng, words = np.random.default_rng(0), " ".join(TEXTS).split()
    return [" ".join(rng.choice(words, most_words - row % most_words)) for row in range(count)]


@pytest.mark.filterwarnings("ignore:.*cut to")
@pytest.mark.slow
def test_after_warm_up_no_text_or_batch_compiles(models, with_the_mask, caplog):
    fitted = FewShotClassifier(**models).fit(TEXTS, LABELS).warm_up()
    with jax.log_compiles():
        for words in range(70):
            fitted.predict(["cat " * words])
        for count, words in itertools.product((2, 3, 7, 20, 150), (1, 9, 20, 45, 200)):
            fitted.predict(distinct_texts(count, words))
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x)(1)
    assert "Compiling" in caplog.text


@pytest.mark.parametrize("method", ["similarity", "metaprompter"])
@pytest.mark.slow
def test_warm_up_covers_the_batches_of_other_methods(model, method, caplog):
    fitted = FewShotClassifier(method=method, model=model, max_length=8).fit(TEXTS, LABELS)
    fitted.warm_up()
    with jax.log_compiles():
        for count in (1, 3, 20, 150):
            fitted.predict(distinct_texts(count, 6))
    assert "Compiling" not in caplog.text


@pytest.mark.real_models
def test_the_multilingual_models_carry_english_examples_to_other_languages():
    english = {
        "food": ["The soup was too salty", "We baked fresh bread", "I ordered a pizza"],
        "weather": ["It will rain tomorrow", "The wind is very cold", "A storm is coming"],
    }
    texts = [text for group in english.values() for text in group]
    classifier = FewShotClassifier(language="multilingual").fit(texts, np.repeat([*english], 3))
    new = ["Завтра будет снег", "这个蛋糕很好吃", "Heute scheint die Sonne", "Me gusta la paella"]
    assert classifier.predict(new).tolist() == ["weather", "food", "weather", "food"]
    assert "xlm-roberta" in classifier.report_["model"]


@pytest.mark.real_models
def test_the_fast_preset_takes_descriptions_and_needs_no_masked_model(tmp_path):
    described = {"Q1": "recipes, meals and baking", "Q2": "football matches and their players"}
    FewShotClassifier.from_labels(described, preset="fast", model="none").save(tmp_path, True)
    assert len(list(tmp_path.glob("classifier-model-*"))) == 1
    loaded = load(tmp_path)
    assert loaded.predict(["He scored twice", "Fry the onions"]).tolist() == ["Q2", "Q1"]
    assert "MiniLM" in loaded.report_["sentence_model"] and loaded.report_["model"] is None


@pytest.mark.parametrize(
    "arguments",
    [
        {"model": "none", "method": "repverb"},
        {"model": "none", "template": "{text} {mask}"},
        {"preset": "fast", "method": "warp"},
        {"preset": "paper"},
        {"clean": "yes"},
    ],
)
def test_what_cannot_go_with_the_other_arguments_is_refused(arguments):
    with pytest.raises(InputError, match=r"none|preset|clean"):
        FewShotClassifier(**arguments).fit(TEXTS, LABELS)


def test_a_quoted_reply_has_no_say_unless_cleaning_is_off(models, tmp_path):
    replies = [f"{text}\n\nOn 3 May, Ann wrote:\n> {'apple pear ' * 9}" for text in NEW]
    assert FewShotClassifier(clean=False, **models).fit(TEXTS, LABELS).score(replies, TRUTH) < 0.7
    FewShotClassifier(**models).fit(TEXTS, LABELS).save(tmp_path)
    assert load(tmp_path).explain(replies) == load(tmp_path).explain(NEW)


def test_a_sentence_encoders_prompt_is_kept_through_a_save(models, tmp_path):
    folder = tiny.write_sentence_model(tmp_path / "prompted")
    declared = folder / "config_sentence_transformers.json"
    declared.write_text('{"prompts": {"query": "topic : "}, "default_prompt_name": "query"}')
    fitted = FewShotClassifier(model="none", sentence_model=folder).fit(TEXTS, LABELS)
    fitted.save(tmp_path / "full", include_models=True)
    fitted.save(tmp_path / "light")
    declared.unlink()
    assert load(tmp_path / "full").explain(NEW) == fitted.explain(NEW)
    with pytest.raises(InputError, match="but had 'topic : '"):
        load(tmp_path / "light")


@pytest.mark.real_models
def test_a_first_example_does_not_hand_its_class_to_one_that_has_none():
    described = {
        "Q1": "payments, invoices and refunds",
        "Q2": "late or lost parcels",
        "Q3": "login",
    }
    fitted = FewShotClassifier.from_labels(described, preset="fast", model="none")
    new = ["Refund my payment", "When will it ship?", "I cannot log in"]
    vague = ["I was charged twice", "When will it ship?", "where is the package"]
    before = fitted.predict_proba(vague)[:, 2]
    fitted.partial_fit(["Please send the invoice", "My parcel is late"], ["Q1", "Q2"])
    assert (fitted.predict_proba(vague)[:, 2] < before).all()
    assert fitted.predict(new).tolist() == ["Q1", "Q2", "Q3"]
