"""The README's route on real small models, and then the export's own README from nothing."""

import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import venv

import httpx
import pytest

from tests import tiny
from tests.test_docs import ROOT, snippets
from tests.test_tutorial import label_by_script

pytestmark = pytest.mark.real_models

# Model-written and model-labelled.
REQUESTS = {
    "billing": ["I was charged twice", "the invoice is wrong", "refund my payment"],
    "delivery": ["my parcel is late", "the courier never came", "track my shipment"],
    "login": ["I forgot my password", "my account is locked", "the sign-in code fails"],
}
OPENINGS = ["Hello,", "Please help:", "Sorry, but", "Good morning,"]
CLOSINGS = ["today", "as of Monday", "and it is urgent", "thank you"]
PILE = {
    " ".join(parts): label
    for label, requests in REQUESTS.items()
    for parts in itertools.product(OPENINGS, requests, CLOSINGS)
}
NEW = {"Why is there an extra fee on my bill?": "billing", "My package has not arrived": "delivery"}


def readme_commands():
    """Gives the arguments of each command from `label` to `serve`, by its name."""
    [route] = (text for text in snippets("README.md", "console") if "metaprompter label" in text)
    lines = [shlex.split(line) for line in route.splitlines()]
    return {words[1]: words[1:] for words in lines if words[0] == "metaprompter"}


def test_the_route_ends_in_an_export_that_runs_in_a_new_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("XLA_FLAGS")  # Real models need the compiler's optimiser.
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    tiny.write_csv(
        tmp_path / "pile.csv", [f'"{text}"' for text in PILE], range(len(PILE)), "text,id"
    )
    commands, program = readme_commands(), [sys.executable, "-m", "metaprompter_jax"]
    label_by_script([*commands["label"], "--preset=fast", "--model=none"], PILE, 12)
    subprocess.run([*program, *commands["fit"], "--preset=fast"], check=True)
    for name in ("distill", "export"):
        subprocess.run([*program, *commands[name]], check=True)
    assert json.loads((tmp_path / "exported/export.json").read_text())["check"]["int8"]

    serve = [*program, *commands["serve"], "--port=0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            [address] = re.findall(r"http://127\.0\.0\.1:\d+", server.stdout.readline())
            assert server.stdout.readline() == "Ready.\n"
            served = httpx.post(f"{address}/predict", json={"texts": list(NEW)}, trust_env=False)
        finally:
            server.terminate()
    assert [row["prediction"] for row in served.json()["predictions"]] == list(NEW.values())

    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.chdir(folder := tmp_path / "exported")
    venv.create(tmp_path / "new", with_pip=True)
    monkeypatch.setenv("PATH", str(tmp_path / "new/bin"), prepend=os.pathsep)
    monkeypatch.setenv("PIP_NO_COMPILE", "0")  # As --no-compile, which saves half of the time.
    (folder / "texts.txt").write_text("\n".join(NEW))
    [shell, _], [python] = (snippets(folder / "README.md", kind) for kind in ("sh", "python"))
    printed = subprocess.check_output(["bash", "-ec", shell], text=True).splitlines()
    assert [json.loads(line)["prediction"] for line in printed[-2:]] == list(NEW.values())
    absent = "import importlib.util; assert not importlib.util.find_spec('jaxtyping')"
    subprocess.run(["python", "-c", f"{python}\n{absent}"], check=True)
