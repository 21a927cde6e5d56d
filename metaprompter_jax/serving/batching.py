"""Joins the requests that wait for a busy model into batches, on a thread of its own."""

import collections
import queue
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, NamedTuple

# A larger batch is little faster for each text, and keeps its first request waiting longer.
BATCH_TEXTS = 64


class _Job(NamedTuple):
    texts: list[Any]
    options: Hashable
    answers: Future[list[Any]]


class Batcher:
    """A batch is whatever came during the one before, so an idle model starts at once.

    Args:
        answer: Takes texts and options, and gives an answer for each text.
        most_waiting: How many texts may wait, beside those that are being answered.
    """

    def __init__(self, answer: Callable[[list[Any], Any], list[Any]], most_waiting: int) -> None:
        self._answer, self._most_waiting = answer, most_waiting
        self._jobs: collections.deque[_Job] = collections.deque()
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="batches", daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> int:
        """The number of texts in the queue."""
        with self._changed:
            return sum(len(job.texts) for job in self._jobs)

    def submit(self, texts: list[Any], options: Hashable) -> Future[list[Any]]:
        """Never blocks, but raises `queue.Full`. Cancelling the future gives up its place."""
        job = _Job(texts, options, Future())
        job.answers.add_done_callback(self._drop_if_cancelled)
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

    def _drop_if_cancelled(self, answers: Future[list[Any]]) -> None:
        if answers.cancelled():
            with self._changed:
                self._jobs = collections.deque(x for x in self._jobs if x.answers is not answers)

    def _work(self) -> None:
        while batch := self._next_batch():
            if wanted := [job for job in batch if job.answers.set_running_or_notify_cancel()]:
                self._run(wanted)

    def _next_batch(self) -> list[_Job]:
        """The oldest request, so that none starves, and those with its options that fit."""
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            batch: list[_Job] = []
            room = BATCH_TEXTS
            for _ in range(len(self._jobs)):
                job = self._jobs.popleft()
                if not batch or (job.options == batch[0].options and len(job.texts) <= room):
                    batch.append(job)
                    room -= len(job.texts)
                else:
                    self._jobs.append(job)
            return batch

    def _run(self, batch: list[_Job]) -> None:
        texts = [text for job in batch for text in job.texts]
        try:
            answers = self._answer(texts, batch[0].options)
        except BaseException as error:  # A panic in the tokenizer's Rust is no `Exception`.
            if len(batch) == 1:
                batch[0].answers.set_exception(error)
                return
        else:
            start = 0
            for job in batch:
                job.answers.set_result(answers[start : (start := start + len(job.texts))])
            return
        # Halving finds the request at fault, while the others still share batches.
        self._run(batch[: len(batch) // 2])
        self._run(batch[len(batch) // 2 :])
