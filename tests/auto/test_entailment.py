"""When the entailment model is asked, what it is asked, and what becomes of its verdicts."""

import json
import re

import numpy as np
import pytest
from scipy.special import softmax

from metaprompter_jax import FewShotClassifier, InputError, Notice, load
from metaprompter_jax.auto.sources import SOURCES, entailment
from metaprompter_jax.cli.main import main
from metaprompter_jax.deploy.runtime import Classifier
from metaprompter_jax.export.cross_encoders import verdict_graph
from metaprompter_jax.models.backbone import load_backbone
from metaprompter_jax.models.entailment_model import load_entailment_model
from metaprompter_jax.models.sentence_model import load_sentence_model
from metaprompter_jax.runtime.graphs import open_graph
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.text.packing import Shape, pack
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")

TOPICS = ("sport", "animal", "fruit")
TEXTS, LABELS = tiny.corpus(8, TOPICS)
NEW, TRUTH = tiny.corpus(4, TOPICS, seed=1)


@pytest.fixture(autouse=True)
def no_n_grams(monkeypatch):
    """Beside a blind encoder, the entailment model is then all that can tell texts apart."""
    monkeypatch.delitem(SOURCES, "lexical")
    monkeypatch.delitem(SOURCES, "opening")


@pytest.fixture
def arguments(blind, entailment_model):
    return {"model": "none", "sentence_model": blind, "entailment_model": entailment_model}


@pytest.fixture
def loads(entailment_model, monkeypatch):
    """Gives every fit a default entailment model, and lists the times that it is loaded."""
    names = []

    def counted(name):
        names.append(name)
        return load_entailment_model(entailment_model)

    monkeypatch.setattr(Arguments, "entailment_model_for", lambda *_: "default")
    monkeypatch.setattr(entailment, "load_entailment_model", counted)
    return names


def test_it_is_kept_where_it_pays_and_survives_saving_and_more_classes(arguments, tmp_path):
    fitted = FewShotClassifier(**arguments).fit(TEXTS, LABELS)
    assert fitted.report_["entailment_model_is_used"] and fitted.score(NEW, TRUTH) >= 0.75
    fitted.save(tmp_path, include_models=True)
    loaded = load(tmp_path)
    np.testing.assert_allclose(loaded.predict_proba(NEW), fitted.predict_proba(NEW), atol=1e-6)
    assert loaded.report_ == fitted.report_
    loaded.partial_fit(*tiny.corpus(8, ["metal"])).forget(TEXTS[:8])
    assert loaded.report_["hypotheses"] == fitted.report_["hypotheses"]
    assert set(loaded.predict(tiny.corpus(8, seed=1)[0])) == {"animal", "fruit", "metal"}


def test_it_is_dropped_where_it_does_not_pay(arguments, models):
    report = FewShotClassifier(**arguments | models).fit(TEXTS, LABELS).report_
    assert report["entailment_model"] is None and not report["entailment_model_is_used"]


def test_a_default_model_is_loaded_only_for_a_trial(models, blind, loads):
    FewShotClassifier(**models).fit(TEXTS, LABELS)  # The others leave nothing to gain.
    lost = FewShotClassifier(model="none", sentence_model=blind)
    lost.fit(*tiny.corpus(8))  # Six classes.
    lost.fit(TEXTS, [f"A{TOPICS.index(label)}" for label in LABELS])
    zero_shot = FewShotClassifier.from_labels(TOPICS, model="none", sentence_model=blind)
    assert not loads
    assert zero_shot.partial_fit(TEXTS, LABELS).report_["entailment_model_is_used"]
    assert loads == ["default"]


@pytest.mark.parametrize(
    ("given", "single", "pair"),
    [
        ({}, "MiniLM2", "DeBERTa"),
        ({"preset": "fast"}, "None", "MiniLM2"),
        ({"language": "multilingual"}, "None", "None"),
        ({"second_sentence_model": "none"}, "None", "None"),
        ({"entailment_model": "none"}, "None", "None"),
        ({"entailment_model": "mine", "model": "none"}, "mine", "mine"),
    ],
)
def test_the_default_models(given, single, pair):
    assert single in str(Arguments(**given).entailment_model_for(takes_pairs=False))
    assert pair in str(Arguments(**given).entailment_model_for(takes_pairs=True))


def test_five_classes_cost_three_passes(arguments):
    fitted = FewShotClassifier(**arguments).fit(*tiny.corpus(8, tuple(tiny.TOPICS)[:5]))
    assert len(fitted.report_["hypotheses"]) == len(fitted.explain(NEW)[0]["hypotheses"]) == 3


def test_a_named_model_that_cannot_be_asked_gives_a_notice(arguments):
    with pytest.warns(Notice, match="Fitting without .* with names or label_words"):
        FewShotClassifier(**arguments).fit(TEXTS, [TOPICS.index(label) for label in LABELS])


def test_descriptions_become_hypotheses_whose_verdicts_explain(arguments):
    described = {"A1": "cat and dog", "A2": "Golf is a sport."}
    [row] = FewShotClassifier.from_labels(described, **arguments).explain(["polo"])
    assert [x["hypothesis"] for x in row["hypotheses"]] == ["This is cat and dog.", described["A2"]]
    model = load_entailment_model(arguments["entailment_model"])
    tokens = model.tokenizer.plain_pair(("polo", described["A2"]), 80, separators=2)
    logits = model.network.judge(pack([tokens], Shape(24, 1, 24)))[0, :3]
    for verdict, chance in zip(tiny.VERDICTS, softmax(logits), strict=True):
        assert row["hypotheses"][1][verdict.lower()] == pytest.approx(chance, abs=1e-5)


