"""The page's routes, over HTTP."""

import contextlib
import errno
import os
import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from metaprompter_jax import load
from metaprompter_jax.cli.main import main
from metaprompter_jax.labelling import learner
from metaprompter_jax.labelling.access import job_token
from metaprompter_jax.labelling.pile import read_pile
from metaprompter_jax.labelling.routes import Page
from metaprompter_jax.labelling.store import open_store
from metaprompter_jax.progress import bar
from metaprompter_jax.serving.process import listen, serving
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.writers import write_table
from tests import tiny
from tests.serving.test_service import PATIENCE, QUICK, ROOT, connect, until

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.errors.Notice")

TOKEN = "secret"
TOPICS = ("animal", "fruit", "sport")
TRUTH = dict(zip(*tiny.corpus(14, TOPICS), strict=True))


class Job:
    def __init__(self, store, worker, client):
        self.store, self.worker, self.client = store, worker, client

    def get(self, route, **query):
        return self.client.get(f"/api/{route}", params=query).json()

    def post(self, route, status=200, **body):
        response = self.client.post(f"/api/{route}", json=body)
        assert response.status_code == status, response.text
        return response.json()["state" if status == 200 else "detail"]

    def give(self, card, *labels, status=200):
        return self.post("label", status, id=card["id"], labels=labels, was=card["labels"])

    def when(self, condition):
        until(lambda: condition(self.get("state")))
        return self.get("state")

    def settled(self):
        """The state, once the worker has nothing left to do."""
        state = self.when(lambda x: x["models"]["error"] or x["models"]["is_current"])
        assert not state["models"]["error"]
        return state

    def saved(self):
        self.post("save")
        return self.when(lambda state: state["save"]["state"] != "saving")["save"]


@pytest.fixture
def start(tmp_path, models):
    """Serves rows of a text and a label, which may be empty."""

    def start(rows, names=("text", "label"), classes=(), is_working=True, **options):
        write_table(tmp_path / "in.jsonl", names, rows)
        pile = read_pile(tmp_path / "in.jsonl", Columns(), FileFormat(), "other")
        store = stack.enter_context(open_store(tmp_path / "out.csv", pile, None, classes))
        options = models | QUICK | options
        flags = [f"--{name}={value}" for name, value in options.items()]
        page = Page(store, Arguments(**options), str(tmp_path / "saved"), TOKEN, flags)
        listener = stack.enter_context(listen(port=0))
        stack.enter_context(serving(page.app, listener))
        if is_working:
            working = stack.enter_context(ThreadPoolExecutor(1)).submit(page.worker.run)
            stack.callback(pytest.raises, SystemExit, working.result)
            stack.callback(page.worker.wake)
            stack.callback(setattr, page.worker, "_round", sys.exit)  # As a signal would end it.
        client = stack.enter_context(connect(listener.getsockname()[1]))
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        return Job(store, page.worker, client)

    with contextlib.ExitStack() as stack:
        yield start


def half_labelled():
    return [(text, label if row % 2 else "") for row, (text, label) in enumerate(TRUTH.items())]


def test_labelling_needs_no_model(start):
    job = start(
        [(text, "") for text in ("One cat", "one  CAT", "A dog", "cat, one more")], is_working=False
    )
    state = job.get("state")
    assert (state["texts"], state["classes"], state["models"]["is_loaded"]) == (3, [], False)
    assert "two classes or more" in job.post("save", 422)
    first = state["next"]
    second = job.give(first, "pet")["next"]
    assert job.give(first, "pet")["labelled"] == 1 and "another tab" in job.give(
        first, "x", status=409
    )
    third = job.post("mark", id=second["id"], mark="skipped")["next"]
    state = job.give(third, "other")
    assert state["next"] is None and state["command"].endswith(" --other_label=other")
    assert job.post("unskip")["next"] == second
    assert [card["id"] for card in job.get("search")["texts"]] == [third["id"], first["id"]]
    matches = job.get("search", words="CAT one")["texts"]
    assert [card["parts"] for card in matches] == [["One cat"], ["cat, one more"]]
    assert job.get("text", id=first["id"])["labels"] == ["pet"]
    assert "no such text" in job.give({"id": "gone", "labels": []}, "pet", status=404)
    assert "labels" in job.post("label", 422, id=first["id"], labels="pet", was=[])


