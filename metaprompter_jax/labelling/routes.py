"""The labelling page's routes. None of them waits for a model, and this does not import JAX."""

import asyncio
import itertools
import mimetypes
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

import pydantic
from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from metaprompter_jax.errors import InputError
from metaprompter_jax.labelling.access import protected
from metaprompter_jax.labelling.saver import Saver
from metaprompter_jax.labelling.search import Index
from metaprompter_jax.labelling.store import Conflict, LabelsById, Store
from metaprompter_jax.labelling.worker import Worker, is_within
from metaprompter_jax.runtime.cleaning import cleaned
from metaprompter_jax.runtime.template import Text, halves
from metaprompter_jax.serving.json_bodies import read_body, refusal, respond
from metaprompter_jax.settings.classifier import Arguments

if TYPE_CHECKING:
    from metaprompter_jax.labelling.learner import ActiveLearner

_MOST_MATCHES = 50  # That a search lists at a time.
_MOST_BYTES = 100_000  # In a request, which holds only an id and some names.
_MOST_POINTS = 150  # In the chart, which has no room for more.
_CHARACTERS_SHOWN = 20_000  # Of the text that is being labelled.
_CHARACTERS_LISTED = 200  # Of each match.


Name = Annotated[str, pydantic.Field(max_length=1000)]


class Change(pydantic.BaseModel):
    """Even an empty request is JSON, which a form on another site cannot send."""

    job: str | None = None
    """The job that the page was showing."""


class LabelChange(Change):
    id: str
    labels: list[Name] | None
    was: list[str] | None


class MarkChange(Change):
    id: str
    mark: Literal["skipped", "kept"] | None
    was: list[str] | None


class Renaming(Change):
    old: str
    new: Name


