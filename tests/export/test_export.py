"""An export answers as its classifier does, which computes in JAX and shares no graph with it."""

import dataclasses
import json
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import onnx
import pytest
from flax import nnx

from metaprompter_jax import FewShotClassifier, InputError, load
from metaprompter_jax.auto.sources.sentences import SentenceSource
from metaprompter_jax.deploy.runtime import Classifier
from metaprompter_jax.export.graph import Graph
from metaprompter_jax.export.int8 import int8_products
from metaprompter_jax.export.networks import sentence_graph
from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.encoder import Transformer
from metaprompter_jax.models.families.bert import MpNet
from metaprompter_jax.models.references import ModelRef
from metaprompter_jax.models.sentence_model import Projection, SentenceEncoder
from metaprompter_jax.runtime.graphs import open_graph
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.text.packing import Shape, pack
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.errors.Notice")

STORED = Path(__file__).parents[1] / "estimators"
TEXTS, LABELS = tiny.corpus(6, ("sport", "animal", "fruit"))
NEW = [
    *tiny.corpus(1, seed=1)[0],
    "",
    "GOLF cat [MASK] ราคา \ud83d",
    "<p>apple <b>pear</b></p>\n> golf golf",
    "topic is about card " * 40 + "cat dog " * 30,
]


def exported(classifier, folder, int8=False):
    classifier.export(folder, int8)
    return Classifier(folder)


def assert_alike(ours, theirs, texts, **asked):
    np.testing.assert_allclose(theirs.predict_proba(texts), ours.predict_proba(texts), atol=1e-4)
    for row, expected in zip(*(x.answer(texts, **asked) for x in (theirs, ours)), strict=True):
        assert list(row) == list(expected)
        assert repr(row.pop("prediction")) == repr(expected.pop("prediction"))
        assert dict(row.pop("top", [])) == pytest.approx(dict(expected.pop("top", [])), abs=1e-4)
        assert row == pytest.approx(expected, abs=1e-4)


def run(graph, folder, **inputs):
    graph.save(folder / "graph.onnx")
    return open_graph(folder / "graph.onnx", 1).run(None, inputs)[0]


def fitted_with_everything(classifier, texts):
    """A fit gives some sources and views no weight, which would leave them untested."""
    with mock.patch(
        "metaprompter_jax.auto.selection.choose_subset", lambda trial, _: tuple(trial.sources)
    ):
        classifier.fit(texts, LABELS)
    fitted, rng = classifier._fitted, np.random.default_rng(0)
    classes, weights = len(fitted.ensemble.bias), {}
    for name, source in fitted.sources.items():
        size = source.read(fitted.examples.texts[:1]).features.shape[1]
        weights[name] = rng.normal(0, 0.2, (size, classes))
    ensemble = fitted.ensemble._replace(weights=weights)
    classifier._fitted = dataclasses.replace(fitted, ensemble=ensemble)
    return classifier


@pytest.fixture(scope="module")
def full(models, tmp_path_factory):
    folder = tiny.write_model(tmp_path_factory.mktemp("second"))
    second = tiny.write_modules(folder, {"out_features": 8}, include_prompt=False, prompt="tin ")
    classifier = FewShotClassifier(**models, second_sentence_model=second, clean=True)
    return fitted_with_everything(classifier, TEXTS)


def test_every_source_with_cleaning_and_long_texts(full, tmp_path):
    ours = exported(full, tmp_path)
    assert_alike(full, ours, NEW, top_k=2, scope=True, min_confidence=0.5)
    np.testing.assert_allclose(ours.in_scope(NEW), full.in_scope(NEW), atol=1e-4)
    assert ours.predict(NEW, 0.6, "?").tolist() == full.predict(NEW, 0.6, "?").tolist()
    assert ours.predict_proba([]).shape == (0, 3) and ours.answer([], scope=True) == []
    sources = json.loads((tmp_path / "export.json").read_text())["sources"]
    assert list(sources) == ["sentence", "second", "mask", "lexical"]
    for graph in tmp_path.glob("*.onnx"):
        onnx.checker.check_model(graph)


