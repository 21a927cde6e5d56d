"""The labels of one job, which are on disk before they are in memory.

Each change writes the whole file beside its place and renames it. So the file is whole at every
moment, and a change of mind leaves no trace for `fit` to trip over.
"""

import collections
import contextlib
import errno
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from metaprompter_jax.data.examples import is_empty, well_formed
from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.labelling.notes import Notes
from metaprompter_jax.labelling.pile import (
    LABEL,
    ClassNames,
    Item,
    Pile,
    RowsById,
    check_name,
    first_labels,
)
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.storage.outputs import PathLike, check_file_target
from metaprompter_jax.tables.label_cells import read_tags
from metaprompter_jax.tables.reader import open_table
from metaprompter_jax.tables.spellings import class_names, label_key
from metaprompter_jax.tables.writers import write_table

OTHER = "other"  # The default name of "none of these".
_FORMATS = {
    ".csv": FileFormat(format="csv", separator=",", quoting="standard", header_row=1),
    ".tsv": FileFormat(format="tsv", quoting="standard", header_row=1),
    ".jsonl": FileFormat(format="jsonl"),
}

LabelsById = Mapping[str, ClassNames]
"""By the text's id, oldest first."""


class Conflict(Exception):
    """Something else has changed what a request meant to change."""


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
    """Holds a job. `labels` and `notes` are replaced, never changed, so any thread may read."""

    def __init__(self, path: Path, pile: Pile, other: str | None, classes: Sequence[str]) -> None:
        self._asked_for_other, other = other is not None, other or OTHER
        self.path, self.pile, self._classes = path, pile, classes
        self._lock, self._notes_path = threading.Lock(), hidden_beside(path, "json")
        self._stamp = _stamp(path)
        self._renames: list[tuple[LabelsById, RowsById, Mapping[str, str], LabelsById]] = []
        resumed = self._read() if path.exists() and path.stat().st_size else {}
        self.notes = Notes.read(self._notes_path, first_labels(resumed)) if self._stamp else Notes()
        rows = {key: twins for key, twins in pile.rows.items() if key not in resumed}
        for key, twins in resumed.items():
            is_new = self.notes.input != pile.fingerprint
            rows[key] = twins + _lacking(twins, pile.rows.get(key, [])) if is_new else twins
        self.items = {key: rows[key][0] for key in pile.rows | resumed}
        rows = _relabelled(rows, self._splitter(rows))
        in_use = class_names(collections.Counter(_names_in(rows)))
        spelled = {label_key(name): name for name in (*self._named, other)} | in_use
        self.other = spelled[label_key(other)]
        self._classes = [spelled.get(label_key(name), name) for name in classes]
        self._rows = _relabelled(rows, lambda row: self._tags(row.text, row.labels or (), spelled))
        self.labels: LabelsById = first_labels(self._rows)
        if not self._stamp or self.examples(self.labels) != [*itertools.chain(*resumed.values())]:
            self._write(self.labels, self._rows)
        self._note(input=pile.fingerprint)

    def examples(self, labels: LabelsById) -> list[Item]:
        """Lists the rows of the file that has these labels."""
        return _labelled_rows(labels, self._rows)

    def counts(self, labels: LabelsById) -> dict[str, int]:
        """Counts the texts of each class that has some, or that was named at the start."""
        counts = collections.Counter(
            tag
            for key in labels
            for tag in {x for row in self.examples({key: labels[key]}) for x in row.labels or ()}
        )
        return {name: counts[name] for name in sorted({*self._named, *counts})}

    def has_tags(self, labels: LabelsById) -> bool:
        """Tells whether a text may have any number of classes, and not just one."""
        is_asked = bool(self.pile.columns.label_separator)
        return is_asked or any(len(row.labels or ()) != 1 for row in self.examples(labels))

    def other_label(self, labels: LabelsById) -> str | None:
        """Gives a fit's `other_label`, if it was asked for or is in use. Pairs have none."""
        is_wanted = self._asked_for_other or (self.other,) in labels.values()
        return self.other if is_wanted and not self.pile.columns.text_pair else None

    def label(
        self, key: str, names: Sequence[str] | None, was: Sequence[str] | None
    ) -> ClassNames | None:
        """Replaces a text's classes, which the caller last saw as `was`. None is no label.

        Gives them as they are spelled in the file. A repeat of the call changes nothing.
        """
        with self._lock:
            spelled = {label_key(name): name for name in (*self.counts(self.labels), self.other)}
            tags = None if names is None else self._tags(self.items[key].text, names, spelled)
            if tags != self.labels.get(key):
                self._check_unchanged(key, was)
                labels = {other: given for other, given in self.labels.items() if other != key}
                self._write(labels if tags is None else labels | {key: tags}, self._rows)
            return tags

    def mark(self, key: str, mark: str | None, was: Sequence[str] | None) -> None:
        """Notes that a text is "skipped", that its label `was` is "kept", or neither."""
        with self._lock:
            self._check_unchanged(key, was)
            skipped = [other for other in self.notes.skipped if other != key]
            kept = {other: tags for other, tags in self.notes.kept.items() if other != key}
            if mark == "skipped":
                skipped.append(key)
            elif mark == "kept" and was is not None:
                kept[key] = self.labels[key]
            self._note(skipped=skipped, kept=kept)

    def skipped(self) -> list[str]:
        labels = self.labels
        return [key for key in self.notes.skipped if key in self.items and key not in labels]

    def unskip(self) -> None:
        with self._lock:
            self._note(skipped=[])

    def rename(self, old: str, new: str) -> str:
        """Renames a class in every label, which merges it with any class that has that name."""
        with self._lock:
            if old not in (classes := self.counts(self.labels)):
                raise Conflict(f"The class {old!r} was changed in another tab.")
            spelled = {label_key(name): name for name in (*classes, self.other) if name != old}
            [new] = self._tags("", [new], spelled)

            def renamed(tags: ClassNames) -> ClassNames:
                names = {new if tag == old else tag for tag in tags}
                return tuple(sorted(names - {self.other} or names))

            before = self.labels, self._rows, self.notes.renamed
            named = zip(self._classes, self._named, strict=True)
            self._write(
                {key: renamed(tags) for key, tags in self.labels.items()},
                _relabelled(self._rows, lambda row: renamed(row.labels or ())),
            )
            self._renames.append((*before, self.labels))
            self._note(renamed={label_key(given): renamed((now,))[0] for given, now in named})
            return new

    def unrename(self) -> None:
        """Takes back the last renaming of this run."""
        with self._lock:
            if not self._renames or self._renames[-1][-1] != self.labels:
                raise Conflict("That renaming can no longer be undone. Rename the class again.")
            labels, rows, renamed, _ = self._renames[-1]
            self._write(labels, rows)
            self._renames.pop()
            self._note(renamed=renamed)

    def record(self, count: int, estimate: dict[str, Any] | None) -> None:
        """Notes the estimate from `count` labels, and drops those that an undo has outdated."""
        with self._lock:
            before = [point for point in self.notes.history if point["labels"] < count]
            self._note(history=[*before, estimate] if estimate else before)

    @property
    def _named(self) -> list[str]:
        return [self.notes.renamed.get(label_key(name), name) for name in self._classes]

    def _check_unchanged(self, key: str, was: Sequence[str] | None) -> None:
        current = self.labels.get(key)
        if current != (None if was is None else tuple(sorted(was))):
            has = f"the label {listed(current)}" if current else "no label"
            has = "no tags" if current == () else has
            raise Conflict(f"That text was changed in another tab, and now has {has}.")

    def _tags(self, text: Text, names: Sequence[str], spelled: dict[str, str]) -> ClassNames:
        """Checks the names, and gives each class one spelling, as `fit` would."""
        for name in (names := [" ".join(well_formed(name).split()) for name in names]):
            check_name(name)
            spelled.setdefault(label_key(name), name)
        tags = sorted({spelled[label_key(name)] for name in names})
        if self.other in tags and len(tags) > 1:
            raise InputError(
                f"The text {text!r:.60} cannot have the tags {listed(tags)}: "
                f"{self.other!r} means none of the others."
            )
        return tuple(tags)

    def _splitter(self, rows: RowsById) -> Callable[[Item], ClassNames]:
        """Gives a function that splits the tags which a run with no separator took for a class."""
        separator = self.pile.columns.label_separator
        known = set(map(label_key, [*_names_in(rows), *_names_in(self.pile.rows), *self._named]))

        def parts(name: str) -> list[str]:
            pieces = list(filter(label_key, name.split(separator))) if separator else []
            # A name that merely has the separator in it stays.
            return pieces if known.intersection(map(label_key, pieces)) else [name]

        return lambda row: tuple(part.strip() for name in row.labels or () for part in parts(name))

    def _read(self) -> RowsById:
        """Reads the labels. It refuses another job's file, which the first label would rewrite."""
        rows: RowsById = {}
        columns = self.pile.written
        try:
            with open_table(self.path, _FORMATS[self.path.suffix.lower()], columns) as table:
                if list(table.header.names) != self.pile.names:
                    raise InputError(
                        f"Its columns are {listed(table.header.names)}, "
                        f"not {listed(self.pile.names)}."
                    )
                for row in table:
                    item = Item.of(table, row, columns, row[1][:-1])
                    tags = read_tags(table, row, LABEL, None)
                    if is_empty(item.text) or not (tags or row[1][-1] in ("[]", [])):
                        raise InputError(f"Its {row[0]} lacks a text or a label.")
                    for tag in tags:
                        check_name(tag, f"{table.source}, {row[0]}: ")
                    rows.setdefault(item.id, []).append(item._replace(labels=tuple(tags)))
            if not (self._notes_path.exists() or rows.keys() <= self.pile.rows.keys()):
                raise InputError("It has texts that the input lacks.")
        except InputError as error:
            raise InputError(
                f"{self.path} exists, and labelling cannot resume from it. {error} It is left as "
                "it is. Mend it, or choose another --output."
            ) from error
        return rows

    def _write(self, labels: LabelsById, rows: RowsById) -> None:
        if _stamp(self.path) not in (self._stamp, None):
            raise Conflict(
                f"Another program has changed {self.path}. Stop the command and start it again."
            )
        examples = ((row.cells, row.labels or ()) for row in _labelled_rows(labels, rows))
        lines = ([*cells, tags[0] if len(tags) == 1 else list(tags)] for cells, tags in examples)
        write_table(self.path, self.pile.names, lines)
        self._stamp = _stamp(self.path)
        _sync(self._notes_path.parent)
        self._rows, self.labels = rows, labels

    def _note(self, **changes: Any) -> None:
        self.notes = self.notes.written(self._notes_path, **changes)


def _labelled_rows(labels: LabelsById, rows: RowsById) -> list[Item]:
    """Gives each row its text's label. One that came with another keeps it until that changes."""
    return [
        row if row.labels is not None and rows[key][0].labels == tags else row._replace(labels=tags)
        for key, tags in labels.items()
        for row in rows[key]
    ]


def _relabelled(rows: RowsById, change: Callable[[Item], ClassNames]) -> RowsById:
    return {
        key: [row if row.labels is None else row._replace(labels=change(row)) for row in twins]
        for key, twins in rows.items()
    }


def _names_in(rows: RowsById) -> list[str]:
    return [name for twins in rows.values() for row in twins for name in row.labels or ()]


def _lacking(written: list[Item], given: list[Item]) -> list[Item]:
    """Picks the input's rows of a text that the file lacks. They take the label that it has."""
    counts, lacking = collections.Counter(row.strings for row in written), []
    for row in given:
        counts[row.strings] -= 1
        if counts[row.strings] < 0:
            lacking.append(row._replace(labels=None))
    return lacking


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
