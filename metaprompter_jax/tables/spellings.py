"""Makes one class of the ways in which a file spells a label."""

import collections
import functools
import unicodedata

import regex

from metaprompter_jax.data.examples import fold, grouped_by
from metaprompter_jax.errors import listed, notify

# pandas writes a column of whole numbers as 1.0, 2.0 if one of them is missing.
_POINT_ZERO = regex.compile(r"(?<=^\s*-?\d+)\.0+\s*$")
_INVISIBLE = regex.compile("[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_PLACEHOLDERS = r"-1 -100 -999 - ? \n n/a <na> nan null tbd todo unlabeled unlabelled".split()  # noqa: SIM905


@functools.lru_cache(maxsize=4096)
def label_key(label: str) -> str:
    """Gives one key to labels that differ only in case, spacing, Unicode form, or as 1 and 1.0."""
    return _POINT_ZERO.sub("", fold(unicodedata.normalize("NFKC", _INVISIBLE.sub("", label))))


def class_names(label_counts: collections.Counter[str]) -> dict[str, str]:
    """Maps each label's key to its most frequent spelling. Says what is merged or odd."""
    names, commonest_first = {}, [label for label, _ in label_counts.most_common()]
    for key, group in grouped_by(label_key, commonest_first).items():
        usual = min(group, key=lambda label: bool(_POINT_ZERO.search(label)))
        names[key] = unicodedata.normalize("NFC", usual.strip())
        if len(group) > 1:
            notify(f"The labels {listed(group)} are taken as one class, {names[key]!r}.")

    if placeholders := [names[key] for key in _PLACEHOLDERS if key in names]:
        notify(
            f"{listed(placeholders)} is taken as a class, though it often marks a text with no "
            "label. If it does here, empty those cells and give --skip_unlabelled."
        )
    if joined := [name for key, name in names.items() if _is_joined(key, names)]:
        notify(
            f"The labels {listed(joined)} look like several tags in one cell. "
            "Each is taken as a class of its own. --label_separator splits them."
        )
    for keys in grouped_by(_without_punctuation, names).values():
        if len(group := [names[key] for key in keys]) > 1:
            notify(f"The labels {listed(group)} differ only in punctuation, and stay apart.")
    return names


def _without_punctuation(key: str) -> str:
    return regex.sub(r"(?<=\p{L})[ _-](?=\p{L})", "", key.strip("\"'.,;:!"))


def _is_joined(key: str, names: dict[str, str]) -> bool:
    """Spots joined tags. Marks that have other uses count only if every part is a class."""
    for separator, enough in ((r"[#|;,]", any), (r"[+/&]| and ", all), (" ", all)):
        parts = [part.strip(" []{}'\"") for part in regex.split(separator, key)]
        are_classes = (part in names or f"[{part}]" in names for part in parts)
        if len(parts) > 1 and all(parts) and enough(are_classes):
            return True
    return False
