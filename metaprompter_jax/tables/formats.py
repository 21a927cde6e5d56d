"""What all formats share: rows, and a file that can be read many times."""

import codecs
import contextlib
import dataclasses
import functools
import gzip
import io
import itertools
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from metaprompter_jax.errors import InputError
from metaprompter_jax.tables import limits

RawRow = tuple[str, Sequence[Any]]
"""A place, such as "line 12", and the cells there. It may be a title or the header."""
RowSource = Callable[[], Iterator[RawRow]]
"""Starts a pass over a file."""

FIRST_ROWS = 50  # Enough to find the separator, and the header under any titles.
BYTE_ORDER_MARK = "\ufeff"
FORMATS = {f".{name}": name for name in ("csv", "tsv", "json", "jsonl", "xlsx", "parquet")}
FORMATS |= {".tab": "tsv", ".ndjson": "jsonl", ".xlsm": "xlsx"}


class Row(NamedTuple):
    """A row of data, with one cell for each name in the header."""

    place: str
    cells: Sequence[Any]


def is_blank(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def _codec(encoding: str) -> str:
    try:
        "a".encode(encoding)  # Refuses codecs that are not for text, such as hex.
        name = codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise InputError(f"--encoding: {encoding!r} is not a known encoding.") from None
    return "utf-8-sig" if name == "utf-8" else name


@dataclasses.dataclass(frozen=True)
class File:
    source: str
    """What messages call it."""
    location: Path | int
    """Its path, or the descriptor of a pipe's copy, which has no path."""
    encoding: str = "utf-8"

    @property
    def ending(self) -> str:
        return Path(self.source.lower().removesuffix(".gz")).suffix

    @property
    def size(self) -> int:
        return os.stat(self.location).st_size

    def open(self) -> io.FileIO:
        """Opens the bytes with no buffer, since passes over a pipe's copy share one position."""
        stream = io.FileIO(self.location, closefd=isinstance(self.location, Path))
        stream.seek(0)
        return stream

    def lines(
        self,
        max_characters: int = limits.MAX_ROW_CHARACTERS,
        advice: str = "",
        is_inside_row: Callable[[], bool] = bool,
    ) -> Iterator[str]:
        """Yields each line with its ending, less the mark that starts each of joined files."""
        with self.open_text() as text:
            for number, line in enumerate(iter(lambda: text.readline(max_characters + 1), ""), 1):
                if len(line) > max_characters:
                    place = f"{self.source}, line {number}"
                    raise limits.past_limit(place, max_characters, "characters", advice)
                yield line if is_inside_row() else line.lstrip(BYTE_ORDER_MARK)

    @functools.cached_property
    def first_lines(self) -> list[str]:
        """Gives enough to tell the format and the separator. Long lines are cut."""
        lines = itertools.islice(self.lines(limits.MAX_JSON_CHARACTERS), FIRST_ROWS)
        return [line[:100_000] for line in lines]

    @contextlib.contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        is_gzipped = self._is_sound_gzip
        with self.open() as stream:
            data: Any = gzip.open(stream) if is_gzipped else io.BufferedReader(stream)  # noqa: SIM115
            try:
                with io.TextIOWrapper(data, _codec(self.encoding), newline="") as text:
                    yield text
            except UnicodeError as error:
                raise InputError(
                    f"{self.source} is not {self.encoding} text. Name its encoding, as in "
                    "--encoding=cp1252 or --encoding=utf-16. If it is no text file, give "
                    "--format=xlsx or --format=parquet, unpack it, or save it as CSV."
                ) from error

    @functools.cached_property
    def _is_sound_gzip(self) -> bool:
        """Checks a .gz file through, so that no work is done on one that is cut or too large."""
        if not self.source.lower().endswith(".gz"):
            return False
        try:
            with self.open() as stream, gzip.open(stream) as data:
                while data.read(2**22):
                    limits.check_unpacked(self.source, data.tell(), self.size, "Unpack it first.")
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{self.source} is a damaged or cut gzip file: {error}") from error
        return True
