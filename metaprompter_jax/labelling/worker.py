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
    from metaprompter_jax.auto.unlabelled.suggestions import Shortlist
    from metaprompter_jax.labelling.learner import ActiveLearner

QUEUE = 12  # The texts that are chosen ahead, so that labelling goes on during a refit.
_SECONDS_TO_ENCODE = 1.0  # A step of encoding holds up the next refit, so it is kept this short.
_FEWEST_ENCODED = 16  # Texts in such a step.
_MOST_ENCODED = 512


class Findings(NamedTuple):
    """What a fit said. It is published whole, so the page never mixes two fits."""

    labels: LabelsById | None = None
    """Those that the fit had."""
    estimate: dict[str, Any] | None = None
    no_estimate: str | None = None
    advice: Mapping[str, Any] | None = None
    recalls: Mapping[str, float | None] = {}
    suspects: Mapping[str, list[str]] = {}
    """By a text's id, the classes that it looks like. The most doubtful comes first."""
    queue: Sequence[str] = ()
    scores: Mapping[str, list[list]] = {}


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
        self.loaded = threading.Event()
        """Set once loading is over, even if it failed."""
        self.findings = Findings()
        self.encoded = self.size = 0
        self.error: str | None = None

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
            self.size = learner.shortlist.size
            is_new = labels is not self.findings.labels
            findings = self._refit(learner, labels) if is_new else self.findings
            self.findings = self._suggest(learner, findings, is_new)
            # As long as the rest took, so that quick labelling does not starve the encoding.
            self._encode(learner.shortlist, time.monotonic() - started)
            self._failed = self.error = None
            return self._last_encoded < self.size
        return False

    def _refit(self, learner: "ActiveLearner", labels: LabelsById) -> Findings:
        report, estimate = learner.fit(labels), None
        if report and not report["no_estimate"]:
            if "micro_f1" in report:
                metric, value, (low, high) = "micro-F1", report["micro_f1"], report["f1_interval"]
            else:
                metric, value = "accuracy", report["estimated_accuracy"]
                low, high = report["interval"]
            estimate = {"labels": len(labels), "metric": metric}
            estimate |= {"value": round(value, 4), "low": round(low, 4), "high": round(high, 4)}
        self._store.record(len(labels), estimate)
        if not report:
            return Findings(labels)
        rows, suspects = self._store.examples(labels), {}
        for doubt in report["mislabelled"]:
            like, key = doubt["looks_like"], rows[doubt["index"]].id
            suspects[key] = like if isinstance(like, list) else [like]
        return Findings(
            labels,
            estimate=estimate,
            no_estimate=report["no_estimate"],
            advice=report.get("advice"),
            recalls={row["label"]: row["recall"] for row in report["classes"]},
            suspects=suspects,
        )

    def _suggest(self, learner: "ActiveLearner", findings: Findings, is_new: bool) -> Findings:
        """Chooses the queue again if it is outdated, and scores the texts that may be shown."""
        queue, skipped, encoded = findings.queue, self._store.skipped(), learner.shortlist.encoded
        # Choosing costs about as much as a fit, so a growing pile is looked at ever less often.
        enough = max(self._last_encoded + 1, min(2 * self._last_encoded, self.size))
        if is_new or encoded >= enough or skipped != self._last_skipped:
            queue = learner.suggest(QUEUE, [*(findings.labels or ()), *skipped])
            self._last_encoded, self._last_skipped = encoded, skipped
        keys = dict.fromkeys([*queue, *self._wanted])
        known = {key: top for key, top in findings.scores.items() if key in keys}
        fresh = learner.scores([key for key in keys if key not in known])
        return findings._replace(queue=queue, scores=known | fresh)

    def _encode(self, shortlist: "Shortlist", seconds: float) -> None:
        """Encodes more of the pile for about `seconds`, in steps that adapt to the machine."""
        end = time.monotonic() + seconds
        while shortlist.encoded < shortlist.size:
            started = time.monotonic()
            shortlist.encode(self._step)
            is_quick = (now := time.monotonic()) - started < _SECONDS_TO_ENCODE
            step = self._step * 2 if is_quick else self._step // 2
            self._step = min(max(step, _FEWEST_ENCODED), _MOST_ENCODED)
            if now > end or not self.findings.queue:
                break
        self.encoded, self.size = shortlist.encoded, shortlist.size

    @contextlib.contextmanager
    def _reporting(self, what: str) -> Iterator[None]:
        try:
            with interruptible():  # So that a signal is never taken for a failure.
                yield
        except Exception as error:
            self.error = report_failure(what, error)


def report_failure(what: str, error: Exception) -> str:
    """Prints a failure, with the traceback if it is a bug, and returns its line for the page."""
    is_plain = isinstance(error, InputError | OSError)
    line = f"{what}: {error if is_plain else repr(error)}"[:1000]
    trace = "" if is_plain else "\n" + "".join(traceback.format_exception(error, limit=-5))
    print(printable(f"error: {line}{trace}", keep="\n"), file=sys.stderr)
    return line
