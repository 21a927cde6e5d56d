import errno
import warnings
from xml.etree import ElementTree

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure

from metaprompter_jax import Notice
from metaprompter_jax.plots.confusion import plot_confusion

COUNTS = np.eye(3, dtype=int)


@pytest.fixture(autouse=True)
def few_fonts(monkeypatch):
    """The same fonts on every machine."""
    fonts = [f for f in font_manager.fontManager.ttflist if f.name.startswith(("DejaVu", "Last"))]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", fonts)


def install_font(path, letters):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((0, 800))
    pen.lineTo((800, 0))
    pen.closePath()
    font = FontBuilder(1000)
    font.setupGlyphOrder([".notdef", "wedge"])
    font.setupCharacterMap({ord(letter): "wedge" for letter in letters})
    font.setupGlyf(dict.fromkeys([".notdef", "wedge"], pen.glyph()))
    font.setupHorizontalMetrics(dict.fromkeys([".notdef", "wedge"], (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Wedge", "styleName": "Regular", "psName": "Wedge"})
    font.setupOS2()
    font.setupPost()
    font.save(path)
    font_manager.fontManager.addfont(path)


def shown(figure):
    return [label.get_text() for label in figure.axes[0].get_yticklabels()]


def save_without_warnings(figure, path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        figure.savefig(path)


def test_control_characters_leave_an_svg_well_formed(tmp_path):
    figure = plot_confusion(COUNTS, ["[red]x\x1b[31m\x07", "a--><b>", "\uffff\ud83d"])
    save_without_warnings(figure, tmp_path / "a.svg")
    assert ElementTree.parse(tmp_path / "a.svg").getroot().tag.endswith("svg")
    assert shown(figure)[0] == r"[red]x\x1b[31m\x07"


def test_labels_that_no_font_has_become_numbers_with_a_key(tmp_path):
    with pytest.warns(Notice, match="#1 = 配送; #2 = बिलिंग"):
        figure = plot_confusion(COUNTS, ["配送", "é", "बिलिंग"])
    save_without_warnings(figure, tmp_path / "a.png")
    assert shown(figure) == ["#1", "é", "#2"]


def test_an_installed_font_is_found(tmp_path):
    install_font(tmp_path / "wedge.ttf", "配送")
    figure = plot_confusion(COUNTS, ["配送", "é", "a 送"])
    save_without_warnings(figure, tmp_path / "a.svg")
    assert shown(figure) == ["配送", "é", "a 送"] and "Wedge" in (tmp_path / "a.svg").read_text(
        "utf-8"
    )


def test_a_full_disk_leaves_the_old_picture(tmp_path, monkeypatch):
    def fill(self, file, **options):
        file.write(b"\x89PN")
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "a.png").write_text("old")
    monkeypatch.setattr(Figure, "savefig", fill)
    with pytest.raises(OSError, match=r"a\.png"):
        plot_confusion(COUNTS, "abc").savefig(tmp_path / "a.png")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.png", "old")]
