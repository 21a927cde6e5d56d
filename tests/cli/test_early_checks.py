"""What the commands refuse from a classifier's manifest alone, before they load anything."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """`saved` cannot be loaded, so an error about anything else came before loading."""
    monkeypatch.chdir(tmp_path)
    manifest = {
        "format_version": 2,
        "method": "auto",
        "columns": None,
        "model": {"name": str(tmp_path / "m"), "commit": None},
        "sentence_model": {"name": str(tmp_path / "s"), "commit": None},
    }
    files = {
        "saved/classifier.json": json.dumps(manifest),
        "wic/classifier.json": json.dumps(manifest | {"method": "word_in_context"}),
        **{f"{name}/config.json": "kept" for name in ("m", "s", "s/1_Pooling", "moved")},
        "good.csv": "text,label\na,x\nb,y\n",
        "one_class.csv": "text,label\na,x\nb,x\n",
        "bad.jsonl": '{"text": "a", "label": "x"}\n' * 99 + "{oops\n",
        "blank.txt": "\n\n",
    }
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)


def test_a_bad_file_is_refused_before_jax_is_imported():
    lines = [
        "fit --train=bad.jsonl --output=new",
        "fit --classifier=saved --train=bad.jsonl --output=saved",
        "fit --classifier=saved --forget=bad.jsonl --output=saved",
        "predict --classifier=saved --input=bad.jsonl",
        "evaluate --classifier=saved --input=bad.jsonl",
        "predict --classifier=saved",
        "fit --train=one_class.csv --output=new",
    ]
    code = (
        "import sys; from metaprompter_jax.cli.main import main;"
        "print({main(line.split()) for line in sys.argv[1:]},"
        "{'jax', 'transformers', 'sklearn'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, *lines],
        input=Path("bad.jsonl").read_text(),
        capture_output=True,
        text=True,
    )
    assert done.stdout == "{1} set()\n"
    assert [line.partition(" is not valid")[0] for line in done.stderr.splitlines()] == [
        *["error: bad.jsonl, line 100"] * 5,
        "error: standard input, line 100",
        "error: fit needs two classes or more, but got one class, 'x'.",
    ]


def test_a_kill_leaves_no_text_from_standard_input(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    command = [sys.executable, "-m", "metaprompter_jax", "predict", "--classifier=saved"]
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, env=environment) as process:
        process.stdin.write(b"a secret\n" * 200_000)  # More than a pipe holds, so it is being read.
        process.kill()
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize(
    "content",
    [
        "text,intent\na,x\n",
        "text,team,label,intent\na,,,x\n",
        "text,team,label\na,x,\n",
        "text,team,label\nfrom another pile,,[]\n",
        'text,team,label\n"a,,\n',
    ],
)
def test_suggest_replaces_nothing_that_someone_wrote(run, content):
    Path("pile.csv").write_text("text,team\na,\nb,\n")
    Path("round.csv").write_text(content)
    flags = ["--input=pile.csv", "--output=round.csv", "--classifier=saved"]
    assert "would be lost" in run("suggest", *flags, code=1).err
    assert Path("round.csv").read_text() == content


@pytest.mark.parametrize(
    "line",
    [
        "predict --input=good.csv --output=m/config.json",
        "predict --input=good.csv --output=m/tokenizer.json",
        "predict --input=good.csv --output=s/1_Pooling/config.json",
        "predict --input=good.csv --output=symbolic.json",
        "predict --input=good.csv --model=moved --output=moved/tokenizer.json",
        "evaluate --input=good.csv --plot=m/confusion.png",
        "evaluate --input=good.csv --plot=hard.png",
        "fit --train=good.csv --output=m/classifier",
    ],
)
def test_nothing_is_written_into_a_local_model(run, line):
    os.symlink("m/config.json", "symbolic.json")
    os.link("s/config.json", "hard.png")
    assert "would write inside" in run(*line.split(), "--classifier=saved", code=1).err
    assert {path.read_text() for path in Path().rglob("config.json")} == {"kept"}
    assert os.listdir("m") == ["config.json"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--forget=good.csv", "--forget needs --classifier"),
        ("--classifier=saved", "--train is required, or else --forget"),
        ("--classifier=saved --forget=blank.txt", "blank.txt has no texts"),
        ("--classifier=saved --forget=good.csv --relabel", "--forget alone cannot use"),
        ("--classifier=wic --forget=good.csv", "--task=wic cannot use --forget"),
        ("--labels=x,y --weight_column=w", "--weight_column needs --train"),
        ("--train=good.csv --task=wic --weight_column=w", "--task=wic cannot use --weight_column"),
        ("--train=good.csv --weight_column=w", "good.csv has no columns named 'w'"),
    ],
)
def test_flags_of_fit_that_do_not_go_together(run, line, message):
    assert message in run("fit", "--output=new", *line.split(), code=1).err
