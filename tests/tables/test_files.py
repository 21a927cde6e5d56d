import csv
import datetime
import gzip
import json

import openpyxl
import pandas as pd
import pytest

from metaprompter_jax import InputError, Notice
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.labelled import read_examples
from metaprompter_jax.tables.reader import open_table
from metaprompter_jax.tables.writers import write_table
from metaprompter_jax.training.splits import read_data

TEXTS = ['a, "b"; é', "two\nlines", "c", "d"]
LABELS = ["NA", "007", "None", "true"]
FRAME = pd.DataFrame({"text": TEXTS, "label": LABELS})
CLEAN = FRAME.to_csv(index=False)

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.errors.Notice")


def read(path, content=None, columns=Columns(), **form):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    examples, _ = read_examples(path, columns, FileFormat(**form))
    return examples.texts, examples.labels


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv", lambda p: FRAME.to_csv(p)),
        ("a.csv", lambda p: FRAME.to_csv(p, sep=";", index=False, encoding="utf-8-sig")),
        ("a.CSV", lambda p: FRAME.to_csv(p, index=False, lineterminator="\r\n")),
        (
            "a.csv",
            lambda p: p.write_text("My export\n\nMade on,Monday\n" + CLEAN + "\n,\n", "utf-8"),
        ),
        ("a.csv", lambda p: FRAME.to_csv(p, index=False, header=["Text", " LABEL "])),
        ("a.csv", lambda p: FRAME.to_csv(p, header=["sentence", "intent"])),
        ("a.csv", lambda p: FRAME.to_csv(p, index=False, header=["Anfrage", "label"])),
        ("a.tsv", lambda p: FRAME.to_csv(p, sep="\t", index=False)),
        ("a.txt", lambda p: FRAME.to_csv(p, sep="\t", index=False)),
        ("a.json", lambda p: FRAME.to_json(p, orient="records", indent=2)),
        ("a.json", lambda p: FRAME.to_json(p, orient="records", lines=True)),
        ("a.jsonl", lambda p: FRAME.to_json(p, orient="records", lines=True)),
        ("a.json", lambda p: FRAME.to_json(p)),
        ("a.json", lambda p: FRAME.to_json(p, orient="index")),
        ("a.json", lambda p: FRAME.to_json(p, orient="split")),
        ("a.json", lambda p: FRAME.to_json(p, orient="table")),
        ("a.json", lambda p: p.write_text(json.dumps(FRAME.to_dict("list")))),
        ("a.csv", lambda p: p.write_text("sep=;\n" + FRAME.to_csv(sep=";"), "utf-8")),
        ("a.csv.gz", lambda p: FRAME.to_csv(p)),
        ("a.jsonl.gz", lambda p: FRAME.to_json(p, orient="records", lines=True)),
        ("a.parquet", lambda p: FRAME.to_parquet(p)),
        ("a.xlsx", lambda p: FRAME.to_excel(p, index=False, startrow=2, startcol=1)),
    ],
)
def test_every_form_gives_the_same_examples(tmp_path, name, write):
    write(tmp_path / name)
    assert read(tmp_path / name) == (TEXTS, LABELS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", 'text,label\n"a\nb",x\n,y\n', "line 4 has an empty text"),
        ("a.csv", "text,label\na,x\nb\n", "line 3 has an empty label"),
        ("a.csv", "text,label\na,x\nb,c,y\n", "line 3 has more cells"),
        ("a.csv", 'text,label\n"a,x\nb,y\n', "line 2 has a stray or unclosed"),
        ("a.csv", "one,two,three\na,b,c\n", "'one', 'two', 'three'.*--text_column"),
        ("a.csv", "body,message,label\na,b,c\n", "--text_column"),
        ("a.csv", "text,label,label\na,b,c\n", "--label_column"),
        ("a.csv", "text,label\né,x\n".encode("cp1252"), "not utf-8.*--encoding"),
        ("a.csv", "text,label\n" + "a" * 1_000_001 + ",x\n", "limit of 1,000,000"),
        ("a.jsonl", '{"text": "a", "label": 1}\n\n{"text": \n', "line 3 is not valid JSON"),
        ("a.jsonl", '{"text": "a", "label": NaN}\n', "line 1 has an empty label"),
        ("a.jsonl", '{"text": "a", "label": ["x", "y"]}\n', "not a single value"),
        ("a.csv", "text,label\na,x\nb,#N/A\n", "line 3 has no label, but a spreadsheet's error"),
        ("a.csv", "id,label\n1,x\n2,x\n", "--text_column"),
        ("a.csv", CLEAN.encode("utf-16"), "not utf-8.*--encoding"),
        ("a.csv", "text,label\na,x\n".encode("utf-16-le"), "--encoding"),
        ("a.json", '{"a": [{"text": "a"}], "b": [{"text": "b"}]}', "'a', 'b'.*--records"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-9], "damaged or cut gzip"),
        ("a.yml", "nlu:\n- intent: billing\n", "Cannot tell which column"),
        ("a.csv", gzip.compress(CLEAN.encode()), "not utf-8.*unpack it"),
        ("a.csv", "cat,question\ndog,question\nred,order\n", "seems to have no header"),
        ("a.csv", "cat,animal\ndog,animal\n", "add a header row"),
        ("a.xlsx", "text,label", "not a readable xlsx"),
        ("a.parquet", "text,label", "not a readable Parquet"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "a.xls is not utf-8.*save it as CSV"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_gets_a_message_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / name, content)


