import contextlib
import csv
import re
import shlex
import signal
import subprocess
import sys
import time

import httpx

from metaprompter_jax.cli.main import main
from metaprompter_jax.data import datasets
from metaprompter_jax.data.examples import Examples
from tests import tiny
from tests.test_docs import ROOT, snippets

PAGE = "docs/tutorial.md"


def is_busy(state):
    models = state["models"]
    assert not models["error"]
    return not (models["is_current"] and models["encoded"] == models["size"] > 0)


def label_by_script(flags, answers, count):
    """Gives each text that the page offers its label, once the page has caught up."""
    command = [sys.executable, "-m", "metaprompter_jax", *flags, "--port=0"]
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(process.send_signal, signal.SIGTERM)
        address, token = process.stdout.readline().split()[-1].split("?token=")
        client = stack.enter_context(httpx.Client(base_url=address, trust_env=False, timeout=60))
        client.headers["Authorization"] = f"Bearer {token}"
        for _ in range(count):
            while is_busy(state := client.get("/api/state").json()):
                time.sleep(0.05)
            card = state["next"]
            given = {"id": card["id"], "labels": [answers[card["parts"][0]]], "was": None}
            client.post("/api/label", json=given).raise_for_status()


def follow(models, count):
    """Runs the page's code and commands, in the working folder."""
    prepare, predict = snippets(PAGE)
    exec(prepare, names := {})
    for line in "".join(snippets(PAGE, "sh")).splitlines():
        _, *flags = shlex.split(line)
        flags += models * ("--preset=fast" in flags)
        if flags[0] == "label":
            label_by_script(flags, {x.strip(): y for x, y in names["rows"]}, count)
        else:
            assert main(flags) == 0, line
    return subprocess.check_output([sys.executable, "-c", predict], text=True)


def test_the_tutorial(models, tmp_path, monkeypatch, capsys):
    intents = {"sport": "play/music", "fruit": "takeaway/order", "weather": "weather/query"}
    texts, topics = tiny.corpus(140, tuple(intents))
    made_up = {"train": Examples(texts, [intents[topic] for topic in topics])}
    monkeypatch.setattr(datasets, "load_dataset", lambda name: made_up)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)
    predicted = follow(["--model=none", f"--sentence_model={models['sentence_model']}"], 12)
    said = capsys.readouterr().out
    with open("labels.csv", newline="") as file:
        assert len(list(csv.DictReader(file))) == 12
    assert "unlabelled texts" in said
    accuracies = re.findall(r"Accuracy ([\d.]+)%", said)
    assert len(accuracies) == 2 and min(map(float, accuracies)) > 80
    assert len(re.findall("play music|takeaway order|weather query", predicted)) == 2
