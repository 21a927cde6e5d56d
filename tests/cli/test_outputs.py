import json
import math
import os
from pathlib import Path

import pytest

from metaprompter_jax.cli.main import run_plainly
from metaprompter_jax.cli.output import print_json
from metaprompter_jax.errors import InputError, notify

FILES = ("in.xlsx", "flags.csv", "saved/classifier.json", "saved/pool.json")


@pytest.mark.parametrize(
    "line",
    [
        "predict --classifier=saved --input=in.xlsx --sheet=tickets --output=in.xlsx",
        "predict --classifier=saved --input=in.xlsx --output=saved/classifier.json",
        "predict --classifier=saved --input=in.xlsx --flagfile flags.csv --output=flags.csv",
        "evaluate --classifier=saved --input=in.xlsx --plot=link.png",
        "fit --train=in.xlsx --pool=saved --output=saved/",
        "fit --train=in.xlsx --model=saved --output=saved",
        "fit --train=in.xlsx --label_words=saved/classifier.json --output=saved",
        "meta-train --train=in.xlsx --valid=saved/pool.json --output=saved",
    ],
)
def test_no_output_replaces_an_input(run, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    os.mkdir("saved")
    for name in FILES:
        Path(name).write_text("# kept")
    os.link("in.xlsx", "link.png")
    assert "would replace" in run(*line.split(), code=1).err
    assert {Path(name).read_text() for name in FILES} == {"# kept"}


def test_messages_never_carry_escape_codes(capsys):
    def job():
        notify("a\x1b[2J")
        raise InputError("b\x9b")

    assert run_plainly(job) == 1
    assert capsys.readouterr().err == "notice: a\\x1b[2J\nerror: b\\x9b\n"


def test_a_report_is_valid_json(capsys):
    print_json({"a": [math.nan, -math.inf]})
    assert json.loads(capsys.readouterr().out) == {"a": [None, None]}