@pytest.mark.parametrize(
    ("content", "texts", "labels"),
    [
        ("Anfrage,label\na,x\nquestion,topic\n", ["a", "question"], ["x", "topic"]),
        ("utterance,intent\na,x\nb,text\n", ["a", "b"], ["x", "text"]),
        ("Description,An export\ntext,label\na,x\n", ["a"], ["x"]),
        ('text, label\n"a, b", "x"\nc, x\n', ["a, b", "c"], ["x", "x"]),
        ("text,label\na,x\nText,Label\nb,y\n", ["a", "b"], ["x", "y"]),
    ],
)
def test_data_is_told_from_headers(tmp_path, content, texts, labels):
    assert read(tmp_path / "a.csv", content) == (texts, labels)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Export\n\ntext,label\na,x\n", "at line 3. Rows skipped above it: 1"),
        ("subject,body,label\na,b,x\n", "'body' of .* as the text"),
        ("text,label\na,x\nb,y\nc,x#y\nd,x\n", "'x#y' look like several tags"),
        ("text,label\na,x\nb,y\nc,y + x\nd,x\n", "look like several tags"),
        ("text,label\na,late\nb,late.\n", "differ only in punctuation"),
        ("text,label,notes\nlate, again,x\nb,y\nc,x\n", "line 2 has a width of 3 cells.*have 2"),
        ("text,label\na,x\nb,y\nc,z\n", "class of its own"),
        ("text,label\na,0\nb,-1\nc,0\n", "'-1' is taken as a class.*--skip_unlabelled"),
        ("text,label\na,x\nb,?\nc,x\n", r"'\?' is taken as a class"),
        ('text,label\na,[x]\nb,"[x, y]"\nc,[x]\n', "look like several tags"),
    ],
)
def test_a_doubtful_reading_gets_a_notice(tmp_path, content, message):
    with pytest.warns(Notice, match=message):
        read(tmp_path / "a.csv", content)


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_notes_in_a_column_with_no_name_are_kept(tmp_path, name):
    rows = [["text", "label", None], *[["a", "x", None]] * 60, ["b", "y", "was x"]]
    write_table(tmp_path / name, rows[0], rows[1:])
    assert read(tmp_path / name) == (["a"] * 60 + ["b"], ["x"] * 60 + ["y"])
    with open_table(tmp_path / name, FileFormat()) as table:
        assert table.header.names == ["text", "label", ""] and [*table][-1][1] == rows[-1]


def test_a_text_cut_in_two_is_no_note(tmp_path):
    with pytest.raises(InputError, match="line 3 has more cells"):
        read(tmp_path / "a.csv", "text,label,\na,x,\nlate, again,y,\n")


def test_parquet_bytes_are_text(tmp_path):
    pd.DataFrame({"text": ["é".encode()], "label": [b"x"]}).to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == (["é"], ["x"])


@pytest.mark.parametrize("encoding", ["hex", "klingon"])
def test_an_encoding_that_is_not_one(tmp_path, encoding):
    with pytest.raises(InputError, match="--encoding"):
        read(tmp_path / "a.csv", CLEAN, encoding=encoding)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding(tmp_path, encoding):
    assert read(tmp_path / "a.csv", CLEAN.encode(encoding), encoding=encoding) == (TEXTS, LABELS)


