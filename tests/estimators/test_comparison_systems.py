"""PET, P-tuning, AutoPrompt, in-context prediction and fine-tuning, as a user meets them."""

import functools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from metaprompter_jax import FewShotClassifier, InputError, Notice, WordInContextClassifier, load
from metaprompter_jax.cli.main import main
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")

TOPICS = ("animal", "fruit", "sport")
TEXTS, LABELS = tiny.corpus(8, TOPICS)
NEW, TRUTH = tiny.corpus(8, TOPICS, seed=1)
ROWS, SENSES = tiny.word_rows()
METHODS = ["pet", "p_tuning", "autoprompt", "in_context", "finetune"]


@pytest.fixture(scope="module")
def fit(model):
    return functools.cache(
        lambda x: FewShotClassifier(method=x, model=str(model)).fit(TEXTS, LABELS)
    )


@pytest.mark.parametrize("method", ["pet", "p_tuning", "autoprompt", "finetune"])
def test_the_defaults_learn_the_tiny_corpus(fit, method):
    # AutoPrompt trains no weight, and this model's are random.
    assert fit(method).score(NEW, TRUTH) > (0.6 if method == "autoprompt" else 0.9)


def test_autoprompt_finds_words_for_the_classes_that_have_none(model, tmp_path, capsys):
    tiny.write_csv(tmp_path / "train.csv", TEXTS, LABELS)
    flags = [f"--train={tmp_path / 'train.csv'}", f"--output={tmp_path / 'out'}", "--steps=0"]
    given = '--label_words={"fruit": ["pear"]}'
    main(["fit", "--method=autoprompt", f"--model={model}", given, *flags])
    animal, fruit, sport = load(tmp_path / "out").report_["label_words"]
    assert fruit == ["pear"] and len({*animal, *sport} - {"pear"}) == 6
    assert " ".join(animal) in capsys.readouterr().out


@pytest.mark.parametrize(
    ("given", "notice"),
    [
        ({"method": "in_context"}, "room for 1 of the 24 examples. It sees none of '.+', '.+'\\."),
        (
            {"method": "pet", "steps": 0, "ensemble_size": 1, "template": ["{text} {mask}"] * 3},
            "the last 2 of the templates",
        ),
    ],
)
def test_what_goes_unused_is_said(given, notice, model):
    with pytest.warns(Notice, match=notice):
        FewShotClassifier(model=model, **given).fit([f"{x} {x} {x}" for x in TEXTS], LABELS)


def test_a_batch_is_no_larger_than_the_examples(model):
    classifier = FewShotClassifier(method="finetune", model=model, steps=0, batch_size=1000)
    assert classifier.fit(TEXTS, LABELS).report_["batch_size"] == 24


def test_gpt2_learns_from_its_context():
    texts = ["Paris", "Berlin", "Madrid", "Tokyo", "banana", "apple", "mango", "cherry"]
    labels = ["it_is_a_city"] * 4 + ["it_is_a_fruit"] * 4
    classifier = FewShotClassifier(method="in_context").fit(texts, labels)
    assert classifier.predict(["London", "peach"]).tolist() == ["it_is_a_city", "it_is_a_fruit"]
    assert classifier.report_["examples_shown"] == 8
    assert len(pickle.dumps(classifier)) < 10_000


@pytest.mark.parametrize("method", METHODS)
def test_it_survives_saving_pickling_and_cloning(fit, method, tmp_path):
    expected = (fitted := fit(method)).predict_proba(NEW)
    np.testing.assert_allclose(expected.sum(axis=1), 1)
    fitted.save(tmp_path)
    for copy in (
        load(tmp_path),
        pickle.loads(pickle.dumps(fitted)),
        clone(fitted).fit(TEXTS, LABELS),
    ):
        np.testing.assert_allclose(copy.predict_proba(NEW), expected, atol=1e-6)
        assert (copy.get_params(), copy.report_) == (fitted.get_params(), fitted.report_)
    reseeded = clone(fitted).set_params(seed=1).fit(TEXTS, LABELS)
    assert not np.array_equal(reseeded.predict_proba(NEW), expected)


@pytest.mark.parametrize("method", METHODS)
def test_a_row_does_not_depend_on_the_others(fit, method):
    with pytest.warns(Notice, match="1 text was cut"):
        together = fit(method).predict_proba(["cat " * 500, *NEW])
    np.testing.assert_allclose(together[1:2], fit(method).predict_proba(NEW[:1]), atol=1e-5)
    assert fit(method).predict_proba([]).shape == (0, 3)


@pytest.mark.parametrize("method", METHODS)
def test_what_needs_auto_refuses_it_by_name(fit, method, tmp_path):
    fitted = fit(method)
    for action in (
        lambda: fitted.export(tmp_path / "out"),
        lambda: fitted.distill(NEW),
        lambda: fitted.partial_fit(NEW, TRUTH),
    ):
        with pytest.raises(InputError, match=f"'{method}'"):
            action()
    with pytest.raises(InputError, match="takes single texts"):
        fitted.predict([("cat", "dog")])


@pytest.mark.parametrize("method", METHODS)
def test_pairs_with_numbers_for_labels(model, method):
    pairs, labels = [("card", text) for text in TEXTS[:16]], [-1] * 8 + [1] * 8
    short = {} if method == "in_context" else {"steps": 0}
    fitted = FewShotClassifier(method=method, model=model, **short).fit(pairs, labels)
    first, second = fitted.predict_proba([pairs[0], pairs[-1]])
    assert fitted.takes_pairs_ and first[0] != second[0] and first[0] != 0.5


