"""Fetches a public dataset's files, keeps them in the cache, and parses their lines."""

import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.progress import say
from metaprompter_jax.storage.locations import cache_folder
from metaprompter_jax.storage.outputs import atomic_write

Parsed = TypeVar("Parsed")


class Download(NamedTuple):
    url: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def kept_download(download: Download, file: str) -> bytes:
    """Reads a download from the cache, and fetches it if it is missing or damaged there."""
    (url, sha256), path = download, cache_folder("raw") / download.name
    if not (path.is_file() and hashlib.sha256(data := path.read_bytes()).hexdigest() == sha256):
        keep(path, data := fetch(url, file, sha256))
    return data


def fetch(url: str, file: str, sha256: str | None = None) -> bytes:
    """Downloads `url`. If that fails, the error names `file`, to put under `raw_dir` instead."""
    import pooch

    say(f"Downloading {url}")
    pooch.get_logger().setLevel("WARNING")
    # Not straight into the cache: a download must work where that is read-only.
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return Path(pooch.retrieve(url, sha256, path=scratch)).read_bytes()
        except OSError as error:
            raise cannot_download(url, file, error) from error
        except ValueError as error:
            raise InputError(f"The download from {url} fails its SHA-256 check.") from error


def cannot_download(url: str, file: str, error: Exception) -> InputError:
    return InputError(f"Cannot download {url} ({error}). Point raw_dir at a folder with {file}.")


def keep(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as scratch:
            scratch.write_bytes(data)
    except OSError as error:
        notify(f"The download is not kept: cannot write to {path} ({error.strerror}).")


def parse_lines(
    data: bytes, parse: Callable[[str], Parsed], source: str, expected: str, skip: int = 0
) -> list[Parsed]:
    """Parses each line that is not blank. An error says that the line "is not `expected`"."""
    rows = []
    for number, line in enumerate(data.splitlines()[skip:], 1 + skip):
        try:
            if line.strip():
                rows.append(parse(line.decode("utf-8-sig")))
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(f"{source}, line {number} is not {expected}.") from error
    return rows
