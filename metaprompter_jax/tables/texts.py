"""Reads inputs that have no header: plain lines, fastText's format and a folder for each class."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.settings import FileFormat
from metaprompter_jax.tables.formats import Row, Rows, TextFile, stated_format

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


def plain_lines(file: TextFile) -> Iterator[Row]:
    yield "the header", ["text"]
    for number, line in enumerate(file.lines(), 1):
        yield f"line {number}", [line.rstrip("\r\n")]


def fasttext(file: TextFile) -> Iterator[Row]:
    yield "the header", ["text", "label"]
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            labels = FASTTEXT_LABEL.findall(line)
            text = FASTTEXT_LABEL.sub("", line).strip()
            yield f"line {number}", [text, labels if len(labels) > 1 else "".join(labels)]


def class_folders(folder: Path, source: str, form: FileFormat) -> Rows:
    """Each folder is a class, and each file a text. With no folders, the texts have no labels."""
    entries = _entries(folder)
    classes = [entry for entry in entries if entry.is_dir()]
    files = [file for place in classes for file in _entries(place)] if classes else entries
    if classes and (loose := [entry.name for entry in entries if not entry.is_dir()]):
        notify(f"Skipped {listed(loose)} in {source}: only its folders hold texts of a class.")
    if not files:
        raise InputError(f"{source} is a folder with no texts. Give a folder for each class in it.")
    for file in files:
        if not file.is_file() or stated_format(file, str(file)):
            raise InputError(
                f"{file} is not a plain text file. Give one table, or a folder that has a folder "
                "for each class, with a file for each text."
            )
    if form.format != "lines" and len(files) == len(classes):
        notify(f"Each file in {source} is one text. If each line is, give --format=lines.")
    return functools.partial(_folder_rows, folder, files, form)


def _folder_rows(folder: Path, files: list[Path], form: FileFormat) -> Iterator[Row]:
    yield "the header", ["file", "text", "label"]
    for file in files:
        name = file.relative_to(folder).as_posix()
        label = name.rpartition("/")[0]
        lines = TextFile(file, str(file), form.encoding).lines()
        if form.format != "lines":
            yield name, [name, "".join(line.replace("\r\n", "\n") for line in lines).strip(), label]
            continue
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield f"{name}, line {number}", [name, line.strip(), label]


def _entries(folder: Path) -> list[Path]:
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_FILES
    )
