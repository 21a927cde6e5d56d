"""Fetches a public dataset's files, and keeps them in the cache."""

import urllib.request
from pathlib import Path

from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.progress import say
from metaprompter_jax.storage import replacing


def fetch(url: str, file: str) -> bytes:
    """`file` is what a user could put under `raw_dir` instead."""
    say(f"Downloading {url}")
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            return response.read()
    except OSError as error:
        raise cannot_download(url, file, error) from error


def cannot_download(url: str, file: str, error: Exception) -> InputError:
    return InputError(f"Cannot download {url} ({error}). Point raw_dir at a folder with {file}.")


def keep(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            scratch.write_bytes(data)
    except OSError as error:
        notify(f"The download is not kept: cannot write to {path} ({error.strerror}).")
