import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from metaprompter_jax import (
    FewShotClassifier,
    InputError,
    WordInContextClassifier,
    load,
    meta_train,
)
from tests import tiny

TEXTS, NAMES = tiny.corpus(4, ("sport", "animal", "fruit"))
LABELS = [{"sport": 10, "animal": 3, "fruit": 7}[name] for name in NAMES]
WORDS = {10: ["sport"], 3: ["animal"], 7: ["fruit"]}
STORED = Path(__file__).parent / "format_1"
FORMAT_2 = STORED.with_name("format_2")
FORMAT_3 = STORED.with_name("format_3")


@pytest.fixture(scope="module")
def fitted(model):
    return FewShotClassifier(method="metaprompter", model=str(model), label_words=WORDS).fit(
        TEXTS, LABELS
    )


@pytest.fixture
def saved(fitted, tmp_path):
    fitted.save(tmp_path / "saved")
    return tmp_path / "saved"


def assert_same(folder, fitted, **options):
    loaded = FewShotClassifier.load(folder, **options)
    np.testing.assert_allclose(loaded.predict_proba(TEXTS), fitted.predict_proba(TEXTS), atol=1e-6)
    return loaded


def test_a_round_trip_keeps_everything_but_the_weights(saved, fitted):
    loaded = assert_same(saved, fitted)
    assert loaded.get_params() == fitted.get_params()
    assert loaded.classes_.tolist() == [3, 7, 10]
    assert sorted(path.suffix for path in saved.iterdir()) == [".json", ".safetensors"]
    assert sum(path.stat().st_size for path in saved.iterdir()) < 20_000


def test_folders_of_format_1_still_open(model):
    """Written by version 0.1.0 on the tiny model. They must never be regenerated."""
    expected = json.loads((STORED / "expected.json").read_text())
    loaded = FewShotClassifier.load(STORED / "classifier", model=model)
    refitted = FewShotClassifier(method="metaprompter", pool=STORED / "pool", model=model)
    for classifier in (loaded, refitted.fit(expected["texts"], expected["labels"])):
        probabilities = classifier.predict_proba(expected["texts"])
        np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-4)


@pytest.mark.parametrize(
    "kind", ["auto", "auto_with_pool", "protoverb", "warp", "similarity", "wic"]
)
def test_every_kind_of_classifier_of_format_1_predicts_as_it_did(models, kind):
    expected = json.loads((STORED / kind / "expected.json").read_text())
    places = models if kind.startswith("auto") else {"model": models["model"]}
    loaded = (WordInContextClassifier if kind == "wic" else FewShotClassifier).load(
        STORED / kind, **places
    )
    np.testing.assert_allclose(
        loaded.predict_proba(expected["inputs"]), expected["probabilities"], atol=1e-3
    )


def kinds_in(folder):
    return [(folder, kind) for kind in json.loads((folder / "expected.json").read_bytes())]


@pytest.mark.parametrize(("stored", "kind"), [*kinds_in(FORMAT_2), *kinds_in(FORMAT_3)])
def test_every_kind_of_folder_of_later_formats_predicts_as_it_did(
    models, entailment_model, stored, kind
):
    """Written on the tiny models. They must never be regenerated."""
    expected = json.loads((stored / "expected.json").read_bytes())[kind]
    every = models | {"entailment_model": entailment_model}
    places = {role: every[role] for role in expected["models"]}
    if kind == "pool":
        loaded = FewShotClassifier(method="metaprompter", pool=stored / kind, **places)
        loaded.fit(TEXTS, NAMES)
    else:
        loaded = load(stored / kind, **places)
    np.testing.assert_allclose(
        loaded.predict_proba(expected["inputs"]), expected["probabilities"], atol=1e-4
    )


def test_a_classifier_of_format_3_keeps_its_threshold_and_what_its_pile_taught(models):
    loaded = load(FORMAT_3 / "auto_with_pile", **models).partial_fit(*tiny.corpus(3, ["metal"]))
    assert (loaded.min_confidence_, loaded.report_["unlabelled"]) == (0.6, 56)


