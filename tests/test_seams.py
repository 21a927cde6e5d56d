"""A source, a method and a preset, each added from outside the package."""

import dataclasses
import shutil
from pathlib import Path
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import pytest

import metaprompter_jax
from metaprompter_jax import FewShotClassifier, InputError, Workbench, meta_test, meta_train
from metaprompter_jax.auto import views
from metaprompter_jax.auto.sources import SOURCES
from metaprompter_jax.auto.sources.base import FeatureBatch, Source
from metaprompter_jax.cli.main import main
from metaprompter_jax.deploy.runtime import Classifier
from metaprompter_jax.estimators.registry import METHODS, Method
from metaprompter_jax.export.graph import Graph
from metaprompter_jax.export.parts import ExportPart
from metaprompter_jax.features.presets.fast import Fast
from metaprompter_jax.models.backbone import load_backbone, reload_backbone
from metaprompter_jax.models.references import ModelRef
from metaprompter_jax.training.pools import load_pool
from tests import tiny

# The tiny models ignore case, so of the sources left only the new one tells these classes apart.
QUIET, TOPICS = tiny.corpus(8, ("sport", "animal"))
TEXTS, LABELS = QUIET + [text.upper() for text in QUIET], ["quiet"] * 16 + ["loud"] * 16


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Capitals(Source):
    fixed_cost: float = 2.0

    @classmethod
    def create(cls, arguments, example, classes):
        return cls()

    def cost(self, texts):
        return self.fixed_cost

    def read(self, texts):
        return FeatureBatch(np.array([float(text.isupper()) for text in texts]).reshape(-1, 1))

    def learn(self, features, training_set):
        fit = views.ridge(features, training_set.labels, 0.1)
        return self, [views.View("ridge", "capitals", views.Prior(2, 3), fit)]

    def stored(self):
        return {"fixed_cost": self.fixed_cost}, {}

    @classmethod
    def restore(cls, models, fields, arrays):
        return cls(**fields)


def titles(classifier):
    return [view["view"] for view in classifier.report_["views"]]


def test_a_new_source_is_weighed_extended_saved_and_loaded(models, monkeypatch, tmp_path):
    monkeypatch.delitem(SOURCES, "lexical")
    new, truth = ["cat polo", "CAT POLO"], ["quiet", "loud"]
    with pytest.warns(metaprompter_jax.Notice):
        assert FewShotClassifier(**models).fit(TEXTS, LABELS).score(new, truth) == 0.5
    monkeypatch.setitem(SOURCES, "capitals", Capitals)
    FewShotClassifier(**models).fit(TEXTS[2:], LABELS[2:]).save(tmp_path)
    loaded = metaprompter_jax.load(tmp_path).partial_fit(TEXTS[:2], LABELS[:2])
    assert loaded.score(new, truth) == 1 and "capitals" in titles(loaded)
    monkeypatch.delitem(SOURCES, "capitals")
    with pytest.raises(InputError, match="not 'capitals'"):
        metaprompter_jax.load(tmp_path)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class WordVectors(Source):
    """It reads a text as the mean of its tokens' vectors, in a model that no other source has."""

    ref: ModelRef
    folder: ClassVar[Path]
    reloads: ClassVar = {"word_model": reload_backbone}

    @classmethod
    def create(cls, arguments, example, classes):
        return cls(ref=ModelRef(load_backbone(cls.folder).id))

    @property
    def models(self):
        return {"word_model": self.ref}

    @property
    def table(self):
        return np.asarray(self.ref.model.encoder.words.embedding[...])

    def read(self, texts):
        means = [self.table[self.ref.model.tokenizer.plain(x, 16).ids].mean(axis=0) for x in texts]
        return FeatureBatch(np.reshape(means, (-1, tiny.HIDDEN)))

    def learn(self, features, training_set):
        fit = views.ridge(features, training_set.labels, 0.1)
        return self, [views.View("ridge", "word vectors", views.Prior(5, 0.1), fit)]

    def stored(self):
        return {}, {}

    @classmethod
    def restore(cls, models, fields, arrays):
        return cls(ref=models["word_model"])

    def exported(self, weights, is_read, int8):
        graph = Graph()
        vectors = graph.look_up(self.table, graph.input("ids", np.int64, ["texts", "width"]), int8)
        mean = graph("ReduceMean", vectors, [1], keepdims=0)
        graph.output("vectors", mean, np.float32, ["texts", tiny.HIDDEN])
        settings = {
            "size": tiny.HIDDEN,
            "max_length": 16,
            "more_windows": 0,
            "lower_case": False,
            "rest": False,
        }
        tokenizer = self.ref.model.tokenizer
        return ExportPart("sentence", weights, settings=settings, tokenizer=tokenizer, graph=graph)


