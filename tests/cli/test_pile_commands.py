import csv
import json

import pytest

from metaprompter_jax import load
from metaprompter_jax.tables.writers import write_table
from tests import tiny

PILE, TRUTH = zip(*[*dict(zip(*tiny.corpus(20, seed=6), strict=True)).items()][:100], strict=True)
SOME = [label if row % 5 == 0 else None for row, label in enumerate(TRUTH)]


@pytest.fixture
def flags(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [f"--{role}={place}" for role, place in models.items()]


def rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_two_rounds_lead_from_a_pile_to_a_classifier(run, flags):
    write_table("pile.csv", ["id", "body"], enumerate(PILE))
    run("suggest", "--input=pile.csv", "--count=12", "--output=first.csv", *flags)
    first = rows("first.csv")
    assert len(first) == 12
    assert all(row == {"id": row["id"], "body": PILE[int(row["id"])], "label": ""} for row in first)
    filled = ([x["id"], x["body"], TRUTH[int(x["id"])]] for x in first)
    write_table("first.csv", ["id", "body", "label"], filled)
    said = run("fit", "--train=first.csv", "--unlabelled=pile.csv", "--output=saved", *flags).out
    assert f"Learned from {len(PILE) - 12} unlabelled texts" in said
    again = ["suggest", "--input=pile.csv", "--classifier=saved"]
    assert "has labels" in run(*again, "--output=first.csv", code=1).err
    for _ in range(2):  # A round that nobody has written in may be replaced.
        run(*again, "--output=second.csv")
    assert {x["id"] for x in rows("second.csv")}.isdisjoint(x["id"] for x in first)
    assert "cannot change" in run(*again, "--preset=fast", code=1).err


@pytest.mark.parametrize("name", ["half.csv", "half.jsonl", "half.xlsx", "half.parquet"])
def test_a_half_labelled_file_gives_examples_and_a_pile(run, flags, name):
    write_table(name, ["text", "label"], zip(PILE, SOME, strict=True))
    fit = ["fit", f"--train={name}", "--output=saved", *flags]
    assert "--skip_unlabelled" in run(*fit, code=1).err
    report = json.loads(run(*fit, "--skip_unlabelled", "--json").out)
    assert (report["texts"], report["unlabelled"]) == (len(PILE) / 5, 4 * len(PILE) / 5)


def test_a_later_sheets_empty_rows_join_the_saved_pile(run, flags):
    rows = list(zip(PILE, SOME, strict=True))
    write_table("first.csv", ["text", "label"], rows[:90])
    write_table("second.csv", ["text", "label"], rows[90:])
    fit = ["fit", "--output=saved", "--skip_unlabelled"]
    run(*fit, "--train=first.csv", *flags)
    run(*fit, "--train=second.csv", "--classifier=saved")
    assert load("saved").report_["unlabelled"] == 72 + 8


def test_suggest_passes_over_labelled_rows(run, flags):
    write_table("half.csv", ["text", "label"], zip(PILE, SOME, strict=True))
    run("suggest", "--input=half.csv", "--count=500", "--output=next.csv", *flags)
    assert {row["text"] for row in rows("next.csv")} == set(PILE) - set(PILE[::5])


def test_an_empty_list_of_tags_is_a_label(run, flags):
    texts, tags = tiny.tagged(12)
    write_table(
        "tags.jsonl", ["text", "label"], [*zip(texts, tags, strict=True), ("a", []), ("b", None)]
    )
    run("fit", "--train=tags.jsonl", "--skip_unlabelled", "--output=saved", *flags)
    assert (load("saved").report_["texts"], load("saved").report_["unlabelled"]) == (13, 1)


def test_columns_of_tags_are_fitted_and_remembered(run, flags):
    texts, tags = tiny.tagged(20)
    names = ["animal", "fruit", "sport"]
    marks = ([text, *(int(x in row) for x in names)] for text, row in zip(texts, tags, strict=True))
    write_table("tags.csv", ["text", *names], [*marks, ["later", None, None, None]])
    columns = [f"--label_column={name}" for name in names]
    fit = ["fit", "--train=tags.csv", "--output=saved", *columns, *flags]
    assert "line 22 has an empty label" in run(*fit, code=1).err
    assert "on 21 texts with 3 tags" in run(*fit, "--empty_is_no_tag").out
    evaluate = ["evaluate", "--classifier=saved", "--input=tags.csv", "--json"]
    assert "line 22 has an empty label" in run(*evaluate, code=1).err
    assert json.loads(run(*evaluate, "--skip_unlabelled").out)["texts"] == 20
    assert load("saved").classes_.tolist() == names


def test_what_cannot_use_a_pile_says_so(run, flags):
    write_table("none.csv", ["text", "label"], ([text, ""] for text in PILE))
    write_table("half.csv", ["text", "label"], zip(PILE, SOME, strict=True))
    fit = ["fit", "--output=saved", "--skip_unlabelled", flags[0]]
    assert "No row of" in run(*fit, "--train=none.csv", code=1).err
    assert "cannot use: " in run(*fit, "--train=half.csv", "--method=repverb").err
