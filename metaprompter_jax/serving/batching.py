"""Joins the requests that wait for a busy model into batches, on a thread of its own."""

import itertools
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from ..runtime.decision import AnswerRow
from ..runtime.template import Text

# A larger batch is little faster for each text, and keeps its first request waiting longer.
BATCH_TEXTS = 64


class _Job(NamedTuple):
    texts: list[Text]
    options: dict[str, Any]
    answers: Future[list[AnswerRow]]


class Batcher:
    """Answers whatever came during one batch as the next, so an idle model starts at once.

    Args:
        answer: Takes texts, and options as keywords. Returns an answer for each text.
        most_waiting: How many texts may wait, beside those that are being answered.
    """

    def __init__(self, answer: Callable[..., list[AnswerRow]], most_waiting: int) -> None:
        self._answer, self._most_waiting = answer, most_waiting
        self._jobs: list[_Job] = []
        self._changed = threading.Condition()
        self._closed = False
        self._busy_since: float | None = None
        self._thread = threading.Thread(target=self._work, name="batches", daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> int:
        """Counts the texts in the queue, after dropping those of cancelled requests."""
        with self._changed:
            self._jobs = [job for job in self._jobs if not job.answers.cancelled()]
            return sum(len(job.texts) for job in self._jobs)

    @property
    def busy_seconds(self) -> float:
        """Returns how long the present call of the model has taken, or 0 if there is none."""
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

    def submit(self, texts: list[Text], options: dict[str, Any]) -> Future[list[AnswerRow]]:
        """Queues the texts, or raises `queue.Full`. Cancelling the future gives up their place."""
        job = _Job(texts, options, Future())
        with self._changed:
            if self._closed or self.waiting + len(texts) > self._most_waiting:
                raise queue.Full
            self._jobs.append(job)
            self._changed.notify()
        return job.answers

    def close(self) -> None:
        """Answers what is waiting, and ends the thread."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while batch := self._next_batch():
            if wanted := [job for job in batch if job.answers.set_running_or_notify_cancel()]:
                self._run(wanted)

    def _next_batch(self) -> list[_Job]:
        """Takes the oldest request, so that none starves, and those with its options that fit."""
        with self._changed:
            self._changed.wait_for(lambda: self.waiting or self._closed)
            batch: list[_Job] = []
            jobs, self._jobs, room = self._jobs, [], BATCH_TEXTS
            for job in jobs:
                if not batch or (job.options == batch[0].options and len(job.texts) <= room):
                    batch.append(job)
                    room -= len(job.texts)
                else:
                    self._jobs.append(job)
            return batch

    def _run(self, batch: list[_Job]) -> None:
        texts = [text for job in batch for text in job.texts]
        self._busy_since = time.monotonic()
        try:
            answers = iter(self._answer(texts, **batch[0].options))
        except BaseException as error:  # A panic in the tokenizer's Rust is no `Exception`.
            if len(batch) == 1:
                batch[0].answers.set_exception(error)
                return
        else:
            for job in batch:
                job.answers.set_result(list(itertools.islice(answers, len(job.texts))))
            return
        finally:
            self._busy_since = None
        # Halving finds the request at fault, while the others still share batches.
        self._run(batch[: len(batch) // 2])
        self._run(batch[len(batch) // 2 :])