class Page:
    """Holds the ASGI `app`. It works at once, and suggests better once `worker` runs."""

    def __init__(
        self,
        store: Store,
        arguments: Arguments,
        folder: str,
        token: str,
        command: Callable[[], str] = str,
    ) -> None:
        """Serves whoever has `token`. `command` gives the line that does what Save does."""
        self._store, self._arguments, self._command = store, arguments, command
        self._shuffled = sorted(store.items)  # An id is a hash.
        self._index = Index(store, self._shown)
        self.worker = Worker(store, self._learner)
        self.saver = Saver(store, folder, self._fit_and_save)
        routes = FastAPI(openapi_url=None)
        for route in (self.state, self.text, self.search):
            routes.get(f"/api/{route.__name__}")(route)
        for action in (self.label, self.mark, self.unskip, self.rename, self.unrename, self.save):
            routes.post(f"/api/{action.__name__}")(action)
        # Windows's registry may name other types, which the browser would refuse.
        mimetypes.add_type("text/javascript", ".js")
        mimetypes.add_type("text/css", ".css")
        files = StaticFiles(packages=[(__package__, "page")], html=True, follow_symlink=True)
        routes.mount("/", files)
        self.app = protected(routes, token)

    async def state(self) -> Response:
        return respond(self._state())

    async def text(self, id: str) -> Response:
        self.worker.want([self._known(id)])
        return respond(self._card(id))

    def search(self, words: str = "", start: pydantic.NonNegativeInt = 0) -> Response:
        matches = self._index.search(words)
        keys = matches[start : start + _MOST_MATCHES]
        self.worker.want(keys)
        cards = [self._card(key, _CHARACTERS_LISTED) for key in keys]
        return respond({"count": len(matches), "texts": cards})

    async def label(self, request: Request) -> Response:
        change = await read_body(request, LabelChange, _MOST_BYTES)
        return await self._commit(
            change, lambda: self._store.label(self._known(change.id), change.labels, change.was)
        )

    async def mark(self, request: Request) -> Response:
        change = await read_body(request, MarkChange, _MOST_BYTES)
        return await self._commit(
            change, lambda: self._store.mark(self._known(change.id), change.mark, change.was)
        )

    async def unskip(self, request: Request) -> Response:
        return await self._commit(await read_body(request, Change, _MOST_BYTES), self._store.unskip)

    async def rename(self, request: Request) -> Response:
        change = await read_body(request, Renaming, _MOST_BYTES)
        return await self._commit(change, lambda: self._store.rename(change.old, change.new))

    async def unrename(self, request: Request) -> Response:
        change = await read_body(request, Change, _MOST_BYTES)
        return await self._commit(change, self._store.unrename)

    async def save(self, request: Request) -> Response:
        return await self._commit(await read_body(request, Change, _MOST_BYTES), self.saver.start)

    async def _commit(self, change: Change, make: Callable[[], object]) -> Response:
        """Answers with what `make` gave and the new state, once the change is on disk."""
        if change.job not in (None, self._store.notes.job):
            raise refusal(410, "This page was showing an earlier job. Nothing was changed.")
        try:
            result = await asyncio.to_thread(make)
        except Conflict as error:
            raise refusal(409, error) from error
        except InputError as error:
            raise refusal(422, error) from error
        except OSError as error:
            raise refusal(507, f"Cannot write to the disk: {error}") from error
        state = self._state()
        self.worker.wake()
        return respond({"result": result, "state": state})

    def _known(self, key: str) -> str:
        if key not in self._store.items:
            raise refusal(404, "This job has no such text. Reload the page.")
        return key

    def _shown(self, text: Text) -> Text:
        return cleaned(text) if self._arguments.clean else text

    def _card(self, key: str, most: int = _CHARACTERS_SHOWN) -> dict[str, object]:
        """Describes a text for the page, with at most `most` characters of each half."""
        parts = halves(self._shown(self._store.items[key].text))
        labels, findings = self._store.labels, self.worker.findings
        # A fit that learned from a label which has been taken back would offer it again.
        is_sound = is_within(findings.labels, labels)
        return {
            "id": key,
            "parts": [part if len(part) <= most else f"{part[:most]}…" for part in parts],
            "labels": labels.get(key),
            "scores": findings.scores.get(key, []) if is_sound else [],
        }

    def _state(self) -> dict[str, object]:
        """Describes the whole job for the page, with the next text and the labels to review."""
        store, worker = self._store, self.worker
        labels, skipped, findings = store.labels, set(store.skipped()), worker.findings
        counts, has_tags = store.counts(labels), store.has_tags(labels)
        assessment = worker.assessment(labels)
        offers = itertools.chain(findings.queue, self._shuffled)
        offer = next((key for key in offers if key not in labels and key not in skipped), None)
        suspects = [
            {"id": key, "looks_like": like}
            for key, like in findings.suspects.items()
            if labels.get(key) == (findings.labels or {})[key] != store.notes.kept.get(key)
            and set(like) != set(labels[key])
            and set(like) <= {*counts, store.other}
        ]
        history = [
            point
            for point in store.notes.history
            if point["labels"] <= len(labels) and (point["metric"] != "accuracy") == has_tags
        ]
        return {
            "job": store.notes.job,
            "next": offer and self._card(offer),
            "suspects": suspects,
            "texts": len(store.items),
            "labelled": len(labels),
            "skipped": len(skipped),
            "classes": [
                {"name": name, "count": count, "recall": assessment.recalls.get(name)}
                for name, count in counts.items()
            ],
            "other": store.other,
            "has_tags": has_tags,
            "estimate": assessment.estimate,
            "no_estimate": assessment.no_estimate,
            "advice": assessment.advice,
            "history": history[:: -(len(history) // _MOST_POINTS + 1)][::-1],
            "models": {
                "is_loaded": worker.loaded.is_set(),
                "is_checked": findings.labels is labels,
                "is_current": findings.labels is labels and assessment.labels == labels,
                "encoded": worker.encoded,
                "size": worker.size,
                "error": worker.error,
            },
            "save": self.saver.status(),
            "output": str(store.path),
            "folder": self.saver.folder,
            "command": self._command(),
        }

    def _learner(self) -> "ActiveLearner":
        from metaprompter_jax.labelling.learner import ActiveLearner

        return ActiveLearner(self._store, self._arguments)

    def _fit_and_save(self, labels: LabelsById) -> None:
        self.worker.loaded.wait()  # Two threads must not import JAX, or fetch a model, at once.
        from metaprompter_jax.labelling.learner import final_classifier

        final_classifier(self._store, labels, self._arguments).save(self.saver.folder)
