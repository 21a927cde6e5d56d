"""The page's routes, over HTTP."""

import errno
import os
import shlex
import subprocess
import sys
import threading

import numpy as np
import pytest

from metaprompter_jax import load
from metaprompter_jax.labelling.access import job_token
from metaprompter_jax.progress import bar
from metaprompter_jax.tables.columns import Columns
from tests import tiny
from tests.labelling.jobs import TOPICS, TRUTH, StandIn, half_labelled, unlabelled
from tests.labelling.jobs import start as start
from tests.serving.test_service import PATIENCE, ROOT, connect

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.errors.Notice")

ACTIONS = ("label", "mark", "unskip", "rename", "unrename", "save")


def test_labelling_needs_no_model(start):
    job = start(unlabelled(["One cat", "one  CAT", "A dog", "cat, one more"]), is_loading=True)
    state = job.get("state")
    assert (state["texts"], state["classes"], state["models"]["is_loaded"]) == (3, [], False)
    assert "two classes or more" in job.post("save", 422)
    first = state["next"]
    second = job.give(first, "pet")["next"]
    assert job.give(first, "pet")["labelled"] == 1 and "another tab" in job.give(
        first, "x", status=409
    )
    third = job.post("mark", id=second["id"], mark="skipped", was=None)["next"]
    state = job.give(third, "other")
    assert state["next"] is None and "--other_label=other" in state["command"]
    assert job.post("unskip")["next"] == second
    assert [card["id"] for card in job.get("search")["texts"]] == [third["id"], first["id"]]
    matches = job.get("search", words="CAT one")["texts"]
    assert [card["parts"] for card in matches] == [["One cat"], ["cat, one more"]]
    assert job.get("text", id=first["id"])["labels"] == ["pet"]
    assert "no such text" in job.give({"id": "gone", "labels": None}, "pet", status=404)
    assert "labels" in job.post("label", 422, id=first["id"], labels="pet", was=None)
    assert "earlier job" in job.post("unskip", 410, job="another")


