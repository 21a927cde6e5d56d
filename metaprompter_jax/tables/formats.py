"""What all formats share: rows, a file's name and signature, and its decoding."""

import codecs
import contextlib
import dataclasses
import functools
import gzip
import itertools
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from metaprompter_jax.errors import InputError
from metaprompter_jax.tables import limits

Row = tuple[str, Sequence[Any]]
"""A place, such as "line 12", and the cells there."""
Rows = Callable[[], Iterator[Row]]
"""Starts a pass over a file. The header is one of the rows."""

FIRST_ROWS = 50
BYTE_ORDER_MARK = "\ufeff"

_FORMATS = {
    **{".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".json": "json", ".jsonl": "jsonl"},
    **{".ndjson": "jsonl", ".xlsx": "xlsx", ".xlsm": "xlsx", ".parquet": "parquet"},
}
_UNREAD_ENDINGS = {
    "YAML": ".yml .yaml",
    "TOML": ".toml",
    "XML": ".xml",
    "HTML": ".html .htm",
    "a spreadsheet other than xlsx": ".xls .xlsb .ods .numbers",
    "a document": ".pdf .doc .docx .odt .rtf .pptx",
    "an archive": ".zip .tar .tgz .bz2 .xz .zst .7z .rar",
    "a database": ".db .sqlite .sqlite3 .sql",
    "a mailbox": ".mbox .pst",
    "a picture": ".png .jpg .jpeg .gif",
    "ARFF": ".arff",
    "CoNLL": ".conll .conllu",
    "a binary table": ".arrow .feather .avro .orc .pkl .pickle .npy .npz .h5 .sav .dta .rds",
}
_UNREAD_SIGNATURES = {
    "a PDF document": rb"%PDF-\d",
    "an xls file or a workbook with a password": rb"\xd0\xcf\x11\xe0",
    "an archive": rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf",
    "a database": rb"SQLite format 3\x00",
    "XML": rb"(\xef\xbb\xbf)?<\?xml ",
    "HTML": rb"(?i)(\xef\xbb\xbf)?\s*<!doctype html",
}
_SIGNATURES = {"xlsx": rb"PK\x03\x04", "parquet": rb"PAR1[\x00-\x1f]"}


def is_blank(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def stated_format(path: Path, source: str) -> str | None:
    """The format that a file's signature or name states. One that is not read is refused."""
    with path.open("rb") as file:
        start = file.read(64)
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    unread = [name for name, endings in _UNREAD_ENDINGS.items() if ending in endings.split()]
    unread += [name for name, pattern in _UNREAD_SIGNATURES.items() if re.match(pattern, start)]
    if unread:
        raise InputError(
            f"{source} is {unread[0]}, a format that is not read: "
            "save it as CSV, TSV, JSON, JSON Lines, Parquet or xlsx."
        )
    signed = (name for name, pattern in _SIGNATURES.items() if re.match(pattern, start))
    return next(signed, _FORMATS.get(ending))


def checked_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)  # Refuses codecs that are not for text, such as hex.
        name = codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise InputError(f"--encoding: {encoding!r} is not a known encoding.") from None
    return "utf-8-sig" if name == "utf-8" else name


@dataclasses.dataclass(frozen=True)
class TextFile:
    """A text file, plain or gzipped, that can be read many times."""

    path: Path
    source: str
    encoding: str

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[str]]:
        opener: Any = gzip.open if self._is_gzipped else open
        try:
            with opener(self.path, "rt", encoding=checked_encoding(self.encoding), newline="") as f:
                yield f
        except UnicodeError as error:
            raise self._wrong_encoding() from error

    def lines(self, most: int = limits.MAX_ROW_CHARACTERS, advice: str = "") -> Iterator[str]:
        """Each with its line ending, and without the mark that starts each of joined files."""
        return (line.lstrip(BYTE_ORDER_MARK) for line in self.exact_lines(most, advice))

    def exact_lines(self, most: int = limits.MAX_ROW_CHARACTERS, advice: str = "") -> Iterator[str]:
        with self.open() as file:
            for number, line in enumerate(iter(lambda: file.readline(most + 1), ""), 1):
                if len(line) > most:
                    raise limits.past_limit(
                        f"{self.source}, line {number}", most, "characters", advice
                    )
                # UTF-16 with no byte-order mark is valid UTF-8, with a NUL for every other byte.
                if number == 1 and re.match("\0.\0|.\0.\0", line):
                    raise self._wrong_encoding()
                yield line

    def first_lines(self) -> list[str]:
        """Enough to tell the format and the separator. Long lines are cut."""
        with self.open() as file:
            lines = itertools.islice(iter(lambda: file.readline(100_000), ""), FIRST_ROWS)
            return [line.lstrip(BYTE_ORDER_MARK) for line in lines]

    @functools.cached_property
    def _is_gzipped(self) -> bool:
        """Checks a packed file through, so that no work is done on one that is cut or too large."""
        with self.path.open("rb") as file:
            if file.read(2) != b"\x1f\x8b":
                return False
        packed = self.path.stat().st_size
        try:
            with gzip.open(self.path) as unpacked:
                while unpacked.read(2**22):
                    limits.check_unpacked(self.source, unpacked.tell(), packed, "Unpack it first.")
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{self.source} is a damaged or cut gzip file: {error}") from error
        return True

    def _wrong_encoding(self) -> InputError:
        return InputError(
            f"{self.source} is not {self.encoding} text. Save it as UTF-8, or name its "
            "encoding, as in --encoding=cp1252 or --encoding=utf-16."
        )
