import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from metaprompter_jax.cli.main import main
from metaprompter_jax.errors import InputError, Notice
from metaprompter_jax.labelling.pile import read_pile
from metaprompter_jax.labelling.store import Conflict, open_store
from metaprompter_jax.runtime.texts import normalised
from metaprompter_jax.serving.process import listen
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.labelled import read_labelled
from metaprompter_jax.tables.reader import open_table
from tests.serving.test_service import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.errors.Notice")

AWKWARD = [
    *("=SUM(A1)", "'=quoted", "-1 star", "@you", "+44", "007", "text"),
    *('say "hi", twice', "two\nlines", "lone\rreturn", "tab\there", "a;b|c", "\ufeffmark", "n\0l"),
]

# Killed with the second label half written.
DYING = """
import os, signal, sys
from metaprompter_jax.labelling.pile import read_pile
from metaprompter_jax.labelling.store import open_store
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.tables.columns import Columns

pile = read_pile(sys.argv[1], Columns(), FileFormat())
with open_store(sys.argv[2], pile) as store:
    first, second, _ = store.items
    store.label(first, ["kept"], None)
    os.fsync = lambda file: (os.ftruncate(file, 15), os.kill(os.getpid(), signal.SIGKILL))
    store.label(second, ["lost"], None)
"""


@pytest.fixture
def job(tmp_path):
    """Opens a store on an input with that content."""

    @contextlib.contextmanager
    def opened(content="text\na\nb\nc\n", name="in.csv", output="out.csv", classes=(), **columns):
        (tmp_path / name).write_text(content, encoding="utf-8")
        pile = read_pile(tmp_path / name, Columns(**columns), FileFormat())
        with open_store(tmp_path / output, pile, None, classes) as store:
            yield store

    return opened


def as_fit_reads(path, **columns):
    examples = read_labelled(path, Columns(**columns), FileFormat(), tags=None)
    return dict(zip(examples.inputs, examples.labels, strict=True))


def lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


@pytest.mark.parametrize("output", ["out.csv", "out.tsv", "out.jsonl"])
def test_texts_and_other_columns_come_back_exactly(job, output):
    content = lines(*({"id": f"={n}x", "text": text} for n, text in enumerate(AWKWARD)))
    with job(content, "in.jsonl", output) as store:
        for key in store.items:
            store.label(key, ["=a, b"], None)
    assert as_fit_reads(store.path) == dict.fromkeys(map(normalised, AWKWARD), "=a, b")
    with open_table(store.path, FileFormat()) as table:
        written = [tuple(cells[:2]) for _, cells in table]
    assert written == [(f"={n}x", text) for n, text in enumerate(AWKWARD)]
    with job(content, "in.jsonl", output) as again:
        assert again.labels == store.labels and again.items.keys() == store.items.keys()


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl"])
@pytest.mark.parametrize(
    ("content", "columns", "names", "text"),
    [
        ("id,message\n1,a\n", {}, "id message", "a"),
        ("subject,text\na,b\n", {"text": ("subject", "text")}, "subject input_text text", "a\nb"),
        ("x,y,z\na,b,c\n", {"text": ("y",)}, "x y z text", "b"),
        ("sentence1,sentence2\na,b\n", {}, "sentence1 sentence2", ("a", "b")),
        ("q,r\na,b\n", {"text": ("q",), "text_pair": "r"}, "q r text text_pair", ("a", "b")),
        (",n,n,text,label\n0,1,2,a,x\n", {"label": "none"}, "column n n_2 text input_label", "a"),
        (lines({"ticket": {"body": "a"}}), {}, "ticket text", "a"),
        (lines({"text": ["cut \ud83d"]}), {}, "input_text text", "cut ?"),
        ("A line, of prose\n", {}, "text", "A line, of prose"),
    ],
)
def test_fit_finds_the_columns_with_no_flag(job, content, columns, names, text, output):
    name = "in.jsonl" if content[0] == "{" else "in.txt" if "prose" in content else "in.csv"
    with job(content, name, output, **columns) as store:
        store.label(*store.items, ["new"], None)
    assert store.pile.names == [*names.split(), "label"]
    assert as_fit_reads(store.path) == {text: "new"}
    with job(content, name, output, **columns) as again:
        assert again.labels == store.labels and len(again.items) == 1