def test_the_page_starts_without_jax():
    code = "import sys, metaprompter_jax.labelling.routes; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_label_that_cannot_be_written_is_not_confirmed(start, monkeypatch):
    def full(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    job = start([("a", "")], is_loading=True)
    card = job.get("state")["next"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "No space left" in job.give(card, "x", status=507)
    assert job.get("state")["next"] == card and job.give(card, "y")["labelled"] == 1


def test_other_sites_can_neither_read_nor_write_nor_frame_it(start):
    client = start([("a", "x"), ("b", "y")], is_loading=True).client
    headers = client.get("/").headers
    assert {"default-src 'none'", "frame-ancestors 'none'"} < set(
        headers["Content-Security-Policy"].split("; ")
    )
    assert client.get("/api/state", headers={"Host": "site.example"}).status_code == 403
    for route in ACTIONS:
        foreign = client.post(f"/api/{route}", json={}, headers={"Origin": "http://site.example"})
        form = client.post(f"/api/{route}", content="{}", headers={"Content-Type": "text/plain"})
        assert (foreign.status_code, form.status_code) == (403, 415)
    assert client.get("/docs").status_code == 404  # It would load scripts from another host.
    assert client.get("/main.js").headers["Content-Type"].startswith("text/javascript")


@pytest.mark.parametrize("given", [None, "Bearer", "Bearer secre", "Bearer é".encode()])
def test_another_user_of_the_machine_can_neither_read_nor_write(start, given):
    job = start([("private text", "")], is_loading=True)
    key = job.get("state")["next"]["id"]
    change = {"id": key, "labels": ["x"], "was": None}
    with connect(job.client.base_url.port) as stranger:
        stranger.headers.update({"Authorization": given} if given else {})
        reads = ("state", f"text?id={key}", "search?words=private")
        answers = [stranger.get(f"/api/{route}") for route in reads]
        answers += [stranger.get("/%61pi/state")]
        for route in ACTIONS:
            answers.append(stranger.post(f"/api/{route}", json=change))
        assert job.token not in stranger.get("/").text
    assert {answer.status_code for answer in answers} == {403} and not job.get("state")["labelled"]
    assert not any("private" in answer.text for answer in answers)


def test_a_token_lasts_only_while_it_is_private(tmp_path):
    token, path = job_token(tmp_path / "a.csv"), tmp_path / ".a.csv.token"
    assert job_token(tmp_path / "a.csv") == token != job_token(tmp_path / "b.csv")
    path.chmod(0o644)
    assert job_token(tmp_path / "a.csv") != token and path.stat().st_mode & 0o777 == 0o600
    path.write_text("")
    assert len(job_token(tmp_path / "a.csv")) == 48


def test_the_estimate_follows_the_labels_and_save_agrees_with_fit(start):
    rows = half_labelled()
    rows[1] = (wrong := rows[1][0], "sport")
    job = start(rows, names=("message", "intent"), is_real=True)
    state = job.when(lambda state: state["next"]["scores"])
    assert state["next"]["scores"][0][0] == TRUTH[state["next"]["parts"][0]]
    state = job.settled()
    before, [doubt] = state["estimate"], state["suspects"]
    suspect = job.get("text", id=doubt["id"])
    assert before["low"] < before["value"] < before["high"]
    assert (suspect["parts"], doubt["looks_like"]) == ([wrong], ["animal"])
    assert job.post("mark", id=suspect["id"], mark="kept", was=["sport"])["suspects"] == []
    state = job.give(suspect, "animal")
    job.give(state["next"], TRUTH[state["next"]["parts"][0]])
    state = job.settled()
    assert state["history"][-1] == state["estimate"] and len(state["history"]) == 2
    assert state["estimate"]["value"] > before["value"]
    assert [row["recall"] for row in state["classes"]] == [1, 1, 1]

    assert job.saved() == {"state": "saved", "labels": state["labelled"], "is_current": True}
    assert not job.give(state["next"], "other")["save"]["is_current"]
    assert job.saved()["is_current"]
    assert job.same_as_printed(list(TRUTH)).columns_ == Columns(("message",), label="intent")


def test_it_grows_from_no_class_to_tags_and_other(start):
    texts, tags = tiny.tagged(30)
    job = start(unlabelled(texts), is_real=True)
    state = job.settled()
    for labels in (["other"], ["animal"]):
        assert not state["next"]["scores"]
        job.give(state["next"], *labels)
        state = job.settled()
    assert state["estimate"] is None and not state["has_tags"]
    for text, given in zip(texts[:16], tags, strict=False):
        job.give(job.card(text), *given)
    state = job.settled()
    assert state["has_tags"] and state["estimate"]["metric"] == "micro-F1"
    assert job.saved()["state"] == "saved"
    assert job.same_as_printed(texts).tag_form_.kind == "list"


def test_named_classes_are_scored_before_any_example_and_markup_is_cleaned(start):
    rows = unlabelled(f"<p>{text}</p>" for text in TRUTH)
    job = start(rows, is_real=True, labels=",".join(TOPICS), clean=True)
    card = job.when(lambda state: state["next"]["scores"])["next"]
    assert card["parts"][0] in TRUTH and sorted(name for name, _ in card["scores"]) == list(TOPICS)
    job.give(card, "other")
    assert [row["count"] for row in job.settled()["classes"]] == [0, 0, 1, 0]


def test_pairs_take_other_as_a_class(start):
    rows, labels = tiny.word_rows()
    labels = [label.replace("different", "other") for label in labels[:12]] + [""] * 4
    pairs = [(x["sentence1"], x["sentence2"], y) for x, y in zip(rows, labels, strict=True)]
    job = start(pairs, names=("text", "text_pair", "label"), is_real=True)
    state = job.when(lambda state: state["next"]["scores"] or state["models"]["error"])
    assert len(state["next"]["parts"]) == 2 and "--other_label" not in state["command"]
    assert job.saved()["state"] == "saved" and load(job.folder).takes_pairs_


def test_labelling_goes_on_while_the_models_are_busy_and_after_they_fail(start, monkeypatch):
    released = threading.Event()

    def stuck(*arguments):
        with bar("Encoding", 10, 3):
            assert released.wait(PATIENCE)
        raise MemoryError("Too much.")

    with monkeypatch.context() as patch:
        patch.setattr(StandIn, "fit", stuck)
        patch.setattr(StandIn, "save", stuck)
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


def test_save_spares_a_folder_that_is_no_classifier(start):
    job = start(half_labelled())
    job.folder.mkdir()
    (job.folder / "notes.txt").touch()
    assert "something other than a classifier" in job.post("save", 422)


def test_no_probabilities_are_shown_from_a_fit_with_a_label_that_was_taken_back(start):
    job = start(half_labelled())
    first = job.when(lambda state: state["next"]["scores"])["next"]
    job.give(first, "animal")
    second = job.settled()["next"]
    job.may_fit.clear()
    assert job.get("text", id=second["id"])["scores"]
    job.post("label", id=first["id"], labels=None, was=["animal"])
    assert job.get("text", id=second["id"])["scores"] == []


def test_an_undo_brings_back_the_earlier_estimate_before_any_refit(start):
    job = start(half_labelled())
    before = job.settled()
    job.give(card := before["next"], "wrong")
    assert job.settled()["estimate"]["value"] < before["estimate"]["value"]
    job.may_fit.clear()
    after = job.post("label", id=card["id"], labels=None, was=["wrong"])
    for name in ("estimate", "history", "classes"):
        assert after[name] == before[name]


def test_every_doubtful_label_is_offered_for_review(start):
    texts, labels = tiny.corpus(160, TOPICS)
    # Texts that are nearly the same would be checked as one.
    texts = [f"{text} {3 ** (100 + row) % 10**40}" for row, text in enumerate(texts)]
    wrong = dict(zip(texts[::16], [*labels[160:], *labels[:160]][::16], strict=True))
    job = start([(x, wrong.get(x, y)) for x, y in zip(texts, labels, strict=True)], is_real=True)
    doubted = {job.get("text", id=x["id"])["parts"][0] for x in job.settled()["suspects"]}
    assert len(doubted & set(wrong)) > 20


@pytest.mark.parametrize(
    ("names", "options", "command"),
    [
        (("subject", "body"), {"text_column": ["subject", "body"]}, "fit"),
        (("q", "r"), {"text_column": ["q"], "text_pair_column": "r"}, "fit"),
        # The file of labels has the joined text under this name.
        (("subject", "text"), {"text_column": ["subject", "text"]}, "label"),
        (("id", "text"), {"encoding": "cp1252"}, "label"),
    ],
)
def test_the_printed_command_is_fit_where_that_can_read_both_files(start, names, options, command):
    job = start([("a", "b", "x"), ("c", "d", "y")], (*names, "label"), **options)
    printed = shlex.split(job.get("state")["command"])
    assert printed[1] == command and ("--save_only" in printed) == (command == "label")
    for name, given in options.items():
        assert {f"--{name}={x}" for x in np.atleast_1d(given)} <= set(printed)


def test_save_only_saves_what_the_page_would(start):
    rows = [(text[:3], text, label) for text, label in half_labelled()]
    job = start(rows, ("subject", "text", "label"), is_real=True, text_column=["subject", "text"])
    assert job.saved()["state"] == "saved"
    assert job.same_as_printed(list(TRUTH)).columns_.text == ("subject", "text")