def test_the_page_starts_without_jax():
    code = "import sys, metaprompter_jax.labelling.routes; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_label_that_cannot_be_written_is_not_confirmed(start, monkeypatch):
    def full(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    job = start([("a", "")], is_working=False)
    card = job.get("state")["next"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "No space left" in job.give(card, "x", status=507)
    assert job.get("state")["next"] == card and job.give(card, "y")["labelled"] == 1


def test_other_sites_can_neither_read_nor_write_nor_frame_it(start):
    client = start([("a", "x"), ("b", "y")], is_working=False).client
    headers = client.get("/").headers
    assert {"default-src 'none'", "frame-ancestors 'none'"} < set(
        headers["Content-Security-Policy"].split("; ")
    )
    assert client.get("/api/state", headers={"Host": "site.example"}).status_code == 403
    for route in ("label", "mark", "unskip", "save"):
        foreign = client.post(f"/api/{route}", json={}, headers={"Origin": "http://site.example"})
        form = client.post(f"/api/{route}", content="{}", headers={"Content-Type": "text/plain"})
        assert (foreign.status_code, form.status_code) == (403, 415)
    assert client.get("/docs").status_code == 404  # It would load scripts from another host.
    assert client.get("/main.js").headers["Content-Type"].startswith("text/javascript")


@pytest.mark.parametrize("given", [None, "Bearer", "Bearer secre", "Bearer é".encode()])
def test_another_user_of_the_machine_can_neither_read_nor_write(start, given):
    job = start([("private text", "")], is_working=False)
    key = job.get("state")["next"]["id"]
    change = {"id": key, "labels": ["x"], "was": []}
    with connect(job.client.base_url.port) as stranger:
        stranger.headers.update({"Authorization": given} if given else {})
        reads = ("state", f"text?id={key}", "search?words=private")
        answers = [stranger.get(f"/api/{route}") for route in reads]
        answers += [stranger.get("/%61pi/state")]
        for route in ("label", "mark", "unskip", "save"):
            answers.append(stranger.post(f"/api/{route}", json=change))
        assert TOKEN not in stranger.get("/").text
    assert {answer.status_code for answer in answers} == {403} and not job.store.labels
    assert not any("private" in answer.text for answer in answers)


def test_a_token_lasts_only_while_it_is_private(tmp_path):
    token, path = job_token(tmp_path / "a.csv"), tmp_path / ".a.csv.token"
    assert job_token(tmp_path / "a.csv") == token != job_token(tmp_path / "b.csv")
    path.chmod(0o644)
    assert job_token(tmp_path / "a.csv") != token and path.stat().st_mode & 0o777 == 0o600
    path.write_text("")
    assert len(job_token(tmp_path / "a.csv")) == 48


def test_the_estimate_follows_the_labels_and_save_agrees_with_fit(start, tmp_path):
    rows = half_labelled()
    rows[1] = (wrong := rows[1][0], "sport")
    job = start(rows, names=("message", "intent"))
    state = job.when(lambda state: state["next"]["scores"])
    assert state["next"]["scores"][0][0] == TRUTH[state["next"]["parts"][0]]
    before, suspect = state["estimate"], state["suspect"]
    assert before["low"] < before["value"] < before["high"]
    assert (suspect["parts"], suspect["looks_like"]) == ([wrong], ["animal"])
    assert job.post("mark", id=suspect["id"], mark="kept")["suspects"] == state["suspects"] - 1
    state = job.give(suspect, "animal")
    job.give(state["next"], TRUTH[state["next"]["parts"][0]])
    state = job.settled()
    assert state["history"][-1] == state["estimate"] and len(state["history"]) == 2
    assert state["estimate"]["value"] > before["value"]
    assert [row["recall"] for row in state["classes"]] == [1, 1, 1]

    assert job.saved() == {"state": "saved", "labels": state["labelled"], "is_current": True}
    saved = load(tmp_path / "saved")
    assert saved.columns_ == Columns(("message",), label="intent")
    rest = [x["parts"] for x in job.get("search", words="a")["texts"] if not x["labels"]]
    assert main(shlex.split(state["command"])[1:]) == 0
    texts = [text for [text] in rest]
    np.testing.assert_array_equal(saved.predict(texts), load(tmp_path / "saved").predict(texts))
    assert not job.give(state["next"], "other")["save"]["is_current"]


def test_it_grows_from_no_class_to_tags_and_other(start, tmp_path):
    texts, tags = tiny.tagged(30)
    job = start([(text, "") for text in texts])
    state = job.settled()
    for labels in (["other"], ["animal"]):
        assert not state["next"]["scores"]
        job.give(state["next"], *labels)
        state = job.settled()
    assert state["estimate"] is None and state["no_estimate"] and not state["has_tags"]
    for key, given in zip(job.store.items, tags[:16], strict=False):
        job.give(job.get("text", id=key), *given or ["other"])
    state = job.settled()
    assert state["has_tags"] and state["estimate"]["metric"] == "micro-F1"
    assert job.saved()["state"] == "saved"
    saved = load(tmp_path / "saved")
    assert saved.other_label == "other" and saved.tag_form_.kind == "list"
    assert main(shlex.split(state["command"])[1:]) == 0
    assert list(load(tmp_path / "saved").classes_) == list(saved.classes_)


def test_named_classes_are_scored_before_any_example_and_markup_is_cleaned(start):
    job = start([(f"<p>{text}</p>", "") for text in TRUTH], classes=TOPICS, clean=True)
    card = job.when(lambda state: state["next"]["scores"])["next"]
    assert card["parts"][0] in TRUTH and sorted(name for name, _ in card["scores"]) == list(TOPICS)
    job.give(card, "other")
    assert [row["count"] for row in job.settled()["classes"]] == [0, 0, 1, 0]


def test_pairs_take_other_as_a_class(start, tmp_path):
    rows, labels = tiny.word_rows()
    labels = [label.replace("different", "other") for label in labels[:12]] + [""] * 4
    pairs = [(x["sentence1"], x["sentence2"], y) for x, y in zip(rows, labels, strict=True)]
    job = start(pairs, names=("text", "text_pair", "label"))
    state = job.when(lambda state: state["next"]["scores"] or state["models"]["error"])
    assert len(state["next"]["parts"]) == 2 and "--other_label" not in state["command"]
    assert job.saved()["state"] == "saved" and load(tmp_path / "saved").takes_pairs_


def test_labelling_goes_on_while_the_models_are_busy_and_after_they_fail(start, monkeypatch):
    released = threading.Event()

    def stuck(*arguments):
        with bar("Encoding", 10, 3):
            assert released.wait(PATIENCE)
        raise MemoryError("Too much.")

    with monkeypatch.context() as patch:
        patch.setattr(learner.ActiveLearner, "fit", stuck)
        patch.setattr(learner, "final_classifier", stuck)
        job = start(half_labelled())
        job.post("save")
        state = job.when(lambda state: "step" in state["save"])
        assert job.post("save")["save"]["done"] == 3
        assert job.give(state["next"], "animal")["labelled"] == state["labelled"] + 1
        released.set()
        state = job.when(lambda x: x["models"]["error"] and x["save"]["state"] == "failed")
        assert "Too much" in state["models"]["error"] and "Too much" in state["save"]["error"]
    job.give(state["next"], "animal")
    assert job.when(lambda state: not state["models"]["error"])["estimate"]


def test_save_spares_a_folder_that_is_no_classifier(start, tmp_path):
    job = start(half_labelled(), is_working=False)
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved/notes.txt").touch()
    assert "something other than a classifier" in job.post("save", 422)


def test_no_probabilities_are_shown_from_a_fit_with_a_class_that_is_gone(start):
    job = start([(text, "") for text in ("a cat", "a dog")], classes=["pet"], is_working=False)
    card = job.get("state")["next"]
    job.worker.scores = {card["id"]: [["typo", 0.9], ["pet", 0.1]]}
    assert job.get("text", id=card["id"])["scores"] == []
    job.give(card, "typo")
    assert job.get("text", id=card["id"])["scores"] == [["typo", 0.9], ["pet", 0.1]]
