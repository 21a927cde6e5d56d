"""What a classifier keeps through changes and saves, and what it must not."""

import dataclasses
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import cross_val_predict

from metaprompter_jax import FewShotClassifier, InputError, Notice, load
from metaprompter_jax.cli.main import main
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.storage.locations import cache_folder
from metaprompter_jax.tables import labelled
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")

TOPICS = ("animal", "fruit", "sport")
TEXTS, LABELS = tiny.corpus(4, TOPICS)
PILE = [f"{text} unreviewed{row}" for row, text in enumerate(tiny.corpus(20, TOPICS, seed=1)[0])]
OLD = Path(__file__).parent / "format_2"


@pytest.fixture
def small(models, tmp_path, monkeypatch):
    """Arguments for a quick fit, in an empty folder with an empty cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("METAPROMPTER_CACHE", str(tmp_path / "cache"))
    return models | {"model": "none"}


def flags(arguments):
    return [f"--{name}={value}" for name, value in arguments.items()]


def contents(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def test_the_commands_leave_the_examples_and_nothing_of_the_pile(small, capsys):
    tiny.write_csv(Path("train.csv"), TEXTS, LABELS)
    Path("pile.txt").write_text("\n".join(PILE))
    fit = ["fit", "--train=train.csv", "--unlabelled=pile.txt", "--output=saved"]
    assert main([*fit, *flags(small)]) == 0
    assert "holds the texts of its labelled examples" in capsys.readouterr().out
    assert main(["suggest", "--input=pile.txt", "--classifier=saved"]) == 0
    assert TEXTS[0].encode() in contents("saved") and load("saved").report_["unlabelled"] == 60
    assert b"unreviewed" not in contents("saved") + contents("cache")
    assert not contents(cache_folder("features"))


def test_a_pickle_has_no_text_of_the_pile(small):
    fitted = FewShotClassifier(**small).fit(TEXTS, LABELS, unlabelled=PILE)
    assert b"unreviewed" not in pickle.dumps(fitted)
    assert fitted.forget([PILE[0].upper()]).report_["unlabelled"] == len(PILE) - 1


def test_forget_reaches_a_text_of_a_saved_pile_and_the_cache(small, capsys):
    FewShotClassifier(**small).fit(TEXTS, LABELS, unlabelled=PILE[:56]).save("saved")
    cache_folder("features").mkdir(parents=True)
    (cache_folder("features") / "entry").write_bytes(b"from an earlier release")
    Path("gone.txt").write_text(PILE[0])
    assert main(["fit", "--classifier=saved", "--forget=gone.txt", "--output=saved"]) == 0
    assert "Unlabelled texts forgotten: 1." in capsys.readouterr().out
    left = load("saved").report_["unlabelled"]
    assert left == 48 and not contents(cache_folder("features"))
    assert load("saved").forget(PILE[:1]).report_["unlabelled"] == left
    with pytest.warns(Notice, match="Of 48 unlabelled texts, 0 still count"):
        assert "unlabelled" not in load("saved").forget(PILE).report_


def test_forget_reaches_everything_in_a_folder_of_format_2(small, models):
    folder = shutil.copytree(OLD / "auto_with_pile", Path("saved"))
    recipe = json.loads((folder / "classifier.json").read_bytes())["recipe"]
    gone, pile = [recipe["texts"][0], recipe["pile"][0]], recipe["pile"]
    roles = json.loads((OLD / "expected.json").read_bytes())["auto_with_pile"]["models"]
    loaded = load(folder, **{role: models[role] for role in roles})
    assert loaded.forget(gone).report_["unlabelled"] == len(pile) - 1
    loaded.save(folder)
    assert not [text for text in [*gone, *pile] if json.dumps(text).encode() in contents(folder)]


@pytest.mark.parametrize("name", ["student_small", "student_tiny"])
def test_forget_removes_every_text_from_a_student_of_format_2(small, models, name):
    manifest = shutil.copytree(OLD / name, Path("saved")) / "classifier.json"
    fields = json.loads(manifest.read_bytes())
    fields["recipe"]["pile"] = PILE  # As when its teacher had one.
    manifest.write_text(json.dumps(fields))
    texts, place = fields["recipe"]["texts"], models["sentence_model"]
    before = load("saved", sentence_model=place).predict_proba(TEXTS)
    Path("gone.txt").write_text(texts[0])
    change = ["--classifier=saved", "--forget=gone.txt", "--output=saved"]
    assert main(["fit", *change, f"--sentence_model={place}"]) == 0
    assert not [text for text in [*texts, *PILE] if text.encode() in contents("saved")]
    np.testing.assert_allclose(load("saved").predict_proba(TEXTS), before, atol=1e-6)


def test_the_last_examples_leave_no_landmarks(small):
    classifier = FewShotClassifier.from_labels([*TOPICS, "metal", "colour"], **small)
    classifier.partial_fit(TEXTS, LABELS).forget(TEXTS).save("saved")
    assert load("saved").classes_.tolist() == ["colour", "metal"]
    assert not [text for text in TEXTS if text.encode() in contents("saved")]


def test_a_student_with_no_examples_is_saved_and_loaded(small):
    student = FewShotClassifier(**small).fit(TEXTS, LABELS, unlabelled=PILE).distill(PILE, "tiny")
    student._fitted = dataclasses.replace(student._fitted, examples=Examples([], []), features={})
    student.save("student")
    assert b"unreviewed" not in contents("student") and b"summary" not in contents("student")
    np.testing.assert_allclose(
        load("student").predict_proba(TEXTS), student.predict_proba(TEXTS), atol=1e-6
    )


@settings(max_examples=8)
@given(
    changes=st.lists(st.sampled_from(["add", "forget", "reload"]), min_size=1, max_size=3),
    precision=st.sampled_from([None, 0.5]),
    threshold=st.sampled_from([None, 0.25]),
)
def test_a_threshold_that_was_set_lasts(models, tmp_path_factory, changes, precision, threshold):
    classifier = FewShotClassifier(**models | {"model": "none"}, precision=precision)
    classifier.fit(*(examples := tiny.corpus(6, TOPICS))).min_confidence_ = threshold
    for step, change in enumerate(changes):
        if change == "add":
            classifier.partial_fit(PILE[step : step + 1], TOPICS[:1])
        elif change == "forget":
            classifier.forget([examples[0][6 * step]])
        else:
            classifier.save(folder := tmp_path_factory.mktemp("saved"))
            classifier = load(folder)
        assert classifier.min_confidence_ == threshold
    assert classifier.set_precision(0.6).min_confidence_ == classifier.threshold_for(0.6)
    classifier.partial_fit(PILE[-1:], TOPICS[-1:])
    assert classifier.min_confidence_ == classifier.threshold_for(0.6)


def test_the_command_keeps_a_threshold_that_was_set(small):
    classifier = FewShotClassifier(**small).fit(TEXTS, LABELS)
    classifier.min_confidence_ = 0.7
    classifier.save("saved")
    tiny.write_csv(Path("one.csv"), TEXTS[:1], LABELS[:1])
    for change in ("--forget=one.csv", "--train=one.csv"):
        assert main(["fit", "--classifier=saved", "--output=saved", change]) == 0
        assert load("saved").min_confidence_ == 0.7


def test_forget_and_train_are_one_step_that_reads_the_file_once(small, monkeypatch):
    FewShotClassifier(**small, precision=0.7).fit(TEXTS, LABELS).save("saved")
    with pytest.raises(InputError, match="cannot support"):
        load("saved").forget(TEXTS[::2])
    Path("gone.txt").write_text("\n".join(TEXTS[::2]))
    tiny.write_csv(Path("more.csv"), *tiny.corpus(4, TOPICS, seed=3))
    opened, usual = [], labelled.open_table
    monkeypatch.setattr(labelled, "open_table", lambda *x: opened.append(x[0]) or usual(*x))
    change = ["--classifier=saved", "--output=saved", "--forget=gone.txt", "--train=more.csv"]
    assert main(["fit", *change]) == 0
    saved = load("saved")
    assert (saved.report_["texts"], saved.min_confidence_) == (18, saved.threshold_for(0.7))
    assert opened == ["more.csv"]


@pytest.mark.parametrize(("names", "other"), [([10, 20, 99], 99), ([-1, 0, 1], -1), ([1, 2, 3], 2)])
def test_a_numeric_other_label_works_in_cross_val_predict(small, names, other):
    labels = np.take(names, [TOPICS.index(label) for label in LABELS])
    classifier = FewShotClassifier(**small, other_label=other)
    with pytest.warns(Notice, match="ordinary class"):
        scores = cross_val_predict(classifier, TEXTS, labels, cv=2, method="predict_proba")
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=1e-5)
    assert np.mean(np.take(names, scores.argmax(axis=1)) == labels) > 0.8


def test_other_label_works_where_scikit_learn_numbers_the_labels(small):
    def scores(**arguments):
        classifier = FewShotClassifier(**small, other_label="fruit", **arguments)
        return cross_val_predict(classifier, TEXTS, LABELS, cv=folds, method="predict_proba")

    folds = [(np.arange(x, 12, 2), np.arange(1 - x, 12, 2)) for x in (0, 1)]
    with pytest.warns(Notice, match="ordinary class"):
        assert np.mean(np.take(TOPICS, scores().argmax(axis=1)) == LABELS) > 0.8
    by_name = FewShotClassifier(**small, other_label="fruit").fit(TEXTS[::2], LABELS[::2])
    named = scores(label_words={topic: [topic] for topic in TOPICS})
    np.testing.assert_allclose(named[1::2], by_name.predict_proba(TEXTS[1::2]), atol=1e-5)
