"""The labelling page's routes. None of them waits for a model, and this does not import JAX."""

import asyncio
import itertools
import mimetypes
import shlex
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import pydantic
from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from metaprompter_jax.data.examples import fold
from metaprompter_jax.errors import InputError
from metaprompter_jax.labelling.access import protected
from metaprompter_jax.labelling.saver import Saver
from metaprompter_jax.labelling.store import KEPT, Conflict, LabelsById, Store, has_tags
from metaprompter_jax.labelling.worker import Worker
from metaprompter_jax.runtime.cleaning import cleaned
from metaprompter_jax.runtime.template import halves
from metaprompter_jax.serving.json_bodies import read_body, refusal, respond
from metaprompter_jax.settings.classifier import Arguments

if TYPE_CHECKING:
    from metaprompter_jax.labelling.learner import ActiveLearner

_MOST_MATCHES = 50  # That a search lists.
_MOST_BYTES = 100_000  # In a request, which holds only an id and some names.
_MOST_POINTS = 150  # In the chart, which has no room for more.
_CHARACTERS_SHOWN = 20_000  # Of the text that is being labelled.
_CHARACTERS_LISTED = 200  # Of each match.


class EmptyBody(pydantic.BaseModel):
    """Even an empty request is JSON, which a form on another site cannot send."""


class LabelChange(pydantic.BaseModel):
    id: str
    labels: list[Annotated[str, pydantic.Field(max_length=1000)]]
    was: list[str]


class MarkChange(pydantic.BaseModel):
    id: str
    mark: Literal["skipped", "kept"] | None


class Page:
    """Holds the ASGI `app`. It works at once, and suggests better once `worker` runs."""

    def __init__(
        self, store: Store, arguments: Arguments, folder: str, token: str, flags: Sequence[str] = ()
    ) -> None:
        """Serves whoever has `token`. `flags` are those that give `fit` the same models."""
        self._store, self._arguments, self._flags = store, arguments, flags
        self._shuffled = sorted(store.items)  # An id is a hash.
        self.worker = Worker(store, self._learner)
        self.saver = Saver(store, folder, self._fit_and_save)
        routes = FastAPI(openapi_url=None)
        for route in (self.state, self.text, self.search):
            routes.get(f"/api/{route.__name__}")(route)
        for action in (self.label, self.mark, self.unskip, self.save):
            routes.post(f"/api/{action.__name__}")(action)
        # Windows's registry may name other types, which the browser would refuse.
        mimetypes.add_type("text/javascript", ".js")
        mimetypes.add_type("text/css", ".css")
        files = StaticFiles(packages=[(__package__, "page")], html=True, follow_symlink=True)
        routes.mount("/", files)
        self.app = protected(routes, token)

    def command(self) -> str:
        """Gives the command that fits a classifier to the labels as they are."""
        other = self._store.other_label(self._store.labels)
        flags = [f"--train={self._store.path}", f"--output={self.saver.folder}", *self._flags]
        flags += [f"--other_label={other}"] if other else []
        return shlex.join(["metaprompter", "fit", *flags])

    async def state(self) -> Response:
        return respond(self._state())

    async def text(self, id: str) -> Response:
        self.worker.want([self._known(id)])
        return respond(self._card(id))

    def search(self, words: str = "") -> Response:
        """Finds the texts that have every word, or with no word, those labelled last."""
        items, labels = self._store.items, self._store.labels
        matches = list(items) if words.strip() else list(labels)[::-1]
        for word in set(fold(words).split()):
            matches = [key for key in matches if word in items[key].wording]
        self.worker.want(matches)
        cards = [self._card(key, _CHARACTERS_LISTED) for key in matches[:_MOST_MATCHES]]
        return respond({"count": len(matches), "texts": cards})

    async def label(self, request: Request) -> Response:
        change = await read_body(request, LabelChange, _MOST_BYTES)
        key = self._known(change.id)
        return await self._commit(lambda: self._store.label(key, change.labels, was=change.was))

    async def mark(self, request: Request) -> Response:
        change = await read_body(request, MarkChange, _MOST_BYTES)
        key = self._known(change.id)
        return await self._commit(lambda: self._store.mark([key], change.mark))

    async def unskip(self, request: Request) -> Response:
        await read_body(request, EmptyBody, _MOST_BYTES)
        return await self._commit(lambda: self._store.mark(self._store.skipped(), None))

    async def save(self, request: Request) -> Response:
        await read_body(request, EmptyBody, _MOST_BYTES)
        return await self._commit(self.saver.start)

    async def _commit(self, change: Callable[[], object]) -> Response:
        """Answers with what the change gave and the new state, once the change is on disk."""
        try:
            result = await asyncio.to_thread(change)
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
            raise refusal(404, "This pile has no such text. Reload the page.")
        return key

    def _card(self, key: str, most: int = _CHARACTERS_SHOWN) -> dict[str, object]:
        """Describes a text for the page, with at most `most` characters of each half."""
        text = self._store.items[key].text
        parts = halves(cleaned(text) if self._arguments.clean else text)
        scores, classes = self.worker.scores.get(key, []), self._store.counts(self._store.labels)
        # After an undo, the last fit may have given most of a text to a class that is gone.
        is_stale = any(name not in classes and name != self._store.other for name, _ in scores)
        return {
            "id": key,
            "parts": [part if len(part) <= most else f"{part[:most]}…" for part in parts],
            "labels": self._store.labels.get(key, ()),
            "scores": [] if is_stale else scores,
        }

    def _state(self) -> dict[str, object]:
        """Describes the whole job for the page, with the next text and a label to review."""
        store, worker = self._store, self.worker
        labels, skipped, findings = store.labels, set(store.skipped()), worker.findings
        offers = itertools.chain(worker.queue, self._shuffled)
        offer = next((key for key in offers if key not in labels and key not in skipped), None)
        suspects = [
            (key, like if isinstance(like, list) else [like])
            for key, like in findings.suspects.items()
            if labels.get(key) == (findings.labels or {})[key] and store.marks.get(key) != KEPT
        ]
        doubted = [self._card(key) | {"looks_like": like} for key, like in suspects[:1]]
        return {
            "next": offer and self._card(offer),
            "suspect": doubted[0] if doubted else None,
            "suspects": len(suspects),
            "texts": len(store.items),
            "labelled": len(labels),
            "skipped": len(skipped),
            "classes": [
                {"name": name, "count": count, "recall": findings.recalls.get(name)}
                for name, count in store.counts(labels).items()
            ],
            "other": store.other,
            "has_tags": has_tags(labels) or bool(store.pile.columns.label_separator),
            "estimate": findings.estimate,
            "no_estimate": findings.no_estimate,
            "history": store.history[:: -(len(store.history) // _MOST_POINTS + 1)][::-1],
            "models": {
                "is_loaded": worker.loaded.is_set(),
                "is_current": findings.labels is labels,
                "encoded": worker.encoded,
                "size": worker.size,
                "error": worker.error,
            },
            "save": self.saver.status(),
            "output": str(store.path),
            "folder": self.saver.folder,
            "command": self.command(),
        }

    def _learner(self) -> "ActiveLearner":
        from metaprompter_jax.labelling.learner import ActiveLearner

        return ActiveLearner(self._store, self._arguments)

    def _fit_and_save(self, labels: LabelsById) -> None:
        self.worker.loaded.wait()  # Two threads must not import JAX, or fetch a model, at once.
        from metaprompter_jax.labelling.learner import final_classifier

        final_classifier(self._store, labels, self._arguments).save(self.saver.folder)
