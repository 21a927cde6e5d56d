"""`threshold`, and `predict` and `evaluate` on an export."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from metaprompter_jax import load
from metaprompter_jax.cli.main import main
from metaprompter_jax.deploy.runtime import Classifier
from tests import tiny

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/export/stored"
KNOWN = ["animal", "fruit", "sport"]
# Texts of classes that it never saw get wrong answers, with less confidence.
TEXTS, LABELS = tiny.corpus(25, [*KNOWN, "weather"], seed=1)
WITHOUT_JAX = """
import sys
sys.modules["jax"] = None
from metaprompter_jax.cli.main import main
sys.exit(any(main(command.split()) for command in sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def job(models, tmp_path_factory):
    """A folder with `saved`, `exported`, and `held.csv`, whose columns only they know."""
    folder, header = tmp_path_factory.mktemp("job"), "wording,queue"
    tiny.write_csv(folder / "train.csv", *tiny.corpus(6, KNOWN), header)
    tiny.write_csv(folder / "held.csv", LABELS, TEXTS, "queue,wording")
    flags = ["--text_column=wording", "--label_column=queue", "--model=none", "--include_models"]
    flags += [f"--sentence_model={models['sentence_model']}", f"--train={folder}/train.csv"]
    assert main(["fit", *flags, f"--output={folder}/saved"]) == 0
    assert main(["export", f"--classifier={folder}/saved", f"--output={folder}/exported"]) == 0
    return folder


@pytest.fixture(autouse=True)
def in_job(job, monkeypatch):
    monkeypatch.chdir(job)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_same_rows(ours, theirs):
    for row, expected in zip(ours, theirs, strict=True):
        assert row == pytest.approx(expected, abs=1e-4)


def test_an_export_predicts_and_scores_as_its_classifier_with_no_jax(run, tmp_path):
    predict = "predict --input=held.csv --top_k=2 --scope --classifier={0} --output={1}/{0}.json"
    evaluate = "evaluate --input=held.csv --min_confidence=0.5 --json --classifier={}"
    threshold = "threshold --input=held.csv --precision=0.8 --classifier={} --output={}/copy"
    commands = [command.format("exported", tmp_path) for command in (threshold, predict, evaluate)]
    program = [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r}){WITHOUT_JAX}"]
    report = json.loads(subprocess.check_output([*program, *commands]).splitlines()[-1])
    assert report == json.loads(run(*evaluate.format("saved").split()).out)
    assert report["accuracy"] == np.mean(load("saved").predict(TEXTS) == LABELS)
    run(*predict.format("saved", tmp_path).split())
    assert_same_rows(*(json.loads(path.read_bytes()) for path in tmp_path.glob("*.json")))


@pytest.mark.parametrize(("name", "opened"), [("saved", load), ("exported", Classifier)])
def test_a_threshold_from_labels_keeps_its_precision_on_them(run, tmp_path, name, opened):
    before, flags = contents(name), ["--input=held.csv", "--precision=0.9", f"--output={tmp_path}"]
    printed = run("threshold", f"--classifier={name}", *flags).out
    answers = opened(tmp_path).predict(TEXTS)
    is_given = np.not_equal(answers, None)
    precision = np.mean((answers == LABELS)[is_given])
    assert precision >= 0.9 and 0.5 < is_given.mean() < 0.85
    assert f"precision {precision:.2%}, coverage {is_given.mean():.2%}" in printed
    assert contents(name) == before
    assert len(list(tmp_path.glob("classifier-model-*"))) == (name == "saved")


@pytest.mark.parametrize(
    ("name", "opened"),
    [("saved", load), (STORED / "format_1", Classifier), (STORED / "format_2", Classifier)],
)
def test_a_threshold_by_hand_changes_nothing_else_even_in_place(run, tmp_path, name, opened):
    folder = shutil.copytree(name, tmp_path / "copy")
    (folder / "notes.npz").write_text("mine")
    run("threshold", f"--classifier={folder}", f"--output={folder}", "--min_confidence=0.9")
    assert_same_rows(opened(folder).answer(TEXTS), opened(name).answer(TEXTS, min_confidence=0.9))
    assert opened(folder).min_confidence_ == 0.9 and (folder / "notes.npz").read_text() == "mine"
    flags = [f"--classifier={folder}", "--input=train.csv", "--text_column=wording"]
    assert len(run("predict", *flags).out.splitlines()) == 19


def test_an_export_keeps_its_tags_and_their_separator(run, models, tmp_path):
    texts, tags = tiny.tagged(24)
    tiny.write_csv(file := tmp_path / "tags.csv", texts, list(map("|".join, tags)))
    flags = ["--label_separator=|", "--model=none", f"--sentence_model={models['sentence_model']}"]
    run("fit", f"--train={file}", f"--output={tmp_path}/saved", "--empty_is_no_tag", *flags)
    run("export", f"--classifier={tmp_path}/saved", f"--output={tmp_path}/exported")
    saved, exported = (
        [f"--classifier={tmp_path / name}", f"--input={file}"] for name in ("saved", "exported")
    )
    assert (
        len({run("evaluate", *given, "--empty_is_no_tag").out for given in (saved, exported)}) == 1
    )
    assert any("|" in line.split(",")[2] for line in run("predict", *exported).out.splitlines())


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("threshold --output=new", "Give --input and --precision, or"),
        ("threshold --output=new --precision=0.9", "Give --input and --precision, or"),
        ("threshold --output=new --input=held.csv --min_confidence=0.5", "Give --input and"),
        ("threshold --output=new --min_confidence=90", "from 0 to 1"),
        ("threshold --output=new --input=held.csv --precision=90", "precision must"),
        ("threshold --output=new --input=held.csv --precision=0.999", "The most that"),
        ("threshold --output=saved --min_confidence=0.5", "holds a saved classifier"),
        ("predict --input=held.csv --explain", "An export holds no examples"),
        ("evaluate --input=held.csv --model=moved", "--model cannot go with an export"),
        ("distill --input=held.csv --output=new", "is an export"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(run, command, words):
    before = contents(".")
    assert words in run(*command.split(), "--classifier=exported", code=1).err
    assert contents(".") == before and not Path("new").exists()


def test_a_threshold_does_not_vouch_for_a_changed_export(run, tmp_path):
    folder = shutil.copytree("exported", tmp_path / "copy")
    shutil.copy(STORED / "format_2/lexical.npz", folder)
    flags = [f"--classifier={folder}", f"--output={tmp_path}/new", "--min_confidence=0.5"]
    assert "is damaged" in run("threshold", *flags, code=1).err
