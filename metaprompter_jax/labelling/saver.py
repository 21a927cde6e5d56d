"""Fits and saves the classifier on a thread of its own, while labelling goes on."""

import threading
import time
from collections.abc import Callable
from typing import Any

from metaprompter_jax import storage
from metaprompter_jax.data.examples import check_trainable
from metaprompter_jax.escaping import printable
from metaprompter_jax.labelling.store import Labels, Store, has_tags
from metaprompter_jax.labelling.worker import explained
from metaprompter_jax.progress import watched_bars


class Saver:
    def __init__(self, store: Store, folder: str, fit: Callable[[Labels], Any]) -> None:
        """`fit` is the slow call that gives the classifier."""
        self.folder, self._store, self._fit = folder, store, fit
        self._lock, self._idle = threading.Lock(), threading.Event()
        self._idle.set()
        self._bars: Any = None
        self._started = 0.0
        self._saved: Labels | None = None
        self._error: str | None = None

    def start(self) -> None:
        """Does nothing while a save is under way."""
        labels = self._store.labels
        names = [name for own in labels.values() for name in own]
        other = [self._store.other_label(labels)] if names else []
        check_trainable([*names, *filter(None, other)], len(labels), has_tags(labels))
        storage.check_target(self.folder, "classifier")
        with self._lock:
            if not self._idle.is_set():
                return
            self._started, self._error = time.monotonic(), None
            self._idle.clear()
        threading.Thread(target=self._save, args=(labels,), name="save", daemon=True).start()

    def status(self) -> dict[str, Any]:
        if not self._idle.is_set():
            bars = self._bars.tasks[-1:] if self._bars else []
            steps = [{"step": x.description, "done": x.completed, "total": x.total} for x in bars]
            seconds = int(time.monotonic() - self._started)
            return {"state": "saving", "seconds": seconds} | (steps[0] if steps else {})
        if self._error:
            return {"state": "failed", "error": self._error}
        if self._saved is None:
            return {"state": "none"}
        is_current = self._saved == self._store.labels
        return {"state": "saved", "labels": len(self._saved), "is_current": is_current}

    def close(self) -> None:
        if not self._idle.is_set():
            print("Finishing the classifier's save. Ctrl-C abandons it.", flush=True)
        while not self._idle.wait(0.2):
            pass

    def _save(self, labels: Labels) -> None:
        try:
            with watched_bars() as self._bars:
                self._fit(labels).save(self.folder)
            self._saved = labels
            print(printable(f"Saved a classifier of {len(labels):,} labels to {self.folder}"))
        except Exception as error:
            self._error = explained("The classifier was not saved", error)
        finally:
            self._idle.set()
