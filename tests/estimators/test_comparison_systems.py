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
TRAINED = ["pet", "p_tuning", "autoprompt", "finetune"]
METHODS = [*TRAINED, "in_context"]


def word_rows(per_class, seed):
    """The first card is always among animals, so it means the same if the second one is too."""
    firsts, _ = tiny.corpus(2 * per_class, ("animal",), seed + 10)
    seconds, topics = tiny.corpus(per_class, ("animal", "metal"), seed)
    rows = [
        {"word": "card", "sentence1": f"card {first}", "sentence2": f"card {second}"}
        for first, second in zip(firsts, seconds, strict=True)
    ]
    return rows, ["same" if topic == "animal" else "different" for topic in topics]


ROWS, SENSES = word_rows(8, seed=0)
NEW_ROWS, NEW_SENSES = word_rows(32, seed=1)


@pytest.fixture(scope="module")
def fit(model):
    return functools.cache(
        lambda method: FewShotClassifier(method=method, model=str(model)).fit(TEXTS, LABELS)
    )


@pytest.fixture(scope="module")
def fit_word_rows(model, tmp_path_factory):
    """Gives the folder that the command saves for a method."""
    folder = tmp_path_factory.mktemp("wic")
    pd.DataFrame(ROWS).assign(label=SENSES).to_csv(train := folder / "train.csv")
    teaching = [f"--unlabelled={train}", "--ensemble_size=1", "--distill_steps=30"]

    @functools.cache
    def fit(method):
        flags = [f"--method={method}", f"--model={model}", f"--output={folder / method}"]
        flags += teaching if method == "pet" else []
        assert main(["fit", "--task=wic", f"--train={train}", *flags]) == 0
        return folder / method

    return fit


# AutoPrompt trains no weight, and this model's are random. Chance gives 1/3 and 1/2.
@pytest.mark.parametrize(("method", "floor"), list(zip(TRAINED, [0.9, 0.9, 0.6, 0.9], strict=True)))
@pytest.mark.slow
def test_the_defaults_learn_the_tiny_corpus(fit, method, floor):
    assert fit(method).score(NEW, TRUTH) > floor


@pytest.mark.parametrize(("method", "floor"), list(zip(TRAINED, [0.9, 0.9, 0.7, 0.9], strict=True)))
@pytest.mark.slow
def test_it_learns_word_in_context(fit_word_rows, method, floor):
    assert load(fit_word_rows(method)).score(NEW_ROWS, NEW_SENSES) > floor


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


@pytest.mark.real_models
def test_gpt2_learns_from_its_context():
    texts = ["Paris", "Berlin", "Madrid", "Tokyo", "banana", "apple", "mango", "cherry"]
    labels = ["it_is_a_city"] * 4 + ["it_is_a_fruit"] * 4
    classifier = FewShotClassifier(method="in_context").fit(texts, labels)
    assert classifier.predict(["London", "peach"]).tolist() == ["it_is_a_city", "it_is_a_fruit"]
    assert classifier.report_["examples_shown"] == 8
    assert len(pickle.dumps(classifier)) < 10_000


@pytest.mark.real_models
@pytest.mark.parametrize("names", [("A", "B"), ("B", "A")])
def test_gpt2_learns_labels_that_only_the_examples_explain(names):
    """A model with random weights reads nothing from its context, so this needs a real one."""
    cities = ["Paris", "Berlin", "Madrid", "Tokyo", "Rome", "Vienna", "Dublin", "Moscow"]
    numbers = ["12", "407", "95", "3", "681", "28", "750", "64"]
    classifier = FewShotClassifier(method="in_context").fit(cities + numbers, np.repeat(names, 8))
    new = ["London", "Oslo", "Athens", "Prague", "19", "532", "7", "86"]
    assert classifier.score(new, np.repeat(names, 4)) > 0.8


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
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
@pytest.mark.slow
def test_word_in_context_from_the_command(fit_word_rows, method, tmp_path, capsys):
    folder = fit_word_rows(method)
    pd.DataFrame(ROWS).assign(label=SENSES).to_csv(rows := tmp_path / "rows.csv")
    capsys.readouterr()
    assert main(["evaluate", f"--classifier={folder}", f"--input={rows}", "--json"]) == 0
    fitted = WordInContextClassifier.load(folder)
    assert json.loads(capsys.readouterr().out)["accuracy"] == fitted.score(ROWS, SENSES)
    long = ROWS[0] | {"sentence1": "cat " * 500 + "card"}
    with pytest.warns(Notice, match="1 text was cut"):
        together = fitted.predict_proba([long, *ROWS])
    np.testing.assert_allclose(together[1:], fitted.predict_proba(ROWS), atol=1e-5)
    with pytest.raises(InputError, match=f"needs method='similarity', not '{method}'"):
        fitted.explain(ROWS)
    with pytest.raises(InputError, match="holds a WordInContextClassifier"):
        FewShotClassifier.load(folder)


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