def test_tags(arguments, tmp_path):
    fitted = FewShotClassifier(**arguments).fit(*tiny.tagged(60))
    assert fitted.report_["entailment_model_is_used"]
    fitted.export(tmp_path)
    assert Classifier(tmp_path).predict(NEW) == fitted.predict(NEW)


def test_a_pile_that_it_did_not_read_cannot_outvote_it(arguments):
    pile, truth = tiny.corpus(30, TOPICS, seed=2)
    alone, helped = (
        FewShotClassifier(**arguments).fit(TEXTS, LABELS, None, x) for x in (None, pile)
    )
    assert helped.score(pile, truth) >= alone.score(pile, truth) - 0.05
    pairs, unlabelled = ([(text, "topic") for text in texts] for texts in (TEXTS, pile))
    report = FewShotClassifier(**arguments).fit(pairs, LABELS, unlabelled=unlabelled).report_
    assert report["entailment_model_is_used"] and not report["pile_is_used"]


def test_it_teaches_a_student(arguments, models):
    teacher = FewShotClassifier(**arguments).fit(TEXTS, LABELS)
    student = teacher.distill(tiny.corpus(60, TOPICS, 2)[0], "tiny", models["sentence_model"])
    assert student.score(NEW, TRUTH) >= teacher.score(NEW, TRUTH) - 0.1 > 0.6


@pytest.mark.parametrize("family", ["roberta", "deberta"])
def test_pairs_are_judged_and_exported(arguments, family, tmp_path):
    arguments["entailment_model"] = tiny.write_entailment_model(tmp_path / "model", family)
    pairs, new = ([(text, "topic is about") for text in texts] for texts in (TEXTS, NEW))
    fitted = FewShotClassifier(**arguments).fit(pairs, LABELS)
    assert fitted.score(new, TRUTH) >= 0.75
    new.append(("cat golf " * 70, "apple " * 30))  # Its distances share buckets.
    fitted.export(tmp_path / "export")
    theirs = Classifier(tmp_path / "export").predict_proba(new)
    np.testing.assert_allclose(theirs, fitted.predict_proba(new), atol=1e-4)


@pytest.mark.parametrize("family", ["roberta", "deberta"])
def test_the_graph_in_int8_is_close(family, tmp_path):
    model = load_entailment_model(tiny.write_entailment_model(tmp_path, family))
    ids = model.tokenizer.plain_pair((TEXTS[0], TEXTS[9]), 80).ids[None].astype(np.int64)
    outputs = []
    for int8 in (False, True):
        verdict_graph(model, with_states=True, int8=int8).save(tmp_path / "graph.onnx")
        outputs += open_graph(tmp_path / "graph.onnx", 1).run(None, {"ids": ids})
    assert 0 < np.linalg.norm(outputs[1] - outputs[0]) < 0.05 * np.linalg.norm(outputs[0])


def test_the_command_fits_explains_and_finds_a_model_that_has_moved(arguments, tmp_path, capsys):
    model = tiny.write_entailment_model(tmp_path / "model")
    flags = [
        f"--{role}={place}" for role, place in (arguments | {"entailment_model": model}).items()
    ]
    data, folder = tiny.write_csv(tmp_path / "a.csv", TEXTS, LABELS), tmp_path / "saved"
    assert main(["fit", f"--train={data}", f"--output={folder}", *flags]) == 0
    moved, output = model.rename(tmp_path / "moved"), tmp_path / "out.jsonl"
    predict = ["predict", f"--classifier={folder}", f"--input={data}", f"--output={output}"]
    assert main([*predict, "--explain"]) != 0
    assert main([*predict, "--explain", f"--entailment_model={moved}"]) == 0
    cell = json.loads(output.read_text().splitlines()[0])["hypotheses"]
    assert re.fullmatch(r"\d+% entailed: This .* animal\. \| .* fruit\. \| .* sport\.", cell)


def test_other_models_are_refused(model, tmp_path):
    with pytest.raises(
        InputError, match=r"'bert' model\. Supported: RoBERTa, XLM-RoBERTa, DeBERTa"
    ):
        load_entailment_model(model)
    for family in ("roberta", "deberta"):
        folder = tiny.write_entailment_model(tmp_path / family, family)
        for load_as in (load_backbone, load_sentence_model):
            with pytest.raises(InputError, match="as entailment_model"):
                load_as(folder)
    with pytest.raises(InputError, match="not an entailment model"):
        load_entailment_model(tiny.write_entailment_model(tmp_path, verdicts=("good", "bad")))


@pytest.mark.real_models
def test_the_fast_preset_tells_what_follows_from_what():
    """The pairs are model-written. Both classes have the same texts, in opposite orders."""
    kinds = {
        "a poodle": "a dog",
        "a rose": "a flower",
        "an oak": "a tree",
        "a salmon": "a fish",
        "a violin": "an instrument",
        "a truck": "a vehicle",
        "a sparrow": "a bird",
        "a hammer": "a tool",
        "a banana": "a fruit",
        "a church": "a building",
        "a cobra": "a snake",
        "a canoe": "a boat",
    }
    follows = [(f"She saw {one}.", f"She saw {kind}.") for one, kind in kinds.items()]
    pairs, labels = [x for pair in follows for x in (pair, pair[::-1])], ["yes", "no"] * len(kinds)
    fitted = FewShotClassifier(preset="fast").fit(pairs[:12], labels[:12])
    assert fitted.report_["entailment_model_is_used"]
    assert fitted.score(pairs[12:], labels[12:]) >= 0.9
