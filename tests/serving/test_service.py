import contextlib
import json
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from metaprompter_jax import FewShotClassifier, load
from metaprompter_jax.cli.main import main, run_plainly
from metaprompter_jax.errors import Notice, TextsCut, notify
from metaprompter_jax.serving import json_bodies
from metaprompter_jax.serving.batching import BATCH_TEXTS, Batcher
from metaprompter_jax.serving.process import MOST_NOTICES, few_notices, listen, serving
from metaprompter_jax.serving.service import Service
from metaprompter_jax.serving.settings import ServerSettings
from tests import tiny

ROOT = Path(__file__).parents[2]
EXPORT = ROOT / "tests/export/stored/format_2"
QUICK = {"model": "none", "max_length": 16}
JSON = {"Content-Type": "application/json"}
PATIENCE = 120  # Seconds. Only a failing test waits so long.

# The command on an export whose runtime waits for a line of input before each step.
HELD_COMMAND = """
import numpy, os, signal, sys, types
from metaprompter_jax.cli import main
from metaprompter_jax.serving import process

class Classifier:
    takes_pairs_, classes_ = False, numpy.array([])
    def __init__(self, folder): input()
    def answer(self, texts, *batch_options, **options):
        print("answering", flush=True)
        input()
        return [{"prediction": text, "confidence": 1.0} for text in texts]

sys.modules["metaprompter_jax.deploy.runtime"] = types.SimpleNamespace(Classifier=Classifier)
process.SECONDS_TO_FINISH = int(os.environ.get("SECONDS_TO_FINISH", 120))
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts ignoring it.
code = main.main()
assert "jax" not in sys.modules
sys.exit(code)
"""


class Echo:
    """Answers with the text itself. The text "hold" keeps it busy until it is released."""

    classes_ = np.array(["a", "b"], object)

    def __init__(self, pairs=False):
        self.takes_pairs_, self.batches = pairs, []
        self.busy, self.released = threading.Event(), threading.Event()

    def answer(self, texts, *batch_options, **options):
        self.batches.append(texts)
        if "hold" in texts:
            self.busy.set()
            assert self.released.wait(PATIENCE)
        if "bad" in texts:
            raise ValueError("A bad text. " * 1000)
        if "crash" in texts:
            raise BaseException("A private detail.")
        return [{"prediction": text, "confidence": 1.0} for text in texts]


def connect(port):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=PATIENCE)


@contextlib.contextmanager
def served(classifier, **limits):
    service = Service(ServerSettings(**limits))
    with (
        listen(port=0) as listener,
        connect(listener.getsockname()[1]) as client,
        serving(service.app, listener),
    ):
        client.service = service
        if classifier:
            service.start(classifier, "id")
        yield client


def ask(client, *texts, **options):
    return client.post("/predict", content=json.dumps({"texts": texts, **options}), headers=JSON)


def labels(response):
    return [row["prediction"] for row in response.json()["predictions"]]


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def until_waiting(client, count):
    until(lambda: client.get("/health").json()["waiting"] == count)


def send_raw(client, body, length):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), PATIENCE)
    head = "POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{head}Content-Length: {length}\r\n\r\n{body}".encode())
    return connection


@pytest.fixture(scope="module")
def client():
    with served(Echo()) as client:
        yield client