def test_old_folders_keep_their_language_and_gain_a_scope(models):
    loaded = load(STORED / "auto", **models)
    known, strangers = (loaded.in_scope(x) for x in (TEXTS, tiny.corpus(4, ["metal"])[0]))
    assert loaded.language == "english" and known.mean() > strangers.mean()


def test_a_classifier_of_format_1_takes_more_examples_and_is_saved_anew(models, tmp_path):
    new, truth = tiny.corpus(2, ["metal", "animal"], seed=1)
    for kind in ("auto", "auto_with_pool"):
        load(STORED / kind, **models).partial_fit(*tiny.corpus(3, ["metal"])).save(tmp_path)
        assert load(tmp_path).predict(new).tolist() == truth


def test_a_checkpoint_of_format_1_resumes(small, tmp_path):
    folder = shutil.copytree(STORED / "run", tmp_path / "run")
    (folder / "run.json").write_bytes(tiny.without_dropout((folder / "run.json").read_bytes()))
    plan = {"steps": 60, "validate_every": 0, "outer_rate": 0.02, "dropout": False}
    meta_train(train=tiny.corpus(), output=folder, **plan, **small)
    rows = [json.loads(row) for row in (folder / "metrics.jsonl").read_text().splitlines()]
    expected = json.loads((STORED / "run_metrics.json").read_text())
    assert rows[:57] == expected[:57]
    np.testing.assert_allclose([row["loss"] for row in rows[57:]], tiny.RESUMED_LOSSES, atol=1e-4)


def test_a_folder_with_its_model_works_anywhere(tmp_path):
    fitted = FewShotClassifier(method="warp", model=tiny.write_model(tmp_path / "model")).fit(
        TEXTS, LABELS
    )
    fitted.save(tmp_path / "full", include_models=True)
    fitted.save(tmp_path / "light")
    shutil.move(tmp_path / "model", tmp_path / "moved")
    assert_same(shutil.move(tmp_path / "full", tmp_path / "elsewhere"), fitted)
    assert_same(tmp_path / "light", fitted, model=tmp_path / "moved")
    with pytest.raises(InputError, match="cannot be used with"):
        FewShotClassifier.load(
            tmp_path / "light", tiny.write_model(tmp_path / "other", tiny.weights(1))
        )


@pytest.mark.parametrize("suffix", [".json", ".safetensors"])
@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])]
)
def test_a_missing_or_short_file_is_named(saved, suffix, damage):
    [path] = saved.glob(f"*{suffix}")
    damage(path)
    with pytest.raises(InputError, match=path.name):
        FewShotClassifier.load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "format version 99"),
        ({"model": 1}, "damaged"),
        ({"recipe": 1}, "damaged"),
    ],
)
def test_a_newer_or_edited_manifest_is_refused(saved, change, message):
    path = saved / "classifier.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=f"classifier.json.*{message}"):
        FewShotClassifier.load(saved)


@pytest.mark.parametrize("failing", ["arrays", "manifest"])
def test_a_full_disk_leaves_the_earlier_save(saved, fitted, model, monkeypatch, failing):
    def fail(path, data, write=Path.write_bytes):
        if data.startswith(b"{") != (failing == "manifest"):
            return write(path, data)
        path.touch()
        raise OSError(28, "No space left on device")

    other = FewShotClassifier(method="repverb", model=model).fit(TEXTS, NAMES)
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(Path, "write_bytes", fail)
        other.save(saved)
    assert_same(saved, fitted)
    other.save(saved)
    assert_same(saved, other)
    assert len(list(saved.iterdir())) == 2


def test_other_contents_are_never_replaced(fitted, tmp_path, pool_folder):
    (tmp_path / "notes.txt").write_text("mine")
    for target in (tmp_path, tmp_path / "notes.txt", pool_folder):
        with pytest.raises(InputError, match=target.name):
            fitted.save(target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
