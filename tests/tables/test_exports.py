"""What other programs export is read as it is."""

import datetime
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from metaprompter_jax import InputError, Notice
from metaprompter_jax.tables.columns import Columns
from tests.tables.reading import examples, table, written

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.errors.Notice")

PAIRS = [("Charged twice", "billing"), ("Parcel is late", "delivery")]


def each(make):
    return [make(text, label) for text, label in PAIRS]


def lines(make, header=""):
    return header + "".join(f"{v if isinstance(v, str) else json.dumps(v)}\n" for v in each(make))


def answer(label, question="topic", **more):
    return {"result": [{"value": {"choices": [label]}, "from_name": question}], **more}


def rich(text):
    paragraph = {"type": "paragraph", "content": [{"type": "text", "text": text}]}
    return {"type": "doc", "version": 1, "content": [paragraph]}


EXPORTS = {
    "label_studio.json": each(
        lambda t, x: {
            "annotations": [answer("other", was_cancelled=True), answer(x), answer(x)],
            "predictions": [answer("other")],
            "data": {"text": t, "label": "imported"},
        }
    ),
    "label_studio_key.json": each(lambda t, x: {"annotations": [answer(x)], "data": {"mail": t}}),
    "label_studio.csv": lines(
        lambda t, x: f"1,1,{x},2024,1,2.5,{t},2024",
        "annotation_id,annotator,choice,created_at,id,lead_time,text,updated_at\n",
    ),
    "doccano.jsonl": lines(lambda t, x: {"id": 1, "text": t, "label": [x], "Comments": []}),
    "doccano.csv": lines(lambda t, x: f"1,{t},{x}", "id,data,label\n"),
    "fasttext.txt": lines(lambda t, x: f"__label__{x} {t}"),
    "fasttext.train": lines(lambda t, x: f"{t}\t__label__{x}"),
    "classes.json": {x: [t] for t, x in PAIRS},
    "classes_under_a_key.json": {"intents": {x: [t] for t, x in PAIRS}},
    "jq.json": "\n".join(each(lambda t, x: json.dumps({"text": t, "label": x}, indent=1))),
    "search.json": {"hits": {"hits": each(lambda t, x: {"_source": {"body": t, "topic": x}})}},
    "zendesk.json": {
        "tickets": each(lambda t, x: {"subject": "Hi", "description": t, "tags": [x]}),
        "users": [{"id": 1, "name": "Bo"}],
        "next_page": None,
    },
    "zendesk.csv": lines(lambda t, x: f'1,"{t}",Open,{x}', "Id,Subject,Status,Tags\n"),
    "freshdesk.json": each(
        lambda t, x: {"description": f"<div>{t}</div>", "description_text": t, "tags": [x]}
    ),
    "intercom.json": {
        "type": "conversation.list",
        "conversations": each(
            lambda t, x: {
                "title": None,
                "source": {"subject": "", "body": t},
                "tags": {"type": "tag.list", "tags": [{"type": "tag", "name": x}]},
                "conversation_parts": {"conversation_parts": [{"body": "Thanks"}]},
            }
        ),
    },
    "jira.json": {
        "total": 2,
        "issues": each(
            lambda t, x: {
                "key": "A-1",
                "fields": {"description": rich(t), "labels": [x], "status": {"description": "New"}},
            }
        ),
    },
    "jira.csv": lines(
        lambda t, x: f"Hi,{t},,{x},Thanks,Done",
        "Summary,Description,Labels,Labels,Comment,Comment\n",
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_needs_no_flags(tmp_path, name):
    content = EXPORTS[name] if isinstance(EXPORTS[name], str) else json.dumps(EXPORTS[name])
    assert examples(written(tmp_path, name, content)) == PAIRS


def test_nested_fields_are_chosen_with_dots_and_kept_whole(tmp_path):
    records = each(lambda t, x: {"mail": {"said": t, "to": {"team": x}}})
    path = written(
        tmp_path, "a.json", json.dumps({"old": [{"text": "a"}], "new": {"all": records}})
    )
    columns = Columns(("mail.said",), label="mail.to.team")
    assert examples(path, columns, records="new.all") == PAIRS
    assert table(path, records="new.all") == [["mail"], *([r["mail"]] for r in records)]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    assert examples(tmp_path / "a.parquet", columns) == PAIRS


def test_label_studio_with_two_questions(tmp_path):
    tasks = each(
        lambda t, x: {"data": {"text": t}, "annotations": [answer(x), answer("a", "mood")]}
    )
    path = written(tmp_path, "a.json", json.dumps(tasks))
    with pytest.raises(InputError, match=r"item 1: It answers several.*choices.topic or"):
        examples(path)
    assert examples(path, Columns(label="choices.topic")) == PAIRS


def taxonomy(folder, name, paths):
    """One task, in each of Label Studio's formats."""
    value = {"taxonomy": paths}
    task = {"data": {"text": "a"}, "annotations": [{"result": [{"value": value}]}]}
    cell = json.dumps([value]).replace('"', '""')
    contents = {
        "full.json": json.dumps([task]),
        "min.json": json.dumps([{"text": "a", "topic": [value]}]),
        "a.csv": f'text,topic\na,"{cell}"\n',
    }
    return written(folder, name, contents[name])


@pytest.mark.parametrize("name", ["full.json", "min.json", "a.csv"])
def test_each_selection_in_a_taxonomy_is_a_label(tmp_path, name):
    refund = ["billing", "refund"]
    assert examples(taxonomy(tmp_path, name, [refund])) == [("a", "billing/refund")]
    with pytest.raises(InputError, match=r"(item 1|line 2) has 'billing/refund', 'delivery'"):
        examples(taxonomy(tmp_path, name, [refund, ["delivery"]]))
    with pytest.raises(InputError, match="has 'billing', 'delivery'"):
        examples(taxonomy(tmp_path, name, [["billing"], ["delivery"]]))


def test_a_folder_for_each_class(tmp_path):
    for text, label in PAIRS:
        written(tmp_path, f"all/{label}/1.txt", f"{text}\r\n\r\nBo\r\n")
    written(tmp_path, "all/billing/.DS_Store", b"\xff")
    with pytest.warns(Notice, match="--format=lines"):
        assert examples(tmp_path / "all") == each(lambda t, x: (f"{t}\n\nBo", x))
    assert examples(tmp_path / "all", format="lines")[:2] == [PAIRS[0], ("Bo", "billing")]
    with pytest.raises(InputError, match="billing is not a plain text file"):
        examples(tmp_path)


def test_a_file_for_each_class(tmp_path):
    written(tmp_path, "billing.txt", "Charged twice\r\n\r\nWrong total\r\n")
    written(tmp_path, "v1.2.txt", "Parcel is late")
    with pytest.warns(Notice, match="is a class, and each line a text"):
        assert examples(tmp_path) == [PAIRS[0], ("Wrong total", "billing"), (PAIRS[1][0], "v1.2")]
    assert [row[1] for row in table(tmp_path)[1:]] == ["Charged twice\n\nWrong total", PAIRS[1][0]]


def test_a_very_long_first_line(tmp_path):
    line = "late, again " * 14_000
    assert table(written(tmp_path, "a.txt", f"{line}\nb\n")) == [["text"], [line], ["b"]]


def test_nanoseconds_in_parquet_need_no_pandas(tmp_path):
    when = pa.timestamp("ns")
    columns = {
        "whole": pa.array([10**9], when),
        "fine": pa.array([10**9 + 1], when),
        "nested": pa.array([{"at": [1]}], pa.struct({"at": pa.list_(when)})),
        "took": pa.array([5], pa.duration("ns")),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    code = (
        "import sys; sys.modules['pandas'] = None; from tests.tables.reading import table;"
        "print(table(sys.argv[1])[1])"
    )
    out = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.parquet"], text=True)
    second, fine = datetime.datetime(1970, 1, 1, 0, 0, 1), "1970-01-01 00:00:0{}.000000001"
    assert out == f"{[second, fine.format(1), {'at': [fine.format(0)]}, '5']}\n"
