"""Runs the `label` command on a thread, with the tiny models or a stand-in that needs none."""

import collections
import contextlib
import queue
import shlex
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from metaprompter_jax import load
from metaprompter_jax.cli.label import label
from metaprompter_jax.cli.main import main
from metaprompter_jax.labelling import routes
from metaprompter_jax.serving import process
from metaprompter_jax.tables.writers import write_table
from tests import tiny
from tests.serving.test_service import PATIENCE, QUICK, connect, until

TOPICS = ("animal", "fruit", "sport")
TRUTH = dict(zip(*tiny.corpus(14, TOPICS), strict=True))


def unlabelled(texts=TRUTH):
    return [(text, "") for text in texts]


def half_labelled():
    return [(text, name if row % 2 else "") for row, (text, name) in enumerate(TRUTH.items())]


class StandIn:
    """Scores a class by the words that its examples share with a text, and knows its examples."""

    size = encoded = 0

    def __init__(self, store, job):
        self._store, self._job, self._labels = store, job, {}
        self._words = {key: set(str(item.text).split()) for key, item in store.items.items()}

    def fit(self, labels):
        assert self._job.may_fit.wait(PATIENCE)
        self._labels, rows = labels, self._store.examples(labels)
        guesses = [[name for name, _ in self._ranked(row.id, row.id)[:1]] for row in rows]
        wrong = [i for i, row in enumerate(rows) if tuple(guesses[i]) != row.labels]
        value = 1 - len(wrong) / max(len(rows), 1)
        interval = [0.8 * value, 0.2 + 0.8 * value]
        report = {
            "no_estimate": "Too few." if len(rows) < 10 else None,
            "estimated_accuracy": value,
            "interval": interval,
            "advice": self._job.advice,
            "classes": [{"label": name, "recall": value} for name in self._store.counts(labels)],
            "mislabelled": [{"index": i, "looks_like": guesses[i]} for i in wrong if guesses[i]],
        }
        tags = {"micro_f1": value, "f1_interval": interval}
        self._report = report | tags if self._store.has_tags(labels) else report
        return self._report

    def assess(self):
        return self._report

    def suggest(self, count, passed):
        return [key for key in sorted(self._words) if key not in passed][:count]

    def scores(self, keys):
        return {key: self._ranked(key) for key in keys}

    def save(self):
        assert self._job.may_save.wait(PATIENCE)

    def _ranked(self, key, left_out=None):
        votes = collections.Counter()
        for other, names in self._labels.items():
            if other != left_out:
                shared = 1000 if other == key else len(self._words[key] & self._words[other])
                votes.update(dict.fromkeys(names, shared + 0.01))
        return [[name, count / votes.total()] for name, count in votes.most_common()]


class Job:
    """A running command. The stand-in waits for its events, and gives its `advice`."""

    def __init__(self, output):
        self.output, self.folder = output, output.with_name(f"{output.stem}_classifier")
        self.stack = contextlib.ExitStack()
        self.may_load, self.may_fit, self.may_save = (threading.Event() for _ in range(3))
        self.advice = {"more_labels": "helps", "expected_gain": 0.04, "classes": []}
        self.advice["unseen_share"] = None
        self.stop = self.stack.close

    def get(self, route, **query):
        return self.client.get(f"/api/{route}", params=query).json()

    def post(self, route, status=200, **body):
        response = self.client.post(f"/api/{route}", json=body)
        assert response.status_code == status, response.text
        return response.json()["state" if status == 200 else "detail"]

    def card(self, text):
        return next(x for x in self.get("search", words=text)["texts"] if x["parts"] == [text])

    def give(self, card, *labels, status=200):
        return self.post("label", status, id=card["id"], labels=labels, was=card["labels"])

    def when(self, condition):
        until(lambda: condition(self.get("state")))
        return self.get("state")

    def settled(self):
        """The state, once the worker has nothing left to do."""

        def is_settled(models):
            return models["error"] or (models["is_current"] and models["encoded"] >= models["size"])

        state = self.when(lambda state: is_settled(state["models"]))
        assert not state["models"]["error"]
        return state

    def saved(self):
        self.post("save")
        return self.when(lambda state: state["save"]["state"] != "saving")["save"]

    def same_as_printed(self, texts):
        """Stops, and checks that the printed command remakes the classifier and its estimate."""
        saved, state = load(self.folder), self.settled()
        self.stop()
        self.folder.rename(self.folder.with_name("from_the_page"))
        assert main(shlex.split(state["command"])[1:]) == 0
        remade = load(self.folder)
        assert remade.columns_.text == saved.columns_.text
        assert remade.report_.get("unlabelled") == saved.report_.get("unlabelled")
        if estimate := state["estimate"]:
            name = "micro_f1" if saved.tag_form_ else "estimated_accuracy"
            assert estimate["value"] == pytest.approx(remade.report_[name], abs=2e-3)
        assert list(remade.classes_) == list(saved.classes_) and remade.tag_form_ == saved.tag_form_
        np.testing.assert_allclose(
            remade.predict_proba(texts), saved.predict_proba(texts), atol=1e-3
        )
        return saved


@pytest.fixture
def start(tmp_path, monkeypatch, request):
    """Starts the command on rows of a text and a label, which may be empty."""
    real_page = routes.Page

    def start(rows, names=("text", "label"), is_real=False, is_loading=False, **options):
        write_table(tmp_path / "in.jsonl", names, rows)
        job, started = Job(tmp_path / options.pop("output", "out.csv")), queue.Queue()
        options = {"port": 0, "language": "english"} | options
        if is_real:
            options |= request.getfixturevalue("models") | QUICK
        gates = [job.may_fit, job.may_save, job.may_load]
        for gate in gates[: 2 if is_loading else 3]:
            gate.set()

        def page(store, *arguments, **named):
            job.page, job.token = real_page(store, *arguments, **named), named["token"]
            if not is_real:
                stand_in = StandIn(store, job)
                job.page.worker._load = lambda: job.may_load.wait(PATIENCE) and stand_in
                job.page.saver._save = lambda labels: stand_in.save()
            return job.page

        def run(app, listener, work, path):
            job.port, job.address = listener.getsockname()[1], process.address(listener) + path
            server.enter_context(process.serving(app, listener))
            started.put(None)
            work()

        def stop():
            server.close()  # First, so that the page hears no more, as after a kill.
            job.page.worker._round = sys.exit  # As a signal would end it.
            job.page.worker.wake()
            for gate in gates:
                gate.set()
            with pytest.raises(SystemExit):
                command.result()

        monkeypatch.setattr(routes, "Page", page)
        monkeypatch.setattr(process, "run", run)
        server, threads = contextlib.ExitStack(), job.stack.enter_context(ThreadPoolExecutor(1))
        stack.enter_context(job.stack)
        command = threads.submit(label, str(tmp_path / "in.jsonl"), str(job.output), **options)
        command.add_done_callback(started.put)
        if started.get(timeout=PATIENCE):
            command.result()
        job.stack.callback(stop)
        job.client = job.stack.enter_context(connect(job.port))
        job.client.headers["Authorization"] = f"Bearer {job.token}"
        return job

    with contextlib.ExitStack() as stack:
        yield start