def test_a_half_labelled_sheet_counts_and_a_correction_outlives_a_restart(job):
    sheet = "intent,text\n,A\nx,a\nX ,b\ny,b\n,c\n,\n"
    with pytest.warns(Notice, match="another label: 1"), job(sheet) as store:
        assert store.path.read_text() == "text,label\na,x\nA,x\nb,x\nb,y\n"
        assert len(store.items) == 3
        store.label(next(iter(store.labels)), ["z"], ["x"])
    with job(sheet + "y,d\n") as store:
        assert as_fit_reads(store.path) == {"a": "z", "A": "z", "b": "y", "d": "y"}
    with job("text\ne\n") as store:  # Another day's pile.
        store.label(next(iter(store.items)), ["Y"], None)
        assert store.path.read_text().split()[1:] == ["d,y", "b,x", "b,y", "a,z", "A,z", "e,y"]


def test_tags_need_no_flag_and_resume_as_they_were(job):
    with job("text,label\na,x|y\nb,[]\nc,\n", label_separator="|") as store:
        last = list(store.items)[-1]
        with pytest.raises(InputError, match="none of the others"):
            store.label(last, ["x", "Other"], None)
        store.label(last, ["p|q"], None)
        assert store.other_label(store.labels) is None
    with job("text,label\na,x|y\nb,[]\nc,\n", label_separator="|") as store:
        assert as_fit_reads(store.path) == {"a": ["x", "y"], "b": [], "c": ["p|q"]}


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl"])
def test_a_row_is_taken_in_once_whichever_input_brings_it(job, output):
    def day(*numbers):
        return lines(*({"id": n, "size": [n / 2], "text": "a"} for n in numbers))

    with job(day(1, 2, 2), "in.jsonl", output) as store:
        store.label(*store.items, ["x"], None)
    for numbers, kept in [((1, 2, 2), "122"), ((2, 3), "1223"), ((1, 2, 2), "1223")]:
        with job(day(*numbers), "in.jsonl", output), open_table(store.path, FileFormat()) as table:
            assert "".join(str(cells[0]) for _, cells in table) == kept


def test_an_edited_row_does_not_come_back_beside_its_edit(job):
    with job(sheet := "id,text,label\n007,a,x\n") as store:
        store.path.write_text("id,text,label\n7,a,y\n")
    with job(sheet):
        assert store.path.read_text() == "id,text,label\n7,a,y\n"


def test_renaming_reaches_tags_repeats_and_the_classes_named_at_the_start(job):
    sheet = lines(
        *({"text": x, "label": y} for x, y in [("a", ["p", "q"]), ("b", "r"), ("b", "p")])
    )
    with job(sheet, "in.jsonl", classes=["p", "unused"]) as store:
        before = store.path.read_text()
        assert store.rename("p", "Q") == "q"
        assert store.path.read_text() == "text,label\na,q\nb,r\nb,q\n"
        store.unrename()
        assert store.path.read_text() == before
        store.rename("p", "Other")
        assert store.path.read_text() == "text,label\na,q\nb,r\nb,other\n"
        assert store.rename("q", "Q") == "Q" and store.rename("unused", "spare") == "spare"
        with pytest.raises(InputError, match="needs a name"):
            store.rename("r", " ")
        with pytest.raises(Conflict, match="another tab"):
            store.rename("p", "s")
        store.label(next(iter(store.items)), ["r"], ["Q"])
        with pytest.raises(Conflict, match="no longer"):
            store.unrename()
    with job(sheet, "in.jsonl", classes=["p", "unused"]) as store:
        assert store.counts(store.labels) == {"other": 1, "r": 2, "spare": 0}


def test_a_label_that_prodigy_rejected_can_be_given_anew(job):
    verdicts = {"a": "accept", "b": "reject"}
    rows = ({"text": x, "label": "x", "_input_hash": 1, "answer": y} for x, y in verdicts.items())
    with job(lines(*rows), "in.jsonl") as store:
        assert list(store.labels.values()) == [("x",)]
        store.label(list(store.items)[-1], ["y"], None)
    assert as_fit_reads(store.path) == {"a": "x", "b": "y"}


def test_a_repeat_is_harmless_and_a_stale_change_is_refused(job):
    with job(classes=["Billing", "unused"]) as store:
        key = next(iter(store.items))
        assert store.label(key, ["billing "], None) == store.label(key, ["Billing"], None)
        with pytest.raises(Conflict, match="'Billing'"):
            store.label(key, ["typo"], None)
        assert as_fit_reads(store.path) == {"a": "Billing"}
        store.label(key, ["typo"], ["Billing"])
        store.label(key, None, ["typo"])
        assert store.counts(store.labels) == {"Billing": 0, "unused": 0}
        assert store.path.read_text() == "text,label\n"


