"""Finds installed fonts for the letters that the usual font lacks."""

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font


def fallback_fonts(text: str) -> tuple[list[str], set[str]]:
    """Returns the other font families that `text` needs, and the letters that no font has."""
    missing = _lacking(font_manager.findfont(font_manager.FontProperties()), set(text))
    families = []
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        if not missing:
            break
        # Last Resort has a box for every letter.
        if (font.style, font.weight) != ("normal", 400) or "Last Resort" in font.name:
            continue
        if (left := _lacking(font.fname, missing)) != missing:
            families.append(font.name)
            missing = left
    return families, missing


def _lacking(path: str, letters: set[str]) -> set[str]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):  # Matplotlib's list can outlive a font.
        return letters
    return {letter for letter in letters if not font.get_char_index(ord(letter))}