def test_a_source_with_its_own_model_is_saved_and_exported(models, monkeypatch, tmp_path):
    folder = tiny.write_model(tmp_path / "words", tiny.weights(5))
    monkeypatch.setattr(WordVectors, "folder", folder, raising=False)
    monkeypatch.setitem(SOURCES, "words", WordVectors)
    fitted = FewShotClassifier(**models | {"model": "none"}).fit(QUIET, TOPICS)
    assert "word vectors" in titles(fitted)
    new = ["cat polo", "golf golf dog"]
    expected = fitted.predict_proba(new)
    fitted.save(tmp_path / "saved", include_models=True)
    shutil.rmtree(folder)
    metaprompter_jax.load(tmp_path / "saved").export(tmp_path / "export")
    assert (tmp_path / "export/words.onnx").exists()
    np.testing.assert_allclose(
        Classifier(tmp_path / "export").predict_proba(new), expected, atol=1e-5
    )


def test_a_source_that_saves_less_than_its_cost_is_dropped(models, monkeypatch):
    monkeypatch.setitem(SOURCES, "capitals", Capitals)
    assert "capitals" not in titles(FewShotClassifier(**models).fit(TEXTS, TOPICS * 2))


@dataclasses.dataclass
class Shares:
    """Gives every text the classes' shares of the examples."""

    classes: list
    shares: np.ndarray
    takes_pairs = False
    models: dict = dataclasses.field(default_factory=dict)

    def probabilities(self, texts):
        return np.tile(self.shares, (len(texts), 1))

    def stored(self):
        return {}, {"shares": self.shares}


def test_a_new_method_serves_python_the_command_and_saving(monkeypatch, tmp_path, capsys):
    def fit(arguments, examples, classes):
        return Shares(classes, np.bincount(examples.class_ids) / len(examples.texts))

    method = Method(fit, lambda models, classes, fields, arrays: Shares(classes, arrays["shares"]))
    monkeypatch.setitem(METHODS, "shares", method)
    data, folder = tiny.write_csv(tmp_path / "a.csv", TEXTS[:20], LABELS[:20]), tmp_path / "saved"
    assert main(["fit", "--method=shares", f"--train={data}", f"--output={folder}"]) == 0
    assert main(["evaluate", f"--classifier={folder}", f"--input={data}"]) == 0
    assert "Accuracy 80.00%" in capsys.readouterr().out
    assert metaprompter_jax.load(folder).predict_proba(["cat"]).tolist() == [[0.2, 0.8]]
    with pytest.raises(InputError, match="cannot use pool"):
        FewShotClassifier(method="shares", pool="pool").fit(TEXTS, LABELS)


class Shrinking(Fast):
    defaults: ClassVar = {"steps": 1, "outer_rate": 1e-3, "weight_decay": 0.0, "prompts": 5}

    @staticmethod
    def loss(learner, pool, encoder, task, key):
        return jnp.sum(pool.keys**2)


def test_a_new_preset_brings_its_loss_and_defaults_to_the_one_trainer(small, tmp_path):
    data = tiny.corpus()
    keys = Workbench(data, preset=Shrinking, **small).stepper.trainable.keys
    meta_train(train=data, output=tmp_path, preset=Shrinking, validate_every=0, **small)
    # Adam's first step is its rate, against the gradient's sign.
    np.testing.assert_allclose(
        load_pool(tmp_path).pool.keys, keys - 1e-3 * np.sign(keys), atol=1e-5
    )
    settings = meta_test(pool=tmp_path, input=data, tasks=2, **small).settings
    assert (settings["preset"], settings["prompts"]) == ("tests.test_seams:Shrinking", 5)
