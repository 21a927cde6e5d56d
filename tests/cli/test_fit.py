"""The flags of `fit` that remove, weigh and describe."""

import json

import numpy as np
import pytest

from metaprompter_jax import FewShotClassifier
from tests import tiny

TEXTS, LABELS = tiny.corpus(4, ("sport", "animal", "fruit"))


@pytest.fixture
def flags(models, tmp_path, monkeypatch):
    """Those of a new classifier, which is saved in the current folder."""
    monkeypatch.chdir(tmp_path)
    return ["--output=saved", *(f"--{name}={value}" for name, value in models.items())]


def assert_saved_agrees_with(expected):
    saved = FewShotClassifier.load("saved")
    assert saved.classes_.tolist() == expected.classes_.tolist()
    np.testing.assert_allclose(saved.predict_proba(TEXTS), expected.predict_proba(TEXTS), atol=1e-5)


def test_forget_removes_examples_before_train_adds_any(run, flags, tmp_path):
    run("fit", "--train", tiny.write_csv(tmp_path / "all.csv", TEXTS, LABELS), *flags)
    expected = FewShotClassifier.load("saved").forget(TEXTS[:4])
    (tmp_path / "gone.txt").write_text("\n\n".join(TEXTS[:4]).upper())
    update = ["fit", "--classifier=saved", "--output=saved"]
    assert run(*update, "--forget=gone.txt").out.endswith("Removed 4 examples. Saved to saved\n")
    assert expected.classes_.tolist() == ["animal", "fruit"]
    assert "No example has the text" in run(*update, "--forget=gone.txt", code=1).err
    assert_saved_agrees_with(expected)

    tiny.write_csv(tmp_path / "one.csv", TEXTS[4:5], ["fruit"])
    assert "Removed 1 example. Fitted" in run(*update, "--forget=one.csv", "--train=one.csv").out
    assert_saved_agrees_with(expected.forget(TEXTS[4:5]).partial_fit(TEXTS[4:5], ["fruit"]))
    # Unlike a model's folder, the classifier's may gain a file.
    run("predict", "--classifier=saved", "--input=all.csv", "--output=saved/out.csv")


def test_a_column_of_weights_reaches_fit_and_partial_fit(run, flags, models, tmp_path):
    weights = [5, 0.5, 1, 2, 1, 1, 0.25, 3, 4, 1, 1, 0.5]
    cells = [f"{label},{weight}" for label, weight in zip(LABELS, weights, strict=True)]
    for name, rows in (("first", slice(8)), ("more", slice(8, None))):
        tiny.write_csv(tmp_path / f"{name}.csv", TEXTS[rows], cells[rows], header="text,label,w")
    run("fit", "--train=first.csv", "--weight_column=w", *flags)
    expected = FewShotClassifier(**models).fit(TEXTS[:8], LABELS[:8], sample_weight=weights[:8])
    assert_saved_agrees_with(expected)
    run("fit", "--train=more.csv", "--weight_column=w", "--classifier=saved", "--output=saved")
    assert_saved_agrees_with(expected.partial_fit(TEXTS[8:], LABELS[8:], sample_weight=weights[8:]))


def test_zero_shot_takes_descriptions(run, flags, models):
    described = {"Q1": "golf, chess and polo", "Q2": ["cat", "dog"]}
    run("fit", "--labels=Q1,Q2", f"--label_words={json.dumps(described)}", *flags)
    assert_saved_agrees_with(FewShotClassifier.from_labels(described, **models))
    assert FewShotClassifier.load("saved").label_words["Q1"] == ["golf, chess and polo"]
