import csv
import io
import json

import pyarrow.parquet as pq
import pytest
from sklearn.metrics import f1_score

from metaprompter_jax import load
from metaprompter_jax.data.tags import indicators
from tests import tiny

TEXTS, TAGS = tiny.tagged(40)
BARS = ("--label_separator=|", "--empty_is_no_tag")


def write(path, *columns):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(*columns, strict=True)])


def rows(output):
    return list(csv.DictReader(io.StringIO(output.out)))


@pytest.fixture
def fit(run, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = [f"--{role}={place}" for role, place in models.items()]
    return lambda *more, **code: run("fit", "--output=saved", *flags, *more, **code)


def test_tags_between_separators_come_back_so_and_are_scored(run, fit, tmp_path):
    write("train.csv", TEXTS, map("|".join, TAGS))
    assert "Estimated micro-F1" in fit("--train=train.csv", *BARS).out
    predicted = rows(run("predict", "--classifier=saved", "--input=train.csv"))
    assert [row["prediction"] for row in predicted] == list(map("|".join, TAGS))
    wrong = [["sport", "zinc"], *TAGS[:-1]]
    write("test.csv", TEXTS, map(" | ".join, wrong))
    flags = ["--classifier=saved", "--input=test.csv", "--json", "--plot=tags.png", *BARS[1:]]
    report = json.loads(run("evaluate", *flags).out)
    both = [indicators(tags, ["animal", "fruit", "sport", "zinc"]) for tags in (wrong, TAGS)]
    for average in ("micro", "macro"):
        assert report[f"{average}_f1"] == pytest.approx(f1_score(*both, average=average))
    assert (tmp_path / "tags.png").stat().st_size > 10_000


@pytest.mark.parametrize("cell", [json.dumps, repr, lambda tags: repr(set(tags))])
def test_lists_in_a_file_are_tags(run, fit, tmp_path, cell):
    lines = (json.dumps({"text": x, "label": y}) for x, y in zip(TEXTS, TAGS, strict=True))
    (tmp_path / "train.jsonl").write_text("\n".join(lines))
    write("train.csv", TEXTS, map(cell, TAGS))
    assert fit("--train=train.jsonl", "--json").out == fit("--train=train.csv", "--json").out
    run("predict", "--classifier=saved", "--input=train.jsonl", "--output=out.parquet")
    assert pq.read_table("out.parquet")["prediction"].to_pylist() == TAGS


def test_tags_from_names_alone_take_examples_later(run, fit):
    fit("--labels=animal,fruit,sport", "--label_separator=;")
    assert isinstance(load("saved").predict(["cat"])[0], list)
    write("more.csv", TEXTS, map(";".join, TAGS))
    run("fit", "--classifier=saved", "--output=saved", "--train=more.csv", "--empty_is_no_tag")
    assert load("saved").predict(TEXTS) == TAGS


def test_other_scope_and_the_likeliest_classes(run, fit, tmp_path):
    texts, labels = tiny.corpus(6)
    write("train.csv", texts, [x if x < "g" else "Other" for x in labels])
    fit("--train=train.csv", "--other_label=other")
    (tmp_path / "new.txt").write_text("cat dog\nrain snow\n")
    flags = ["--classifier=saved", "--input=new.txt", "--scope", "--top_k=9", "--explain"]
    known, unknown = rows(run("predict", *flags))
    assert (known["prediction"], unknown["prediction"]) == ("animal", "Other")
    assert float(known["in_scope"]) > 0.5 > float(unknown["in_scope"])
    ranked = [float(known[f"top_{rank}_confidence"]) for rank in (1, 2, 3, 4)]
    assert ranked == sorted(ranked, reverse=True) and sum(ranked) == pytest.approx(1, abs=1e-5)
    assert known["top_1"] == "animal" and "top_5" not in known


def test_a_precision_is_saved_or_refused_and_evaluated(run, fit, tmp_path):
    write("train.csv", *tiny.corpus(12, ["animal", "fruit", "sport"]))
    assert "The most that they support" in fit("--train=train.csv", "--precision=0.999", code=1).err
    assert not (tmp_path / "saved").exists()
    fit("--train=train.csv")
    said = run("fit", "--classifier=saved", "--output=saved", "--precision=0.8").out
    assert f"confidence of {load('saved').threshold_for(0.8):.3f}" in said
    sure = ["cat dog horse cat", "pear plum apple pear", "golf polo chess golf"]
    write("test.csv", [*sure, "iron snow"], ["animal", "fruit", "fruit", "fruit"])
    flags = ["--classifier=saved", "--input=test.csv"]
    assert [x["prediction"] for x in rows(run("predict", *flags))] == [
        "animal",
        "fruit",
        "sport",
        "",
    ]
    report = json.loads(run("evaluate", *flags, "--json").out)
    assert (report["precision"], report["coverage"]) == (2 / 3, 3 / 4)
    assert "coverage 100.00%" in run("evaluate", *flags, "--min_confidence=0").out
    run("fit", "--classifier=saved", "--output=saved", "--precision=0")
    assert load("saved").min_confidence_ is None


def test_a_row_with_no_tag_counts_as_other(run, fit):
    write("train.csv", TEXTS, map("|".join, TAGS))
    report = fit("--train=train.csv", *BARS, "--other_label=other", "--json").out
    assert json.loads(report)["mislabelled"] == []
    scores = run("evaluate", "--classifier=saved", "--input=train.csv", "--json", *BARS[1:]).out
    assert json.loads(scores)["micro_f1"] == 1 == load("saved").score(TEXTS, TAGS)
