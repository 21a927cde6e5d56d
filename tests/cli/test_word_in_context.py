import csv
import io
import json
import re

import pandas as pd
import pytest

from metaprompter_jax import WordInContextClassifier
from metaprompter_jax.cli.main import main
from tests import tiny

ROWS, NAMES = tiny.word_rows()
TABLE = pd.DataFrame(ROWS).assign(label=[name == "same" for name in NAMES])


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wic")
    TABLE.to_json(folder / "train.jsonl", orient="records", lines=True)
    flags = [f"--train={folder}/train.jsonl", f"--output={folder}/saved", f"--model={model}"]
    assert main(["fit", "--task=wic", "--similarity=spearman", *flags]) == 0
    return folder / "saved"


def test_a_spreadsheet_with_spans_gives_what_python_gives(run, saved, tmp_path):
    # The spans count the spaces that start each first sentence.
    table = TABLE.assign(sentence1="  " + TABLE.sentence1, start1=2, end1=6).rename(
        columns=lambda name: re.sub(r"(\d)", r" \1", name).title()
    )
    table.loc[1, "Sentence 2"] = ""
    table.to_csv(tmp_path / "in.csv", sep=";", index=False, encoding="utf-8-sig")
    out, err = run("predict", f"--classifier={saved}", f"--input={tmp_path}/in.csv", "--explain")
    first, empty, *_ = csv.DictReader(io.StringIO(out))
    [expected] = WordInContextClassifier.load(saved).explain(ROWS[:1])
    assert first["prediction"] == expected["prediction"]
    assert float(first["similarity"]) == pytest.approx(expected["similarity"], abs=1e-5)
    assert first["substitutes2"].split(", ") == expected["substitutes2"]
    assert empty["prediction"] == empty["substitutes1"] == "" and "no prediction: 1" in err


def test_evaluate_takes_other_names_and_spellings(run, saved, tmp_path):
    TABLE.rename(columns={"sentence1": "a", "sentence2": "b"}).to_excel(tmp_path / "in.xlsx")
    flags = [f"--classifier={saved}", f"--input={tmp_path}/in.xlsx", "--json"]
    assert "--text_column" in run("evaluate", *flags, code=1).err
    report = json.loads(run("evaluate", *flags, "--text_column=a", "--text_pair_column=b").out)
    expected = WordInContextClassifier.load(saved).score(ROWS, TABLE.label.astype(str).str.lower())
    assert report["accuracy"] == expected > 0.7 and report["unseen_labels"] == []


def test_the_usual_header_serves_a_classifier_fitted_on_another(run, model, tmp_path):
    TABLE.rename(columns={"sentence1": "a", "sentence2": "b"}).to_csv(tmp_path / "train.csv")
    TABLE.to_csv(tmp_path / "new.csv")
    how = ["--task=wic", "--method=similarity", "--similarity=spearman", f"--model={model}"]
    columns = ["--text_column=a", "--text_pair_column=b"]
    run("fit", f"--train={tmp_path}/train.csv", f"--output={tmp_path}/out", *how, *columns)
    renamed, usual = (
        run("evaluate", f"--classifier={tmp_path}/out", f"--input={tmp_path}/{name}.csv").out
        for name in ("train", "new")
    )
    assert renamed == usual


def test_mistakes_are_named(run, saved, tmp_path):
    TABLE.assign(word=["card", "lost"] * 8).to_csv(tmp_path / "in.csv")
    out, err = run("predict", f"--classifier={saved}", f"--input={tmp_path}/in.csv", code=1)
    assert out == "" and "line 3: 'lost' occurs 0 times in sentence1" in err
    assert "also unclear in 'line 5', 'line 7'" in err
    TABLE.rename(columns={"word": "lemma"}).to_csv(tmp_path / "in.csv")
    err = run("predict", f"--classifier={saved}", f"--input={tmp_path}/in.csv", code=1).err
    assert "needs a column named word" in err and "'lemma'" in err
    flags = [f"--train={saved.parent}/train.jsonl", f"--output={tmp_path}/out"]
    assert "cannot use --method" in run("fit", *flags, "--task=wic", "--method=auto", code=1).err
    assert "--task must be" in run("fit", *flags, "--task=wsd", code=1).err
