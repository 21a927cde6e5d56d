"""Does the models' work ahead of the page, so that no request has to wait for it."""

import contextlib
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from metaprompter_jax.errors import InputError, Notice
from metaprompter_jax.escaping import printable
from metaprompter_jax.interrupts import SECONDS_TO_WAKE, interruptible
from metaprompter_jax.labelling.store import LabelsById, Store
from metaprompter_jax.progress import no_bars
from metaprompter_jax.serving.process import edited_warnings

if TYPE_CHECKING:
    from metaprompter_jax.labelling.learner import ActiveLearner

QUEUE = 12  # The texts that are chosen ahead, so that labelling goes on during a refit.
_SECONDS_TO_ENCODE = 1.0  # A step of encoding holds up the next refit, so it is kept this short.
_FEWEST_ENCODED = 16  # Texts in such a step.
_MOST_ENCODED = 512
_REST = (
    2  # An assessment holds up the refits, so the next waits this many times as long as it took.
)
_MOST_ASSESSMENTS = 8  # That are kept for an undo.


class Findings(NamedTuple):
    """What a fit said. It is published whole, so the page never mixes two fits."""

    labels: LabelsById | None = None
    """Those that the fit had."""
    suspects: Mapping[str, list[str]] = {}
    """By a text's id, the classes that it looks like. The most doubtful comes first."""
    queue: Sequence[str] = ()
    scores: Mapping[str, list[list]] = {}


class Assessment(NamedTuple):
    """How good a classifier of some labels and the pile is. It takes far longer than a fit."""

    labels: LabelsById | None = None
    estimate: dict[str, Any] | None = None
    no_estimate: str | None = None
    advice: Mapping[str, Any] | None = None
    recalls: Mapping[str, float | None] = {}

    @classmethod
    def of(cls, labels: LabelsById, report: Mapping[str, Any] | None) -> "Assessment":
        if not report or report["no_estimate"]:
            return cls(labels, no_estimate=report["no_estimate"] if report else None)
        if "micro_f1" in report:
            metric, value, (low, high) = "micro-F1", report["micro_f1"], report["f1_interval"]
        else:
            metric, value = "accuracy", report["estimated_accuracy"]
            low, high = report["interval"]
        estimate = {"labels": len(labels), "metric": metric}
        estimate |= {"value": round(value, 4), "low": round(low, 4), "high": round(high, 4)}
        recalls = {row["label"]: row["recall"] for row in report["classes"]}
        return cls(labels, estimate, advice=report["advice"], recalls=recalls)


