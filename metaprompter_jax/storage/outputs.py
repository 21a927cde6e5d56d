"""The one way to write a file, and the checks that no output harms an input."""

import contextlib
import itertools
import os
import re
import shutil
import stat
import sys
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from metaprompter_jax.errors import InputError
from metaprompter_jax.interrupts import interruptible, raise_lost_interrupt

PathLike = str | os.PathLike[str]

# What a save may replace or delete in its folder. The user's own files there are safe.
_SAVED = re.compile(
    r"(classifier|pool|run)\.json|(classifier|pool)-(model-)?[0-9a-f]{16}.*"
    r"|metrics\.jsonl|learning_curve\.png|checkpoints|tensorboard"
)
_SCRATCH = re.compile(r"\..*\.metaprompter-[0-9a-f]{8}\.partial", re.DOTALL)
# A folder with more entries, such as the cache, is searched for leftovers only once in a run.
_MOST_RELISTED = 500
_crowded_folders: set[Path] = set()


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[Any]:
    """Yields an empty temporary file, which becomes `path` only if the block succeeds.

    An earlier file's mode is kept, and a symbolic link is written through. An error, Ctrl-C or
    SIGTERM leaves the earlier file as it was, and nothing beside it. What a killed run leaves, the
    next one that writes to the folder removes. A `gs://` path is yielded as it was given.
    """
    if os.fspath(path).startswith("gs://"):
        yield path  # An object in a bucket appears whole or not at all.
        return
    if os.path.exists(path) and not os.path.isfile(path):
        yield Path(path)  # A pipe or a device must not be renamed over.
        return
    target = Path(os.path.realpath(path))
    scratch = _scratch_beside(target)
    try:
        with _claimed(scratch):
            earlier = target.stat() if os.path.lexists(target) else None
            scratch.touch(0o600 if earlier else 0o666, exist_ok=False)
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            if earlier:
                _copy_permissions(earlier, scratch)
            raise_lost_interrupt()
            scratch.replace(target)
    except OSError as error:
        # A full disk names no file, and the temporary name means nothing to the user.
        if error.errno and str(error.filename or scratch).startswith(str(scratch)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yields a hidden, empty folder in `parent`. It is removed as `atomic_write`'s file is."""
    with _claimed(scratch := _scratch_beside(parent / "folder")):
        scratch.mkdir(0o700)
        yield scratch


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
    replaces = {name: _identities(path, is_output=True) for name, path in written.items()}
    for name, replaced in replaces.items():
        for other, source in inputs.items():
            if replaced and source and replaced & _identities(source):
                shown = "standard input" if source == "-" else f"{other}={source}"
                part = "a part of " if os.path.isdir(source) else ""
                raise InputError(
                    f"{name} would replace {part}the input {shown}. Choose another output."
                )
    for (name, path), (other, second) in itertools.permutations(written.items(), 2):
        outer, inner = Path(os.path.realpath(path)), Path(os.path.realpath(second))
        is_part = outer in inner.parents and _SAVED.fullmatch(inner.relative_to(outer).parts[0])
        if outer == inner or is_part or replaces[name] & replaces[other]:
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
        targets = [Path(os.path.realpath(end)) for end in ends]
        ancestors = [above for target in targets for above in (target, *target.parents)]
        replaced = _identities(path, is_output=True)
        is_inside = any(above.samefile(folder) for above in filter(os.path.isdir, ancestors))
        if is_inside or (replaced and replaced & _identities(folder)):
            raise InputError(f"{name} would write inside {owner}, {folder}. Choose another output.")


def _identities(path: PathLike, is_output: bool = False) -> set[tuple[int, int]]:
    """Gives the device and inode of a file, or of a folder and the files in it.

    In an output folder, only the files that a save would replace count.
    """
    files: list[PathLike | int] = [path]
    if path == "-":
        files = []
        with contextlib.suppress(OSError, ValueError, AttributeError):  # No file is behind it.
            files = [(sys.stdout if is_output else sys.stdin).fileno()]
    elif os.path.isdir(path):
        for entry in Path(path).iterdir():
            if not is_output or _SAVED.fullmatch(entry.name):
                files += [entry, *entry.rglob("*")]
    statuses = [os.stat(file) for file in files if os.path.exists(file)]
    kept = (stat.S_IFREG, stat.S_IFDIR)  # A terminal may well be both input and output.
    return {(info.st_dev, info.st_ino) for info in statuses if stat.S_IFMT(info.st_mode) in kept}


def _copy_permissions(earlier: os.stat_result, path: Path) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # Only root may give a file away.
            os.chown(path, -1, earlier.st_gid)
            os.chown(path, earlier.st_uid, -1)
    path.chmod(stat.S_IMODE(earlier.st_mode))


def _scratch_beside(target: Path) -> Path:
    return target.with_name(f".{target.name[:50]}.metaprompter-{uuid.uuid4().hex[:8]}.partial")


def _lock_file(scratch: Path) -> Path:
    """Names a file of its own, since on Windows and its shares a locked file cannot be written."""
    return scratch.with_name(f"{scratch.name}.lock")


@contextlib.contextmanager
def _claimed(scratch: Path) -> Iterator[None]:
    """Marks `scratch` as in use, by a lock that the system frees on a kill, and then removes it."""
    _remove_abandoned(scratch.parent)
    lock = filelock.FileLock(_lock_file(scratch), blocking=False)
    with interruptible():
        try:
            _lock_file(scratch).touch()  # The library would make a folder that is missing.
            with contextlib.suppress(OSError, NotImplementedError):  # Some disks have no locks.
                lock.acquire()
            yield
        finally:
            lock.release()
            _remove_scratch(scratch)


def _remove_abandoned(folder: Path) -> None:
    """Removes the scratch files and folders whose locks are free."""
    if folder in _crowded_folders:
        return
    names: list[str] = []
    with contextlib.suppress(OSError):
        names = os.listdir(folder)
    if len(names) > _MOST_RELISTED:
        _crowded_folders.add(folder)
    for name in filter(_SCRATCH.fullmatch, names):
        with contextlib.suppress(OSError, NotImplementedError):  # In use, or another user's.
            with filelock.FileLock(_lock_file(folder / name), blocking=False):
                pass
            _remove_scratch(folder / name)


def _remove_scratch(scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    for path in (scratch, _lock_file(scratch)):
        with contextlib.suppress(OSError):  # It must not hide the error that ended the work.
            path.unlink()
