"""Fits and saves the classifier on a thread of its own, while labelling goes on."""

import threading
import time
from collections.abc import Callable

from rich.progress import Progress

from metaprompter_jax.errors import InputError
from metaprompter_jax.escaping import printable
from metaprompter_jax.interrupts import exit_at_once, wait_for
from metaprompter_jax.labelling.store import LabelsById, Store
from metaprompter_jax.labelling.worker import report_failure
from metaprompter_jax.progress import watched_bars
from metaprompter_jax.storage import folders


def check_saveable(store: Store, labels: LabelsById, folder: str) -> None:
    """Refuses labels that make no classifier, and a folder that holds something else."""
    classes = {name for name, count in store.counts(labels).items() if count}
    other = set(filter(None, [store.other_label(labels)]))
    if not classes - other or (len(classes | other) < 2 and not store.has_tags(labels)):
        raise InputError("There is too little to save. Label texts of two classes or more.")
    folders.check_target(folder, "classifier")


def report_saved(labels: LabelsById, folder: str) -> None:
    print(printable(f"Saved a classifier of {len(labels):,} labels to {folder}"))


class Saver:
    """Runs the slow call `save`, which writes a classifier to `folder`, and tells how it went."""

    def __init__(self, store: Store, folder: str, save: Callable[[LabelsById], object]) -> None:
        self.folder, self._store, self._save = folder, store, save
        self._lock, self._idle = threading.Lock(), threading.Event()
        self._idle.set()
        self._bars: Progress | None = None
        self._started = 0.0
        self._saved: LabelsById | None = None
        self._error: str | None = None

    def start(self) -> None:
        """Starts a save, unless one is under way."""
        check_saveable(self._store, labels := self._store.labels, self.folder)
        with self._lock:
            if not self._idle.is_set():
                return
            self._started, self._error = time.monotonic(), None
            self._idle.clear()
        threading.Thread(target=self._run, args=(labels,), name="save", daemon=True).start()

    def status(self) -> dict[str, object]:
        """Describes, for the page, the save that is under way or the last one."""
        if not self._idle.is_set():
            saving = {"state": "saving", "seconds": int(time.monotonic() - self._started)}
            if not (self._bars and (bars := self._bars.tasks)):
                return saving
            bar = bars[-1]
            return saving | {"step": bar.description, "done": bar.completed, "total": bar.total}
        if self._error:
            return {"state": "failed", "error": self._error}
        if self._saved is None:
            return {"state": "none"}
        is_current = self._saved == self._store.labels
        return {"state": "saved", "labels": len(self._saved), "is_current": is_current}

    def finish(self, seconds: float) -> None:
        """Waits up to so long for a save that is under way, and otherwise ends the process."""
        if not self._idle.is_set():
            print("Finishing the classifier's save. Ctrl-C abandons it.", flush=True)
        if not wait_for(self._idle, seconds):
            exit_at_once(f"error: Gave up on the save after {seconds} seconds.", 1)

    def _run(self, labels: LabelsById) -> None:
        try:
            with watched_bars() as self._bars:
                self._save(labels)
            self._saved = labels
            report_saved(labels, self.folder)
        except Exception as error:
            self._error = report_failure("The classifier was not saved", error)
        finally:
            self._idle.set()
