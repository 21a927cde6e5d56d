import io
import json
import math
import sys

import openpyxl
import pytest

from metaprompter_jax import InputError, Notice
from metaprompter_jax.tables.writers import WithByteOrderMark, write_table


def test_xlsx_stays_valid_whatever_a_cell_holds(tmp_path):
    rows = [["a\uffffb"], ["x" * 32_767], ["x" * 40_000], ["😀" * 20_000], ["\x01" * 5000]]
    with pytest.warns(Notice) as notices:
        write_table(tmp_path / "a.xlsx", ["text"], rows)
    control, cut = (str(notice.message) for notice in notices)
    assert "2, first in row 2" in control and "32,767" in cut and "3, first in row 4" in cut
    cells = [cell for [cell] in openpyxl.load_workbook(tmp_path / "a.xlsx").active.values]
    assert cells[1:] == ["a_xFFFF_b", *["x" * 32_767] * 2, "😀" * 16_383, "_x0001_" * 4681]


def test_json_is_valid(tmp_path):
    write_table(tmp_path / "a.json", ["a", "a", "b"], [[math.inf, 1, {"c": [math.nan, 2.5]}]])
    written = json.loads((tmp_path / "a.json").read_text(), parse_constant=pytest.fail)
    assert written == [{"a": None, "a_2": 1, "b": {"c": [None, 2.5]}}]


@pytest.mark.parametrize(("is_terminal", "shown"), [(True, r"\x1b[2Jé"), (False, "\x1b[2Jé")])
def test_escape_codes_reach_a_pipe_but_not_a_terminal(monkeypatch, is_terminal, shown):
    out = type("Out", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr(sys, "stdout", out)
    write_table(None, ["text"], [["\x1b[2Jé"]])
    assert out.getvalue() == f"text\n{shown}\n"


def test_a_byte_order_mark_is_for_csv_alone(tmp_path):
    write_table(WithByteOrderMark(tmp_path / "a.csv"), ["é"], [])
    assert (tmp_path / "a.csv").read_bytes() == b"\xef\xbb\xbf\xc3\xa9\n"
    with pytest.raises(InputError, match="must end in"):
        write_table(WithByteOrderMark(tmp_path / "a.json"), ["é"], [])