def test_labels_that_look_the_same_are_one_class(tmp_path):
    content = "text,label\na,1.0\nb,1\nc,1.0\nd,1.10\ne,1.1\nf,cafe\u0301\ng,caf\xe9\nh,['1']\n"
    with pytest.warns(Notice, match="one class, '1'"):
        _, labels = read(tmp_path / "a.csv", content)
    assert labels == ["1", "1", "1", "1.10", "1.1", "caf\xe9", "caf\xe9", "1"]


def test_texts_that_look_the_same_are_the_same(tmp_path):
    assert read(tmp_path / "a.csv", "text,label\ne\u0301\xa0a,x\n")[0] == ["\xe9 a"]


def test_spellings_of_a_label_become_one_class(tmp_path):
    with pytest.warns(Notice, match="one class, 'billing'"):
        _, labels = read(
            tmp_path / "a.csv", "text,label\na,Billing\nb,billing \nc,billing\nd,billing\n"
        )
    assert labels == ["billing"] * 4


def test_columns_can_be_joined_and_paired(tmp_path):
    columns = Columns(("Subject", "body"), "reply", "kind")
    examples = read(tmp_path / "a.csv", "subject,body,reply,kind\ns,b,r,3\n,c,t,10\n", columns)
    assert examples == ([("s\nb", "r"), ("c", "t")], ["3", "10"])


def test_several_sheets_need_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        FRAME[:1].to_excel(book, sheet_name="old")
        FRAME.to_excel(book, sheet_name="new")
    with pytest.raises(InputError, match=r"'old', 'new'.*--sheet"):
        read(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx", sheet="new") == (TEXTS, LABELS)


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("a.txt", 'one, two\n\n"three\n', [["one, two"], [""], ['"three']]),
        ("a.txt", "question, is it late\nb\n", [["question, is it late"], ["b"]]),
        ("a.txt", "id,text\n1,a\n", [["1", "a"]]),
        ("a.csv", 'text\na, b\n"c, d"\n""\n', [["a, b"], ["c, d"], [""]]),
        ("a.csv", "Feedback\na\nComment\nb\n", [["a"], ["Comment"], ["b"]]),
        ("a.json", '["a", "b"]', [["a"], ["b"]]),
    ],
)
def test_unlabelled_input(tmp_path, name, content, rows):
    (tmp_path / name).write_text(content)
    with open_table(tmp_path / name, FileFormat(), lines_allowed=True) as table:
        assert [cells for _, cells in table] == rows


def test_formulas_stay_text(tmp_path):
    cells = ["=SUM(A1)", "@x", "-5", "$5 or $6"]
    for suffix in ("csv", "xlsx", "jsonl"):
        write_table(tmp_path / f"a.{suffix}", list("abcd"), [cells])
    written = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))[1]
    assert written == ["'=SUM(A1)", "'@x", "-5", "$5 or $6"]
    row = openpyxl.load_workbook(tmp_path / "a.xlsx").active[2]
    assert [(cell.value, cell.data_type) for cell in row] == [(cell, "s") for cell in cells]
    assert list(json.loads((tmp_path / "a.jsonl").read_text()).values()) == cells


def test_xlsx_keeps_a_codes_zeros_and_names_a_formula_with_no_result(tmp_path):
    book = openpyxl.Workbook()
    for row in (["text", "label", "n"], ["a", 7, 1], [], ["b", 10, "=C2+1"], ["c", 7]):
        book.active.append(row)
    book.active["B2"].number_format = book.active["B4"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    with pytest.warns(Notice, match="no stored result, first in C4"):
        assert read_data(tmp_path / "a.xlsx", {}).labels == ["007", "010", "7"]


def test_dates_stay_dates_in_xlsx(tmp_path):
    day = datetime.datetime(2020, 2, 3)
    write_table(tmp_path / "a.xlsx", ["day"], [[day]])
    assert openpyxl.load_workbook(tmp_path / "a.xlsx").active["A2"].value == day


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_an_interrupted_write_leaves_the_old_file(tmp_path, name):
    def rows():
        yield ["a"]
        raise KeyboardInterrupt

    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(tmp_path / name, ["text"], rows())
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "old")]


def test_a_sample_of_a_file_is_capped_by_class_and_checked_on_every_row(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("text,label\n" + "a,Card\nb,card\nc,card \nd,card\ne,loan\n" * 9)
    assert sorted(read_data(path, {}, most=2).labels) == ["card", "card", "loan", "loan"]
    path.write_text("cat,question\n" + "dog,order\n" * 99 + "red,question\n")
    with pytest.raises(InputError, match="seems to have no header"):
        read_data(path, {}, most=1)
