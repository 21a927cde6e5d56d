"""Annotation tools' exports give only the labels that their annotators settled."""

import csv
import io
import json

import pandas as pd
import pytest

from metaprompter_jax import InputError, Notice
from metaprompter_jax.tables.columns import Columns
from tests.tables.reading import labelled, table, written

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.errors.Notice")

LAYOUTS = ["full.json", "min.json", "min.csv"]


def saved(folder, records, name="a.json"):
    return written(folder, name, json.dumps(records))


def annotation(labels, question="topic", **more):
    result = {"from_name": question, "type": "choices", "value": {"choices": list(labels)}}
    return {"result": [result] if labels else [], "was_cancelled": False, **more}


def task(number, *annotations):
    return {"id": number, "data": {"text": f"text {number}"}, "annotations": annotations}


def label_studio(folder, name, *tasks):
    """A task is its annotators' answers, and each letter of an answer is a choice."""
    if name == "full.json":
        return saved(folder, [task(n, *map(annotation, x)) for n, x in enumerate(tasks, 1)])
    rows = []
    for number, answers in enumerate(tasks, 1):
        for answer in answers or [None]:
            row = {"text": f"text {number}", "id": number, "annotator": 1}
            row["annotation_id"] = None if answer is None else len(rows) + 1
            if answer:
                several = {"choices": list(answer)}
                several = json.dumps(several) if name == "min.csv" else several
                row["topic"] = several if len(answer) > 1 else answer
            rows.append(row)
    if name == "min.json":
        return saved(folder, rows)
    writer = csv.DictWriter(content := io.StringIO(), [*rows[0]])
    writer.writeheader()
    writer.writerows(rows)
    return written(folder, name, content.getvalue())


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(("first", "labels"), [("a", ["a", "b"]), ("ab", [["a", "b"], ["b"]])])
def test_an_unfinished_task_is_unlabelled(tmp_path, name, first, labels):
    path = label_studio(tmp_path, name, [first], [], ["b"])
    with pytest.warns(Notice, match="nobody has answered for them: 1, first at"):
        file = labelled(path)
    assert (file.inputs, file.labels, file.pile) == (["text 1", "text 3"], labels, [])
    assert labelled(path, skip_unlabelled=True).pile == ["text 2"]


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_majority_decides(tmp_path, name):
    assert labelled(label_studio(tmp_path, name, "aab", "abb", "a")).labels == ["a", "b", "a"]
    path = label_studio(tmp_path, name, ["ab", "ba", "c"], ["ab", "a", "ac"], ["a", "", ""])
    assert labelled(path).labels == [["a", "b"], ["a"], []]


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("answers", ["ab", "abc", "aabc", ["ab", "a"], ["a", ""]])
def test_a_dispute_names_its_task_and_stops_no_prediction(tmp_path, name, answers):
    path = label_studio(tmp_path, name, "a", answers)
    with pytest.raises(InputError, match="annotators of task 2 disagree"):
        labelled(path)
    assert "text 2" in str(table(path)[-1])


def test_ground_truth_outvotes_and_a_skip_is_no_vote(tmp_path):
    skip = annotation("", was_cancelled=True)
    tasks = [
        task(1, annotation("a"), annotation("b", ground_truth=True), annotation("a")),
        task(2, skip, skip, annotation("ab")),
        task(3, skip),
        task(4, annotation("")),
    ]
    assert labelled(saved(tmp_path, tasks)).labels == [["b"], ["a", "b"], []]


def test_two_questions_are_not_tags(tmp_path):
    both = {"result": [*annotation("a")["result"], *annotation("z", "taxonomy")["result"]]}
    path = saved(tmp_path, [task(1, both)])
    with pytest.raises(InputError, match=r"choices\.topic or --label_column=choices\.taxonomy"):
        labelled(path)
    assert labelled(path, Columns(label="choices.taxonomy")).labels == ["z"]


@pytest.mark.parametrize(("key", "more"), [("text", {"Comments": []}), ("data", {})])
def test_doccanos_empty_list_may_be_either(tmp_path, key, more):
    records = [{"id": 1, key: x, "label": y, **more} for x, y in (("s", ["a", "b"]), ("t", []))]
    path = saved(tmp_path, records)
    with pytest.raises(InputError, match=r"item 2 has.*--skip_unlabelled.*--empty_is_no_tag"):
        labelled(path)
    assert labelled(path, skip_unlabelled=True).pile == ["t"]
    assert labelled(path, Columns(empty_is_no_tag=True)).labels == [["a", "b"], []]


def prodigy(folder, key, *rows):
    records = [{"text": x, "_input_hash": 1, key: y, "answer": z} for x, y, z in rows]
    return saved(folder, records)


def test_prodigys_verdicts_on_labels(tmp_path):
    rows = [("s", "a", "reject"), ("t", "a", "accept"), ("u", "b", "reject"), ("s", "b", "accept")]
    with pytest.warns(Notice, match="rejected or ignored: 2, first at item 3"):
        file = labelled(prodigy(tmp_path, "label", *rows, ("v", "a", "ignore")))
    assert (file.inputs, file.labels) == (["s", "t"], ["b", "a"])
    tagged = prodigy(tmp_path, "label", *rows, ("t", "b", "accept"))
    assert labelled(tagged).labels == [["b"], ["a", "b"]]
    with pytest.raises(InputError, match="item 2: The annotators of the text disagree"):
        labelled(prodigy(tmp_path, "label", *rows, ("t", "a", "reject")))


def test_prodigys_choices(tmp_path):
    rows = [("s", ["a", "b"], "accept"), ("t", [], "accept"), ("u", ["a"], "reject")]
    file = labelled(prodigy(tmp_path, "accept", *rows, ("v", [], "ignore")), skip_unlabelled=True)
    assert (file.labels, file.pile) == ([["a", "b"], []], ["u", "v"])


@pytest.mark.parametrize(("yes", "no"), [(1.0, 0.0), (True, False)])
def test_spacys_categories(tmp_path, yes, no):
    def records(*pairs):
        return [{"text": "s", "cats": {"a": a, "b": b}} for a, b in pairs]

    assert labelled(saved(tmp_path, records((yes, no), (no, yes)))).labels == ["a", "b"]
    tagged = records((yes, yes), (no, no))
    pd.DataFrame(tagged).to_parquet(tmp_path / "a.parquet")
    for path in (saved(tmp_path, tagged), tmp_path / "a.parquet"):
        assert labelled(path).labels == [["a", "b"], []]
    # A category that is missing is unknown, and not denied.
    path = saved(tmp_path, [*tagged, {"text": "t", "cats": {"a": no}}, {"text": "u", "cats": {}}])
    assert labelled(path, skip_unlabelled=True).pile == ["t", "u"]
    with pytest.raises(InputError, match=r"item 1 has '0\.7' under 'cats\.b'"):
        labelled(saved(tmp_path, records((yes, 0.7))))
