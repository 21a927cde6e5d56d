"""What `auto` tells its user, and how examples are corrected."""

import json
import re
import warnings

import numpy as np
import pytest
from scipy.stats import binomtest

from metaprompter_jax import FewShotClassifier, InputError, Notice, load, progress
from metaprompter_jax.auto.repeats import repeat_groups
from metaprompter_jax.cli.main import main
from metaprompter_jax.data.examples import Examples
from tests import tiny

WORDS = " ".join(tiny.TOPICS.values()).split()
TEXTS, LABELS = tiny.corpus(8, ("sport", "animal", "fruit"))


def noise(count, seed=0):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, 6)) for _ in range(count)]


def fit(models, texts, labels, **arguments):
    """The report, and all of the notices as one text."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        fitted = FewShotClassifier(**models | arguments).fit(texts, labels)
    return fitted.report_, " ".join(str(warning.message) for warning in caught)


def flags(models):
    return [f"--{name}={value}" for name, value in models.items()]


def test_repeats_are_found_through_case_spacing_and_small_edits():
    form = "Ticket from the web form. Please give every detail that may help our agents. Request: "
    texts = [
        "My parcel has not arrived after three whole weeks",
        "I was charged twice for the same order last month",
        "my parcel  has not arrived after three whole weeks",
        "Re: I was charged twice for the same order last month!",
        "My parcel is damaged",
        "My parcel has not arrived after three whole weeks",
    ]
    for start in ("", form):
        examples = Examples([start + text for text in texts], ["a"] * 5 + ["b"])
        assert repeat_groups(examples).tolist() == [0, 1, 0, 1, 4, 5]


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("ending", ["", " ."])
def test_repeats_of_shuffled_labels_earn_no_accuracy(models, pool_folder, pooled, ending):
    texts, labels = noise(30, seed=1), ["A1", "A2", "A3"] * 10
    twice = texts + [text + ending for text in texts]
    models = models | {"pool": pool_folder if pooled else None}
    (report, notices), (once, _) = fit(models, twice, labels * 2), fit(models, texts, labels)
    assert report["checked"] == 30
    assert report["estimated_accuracy"] < once["estimated_accuracy"] + 0.15 < 0.8
    assert "an earlier one of their class: 30." in notices


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [([2] + [1] * 38, "needs 10"), ([12] + [1] * 3, "Too many"), ([6, 6, 1, 1], "Too many")],
)
def test_too_few_classmates_give_no_estimate(models, sizes, cause):
    report, _ = fit(models, noise(sum(sizes)), np.repeat(range(len(sizes)), sizes))
    assert report["estimated_accuracy"] is report["interval"] is report["balanced_accuracy"] is None
    assert cause in report["no_estimate"]


def test_an_example_alone_in_its_class_counts_as_a_class_still_to_come(models):
    report, _ = fit(models, [*TEXTS, "iron tin gold"], [*LABELS, "metal"])
    share = 1 / (report["checked"] + 1)
    assert report["estimated_accuracy"] == pytest.approx(1 - share)
    assert report["advice"]["unseen_share"] == pytest.approx(share)
    assert report["advice"]["classes"][0] == "metal"


def test_a_class_that_is_never_found_shows_through_a_high_accuracy(models):
    texts = [" ".join(np.random.default_rng(i).choice(WORDS[:9], 9)) for i in range(42)]
    report, notices = fit(models, texts, ["A1"] * 36 + ["A2"] * 4 + ["A3"] * 2, model="none")
    recalls = [row["recall"] for row in report["classes"]]
    assert recalls[0] > 0.9 and recalls[1:] == [0, 0]
    assert report["balanced_accuracy"] == pytest.approx(recalls[0] / 3)
    assert "classes 'A2' are taken for another" in notices and "'A3' have far fewer" in notices
    # 42 left-out examples and 200 new texts are worth 24.6, so it lies between these two.
    fewer, more = (binomtest(round(0.857 * n), n).proportion_ci(method="wilson") for n in (21, 28))
    assert report["estimated_accuracy"] == 36 / 42
    assert fewer.low < report["interval"][0] < more.low and more.high < report["interval"][1] < 0.96


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ([f"สวัสดี{'กขคงจฉชซญดตถ'[i]}" for i in range(12)], "multilingual"),
        (
            ["cat " * 200 + text + " cat" * 2000 for text in noise(12)],
            "reads most of these texts alike",
        ),
    ],
)
def test_texts_that_the_encoder_cannot_tell_apart_get_the_cause_and_no_estimate(
    models, texts, cause
):
    report, notices = fit(models, texts, ["A1", "A2"] * 6)
    assert cause in notices and "Check the labels" not in notices
    assert report["estimated_accuracy"] is None and not report["mislabelled"]


def test_a_corrected_label_is_named_or_replaces_the_old_one(models):
    right = FewShotClassifier(**models).fit([*TEXTS[1:], TEXTS[0]], [*LABELS[1:], "sport"])
    fitted = FewShotClassifier(**models).fit(TEXTS, ["spotr", *LABELS[1:]])
    with pytest.warns(Notice, match=f"more than one label: 1.*{TEXTS[0]}.*'spotr', 'sport'"):
        fitted.partial_fit(TEXTS[:1], ["sport"])
    fitted.partial_fit(TEXTS[:1], ["sport"], relabel=True)
    np.testing.assert_allclose(fitted.predict_proba(TEXTS), right.predict_proba(TEXTS), atol=1e-3)


def test_a_forgotten_example_leaves_the_fit_and_the_folder(models, tmp_path):
    fitted = FewShotClassifier(label_words={"metal": ["gold"]}, **models)
    fitted.fit([*TEXTS, "iron tin"], [*LABELS, "metal"]).forget(["Iron  tin"]).save(tmp_path)
    never = FewShotClassifier(**models).fit(TEXTS, LABELS)
    np.testing.assert_allclose(
        load(tmp_path).predict_proba(TEXTS), never.predict_proba(TEXTS), atol=1e-4
    )
    assert "iron" not in (tmp_path / "classifier.json").read_text()
    for texts, message in ((["iron"], "No example has"), (TEXTS[8:], "two classes or more")):
        with pytest.raises(InputError, match=message):
            fitted.forget(texts)
    assert len(fitted.classes_) == 3


def test_the_command_names_a_suspects_line_whole_and_relabels_it(
    models, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "80")
    names = {"sport": "sport_and_other_games", "animal": "animal", "fruit": "fruit_and_vegetables"}
    texts, labels = [f"{text} {text} {text}" for text in TEXTS], [names[x] for x in LABELS]
    wrong = tiny.write_csv(tmp_path / "a.csv", texts, [*labels[:-1], labels[0]])
    assert main(["fit", f"--train={wrong}", f"--output={tmp_path}/c", *flags(models)]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"More labels [^.]*: twice as many should add about \d\.\d points", printed)
    [line] = [line for line in printed.splitlines() if "line 25" in line]
    assert labels[0] in line and labels[-1] in line
    fix = tiny.write_csv(tmp_path / "b.csv", texts[-1:], labels[-1:])
    again = [f"--classifier={tmp_path}/c", f"--train={fix}", f"--output={tmp_path}/c"]
    assert main(["fit", *again, "--relabel", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [row["texts"] for row in report["classes"]] == [8, 8, 8] and not report["mislabelled"]


def test_evaluate_counts_its_texts_once(models, tmp_path, monkeypatch):
    FewShotClassifier(**models).fit(TEXTS, LABELS).save(tmp_path / "c")
    bars, add = [], progress.Progress.add_task
    monkeypatch.setattr(
        progress.Progress,
        "add_task",
        lambda *given, **keywords: bars.append(keywords["total"]) or add(*given, **keywords),
    )
    data = tiny.write_csv(tmp_path / "a.csv", TEXTS, LABELS)
    assert main(["evaluate", f"--classifier={tmp_path}/c", f"--input={data}"]) == 0
    assert bars == [24]
