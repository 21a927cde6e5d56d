import datetime
import io
import zipfile

import openpyxl
import pytest

from metaprompter_jax import InputError, Notice
from tests.tables.reading import examples, no_notice, table

ROWS = [["text", "label"], ["late", "a"], ["bill", "b"]]
SHEET = "xl/worksheets/sheet1.xml"


def workbook(path, rows=ROWS, edit=lambda name, xml: xml, **others):
    """`others` are more sheets, and `edit` changes the XML as another program would write it."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for title, (state, row) in others.items():
        book.create_sheet(title).append(row)
        book[title].sheet_state = state
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, edit(name, old.read(name).decode()))
    return path


def test_escapes_are_read_as_a_spreadsheet_shows_them(tmp_path):
    rows = [["text"], ["a_x000D_\nb"], ["_x005F_x000D_"], ["_xD83D__xDE00_"]]
    assert table(workbook(tmp_path / "a.xlsx", rows))[1:] == [["a\r\nb"], ["_x000D_"], ["😀"]]


def test_a_date_has_no_time_of_day(tmp_path):
    day = datetime.date(2020, 2, 3)
    assert table(workbook(tmp_path / "a.xlsx", [["text"], [day]])) == [["text"], [day]]


def test_an_error_is_not_a_class(tmp_path):
    with pytest.raises(InputError, match=r"row 4 has no label.*#N/A"):
        examples(workbook(tmp_path / "a.xlsx", [*ROWS, ["where", "#N/A"]]))


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    path = workbook(tmp_path / "a.xlsx", lists=("hidden", ["label"]))
    with no_notice():
        assert (table(path), table(path, sheet="lists")) == (ROWS, [["label"]])


def test_a_sheet_of_notes_is_passed_over(tmp_path):
    with pytest.warns(Notice, match="Taking the sheet 'Sheet'"):
        assert table(workbook(tmp_path / "a.xlsx", notes=("visible", ["Read me"]))) == ROWS


def test_strict_ooxml(tmp_path):
    def strict(name, xml):
        for part in ("spreadsheetml/{}main", "officeDocument/{}relationships"):
            usual = "schemas.openxmlformats.org/" + part.format("2006/")
            xml = xml.replace(usual, "purl.oclc.org/ooxml/" + part.format(""))
        return xml.replace("<workbook ", '<workbook conformance="strict" ')

    assert table(workbook(tmp_path / "a.xlsx", edit=strict)) == ROWS


def with_rows(rows):
    return lambda xml: xml.replace("</sheetData>", f"{rows()}</sheetData>")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda xml: xml[:-30], "not a readable xlsx"),
        (with_rows(lambda: '<row r="2000000000"/>'), "1,048,576 rows"),
        (lambda xml: xml.replace("late", "a" * 12_000_000), "10,000,000 bytes in a cell"),
        (with_rows(lambda: f"<row>{'<c/>' * 2_000_000}</row>"), "XML tags"),
        (with_rows(lambda: '<row><c r="XFD4"/></row>' * 2000), "20,000,000 cells"),
    ],
)
def test_a_damaged_or_vast_sheet_is_refused(tmp_path, damage, message):
    path = workbook(tmp_path / "a.xlsx", edit=lambda n, xml: damage(xml) if n == SHEET else xml)
    with pytest.raises(InputError, match=message):
        table(path)