@pytest.fixture(scope="module")
def saved(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    FewShotClassifier(**models | QUICK).fit(*tiny.corpus()).save(folder)
    return folder


@pytest.fixture
def held():
    """The command in a process of its own, while it is still loading, and a client for it."""
    command = [sys.executable, "-c", HELD_COMMAND, "serve", f"--classifier={EXPORT}", "--port=0"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=ROOT, text=True, bufsize=1, **pipes) as process:
        try:
            start, _, port = process.stdout.readline().rpartition(":")
            assert start == "Listening on http://127.0.0.1"
            with connect(int(port)) as client:
                yield process, client
        finally:
            process.kill()


@pytest.mark.parametrize(("make", "precision"), [(tiny.corpus, 0.5), (tiny.tagged, None)])
def test_the_answers_are_the_classifiers_own(models, make, precision):
    classifier = FewShotClassifier(**models | QUICK, precision=precision).fit(*make(12))
    texts = tiny.corpus(1, seed=1)[0]
    with served(classifier) as client:
        for options in ({}, {"min_confidence": 1}, {"top_k": 2, "scope": True}):
            expected = classifier.answer(texts, **options)
            assert ask(client, *texts, **options).json() == {"model": "id", "predictions": expected}


def test_it_is_healthy_only_once_warm():
    seen, echo = [], Echo()
    with served(None) as client:
        echo.warm_up = lambda: seen.extend([client.get("/health"), ask(client, "a")])
        client.service.start(echo, "id")
        seen.extend([client.get("/health"), ask(client, "a")])
    assert [response.status_code for response in seen] == [503, 503, 200, 200]


def test_the_metrics_count_answers_and_hold_nothing_that_was_sent():
    def figures():
        text = client.get("/metrics").text
        assert "secret" not in text
        samples = (x for family in text_string_to_metric_families(text) for x in family.samples)
        return {(x.name.partition("_")[2], *x.labels.values()): x.value for x in samples}

    echo, answers = Echo(), {"a": ("a", 0.95), "tags": (["a", "b"], 0.5), "secret": (None, 0.25)}
    echo.answer = lambda texts, **_: [
        dict(zip(("prediction", "confidence"), answers[text], strict=True)) for text in texts
    ]
    with served(None) as client:
        assert ask(client, "a").status_code == 503 and figures()["requests_total", "503"] == 1
        client.service.start(echo, "c0ffee")
        assert ask(client, "a", "tags", "", "secret").is_success
        assert "secret" in ask(client, "a", secret=1).text
        assert client.get("/secret").status_code == 404
        expected = {
            ("model_info", "c0ffee"): 1,
            ("requests_total", "200"): 1,
            ("requests_total", "422"): 1,
            ("request_seconds_count",): 1,
            ("predictions_total", "a"): 2,
            ("predictions_total", "b"): 1,
            ("unanswered_total",): 1,
            ("confidence_bucket", "0.5"): 2,
            ("confidence_count",): 3,
            ("waiting_texts",): 0,
        }
        assert expected.items() <= figures().items()


def test_empty_texts_get_no_label_and_half_an_emoji_is_replaced(client):
    assert labels(ask(client, "a", "", " \n", "b\ud83d", "\0é")) == ["a", None, None, "b?", "\0é"]
    assert labels(ask(client)) == []
    [row] = ask(client, "", top_k=1, scope=True).json()["predictions"]
    assert row == {"prediction": None, "confidence": None, "top": [], "in_scope": None}


def test_pairs():
    with served(Echo(pairs=True)) as client:
        assert labels(ask(client, ["a", "b\ud83d"], ["a", ""])) == [["a", "b?"], None]
        for wrong in ("ab", ["a"], ["a", "b", "c"], ["a", 1]):
            assert "takes pairs" in ask(client, wrong).json()["detail"]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b'{"texts": ["\xff"]}', 422, "not JSON"),
        ("[" * 500_000, 422, "not JSON"),
        ('["a"]', 422, "JSON object"),
        ("{}", 422, "texts: Field required"),
        ({"texts": "a" * 500_000}, 422, "valid list"),
        ({"texts": ["a", None]}, 422, "texts[1] must be a string"),
        ({"texts": [["a", "b"]]}, 422, "texts[0] must be a string"),
        ({"texts": ["a"] * 257}, 422, "257 texts pass the limit of 256"),
        ({"texts": ["a"], "\ud83d" * 50_000: 1}, 422, "Unknown key"),
        ({"texts": ["a"], "min_confidence": float("nan")}, 422, "min_confidence"),
        ({"texts": ["a"], "min_confidence": True}, 422, "min_confidence"),
        ({"texts": ["a"], "top_k": -1}, 422, "top_k"),
        ({"texts": ["a"], "scope": "yes"}, 422, "scope"),
        ({"texts": ["bad"]}, 422, "A bad text."),
        ({"texts": ["a" * 3_000_000]}, 413, "1,000,000 bytes"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_request_gets_a_short_reason(client, body, status, words):
    content = json.dumps(body) if isinstance(body, dict) else body
    response = client.post("/predict", content=content, headers=JSON)
    assert response.status_code == status and words in response.json()["detail"]
    assert len(response.content) < 500 and labels(ask(client, "next")) == ["next"]


def test_the_limit_on_a_body_is_exact_with_chunks_too(client):
    for size, status in ((1_000_000, 200), (1_000_001, 413)):
        body = b'{"texts": []}'.ljust(size)
        for content in (body, iter([body[:600_000], body[600_000:]])):
            assert client.post("/predict", content=content, headers=JSON).status_code == status


def test_a_form_and_a_stalled_body_are_refused(client, monkeypatch):
    assert client.post("/predict", data={"texts": "a"}).status_code == 415
    monkeypatch.setattr(json_bodies, "SECONDS_TO_SEND", 0.01)
    with send_raw(client, "{", 100) as connection:
        assert connection.makefile().readline().split()[1] == "408"


def test_a_failure_goes_to_the_log_and_not_to_the_client(client):
    with pytest.warns(Notice, match="A private detail"):
        response = ask(client, "crash")
    assert response.status_code == 500 and "private" not in response.text
    assert labels(ask(client, "next")) == ["next"]


def test_the_openapi_document(client):
    route = client.get("/openapi.json").json()["paths"]["/predict"]["post"]
    schema = route["requestBody"]["content"]["application/json"]["schema"]
    assert list(schema["properties"]) == ["texts", "min_confidence", "top_k", "scope"]
    assert {"200", "413", "422", "503"} < set(route["responses"]) and client.get("/docs").is_success


def test_waiting_requests_with_the_same_options_share_a_batch():
    echo, many = Echo(), ["x"] * BATCH_TEXTS
    with contextlib.closing(Batcher(echo.answer, 1000)) as batcher:
        batcher.submit(["hold"], {"top_k": 0})
        assert echo.busy.wait(PATIENCE)
        asked = [(["a"], 0), (["b"], 1), (many, 0), (["c", "d"], 0), (["e"], 1)]
        futures = [batcher.submit(texts, {"top_k": top_k}) for texts, top_k in asked]
        echo.released.set()
    assert echo.batches == [["hold"], ["a", "c", "d"], ["b", "e"], many]
    for (texts, _), future in zip(asked, futures, strict=True):
        assert [row["prediction"] for row in future.result()] == texts


def test_a_full_queue_refuses_and_a_bad_request_spares_its_batch():
    echo = Echo()
    with served(echo, max_texts=2, max_queue=4) as client, ThreadPoolExecutor(4) as pool:
        first = pool.submit(ask, client, "hold")
        assert echo.busy.wait(PATIENCE)
        rest = [pool.submit(ask, client, *texts) for texts in (["a", "b"], ["bad"], ["c"])]
        until_waiting(client, 4)  # So the event loop is free while the model is busy.
        refused = ask(client, "d")
        echo.released.set()
        good, bad, last = (future.result() for future in rest)
        assert labels(first.result()) == ["hold"] and labels(ask(client, "d")) == ["d"]
    assert refused.status_code == 503 and refused.headers["Retry-After"] == "1"
    assert sorted(echo.batches[1]) == ["a", "b", "bad", "c"]
    assert (labels(good), bad.status_code, labels(last)) == (["a", "b"], 422, ["c"])


def test_a_stuck_model_is_unhealthy_and_keeps_nobody_waiting():
    echo = Echo()
    with served(echo, max_busy_seconds=1) as client, ThreadPoolExecutor(1) as pool:
        stuck = pool.submit(ask, client, "hold")
        assert echo.busy.wait(PATIENCE)
        with pytest.warns(Notice, match="over 1 seconds"):
            refused = [ask(client, "queued"), ask(client, "late"), client.get("/health")]
        echo.released.set()
        assert labels(stuck.result()) == ["hold"]
        until(lambda: client.get("/health").json().get("busy_seconds") == 0)
        assert labels(ask(client, "next")) == ["next"]
    assert [response.status_code for response in refused] == [503] * 3
    assert all("on one batch for" in response.json()["detail"] for response in refused)
    assert echo.batches == [["hold"], ["next"]]


def test_a_client_that_leaves_gives_up_its_place():
    echo, body = Echo(), '{"texts": ["unwanted"]}'
    with served(echo) as client, ThreadPoolExecutor(1) as pool:
        pool.submit(ask, client, "hold")
        assert echo.busy.wait(PATIENCE)
        with send_raw(client, body, len(body)):
            until_waiting(client, 1)
        until_waiting(client, 0)
        echo.released.set()
    assert echo.batches == [["hold"]]


def test_notices_are_few(capsys):
    def job():
        with few_notices():
            for number in range(1000):
                warnings.warn(TextsCut(number, 16), stacklevel=1)
                notify(f"Number {number}.")

    assert run_plainly(job) == 0
    lines = capsys.readouterr().err.splitlines()
    assert len(set(lines)) == len(lines) == MOST_NOTICES
    assert lines[0] == "notice: Long texts are cut to 16 tokens."


@pytest.mark.parametrize(
    ("stop", "code", "log"), [(signal.SIGTERM, 0, ""), (signal.SIGINT, 130, "Interrupted.\n")]
)
def test_a_signal_finishes_the_requests_in_flight(held, stop, code, log):
    process, client = held
    process.stdin.write("\n")
    assert process.stdout.readline() == "Ready.\n"
    with ThreadPoolExecutor(2) as pool:
        running = pool.submit(ask, client, "running")
        assert process.stdout.readline() == "answering\n"
        queued = pool.submit(ask, client, "queued")
        until_waiting(client, 1)
        process.send_signal(stop)
        until(lambda: is_closed(client.base_url.port))
        if stop == signal.SIGTERM:
            process.terminate()  # A repeat changes nothing.
        process.stdin.write("\n\n")
        assert labels(running.result()) == ["running"] and labels(queued.result()) == ["queued"]
    assert (process.wait(PATIENCE), process.stderr.read()) == (code, log)


@pytest.fixture
def short_deadline(monkeypatch):
    monkeypatch.setenv("SECONDS_TO_FINISH", "1")


@pytest.mark.parametrize(("stop", "client_waits"), [(signal.SIGTERM, False), (signal.SIGINT, True)])
def test_a_stuck_model_does_not_outlive_the_deadline(short_deadline, held, stop, client_waits):
    process, client = held
    process.stdin.write("\n")
    assert process.stdout.readline() == "Ready.\n"
    with send_raw(client, body := '{"texts": ["stuck"]}', len(body)) as connection:
        assert process.stdout.readline() == "answering\n"
        if not client_waits:
            connection.close()
        process.send_signal(stop)
        assert process.wait(PATIENCE) == 1
    assert process.stderr.read() == "error: Gave up on requests after 1 seconds.\n"


def test_sigterm_does_not_wait_for_loading(held):
    process, client = held
    assert client.get("/health").status_code == 503
    process.terminate()
    assert (process.wait(PATIENCE), process.stderr.read()) == (0, "")


def test_a_mistake_at_the_start_is_one_line(saved, tmp_path, capsys):
    def error(folder, *flags):
        assert main(["serve", f"--classifier={folder}", *flags]) == 1
        [line] = capsys.readouterr().err.splitlines()
        return line

    with listen(port=0) as taken:
        assert "already in use" in error(saved, f"--port={taken.getsockname()[1]}")
    assert "0 to 65535" in error(saved, "--port=70000")
    assert "--max_texts must be 1 or more" in error(saved, "--port=0", "--max_texts=0")
    assert "raise --max_queue" in error(saved, "--port=0", "--max_queue=8")
    assert "NAME or NAME:PORT" in error(saved, "--port=0", "--allow_host=a.example,b.example")
    assert "is not a saved classifier" in error(tmp_path, "--port=0")
    manifest = json.loads((saved / "classifier.json").read_text())
    (tmp_path / "classifier.json").write_text(json.dumps(manifest))
    assert "safetensors" in error(tmp_path, "--port=0")  # Found only once the port is open.
    (tmp_path / "classifier.json").write_text(json.dumps(manifest | {"task": "wic"}))
    assert "Word-in-Context" in error(tmp_path, "--port=0")
    (tmp_path / "export.json").write_text("{}")
    assert "--model cannot go with an export" in error(tmp_path, "--port=0", "--model=moved")


@pytest.mark.slow
@pytest.mark.parametrize("is_export", [False, True])
def test_the_load_test(saved, tmp_path, is_export):
    output = tmp_path / "load.json"
    if is_export:
        load(saved).export(tmp_path / "export")
        saved = tmp_path / "export"
    flags = ["--classifier", saved, "--name=tiny", "--requests=70", f"--output={output}"]
    command = [sys.executable, "-m", "experiments.benchmarks.load", *flags]
    shown = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    [record] = json.loads(output.read_text())
    counts = [record[key] for key in ("wrong", "lost", "exit_code", "bad_requests")]
    assert counts == [0, 0, 0, 7] and record["largest_difference"] < 1e-4
    assert 0 < record["p50_ms"] <= record["p99_ms"] and min(record["memory"]["mb"]) > 0
    assert "/" not in record["command"] and "| tiny |" in shown
