import _imp
import contextlib
import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from importlib.machinery import ExtensionFileLoader
from pathlib import Path

import pytest

from metaprompter_jax import FewShotClassifier, interrupts
from metaprompter_jax.cli.main import main, run_plainly
from metaprompter_jax.export import agreement
from metaprompter_jax.labelling.routes import Page
from metaprompter_jax.storage.outputs import atomic_write, scratch_folder
from tests import tiny

PATIENCE = 120  # Seconds. Only a failing test waits so long.
both_signals = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])


def in_a_collection(number):
    def callback(phase, info):
        gc.callbacks.remove(callback)
        signal.raise_signal(number)

    gc.callbacks.append(callback)
    gc.collect(0)


def as_an_import_error(number):
    with contextlib.suppress(BaseException):
        signal.raise_signal(number)
    raise ImportError("initialization failed")


def in_an_optional_import(number):
    with contextlib.suppress(ImportError):
        as_an_import_error(number)


every_loss = pytest.mark.parametrize(
    "send", [signal.raise_signal, in_a_collection, as_an_import_error, in_an_optional_import]
)


@pytest.fixture(autouse=True)
def default_handler():
    """A job that a shell starts in the background inherits an ignored SIGINT."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, earlier) is signal.default_int_handler
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def python(code):
    command, root = [sys.executable, "-c", code], Path(__file__).parents[1]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=PATIENCE)


@both_signals
@every_loss
def test_a_stopped_command_replaces_nothing(tmp_path, capsys, number, send):
    def job():
        with atomic_write(tmp_path / "a") as file, scratch_folder(tmp_path):
            file.write_text("new")
            send(number)

    (tmp_path / "a").write_text("old")
    assert run_plainly(job) == 128 + number
    assert os.listdir(tmp_path) == ["a"] and (tmp_path / "a").read_text() == "old"
    assert capsys.readouterr().err == "Interrupted.\n" * (number == signal.SIGINT)
    assert run_plainly(lambda: None) == 0


@both_signals
def test_a_swallowed_signal_comes_again_but_spares_the_cleaning_up(number):
    steps = []

    def job():
        try:
            in_an_optional_import(number)
            for _ in range(100 * PATIENCE):
                time.sleep(0.01)
            steps.append("finished")
        finally:
            interrupts.wait_for(threading.Event(), 0.3)
            signal.raise_signal(signal.SIGTERM)
            steps.append("cleaned up")
            signal.raise_signal(signal.SIGINT)
            steps.append("outlived Ctrl-C")

    assert run_plainly(job) == 130 and steps == ["cleaned up"]


@both_signals
def test_an_extension_finishes_loading_before_the_stop(monkeypatch, number):
    def set_up(module):
        signal.raise_signal(number)
        loaded.append(module)

    loaded = []
    monkeypatch.setattr(_imp, "exec_dynamic", set_up)
    code = run_plainly(lambda: ExtensionFileLoader("name", "path").exec_module("extension"))
    assert (code, loaded) == (128 + number, ["extension"])


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 0)])
@every_loss
def test_label_stops_while_it_loads(tmp_path, monkeypatch, capsys, number, code, send):
    (tmp_path / "in.csv").write_text("text\na\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Page, "_learner", lambda page: send(number))
    assert main(["label", "--input=in.csv", "--output=out.csv", "--port=0"]) == code
    assert "error" not in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::metaprompter_jax.errors.Notice")
@pytest.mark.slow
def test_a_stopped_export_keeps_the_earlier_one_and_a_killed_one_is_cleared(
    models, tmp_path, monkeypatch
):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in output.rglob("*")}

    saved, output = tmp_path / "saved", tmp_path / "export"
    FewShotClassifier(**models | {"model": "none"}).fit(*tiny.corpus()).save(saved)
    command = ["export", f"--classifier={saved}", f"--output={output}"]
    killed = python(f"""
import signal
from metaprompter_jax.cli.main import main
from metaprompter_jax.export import agreement

agreement.check_export = lambda *arguments, **options: signal.raise_signal(signal.SIGKILL)
main({command})
""")
    assert killed.returncode == -signal.SIGKILL and any(output.glob(".*/head.onnx"))
    assert main(command) == 0 and not any(output.glob(".*"))
    earlier = contents()
    monkeypatch.setattr(agreement, "check_export", lambda *_, **__: in_a_collection(signal.SIGTERM))
    assert main([*command, "--int8"]) == 143 and contents() == earlier


@pytest.mark.slow
def test_a_stuck_save_does_not_outlive_sigterm(tmp_path):
    (tmp_path / "in.csv").write_text("text,label\na,x\nb,y\n")
    done = python(f"""
import signal, threading
from metaprompter_jax.cli.main import main
from metaprompter_jax.labelling.routes import Page
from metaprompter_jax.serving import process

process.SECONDS_TO_FINISH = 2
Page._fit_and_save = lambda page, labels: threading.Event().wait()
Page._learner = lambda page: (page.saver.start(), signal.raise_signal(signal.SIGTERM))
main(["label", "--input={tmp_path}/in.csv", "--output={tmp_path}/out.csv", "--port=0"])
""")
    assert done.returncode == 1 and "Gave up on the save" in done.stderr


@pytest.mark.slow
def test_a_native_call_does_not_outlive_sigterm():
    done = python("""
import hashlib, os, signal, threading
from metaprompter_jax import FewShotClassifier, interrupts
from metaprompter_jax.cli.main import run_plainly

def job():
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGTERM]).start()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)

interrupts.SECONDS_TO_HEAR = 0.1
raise SystemExit(run_plainly(job))
""")
    assert done.returncode == 143


def test_sigterm_stops_a_process_that_has_joined_others():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    done = python(f"""
import signal
from metaprompter_jax.cli.main import run_plainly
from metaprompter_jax.cli.processes import joined
from metaprompter_jax.settings.meta_training import Cluster

def job():
    with joined(Cluster(coordinator="127.0.0.1:{port}", num_processes=1, process_id=0)):
        signal.raise_signal(signal.SIGTERM)
        print("went on")

raise SystemExit(run_plainly(job))
""")
    assert done.returncode == 143 and "went on" not in done.stdout
