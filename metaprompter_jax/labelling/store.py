"""The labels of one job, which are on disk before they are in memory.

Each change writes the whole file beside its place and renames it. So the file is whole at every
moment, and a change of mind leaves no trace for `fit` to trip over.
"""

import collections
import contextlib
import errno
import json
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from metaprompter_jax.data.examples import is_empty, well_formed
from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.labelling.pile import LABEL, ClassNames, Item, Pile, check_name
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.storage.outputs import PathLike, atomic_write, check_file_target
from metaprompter_jax.tables.label_cells import read_tags
from metaprompter_jax.tables.reader import open_table
from metaprompter_jax.tables.spellings import class_names, label_key
from metaprompter_jax.tables.writers import write_table

OTHER = "other"  # The default name of "none of these".
SKIPPED = "skipped"  # Marks a text that is not offered again.
KEPT = "kept"  # Marks a label that is not doubted again.
_FORMATS = {
    ".csv": FileFormat(format="csv", separator=",", quoting="standard", header_row=1),
    ".tsv": FileFormat(format="tsv", quoting="standard", header_row=1),
    ".jsonl": FileFormat(format="jsonl"),
}

LabelsById = Mapping[str, ClassNames]
"""By the text's id, oldest first."""


class Conflict(Exception):
    """Something else has changed what a request meant to change."""


def has_tags(labels: LabelsById) -> bool:
    """Tells whether `fit` would take the labels for tags."""
    return any(len(tags) > 1 for tags in labels.values())


def check_labels_file(path: PathLike) -> None:
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"The output file {path} must end in one of {listed(_FORMATS)}.")
    check_file_target(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"The output file {path} is not an ordinary file.")


@contextlib.contextmanager
def open_store(
    path: PathLike, pile: Pile, other: str | None = None, classes: Sequence[str] = ()
) -> Iterator["Store"]:
    """Starts or resumes a job, under a lock that the system frees if the process is killed."""
    check_labels_file(path)
    try:
        lock = filelock.FileLock(hidden_beside(path, "lock")).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another `metaprompter label` is writing {path}. Stop it, or choose another --output."
        ) from None
    with lock:
        yield Store(Path(path), pile, other, classes)


