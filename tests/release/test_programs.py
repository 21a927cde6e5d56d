"""The Python of release 0.1.0's README, docs and notebook, as it was, on tiny models."""

import csv
import json
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from metaprompter_jax import FewShotClassifier, meta_test, meta_train
from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.data.similarity_sets import load_sick, load_sst2, load_wic
from metaprompter_jax.methods.verbalizers import RepVerb
from tests import tiny
from tests.release.surface import python

HERE = Path(__file__).parent
RESULTS = json.loads((HERE / "surface.json").read_bytes())["results"]
TEXTS, LABELS = tiny.corpus()
FITTED = ("classes_", "method_", "report_", "takes_pairs_", "columns_")


@pytest.fixture(autouse=True)
def as_users_run_it():
    """JAX allows rank promotion by default, and the page on a new verbalizer relied on that."""
    with jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(program, swap=("", ""), **names):
    """`swap` replaces a default that would download something. Gives the program's variables."""
    code = (HERE / f"programs/{program}.txt").read_text("utf-8")
    assert swap[0] in code
    exec(code.replace(*swap), names)
    return names


def missing(result, fields):
    return [field for field in fields if not hasattr(result, field)]


def test_the_readme(models):
    classifier = run("readme-1", ("Classifier()", "Classifier(**models)"), models=models)[
        "classifier"
    ]
    loaded = FewShotClassifier.load("classifier")
    assert missing(classifier, FITTED) == missing(loaded, FITTED) == []
    assert list(loaded.classes_) == ["billing", "delivery"] and loaded.method_ == "auto"
    assert {"views", "estimated_accuracy", "confused", "mislabelled"} <= set(classifier.report_)
    assert {"prediction", "confidence", "nearest", "words"} <= set(loaded.explain(["late"])[0])


def test_the_readmes_commands(models, tmp_path):
    def command(name, **flags):
        python("-m", "metaprompter_jax", name, *(f"--{key}={own}" for key, own in flags.items()))

    examples, folder = tmp_path / "examples.csv", tmp_path / "classifier"
    with open(examples, "w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(TEXTS, LABELS, strict=True)])
    command("fit", train=examples, output=folder, **models)
    command("predict", classifier=folder, input=examples, output=tmp_path / "predictions.csv")
    with open("predictions.csv", newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["text"] for row in rows] == list(TEXTS)
    assert np.mean([row["prediction"] == row["label"] for row in rows]) > 0.8
    assert all(0 < float(row["confidence"]) <= 1 for row in rows)


def test_word_in_context(model):
    names = run("similarity-1", ("Classifier()", "Classifier(model=model)"), model=model)
    [explained] = names["classifier"].explain(names["new"])
    assert missing(names["classifier"], FITTED) == []
    keys = {"prediction", "confidence", "similarity", "substitutes1", "substitutes2"}
    assert keys <= set(explained)


def test_a_verbalizer_of_ones_own(model, tmp_path, monkeypatch):
    (tmp_path / "neighbours.py").write_bytes((HERE / "programs/new-verbalizer-1.txt").read_bytes())
    monkeypatch.syspath_prepend(tmp_path)
    # Today's page has a module of the same name, which another test imports.
    sys.modules.pop("neighbours", None)
    try:
        names = run("new-verbalizer-2", texts=TEXTS, labels=LABELS, model=model)
        assert FewShotClassifier.load("classifier").score(*tiny.corpus(seed=1)) > 0.8
    finally:
        sys.modules.pop("neighbours", None)
    assert names["frozen"].accuracy > 0.8


def test_what_a_verbalizer_is_given(model):
    shapes = {}

    class Curious(RepVerb):
        def fit(self, support):
            head, pieces, features = support.head, support.label_pieces, support.features
            assert pieces.ids.shape == pieces.weights.shape and support.shares.ndim == 1
            shapes["logits"] = head.word_logits(features).shape[-1]
            shapes["states"] = head.head_states(features).shape[-1]
            shapes["vectors"] = head.word_vectors(pieces.ids).shape[-1]
            return super().fit(support)

    FewShotClassifier(method=Curious(), model=model).fit(TEXTS, LABELS).predict(TEXTS)
    assert shapes == {"logits": len(tiny.VOCABULARY), "states": tiny.HIDDEN, "vectors": tiny.HIDDEN}


def test_the_figures_and_the_results(small):
    trained = meta_train(train=(TEXTS, LABELS), output="pool", steps=1, validate_every=0, **small)
    tested = meta_test(input=(TEXTS, LABELS), tasks=2, pool="pool", **small)
    names = run("baselines-1", texts=TEXTS, labels=LABELS, model=small["model"], pool="pool")
    assert len(list(Path().glob("*.png"))) == 3
    results = {"meta_train": trained, "meta_test": tested}
    results |= {"embed_task": names["task"], "inspect_pool": names["found"]}
    for function, fields in RESULTS.items():
        assert missing(results[function], fields) == [], function


def test_the_notebook(model):
    names = run("notebook", MODEL=model)
    assert names["cost"]["flops"] > 0 and names["losses"][-1] < names["losses"][0]
    np.testing.assert_allclose(names["by_class"].sum(axis=1), 1, atol=1e-5)
    assert len(names["explained"]["substitutes1"]) == 5


def test_the_loaders(tmp_path):
    folder = tiny.write_similarity_sets(tmp_path)
    for load in (load_wic, load_sst2, load_sick):
        splits = load(raw_dir=folder)
        inputs, labels = splits["test"]
        assert set(splits) == {"train", "valid", "test"}
        assert (splits["test"].inputs, splits["test"].labels) == (inputs, labels)


def test_a_public_dataset(raw_dir):
    rows = run("meta-training-1", ("raw_dir=None", "raw_dir=raw_dir"), raw_dir=raw_dir)["rows"]
    train = load_dataset("hwu64", raw_dir)["train"]
    assert len(rows) == len(train.texts) == len(train.labels) and len(train.classes) == 23
    assert set(rows[0]) == {"text", "label"}