def test_in_int8_it_is_close_and_no_row_depends_on_another(full, tmp_path):
    ours, texts = exported(full, tmp_path, int8=True), NEW + TEXTS
    together = ours.predict_proba(texts)
    assert 1e-5 < np.abs(together - full.predict_proba(texts)).max() < 0.05
    alone = np.concatenate([ours.predict_proba([text]) for text in texts])
    np.testing.assert_allclose(together, alone, atol=1e-6)


def test_pairs(models, tmp_path):
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))
    classifier = fitted_with_everything(FewShotClassifier(**models), pairs)
    ours = exported(classifier, tmp_path)
    assert_alike(classifier, ours, list(zip(NEW, NEW[::-1], strict=True)))
    with pytest.raises(InputError, match="takes pairs"):
        ours.predict(["cat"])
    with pytest.raises(InputError, match="in_scope needs single texts"):
        ours.in_scope(pairs)


@pytest.mark.parametrize(
    ("examples", "settings"),
    [
        ((TEXTS, LABELS), {"other_label": "fruit"}),
        ((TEXTS, [len(label) % 2 == 0 for label in LABELS]), {"precision": 0.6}),
        (tiny.tagged(24), {}),
        (tiny.tagged(24), {"other_label": "none"}),
    ],
)
def test_the_rule(models, tmp_path, examples, settings):
    classifier = FewShotClassifier(**models | {"model": "none"}, **settings).fit(*examples)
    ours = exported(classifier, tmp_path)
    assert ours.min_confidence_ == classifier.min_confidence_
    assert_alike(classifier, ours, NEW, scope=True)
    assert_alike(classifier, ours, NEW, min_confidence=0.9)
    if classifier.rule().has_tags:
        assert ours.predict(NEW, 0) == classifier.predict(NEW, 0) == classifier.predict(NEW)


@pytest.mark.parametrize("labels", [["sport", "fruit"], {1: "golf chess", 2: "apple pear"}])
def test_zero_shot(models, tmp_path, labels):
    classifier = FewShotClassifier.from_labels(labels, **models)
    assert_alike(classifier, exported(classifier, tmp_path), NEW, scope=True)


@pytest.mark.parametrize("name", ["format_1/auto", "format_2/auto", "format_2/auto_pairs"])
def test_folders_of_earlier_releases(models, tmp_path, name):
    classifier = load(STORED / name, **models)
    assert classifier.clean == (name == "format_2/auto")  # As each was saved.
    texts = list(zip(NEW, NEW[::-1], strict=True)) if classifier.takes_pairs_ else NEW
    expected, before = classifier, classifier.predict_proba(texts)
    if name.startswith("format_2"):  # Its export is what an update of today gives.
        last, expected = classifier._fitted.examples.at([-1]), load(STORED / name, **models)
        expected.partial_fit(last.texts, last.labels, sample_weight=last.weights, relabel=True)
    assert_alike(expected, exported(classifier, tmp_path), texts)
    np.testing.assert_allclose(classifier.predict_proba(texts), before, atol=1e-6)


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_a_stored_export_answers_as_it_did(name):
    """Format 1 was written by the commit 242b710. Only the files that are read are kept."""
    stored = Path(__file__).parent / "stored"
    recorded, classifier = (
        json.loads((stored / f"{name}.json").read_text()),
        Classifier(stored / name),
    )
    rows = classifier.answer(recorded["texts"], top_k=3, scope=True)
    for row, expected in zip(rows, recorded["answers"], strict=True):
        assert dict(row.pop("top")) == pytest.approx(dict(expected.pop("top")), abs=1e-5)
        assert row == pytest.approx(expected, abs=1e-5)


def test_a_folder_of_format_1_learns_more_as_a_new_fit_would(models, tmp_path):
    load(STORED / "format_1/auto", **models).save(tmp_path)
    extended = load(tmp_path).partial_fit(["cat dog"], ["animal"])._fitted
    for name, features in extended.features.items():
        expected = extended.sources[name].read_examples(extended.examples.texts).features
        np.testing.assert_allclose(features, expected, atol=1e-5)


