import errno
import os
import signal
import stat
import subprocess
import sys

import filelock
import pytest

from metaprompter_jax import InputError
from metaprompter_jax.storage.outputs import atomic_write, check_distinct, scratch_folder


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_link_and_a_mode_are_kept(tmp_path, mode):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(mode)
    link.symlink_to("real")
    with atomic_write(link) as scratch:
        scratch.write_text("new")
        assert real.read_text() == "old" and not scratch.stat().st_mode & 0o077
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == mode
    assert contents(tmp_path) == {"real": "new", "link": "new"}


def test_a_new_file_of_the_longest_name_gets_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    with atomic_write(tmp_path / ("a" * 255)) as scratch:
        scratch.write_text("new")
    assert (tmp_path / ("a" * 255)).stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_full_disk_names_the_output_and_keeps_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match=r"No space.*/a'$"), atomic_write(tmp_path / "a") as scratch:
        scratch.write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert contents(tmp_path) == {"a": "old"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_leaves_nothing_behind(tmp_path, number):
    (tmp_path / "a").write_text("old")
    code = f"""
import signal, sys
from metaprompter_jax.storage.outputs import atomic_write
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)
with atomic_write(sys.argv[1] + "/a") as first, atomic_write(sys.argv[1] + "/b"):
    first.write_text("ne")
    signal.raise_signal({int(number)})
"""
    done = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True)
    assert done.returncode in (128 + number, -number)
    assert contents(tmp_path) == {"a": "old"}


def test_the_next_run_removes_what_a_kill_left_but_nothing_in_use(tmp_path):
    code = """
import pathlib, sys
from metaprompter_jax.storage.outputs import atomic_write, scratch_folder
place = pathlib.Path(sys.argv[1])
with atomic_write(place / "a") as file, scratch_folder(place) as folder:
    (folder / "model").write_text("half")
    print(file.name, folder.name, flush=True)
    input()
"""
    users = [".a.20240101.partial", ".download.partial"]
    for name in users:
        (tmp_path / name).touch()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], text=True, **pipes) as process:
        file, folder = (tmp_path / name for name in process.stdout.readline().split())
        with atomic_write(tmp_path / "a"):
            pass
        process.kill()
    assert file.exists() and (folder / "model").exists()
    with scratch_folder(tmp_path) as ours, atomic_write(tmp_path / "b"):
        assert ours.is_dir() and not folder.exists()
    assert sorted(os.listdir(tmp_path)) == [*users, "a", "b"]


def test_a_disk_without_locks_is_written_and_not_swept(tmp_path, monkeypatch):
    def refuse(lock):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    with atomic_write(tmp_path / "a") as first:
        first.write_text("first")
        with atomic_write(tmp_path / "b") as second:
            second.write_text("second")
    assert contents(tmp_path) == {"a": "first", "b": "second"}


def test_a_missing_folder_is_named_and_not_made(tmp_path):
    with (
        pytest.raises(FileNotFoundError, match=r"missing/a'$"),
        atomic_write(tmp_path / "missing/a"),
    ):
        pass
    assert not os.listdir(tmp_path)


def test_a_programs_own_handler_stays(tmp_path):
    heard = []
    usual = signal.signal(signal.SIGTERM, lambda number, frame: heard.append(number))
    try:
        with atomic_write(tmp_path / "a") as scratch:
            signal.raise_signal(signal.SIGTERM)
            scratch.write_text("new")
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert heard and contents(tmp_path) == {"a": "new"}


@pytest.fixture
def places(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("saved")
    for name in ("in.csv", "old.csv", "saved/classifier.json", "saved/train.csv"):
        (tmp_path / name).write_text(name)
    os.symlink("in.csv", "soft.csv")
    os.symlink("saved", "alias")
    os.link("in.csv", "hard.csv")
    os.link("saved/classifier.json", "hard.json")


@pytest.mark.parametrize(
    ("output", "source"),
    [
        ("saved/../in.csv", "in.csv"),
        ("soft.csv", "in.csv"),
        ("in.csv", "soft.csv"),
        ("hard.csv", "in.csv"),
        ("alias", "saved"),
        ("alias/classifier.json", "saved"),
        ("hard.json", "alias"),
        ("saved", "alias/classifier.json"),
    ],
)
def test_an_output_may_not_replace_an_input(places, output, source):
    with pytest.raises(InputError, match=f"--output would replace .*--input={source}"):
        check_distinct({"--output": output}, {"--model": "roberta-base", "--input": source})


@pytest.mark.parametrize(
    ("output", "source"),
    [("old.csv", "in.csv"), ("saved/new.csv", "saved"), ("saved", "saved/train.csv")],
)
def test_an_output_may_lie_beside_an_input(places, output, source):
    check_distinct({"--output": output, "--plot": None}, {"--input": source})


@pytest.mark.parametrize(
    ("first", "second"),
    [("alias/new.png", "saved/new.png"), ("in.csv", "hard.csv"), ("new", "new/pool.json")],
)
def test_an_output_may_not_replace_another(places, first, second):
    with pytest.raises(InputError, match="would both write"):
        check_distinct({"--output": first, "--plot": second}, {})


def test_redirected_standard_input_is_an_input(places, monkeypatch):
    with open("in.csv") as file, pytest.raises(InputError, match="standard input"):
        monkeypatch.setattr(sys, "stdin", file)
        check_distinct({"--output": "soft.csv"}, {"--input": "-"})