class Worker:
    """Fits, suggests and encodes. Other threads read its attributes, each replaced whole."""

    def __init__(self, store: Store, load: Callable[[], "ActiveLearner"]) -> None:
        self._store, self._load = store, load
        self._learner: ActiveLearner | None = None
        self._wake = threading.Event()
        self._wanted: Sequence[str] = ()
        self._failed: LabelsById | None = None
        self._step = _FEWEST_ENCODED
        # As they were when the queue was last chosen.
        self._last_encoded, self._last_skipped = 0, list[str]()
        self._assessments: Sequence[Assessment] = [Assessment()]
        self._assessed_at = 0  # How much was encoded for the last assessment.
        self._rested = 0.0  # The time from which there may be another.
        self.loaded = threading.Event()
        """Set once loading is over, even if it failed."""
        self.findings = Findings()
        self.encoded = self.size = 0
        self.error: str | None = None

    def assessment(self, labels: LabelsById) -> Assessment:
        """Gives the latest that rests on no label which was taken back, or else the latest."""
        latest, *earlier = self._assessments
        sound = (x for x in earlier if x.estimate and is_within(x.labels, labels))
        return latest if is_within(latest.labels, labels) else next(sound, latest)

    def wake(self) -> None:
        self._wake.set()

    def want(self, keys: Sequence[str]) -> None:
        """Asks for the scores of texts that are on show, or may soon be."""
        self._wanted = list(dict.fromkeys([*keys[:QUEUE], *self._wanted]))[: QUEUE + 1]
        self.wake()

    def run(self) -> None:
        """Works until a signal's exception ends it. Labelling goes on without it if it fails."""
        thread = threading.current_thread()

        def unless_advice(message: Warning) -> Warning | None:
            """Hides what each refit would repeat on a half-done job. A save's notices are shown."""
            is_advice = isinstance(message, Notice) and threading.current_thread() is thread
            return None if is_advice else message

        with no_bars():
            try:
                with self._reporting("The models could not be loaded"):
                    self._learner = self._load()
            finally:
                self.loaded.set()
            with edited_warnings(unless_advice):
                while True:
                    self._wake.clear()
                    if not self._round():
                        self._wake.wait(SECONDS_TO_WAKE)

    def _round(self) -> bool:
        """Works once, and tells whether there is more. After a failure it awaits other labels."""
        labels, started = self._store.labels, time.monotonic()
        if (learner := self._learner) is None or labels is self._failed:
            return False
        self._failed = labels
        with self._reporting("Learning from the labels failed"):
            self.size, is_new = learner.size, labels is not self.findings.labels
            findings = self._refit(learner, labels) if is_new else self.findings
            self.findings = self._suggest(learner, findings, is_new)
            seconds = time.monotonic() - started
            self._assess(learner, labels)
            # As long as the rest took, so that quick labelling does not starve the encoding.
            self._encode(learner, seconds)
            self._failed = self.error = None
            return self._last_encoded < learner.size
        return False

    def _refit(self, learner: "ActiveLearner", labels: LabelsById) -> Findings:
        report, rows, suspects = learner.fit(labels), self._store.examples(labels), {}
        for doubt in report["mislabelled"] if report else ():
            like, key = doubt["looks_like"], rows[doubt["index"]].id
            suspects[key] = like if isinstance(like, list) else [like]
        self._store.record(len(labels) + 1, None)  # After an undo, the later ones are void.
        return Findings(labels, suspects=suspects)

    def _assess(self, learner: "ActiveLearner", labels: LabelsById) -> None:
        """Assesses the last fit if it is time to, and the labels or the pile have changed."""
        is_new = labels is not self._assessments[0].labels or _has_grown(learner, self._assessed_at)
        if is_new and (now := time.monotonic()) >= self._rested:
            assessment = Assessment.of(labels, learner.assess())
            if assessment.estimate:
                self._store.record(len(labels), assessment.estimate)
            self._assessments = [assessment, *self._assessments][:_MOST_ASSESSMENTS]
            self._assessed_at = learner.encoded
            self._rested = now + (1 + _REST) * (time.monotonic() - now)
        # The pile counts as read once the figures have taken it in.
        self.encoded = min(learner.encoded, self.size - (self._assessed_at < self.size))

    def _suggest(self, learner: "ActiveLearner", findings: Findings, is_new: bool) -> Findings:
        """Chooses the queue again if it is outdated, and scores the texts that may be shown."""
        queue, skipped = findings.queue, self._store.skipped()
        if is_new or _has_grown(learner, self._last_encoded) or skipped != self._last_skipped:
            queue = learner.suggest(QUEUE, [*(findings.labels or ()), *skipped])
            self._last_encoded, self._last_skipped = learner.encoded, skipped
        keys = dict.fromkeys([*queue, *self._wanted])
        known = {key: top for key, top in findings.scores.items() if key in keys}
        fresh = learner.scores([key for key in keys if key not in known])
        return findings._replace(queue=queue, scores=known | fresh)

    def _encode(self, learner: "ActiveLearner", seconds: float) -> None:
        """Encodes more of the pile for about `seconds`, in steps that adapt to the machine."""
        end = time.monotonic() + seconds
        while learner.encoded < learner.size:
            started = time.monotonic()
            learner.encode(self._step)
            is_quick = (now := time.monotonic()) - started < _SECONDS_TO_ENCODE
            step = self._step * 2 if is_quick else self._step // 2
            self._step = min(max(step, _FEWEST_ENCODED), _MOST_ENCODED)
            if now > end or not self.findings.queue:
                break

    @contextlib.contextmanager
    def _reporting(self, what: str) -> Iterator[None]:
        try:
            with interruptible():  # So that a signal is never taken for a failure.
                yield
        except Exception as error:
            self.error = report_failure(what, error)


def is_within(earlier: LabelsById | None, labels: LabelsById) -> bool:
    """Tells whether none of the `earlier` labels has been changed or taken back."""
    return (earlier or {}).items() <= labels.items()


def _has_grown(learner: "ActiveLearner", earlier: int) -> bool:
    """Tells whether the encoded pile has doubled or become whole, and is worth another look."""
    return learner.encoded >= max(earlier + 1, min(2 * earlier, learner.size))


def report_failure(what: str, error: Exception) -> str:
    """Prints a failure, with the traceback if it is a bug, and returns its line for the page."""
    is_plain = isinstance(error, InputError | OSError)
    line = f"{what}: {error if is_plain else repr(error)}"[:1000]
    trace = "" if is_plain else "\n" + "".join(traceback.format_exception(error, limit=-5))
    print(printable(f"error: {line}{trace}", keep="\n"), file=sys.stderr)
    return line
