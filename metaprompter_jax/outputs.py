"""The one way to write a file, and the checks that no output harms an input."""

import contextlib
import itertools
import os
import re
import signal
import stat
import sys
import threading
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from metaprompter_jax.errors import InputError

PathLike = str | os.PathLike[str]

# What a save may replace or delete in its folder. The user's own files there are safe.
_SAVED = re.compile(
    r"(classifier|pool|run)\.json|(classifier|pool)-(model-)?[0-9a-f]{16}.*"
    r"|metrics\.jsonl|learning_curve\.png|checkpoints|tensorboard"
)
_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_unfinished: set[Path] = set()


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Any]:
    """Yields an empty temporary file, which becomes `path` only if the block succeeds.

    An earlier file's mode is kept, and a symbolic link is written through. An error, Ctrl-C or
    SIGTERM leaves the earlier file as it was, and nothing beside it. The temporary file's name
    starts with a dot and ends in `.partial`. A `gs://` path is yielded as it was given.
    """
    if os.fspath(path).startswith("gs://"):
        yield path  # An object in a bucket appears whole or not at all.
        return
    if os.path.exists(path) and not os.path.isfile(path):
        yield Path(path)  # A pipe or a device must not be renamed over.
        return
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{target.name[:50]}.{uuid.uuid4().hex[:8]}.partial")
    with _removed_on_any_exit(scratch):
        try:
            earlier = target.stat() if os.path.lexists(target) else None
            scratch.touch(0o600 if earlier else 0o666, exist_ok=False)
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            if earlier:
                _copy_permissions(earlier, scratch)
            scratch.replace(target)
        except OSError as error:
            # A full disk names no file, and the temporary name means nothing to the user.
            if error.errno and error.filename in (None, scratch, str(scratch)):
                raise OSError(error.errno, error.strerror, os.fspath(path)) from error
            raise


def check_file_target(path: PathLike) -> None:
    """Refuses a place where no file can be written, before the work rather than after it."""
    target = Path(os.path.realpath(path))
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"The output file {path} is a folder, or is in one that does not exist.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"The output file {path} is read-only, or is in a folder that is.")


def check_distinct(
    outputs: Mapping[str, PathLike | None], inputs: Mapping[str, PathLike | None]
) -> None:
    """Refuses an output that would replace an input or another output, by any path or link.

    Both map a name for the message, such as `--output`, to a file or a folder. `-` is standard
    input or output. Entries that are None, or inputs that name nothing on disk, are ignored.
    """
    written = {name: path for name, path in outputs.items() if path}
    for name, path in written.items():
        replaced = _identities(path, sys.stdout, only_saved=True)
        for other, source in inputs.items():
            if replaced and source and not replaced.isdisjoint(_identities(source, sys.stdin)):
                shown = "standard input" if source == "-" else f"{other}={source}"
                part = "a part of " if os.path.isdir(source) else ""
                raise InputError(
                    f"{name} would replace {part}the input {shown}. Choose another output."
                )
    for (name, path), (other, second) in itertools.permutations(written.items(), 2):
        place, inner = Path(os.path.realpath(path)), Path(os.path.realpath(second))
        is_same = place == inner or _identities(path, sys.stdout, only_saved=True).intersection(
            _identities(second, sys.stdout, only_saved=True)
        )
        if is_same or (
            place in inner.parents and _SAVED.fullmatch(inner.relative_to(place).parts[0])
        ):
            raise InputError(f"{name} and {other} would both write {second}. Choose two places.")


def check_outside(outputs: Mapping[str, PathLike | None], folders: Mapping[str, PathLike]) -> None:
    """Refuses an output in one of the folders, by any path or link. Even a new file can do harm.

    Both map a name for the message to a path. `-` is standard output.
    """
    for (name, path), (owner, folder) in itertools.product(outputs.items(), folders.items()):
        if not path or not os.path.isdir(folder):
            continue
        # The file itself may be a link that leads out of the folder, as in Hugging Face's cache.
        ends = [] if path == "-" else [path, os.path.dirname(path) or "."]
        places = [Path(os.path.realpath(end)) for end in ends]
        above = [up for place in places for up in (place, *place.parents) if os.path.isdir(up)]
        replaced = _identities(path, sys.stdout, only_saved=True)
        if any(up.samefile(folder) for up in above) or (
            replaced and not replaced.isdisjoint(_identities(folder, sys.stdin))
        ):
            raise InputError(f"{name} would write inside {owner}, {folder}. Choose another output.")


def _identities(path: PathLike, stream: IO[str], only_saved: bool = False) -> set[tuple[int, int]]:
    """The device and inode of a file, or of a folder and the files in it."""
    places: list[Any] = [path]
    if path == "-":
        places = []
        with contextlib.suppress(OSError, ValueError, AttributeError):  # No file is behind it.
            places = [stream.fileno()]
    elif os.path.isdir(path):
        for entry in Path(path).iterdir():
            if not only_saved or _SAVED.fullmatch(entry.name):
                places += [entry, *entry.rglob("*")]
    found = [os.stat(place) for place in places if os.path.exists(place)]
    kept = (stat.S_IFREG, stat.S_IFDIR)  # A terminal may well be both input and output.
    return {(info.st_dev, info.st_ino) for info in found if stat.S_IFMT(info.st_mode) in kept}


def _copy_permissions(earlier: os.stat_result, path: Path) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # Only root may give a file away.
            os.chown(path, -1, earlier.st_gid)
            os.chown(path, earlier.st_uid, -1)
    path.chmod(stat.S_IMODE(earlier.st_mode))


@contextlib.contextmanager
def _removed_on_any_exit(path: Path) -> Iterator[None]:
    """Takes over only those signals that would otherwise kill the process on the spot."""
    is_main = threading.current_thread() is threading.main_thread()
    taken = [n for n in _STOP_SIGNALS if is_main and signal.getsignal(n) == signal.SIG_DFL]
    try:
        _unfinished.add(path)
        for number in taken:
            signal.signal(number, _stop)
        yield
    finally:
        path.unlink(missing_ok=True)
        _unfinished.discard(path)
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _stop(number: int, frame: object) -> None:
    for path in list(_unfinished):
        path.unlink(missing_ok=True)
    # Exiting lets libraries remove their own temporary files. Python drops an exception that
    # lands in a garbage-collection callback, and then the alarm ends the process.
    signal.alarm(5)
    raise SystemExit(128 + number)