@pytest.mark.parametrize("name", [" ", "\u200b", "#N/A", '["a"]', "[]", "[1, 2]", "('a',)"])
def test_a_name_that_fit_would_misread_is_refused(job, name):
    with job() as store, pytest.raises(InputError, match="name"):
        store.label(next(iter(store.items)), [name], None)


def test_the_file_and_its_folder_are_flushed_before_the_label_counts(job, monkeypatch, tmp_path):
    flushed = []
    with job() as store:
        monkeypatch.setattr(os, "fsync", lambda x: flushed.append((os.fstat(x), len(store.labels))))
        store.label(next(iter(store.items)), ["x"], None)
    places = [(path.stat().st_ino, 0) for path in (store.path, tmp_path)]
    assert [(status.st_ino, count) for status, count in flushed] == places


def test_a_kill_in_mid_write_loses_nothing_confirmed(job, tmp_path):
    (tmp_path / "in.csv").write_text("text\na\nb\nc\n")
    command = [sys.executable, "-c", DYING, tmp_path / "in.csv", tmp_path / "out.csv"]
    assert subprocess.run(command, cwd=ROOT).returncode == -signal.SIGKILL
    assert as_fit_reads(tmp_path / "out.csv") == {"a": "kept"} and any(tmp_path.glob(".*.partial"))
    with job() as store:
        assert list(store.labels.values()) == [("kept",)] and not any(tmp_path.glob(".*.partial"))


def test_skips_and_estimates_resume_and_their_damage_stops_nothing(job, tmp_path):
    with job() as store:
        first, second, third = store.items
        store.mark(first, "skipped", None)
        store.label(second, ["x"], None)
        store.label(third, ["x"], None)
        for count in (1, 2, 3, 2):
            store.record(count, {"labels": count, "metric": "accuracy"})
    with job() as store:
        assert store.skipped() == [first]
        assert [point["labels"] for point in store.notes.history] == [1, 2]
    (tmp_path / ".out.csv.json").write_text('{"marks": 1')
    with job() as store:
        assert (store.skipped(), len(store.labels)) == ([], 2)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"name,price\nnail,2\n", "Its columns are 'name', 'price'"),
        (b"text,label\nanother job,x\n", "texts that the input lacks"),
        (b"text,label\na,x\nb,\n", "line 3 lacks a text or a label"),
        (b"\xff\xfe\x00", "is not utf-8"),
    ],
)
def test_an_output_that_is_something_else_is_left_alone(job, tmp_path, content, reason):
    (tmp_path / "out.csv").write_bytes(content)
    for _ in range(2):
        with pytest.raises(InputError, match=reason), job():
            pass
    assert (tmp_path / "out.csv").read_bytes() == content


def test_an_edit_by_another_program_is_not_overwritten(job):
    with job() as store:
        store.path.write_text("text,label\nb,edited\n")
        with pytest.raises(Conflict, match="Another program"):
            store.label(next(iter(store.items)), ["x"], None)
    with job() as store:
        assert list(store.labels.values()) == [("edited",)]


def test_a_mistake_at_the_start_is_one_line(job, tmp_path, monkeypatch, capsys):
    def error(*flags, output="out.csv", port=0):
        assert (
            main(["label", "--input=in.csv", f"--output={output}", f"--port={port}", *flags]) == 1
        )
        [line] = capsys.readouterr().err.splitlines()
        return line

    monkeypatch.chdir(tmp_path)
    with job():
        (tmp_path / "link.csv").symlink_to("out.csv")
        assert "Another `metaprompter label`" in error() and "Another" in error(output="link.csv")
    (tmp_path / "empty").mkdir()
    (tmp_path / "out_classifier").mkdir()
    (tmp_path / "out_classifier/notes.txt").touch()
    assert "something other than a classifier" in error()
    assert "a folder of its own" in error("--save_to=empty", output="empty/new.csv")
    assert "would both write" in error("--save_to=new.csv", output="new.csv")
    assert "would replace the input" in error(output="in.csv")
    assert "must end in" in error(output="new.xlsx")
    assert "preset must be" in error("--preset=quick", output="new.csv")
    assert "--labels: A class needs a name" in error("--labels=a,,b", output="new.csv")
    assert "no columns named 'kind'" in error("--label_column=kind", output="new.csv")
    with listen(port=0) as taken:
        assert "already in use" in error(output="new.csv", port=taken.getsockname()[1])
    (tmp_path / "in.csv").write_text("text\n \n")
    assert "has no texts" in error(output="new.csv")
    assert not (tmp_path / "new.csv").exists()