def test_a_subclass_is_exported_with_the_weights_that_it_holds(models, tmp_path):
    class Tuned(SentenceSource):
        pass

    classifier = FewShotClassifier(**models | {"model": "none"}).fit(TEXTS, LABELS)
    before, source = classifier.predict_proba(NEW), classifier._fitted.sources["sentence"]
    network = jax.tree.map(lambda x: 1.2 * x, source.model.network)
    ref = ModelRef(source.ref.id).holding(dataclasses.replace(source.model, network=network))
    fields = {field.name: getattr(source, field.name) for field in dataclasses.fields(source)}
    sources = classifier._fitted.sources | {"sentence": Tuned(**fields | {"ref": ref})}
    classifier._fitted = dataclasses.replace(classifier._fitted, sources=sources)
    assert np.abs(classifier.predict_proba(NEW) - before).max() > 1e-3
    assert_alike(classifier, exported(classifier, tmp_path), NEW)


@pytest.mark.parametrize(
    ("kind", "shape", "activation"),
    [
        (MpNet, {"token_types": 0, "first_position": 2}, "GELU"),
        (Transformer, {"token_types": 1, "first_position": 2, "epsilon": 1e-5}, "ReLU"),
        (Transformer, {"token_types": 0}, "Sigmoid"),
    ],
    ids=["mpnet", "roberta", "distilbert"],
)
def test_each_family_and_pooling(backbone, tmp_path, kind, shape, activation):
    sizes = {"vocabulary": 50, "hidden": 16, "layers": 1, "heads": 2, "intermediate": 24}
    rng, config = np.random.default_rng(0), EncoderConfig(**sizes, **shape, positions=42)
    projection = Projection(np.zeros((64, 8)), np.zeros(8), activation, normalizes=True)
    poolings = ("cls", "max", "mean", "mean_sqrt_len_tokens")
    network = SentenceEncoder(
        nnx.eval_shape(lambda: kind(config, nnx.Rngs(0))), poolings, [projection]
    )
    network = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(np.float32), network)
    ids = rng.integers(50, size=(2, 40))
    packed = pack([Tokens(row, 0, 0) for row in ids], Shape(80, 2, 40))
    expected = np.asarray(jax.jit(SentenceEncoder.embed)(network, packed))
    graph = sentence_graph(network, backbone.tokenizer, middle=False, int8=False)
    unit_rows = expected / np.linalg.norm(expected, axis=1)[:, None]
    np.testing.assert_allclose(run(graph, tmp_path, ids=ids), unit_rows, atol=1e-5)


@pytest.mark.parametrize("gelu", [False, True])
def test_int8_products_neither_overflow_nor_lose_small_rows(tmp_path, gelu):
    rng, graph = np.random.default_rng(0), Graph()
    kernel = rng.uniform(0.9, 1, (33, 5)).astype(np.float32)
    x = (rng.uniform(0.9, 1, (3, 33)) * [[1], [10], [1e4]]).astype(np.float32)
    [product] = int8_products(graph, graph.input("x", np.float32, x.shape), [kernel], gelu)
    graph.output("product", product, np.float32, [3, 5])
    np.testing.assert_allclose(run(graph, tmp_path, x=x), x @ kernel, rtol=5e-3)


def test_a_graph_too_large_for_one_file_has_its_weights_beside_it(full, tmp_path, monkeypatch):
    monkeypatch.setattr("metaprompter_jax.export.graph._LARGEST_FILE", 20_000)
    assert_alike(full, exported(full, tmp_path), NEW)
    assert (tmp_path / "mask.data").stat().st_mode == (tmp_path / "predict.py").stat().st_mode


@pytest.fixture(scope="module")
def teacher(models):
    return FewShotClassifier(other_label="fruit", clean=True, **models).fit(TEXTS, LABELS)


@pytest.mark.parametrize("size", ["small", "tiny"])
def test_a_student(teacher, size, tmp_path):
    student = teacher.distill(tiny.corpus(20, seed=2)[0], size)
    assert student.export(tmp_path)["texts"] > 3
    assert_alike(student, Classifier(tmp_path), NEW, scope=True, top_k=2)
    assert exported(student, tmp_path, int8=True).predict(TEXTS).tolist() == LABELS