class Store:
    """Holds a job. `labels` and `marks` are replaced, never changed, so any thread may read."""

    def __init__(self, path: Path, pile: Pile, other: str | None, classes: Sequence[str]) -> None:
        self._asked_for_other, other = other is not None, other or OTHER
        self.path, self.pile, self.items = path, pile, dict(pile.items)
        self._lock, self._notes = threading.Lock(), hidden_beside(path, "json")
        self._stamp = _stamp(path)
        resumed = self._read() if path.exists() and path.stat().st_size else {}
        labels = {key: tags for key, tags in pile.labels.items() if key not in resumed} | resumed
        in_use = class_names(collections.Counter(tag for tags in labels.values() for tag in tags))
        spelled = {label_key(name): name for name in (*classes, other)} | in_use
        self.other = spelled[label_key(other)]
        self._named = [spelled[label_key(name)] for name in classes]
        self.labels = {key: self._tags(key, tags, spelled) for key, tags in labels.items()}
        self.marks: Mapping[str, str] = {}
        """The texts that were skipped, and the labels that were kept in a review."""
        self.history: list[dict[str, Any]] = []
        """The estimate at each number of labels."""
        if self._stamp:
            self._read_notes()
        if not self._stamp or len(labels) > len(resumed):
            self._write(self.labels)
        self._write_notes(self.marks, self.history)

    def counts(self, labels: LabelsById) -> dict[str, int]:
        """Counts the examples of each class that has some, or that was named at the start."""
        counts = collections.Counter(tag for tags in labels.values() for tag in tags)
        return {name: counts[name] for name in sorted({*self._named, *counts})}

    def other_label(self, labels: LabelsById) -> str | None:
        """Gives a fit's `other_label`, if it was asked for or is in use. Pairs have none."""
        is_wanted = self._asked_for_other or (self.other,) in labels.values()
        return self.other if is_wanted and not self.pile.columns.text_pair else None

    def label(self, key: str, names: Sequence[str], was: Sequence[str]) -> ClassNames:
        """Replaces a text's classes, which the caller last saw as `was`. No names unlabel it.

        Gives them as they are spelled in the file. A repeat of the call changes nothing.
        """
        with self._lock:
            spelled = {label_key(name): name for name in (*self.counts(self.labels), self.other)}
            tags, current = self._tags(key, names, spelled), self.labels.get(key, ())
            if tags == current:
                return tags
            if set(was) != set(current):
                has = f"the label {listed(current)}" if current else "no label"
                raise Conflict(f"That text was changed in another tab, and now has {has}.")
            labels = dict(self.labels)
            labels.pop(key, None)
            self._write(labels | {key: tags} if tags else labels)
            return tags

    def mark(self, keys: Iterable[str], mark: str | None) -> None:
        with self._lock:
            marks = {**self.marks, **dict.fromkeys(keys, mark)}
            self._write_notes({key: mark for key, mark in marks.items() if mark}, self.history)

    def skipped(self) -> list[str]:
        labels = self.labels
        return [key for key, mark in self.marks.items() if mark == SKIPPED and key not in labels]

    def record(self, estimate: dict[str, Any]) -> None:
        """Adds an estimate, and drops those that an undo or a change to tags has outdated."""
        with self._lock:
            alike = (point for point in self.history if point["metric"] == estimate["metric"])
            before = [point for point in alike if point["labels"] < estimate["labels"]]
            self._write_notes(self.marks, [*before, estimate])

    def _tags(self, key: str, names: Sequence[str], spelled: dict[str, str]) -> ClassNames:
        """Checks the names, and gives each class one spelling, as `fit` would."""
        for name in (names := [" ".join(well_formed(name).split()) for name in names]):
            check_name(name)
            spelled.setdefault(label_key(name), name)
        tags = sorted({spelled[label_key(name)] for name in names})
        if self.other in tags and len(tags) > 1:
            raise InputError(
                f"The text {self.items[key].text!r:.60} cannot have the tags {listed(tags)}: "
                f"{self.other!r} means none of the others."
            )
        return tuple(tags)

    def _read(self) -> dict[str, ClassNames]:
        """Reads the labels. It refuses another job's file, which the first label would rewrite."""
        labels, columns = dict[str, ClassNames](), self.pile.written
        try:
            with open_table(self.path, _FORMATS[self.path.suffix.lower()], columns) as table:
                if list(table.header.names) != self.pile.names:
                    raise InputError(
                        f"Its columns are {listed(table.header.names)}, "
                        f"not {listed(self.pile.names)}."
                    )
                for row in table:
                    item = Item.of(table, row, columns, row[1][:-1])
                    if is_empty(item.text) or not (tags := read_tags(table, row, LABEL, None)):
                        raise InputError(f"Its {row[0]} lacks a text or a label.")
                    for tag in tags:
                        check_name(tag, f"{table.source}, {row[0]}: ")
                    if (key := item.id) in labels:
                        raise InputError(f"Its {row[0]} repeats an earlier text.")
                    self.items[key], labels[key] = item, tuple(tags)
            if not (self._notes.exists() or labels.keys() <= self.pile.items.keys()):
                raise InputError("It has texts that the input lacks.")
        except InputError as error:
            raise InputError(
                f"{self.path} exists, and labelling cannot resume from it. {error} It is left as "
                "it is. Mend it, or choose another --output."
            ) from error
        return labels

    def _write(self, labels: dict[str, ClassNames]) -> None:
        if _stamp(self.path) not in (self._stamp, None):
            raise Conflict(f"Another program has changed {self.path}. Restart to read it again.")
        rows = (
            [*self.items[key].cells, tags[0] if len(tags) == 1 else list(tags)]
            for key, tags in labels.items()
        )
        write_table(self.path, self.pile.names, rows)
        self._stamp = _stamp(self.path)
        _sync(self._notes.parent)
        self.labels = labels

    def _read_notes(self) -> None:
        """Reads the marks and the history. They are no labels, so damage stops nothing."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            notes = json.loads(self._notes.read_bytes())
            self.marks = {key: mark for key, mark in notes["marks"].items() if key in self.items}
            self.history = [
                point for point in notes["history"] if point["labels"] <= len(self.labels)
            ]

    def _write_notes(self, marks: Mapping[str, str], history: list[dict[str, Any]]) -> None:
        with atomic_write(self._notes) as scratch:
            scratch.write_text(json.dumps({"marks": marks, "history": history}))
        self.marks, self.history = marks, history


def hidden_beside(path: PathLike, ending: str) -> Path:
    """Names a hidden file, which is the same by whichever link the output is named."""
    target = Path(os.path.realpath(path))
    return target.with_name(f".{target.name}.{ending}")


def _stamp(path: Path) -> tuple[int, int] | None:
    """Returns a file's time and size, which show whether another program has changed it."""
    return ((status := path.stat()).st_mtime_ns, status.st_size) if path.exists() else None


def _sync(folder: Path) -> None:
    """Flushes a folder. Until then, a power cut can undo a rename in it."""
    try:
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
    except OSError as error:  # Windows and some network disks cannot flush a folder.
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise
