import pytest

from metaprompter_jax import InputError, Notice
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.labelled import read_labelled
from tests.tables.reading import no_notice, written


def read(folder, content, name="a.csv", columns=Columns(), weight_column="w"):
    path = written(folder, name, content)
    return read_labelled(path, columns, FileFormat(), weight_column=weight_column)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "W,text,label\n 2.5,a,x\n\n0,b,y\n1e-2,c,x\n"),
        ("a.json", '{"text": ["a", "b", "c"], "label": ["x", "y", "x"], "w": [2.5, 0, "0.01"]}'),
    ],
)
def test_weights_are_read_only_when_asked_for(tmp_path, name, content):
    with no_notice():
        file = read(tmp_path, content, name)
    assert (file.inputs, file.labels, file.weights) == ([*"abc"], [*"xyx"], [2.5, 0, 0.01])
    assert read(tmp_path, content, name, weight_column=None).weights is None


def test_a_weight_may_have_a_decimal_comma(tmp_path):
    content = "text;label;w\na;x;0,5\nb;y;1\nc;x;0,125\nd;y;12,25\n"
    assert read(tmp_path, content).weights == [0.5, 1, 0.125, 12.25]


def test_weights_keep_in_step_past_a_repeated_header(tmp_path):
    with pytest.warns(Notice, match="repeats the header"):
        assert read(tmp_path, "text,label,w\na,x,1\ntext,label,w\nb,y,2\n").weights == [1, 2]


def test_the_weights_are_no_candidate_for_the_label(tmp_path):
    content = "text,team,w\na,x,1\nb,y,2\n"
    with pytest.warns(Notice, match="Taking 'team'"):
        assert read(tmp_path, content).labels == ["x", "y"]
    with pytest.raises(InputError, match="'w' cannot be the weight and a text or label"):
        read(tmp_path, content, columns=Columns(label="W"))
    with pytest.raises(InputError, match=r"no columns named 'weight'.*--weight_column"):
        read(tmp_path, content, weight_column="weight")


@pytest.mark.parametrize(
    "cell", ["-1", "", "high", "nan", "inf", "1e999", '"1,000"', "true", "50%"]
)
def test_a_bad_weight_names_its_row(tmp_path, cell):
    with pytest.raises(InputError, match=r"a.csv, line 3 has .* under 'w'. A weight is a number"):
        read(tmp_path, f"text,label,w\na,x,1\nb,y,{cell}\n")


@pytest.mark.parametrize("value", ["null", "true", "[1, 2]"])
def test_a_bad_weight_in_json(tmp_path, value):
    with pytest.raises(InputError, match=r"item 1 has .* under 'w'"):
        read(tmp_path, f'[{{"text": "a", "label": "x", "w": {value}}}]', "a.json")


def test_some_weight_must_be_above_zero(tmp_path):
    with pytest.raises(InputError, match=r"Every weight under 'w' in .* is zero"):
        read(tmp_path, "text,label,w\na,x,0\nb,y,0.0\n")
