"""`export.json`, which describes an export and ties its files together."""

import hashlib
import json
from pathlib import Path
from typing import Any

from .errors import InputError

MANIFEST = "export.json"
FORMAT_VERSION = 2


def read_manifest(folder: Path) -> dict[str, Any]:
    """Reads a folder's manifest, and refuses one that is foreign or of a later format."""
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is not an export: {path} is missing.")
    try:
        fields = json.loads(path.read_bytes())
        is_ours, is_newer = fields["kind"] == "export", fields["format_version"] > FORMAT_VERSION
    except (ValueError, LookupError, TypeError, RecursionError):
        is_ours = False
    if not is_ours:
        raise InputError(f"{path} is damaged, or was not written by export.")
    if is_newer:
        raise InputError(
            f"{path} has format version {fields['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade metaprompter_jax."
        )
    return fields


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_files(folder: Path, digests: dict[str, str]) -> None:
    """Refuses a file that is not the one that was exported, since it may still load and answer."""
    for name, digest in digests.items():
        if sha256(folder / Path(name).name) != digest:
            raise ValueError(f"{name} has changed, or is another export's.")