def test_pet_teaches_one_classifier_on_unlabelled_texts(model, tmp_path):
    train = tiny.write_csv(tmp_path / "train.csv", TEXTS, LABELS)
    (tmp_path / "pile.txt").write_text("\n".join(tiny.corpus(70, TOPICS, seed=2)[0]))
    flags = [f"--train={train}", f"--unlabelled={tmp_path}/pile.txt", f"--output={tmp_path}/out"]
    budget = ["--batch_size=6", "--ensemble_size=2", "--distill_steps=30", "--learning_rate=5e-3"]
    assert main(["fit", "--method=pet", f"--model={model}", *flags, *budget]) == 0
    taught = load(tmp_path / "out")
    assert taught.score(NEW, TRUTH) > 0.8
    assert (taught.report_["taught"], len(taught.report_["accuracy_before_tuning"])) == (204, 2)
    assert "members" not in json.loads((tmp_path / "out/classifier.json").read_text())["recipe"]


@pytest.mark.parametrize("method", METHODS)
def test_word_in_context_from_the_command(model, method, tmp_path, capsys):
    pd.DataFrame(ROWS).assign(label=SENSES).to_csv(train := tmp_path / "train.csv")
    flags = [
        f"--method={method}",
        f"--model={model}",
        f"--train={train}",
        f"--output={tmp_path}/out",
    ]
    flags += {
        "pet": ["--steps=0", f"--unlabelled={train}", "--distill_steps=1", "--batch_size=4"],
        "p_tuning": ["--steps=2"],
        "finetune": ["--steps=60"],
    }.get(method, ["--steps=0"] * (method == "autoprompt"))
    assert main(["fit", "--task=wic", *flags]) == 0
    capsys.readouterr()
    assert main(["evaluate", f"--classifier={tmp_path}/out", f"--input={train}", "--json"]) == 0
    fitted = WordInContextClassifier.load(tmp_path / "out")
    accuracy = json.loads(capsys.readouterr().out)["accuracy"]
    assert accuracy == fitted.score(ROWS, SENSES) and (accuracy > 0.9 or method != "finetune")
    long = ROWS[0] | {"sentence1": "cat " * 500 + "card"}
    with pytest.warns(Notice, match="1 text was cut"):
        together = fitted.predict_proba([long, *ROWS])
    np.testing.assert_allclose(together[1:], fitted.predict_proba(ROWS), atol=1e-5)
    with pytest.raises(InputError, match=f"needs method='similarity', not '{method}'"):
        fitted.explain(ROWS)
    with pytest.raises(InputError, match="holds a WordInContextClassifier"):
        FewShotClassifier.load(tmp_path / "out")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "auto", "steps": 5}, "'auto' cannot use steps=5"),
        ({"method": "in_context", "batch_size": 2}, "cannot use batch_size"),
        ({"method": "in_context", "steps": 2}, "cannot use steps=2. It does take 'label_words'"),
        ({"method": "autoprompt", "learning_rate": 0.1}, "cannot use learning_rate"),
        ({"method": "p_tuning", "ensemble_size": 2}, "cannot use ensemble_size"),
        ({"method": "finetune", "template": "{text} {mask}"}, "cannot use template"),
        ({"method": "pet", "candidates": 2}, "cannot use candidates"),
        ({"method": "pet", "steps": -1}, "steps must be a whole number from 0"),
        ({"method": "pet", "batch_size": 2.5}, "batch_size must be a whole number from 1"),
        ({"method": "pet", "learning_rate": float("nan")}, "learning_rate must be"),
        ({"method": "pet", "distill_steps": 5}, "needs unlabelled texts"),
        ({"method": "pet", "template": ["{text} {mask}", "{text}"]}, "has no {mask}"),
        ({"method": "in_context", "template": "{mask}: {text}"}, "must end in words"),
        ({"method": "in_context", "label_words": {"fruit": ["sport"]}}, "cannot tell 'fruit'"),
        ({"method": "autoprompt", "label_words": {"animal": ["zebra"]}}, "unlike 'zebra'"),
        ({"method": "p_tuning", "template": ["{text} {mask}"]}, "Only method='pet'"),
        ({"method": "hatt"}, "'hatt' is a preset of meta-train.*'finetune'"),
        ({"method": "p-tuning"}, "'in_context', 'finetune', not"),
        ({"method": "finetune", "learning_rate": 1e30}, "Lower learning_rate"),
    ],
)
def test_bad_arguments_are_named(model, arguments, message):
    with pytest.raises(InputError, match=message):
        FewShotClassifier(model=model, **arguments).fit(TEXTS, LABELS)


def test_what_a_method_cannot_use_is_refused(model):
    with pytest.raises(InputError, match="need method='auto' or 'pet', not 'finetune'"):
        FewShotClassifier(method="finetune", model=model).fit(TEXTS, LABELS, unlabelled=NEW)
    for arguments, pile, message in [
        ({"method": "p_tuning"}, ROWS, "need method='pet', not 'p_tuning'"),
        ({"method": "pet"}, ["a text"], r"unlabelled\[0\]"),
        ({"method": "pet", "similarity": "cosine"}, None, "cannot use similarity"),
        ({"steps": 3}, None, "'similarity' cannot use steps"),
        ({"method": "repverb"}, None, "method must be one of 'similarity', 'pet'"),
    ]:
        with pytest.raises(InputError, match=message):
            WordInContextClassifier(model=model, **arguments).fit(ROWS, SENSES, pile)
