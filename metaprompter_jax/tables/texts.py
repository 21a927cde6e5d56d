"""Reads inputs that have no header: plain lines, fastText's format and folders of text files."""

import re
from collections.abc import Iterator
from pathlib import Path

from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.tables.formats import FORMATS, File, RawRow, RowSource

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


def plain_lines(file: File) -> Iterator[RawRow]:
    yield "the header", ["text"]
    for number, line in enumerate(file.lines(), 1):
        yield f"line {number}", [line.rstrip("\r\n")]


def fasttext(file: File) -> Iterator[RawRow]:
    yield "the header", ["text", "label"]
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            labels = FASTTEXT_LABEL.findall(line)
            text = FASTTEXT_LABEL.sub("", line).strip()
            yield f"line {number}", [text, labels if len(labels) > 1 else "".join(labels)]


def folder_rows(folder: Path, source: str, form: FileFormat, labelled: bool) -> RowSource:
    """Reads a folder for each class. Loose files are texts, or else classes if `labelled`."""
    entries = _entries(folder)
    classes = [entry for entry in entries if entry.is_dir()]
    paths = [path for inner in classes for path in _entries(inner)] if classes else entries
    if classes and (loose := [entry.name for entry in entries if not entry.is_dir()]):
        notify(f"Skipped {listed(loose)} in {source}: only its folders hold texts of a class.")
    if not paths:
        raise InputError(f"{source} is a folder with no texts. Give a folder for each class in it.")
    for path in paths:
        if not path.is_file() or File(path.name, path).ending in FORMATS:
            raise InputError(
                f"{path} is not a plain text file. Give one table, or a folder that has a folder "
                "or a text file for each class."
            )
    files_are_classes = labelled and not classes
    if form.format != "lines" and files_are_classes:
        notify(f"Each file in {source} is a class, and each line a text. --format=lines says so.")
    elif form.format != "lines" and len(paths) == len(classes):
        notify(f"Each file in {source} is one text. If each line is, give --format=lines.")

    def rows() -> Iterator[RawRow]:
        yield "the header", ["file", "text", "label"]
        for path in paths:
            name = path.relative_to(folder).as_posix()
            stem = Path(name.removesuffix(".gz")).stem
            label = stem if files_are_classes else name.rpartition("/")[0]
            lines = File(str(path), path, form.encoding).lines()
            if form.format != "lines" and not files_are_classes:
                yield name, [name, "".join(lines).replace("\r\n", "\n").strip(), label]
                continue
            for number, line in enumerate(lines, 1):
                if line.strip():
                    yield f"{name}, line {number}", [name, line.strip(), label]

    return rows


def _entries(folder: Path) -> list[Path]:
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_FILES
    )
