"""The HTTP interface to a saved or an exported classifier. It does not import JAX."""

import asyncio
import contextlib
import queue
import time
import traceback
from collections.abc import AsyncIterator
from typing import Annotated, Any

import pydantic
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse

from ..errors import notify
from ..runtime.decision import Answerer, AnswerRow, with_blanks
from ..runtime.template import Text
from ..runtime.texts import is_empty, normalised
from ..version import __version__
from .batching import Batcher
from .json_bodies import read_body, refusal, respond
from .metrics import Metrics
from .settings import ServerSettings

_MAX_TOP_K = 100  # Bounds the size of a response.
_SECONDS_BETWEEN_CHECKS = 0.5  # Of whether the model is stuck, while a request waits for it.

_MODEL = "The model's id: the start of the SHA-256 of its export.json or classifier.json."

_Label = str | int | float | bool
_TEXTS = pydantic.TypeAdapter(list[str] | list[tuple[str, str]]).json_schema()


class Question(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"texts": ["Where is my parcel?"]}]}
    )

    # The items are checked later, since the classifier decides between texts and pairs.
    texts: Annotated[list[Any], pydantic.WithJsonSchema(_TEXTS)] = pydantic.Field(
        description="Strings, or lists of two strings if the classifier takes pairs."
    )
    min_confidence: float | None = pydantic.Field(
        None,
        ge=0,
        le=1,
        allow_inf_nan=False,
        description="Give no label or tag below this probability. Default: the saved threshold.",
    )
    top_k: int = pydantic.Field(
        0, ge=0, le=_MAX_TOP_K, description="Add `top`: this many of the likeliest classes."
    )
    scope: bool = pydantic.Field(False, description="Add `in_scope`.")


class Prediction(pydantic.BaseModel):
    prediction: _Label | list[_Label] | None = pydantic.Field(
        description="A label or a list of tags. Null below the threshold, or for an empty text."
    )
    confidence: float | None = pydantic.Field(description="Null for an empty text.")
    top: list[tuple[_Label, float]] = pydantic.Field([], description="Labels and probabilities.")
    in_scope: float | None = pydantic.Field(
        None, description="How likely the text is to belong to any real class."
    )


class Predictions(pydantic.BaseModel):
    model: str = pydantic.Field(description=_MODEL)
    predictions: list[Prediction] = pydantic.Field(description="One for each text, in order.")


class Health(pydantic.BaseModel):
    status: str
    model: str = pydantic.Field(description=_MODEL)
    classes: list[_Label]
    takes_pairs: bool
    waiting: int = pydantic.Field(description="The texts in the queue.")
    busy_seconds: float = pydantic.Field(description="The time spent on the present batch.")


class Error(pydantic.BaseModel):
    detail: str


class Service:
    """Holds the ASGI `app`, which answers 503 until `start` has given it a warm classifier."""

    def __init__(self, limits: ServerSettings) -> None:
        self._limits = limits
        self._classifier: Answerer | None = None
        self._batcher = Batcher(self._answer, limits.max_queue)
        self._metrics = Metrics(lambda: self._batcher.waiting)
        self.app = FastAPI(
            title="metaprompter", version=__version__, redoc_url=None, lifespan=self._lifespan
        )
        unhealthy = _errors({503: "It is not warm yet, or is stuck."})
        self.app.get("/health", response_model=Health, responses=unhealthy)(self.health)
        self.app.get("/metrics", response_class=PlainTextResponse)(self._metrics.show)
        errors = {
            408: "The body came too slowly.",
            413: f"The body is over {limits.max_body_bytes:,} bytes.",
            415: "The content type is not application/json.",
            422: f"The request is malformed, or has over {limits.max_texts:,} texts.",
            500: "The classifier failed.",
            503: f"It is not warm yet, is stuck, or would queue over {limits.max_queue:,} texts.",
        }
        content = {"application/json": {"schema": Question.model_json_schema()}}
        self.app.post(
            "/predict",
            response_model=Predictions,
            responses=_errors(errors),
            openapi_extra={"requestBody": {"required": True, "content": content}},
        )(self.predict)

    def start(self, classifier: Answerer, model_id: str) -> None:
        """Begins to answer, once a classifier that needs compiling has been warmed up."""
        if hasattr(classifier, "warm_up"):
            classifier.warm_up()
        self._metrics.start(model_id, classifier.classes_.tolist())
        self._model_id = model_id
        self._classifier = classifier

    @contextlib.asynccontextmanager
    async def _lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        """Waits for the model as the server ends, so that one deadline covers both."""
        yield
        self._batcher.close()

    async def health(self) -> Response:
        """Succeeds while the classifier is loaded, warm and not stuck."""
        classifier = self._ready()
        health = Health(
            status="ok",
            model=self._model_id,
            classes=classifier.classes_.tolist(),
            takes_pairs=bool(classifier.takes_pairs_),
            waiting=self._batcher.waiting,
            busy_seconds=round(self._batcher.busy_seconds, 3),
        )
        return respond(health.model_dump())

    async def predict(self, request: Request) -> Response:
        """Labels each text."""
        try:
            return await self._predict(request)
        except HTTPException as error:
            self._metrics.count_refusal(error.status_code)
            raise

    async def _predict(self, request: Request) -> Response:
        started = time.perf_counter()
        takes_pairs, most = self._ready().takes_pairs_, self._limits.max_texts
        question = await read_body(request, Question, self._limits.max_body_bytes)
        if len(question.texts) > most:
            raise refusal(422, f"{len(question.texts):,} texts pass the limit of {most:,}.")
        texts = [_checked(text, row, takes_pairs) for row, text in enumerate(question.texts)]
        options = question.model_dump(exclude={"texts"})
        filled = [text for text in texts if not is_empty(text)]
        answers = await self._ask(request, filled, options) if filled else []
        self._metrics.count_answers(answers, time.perf_counter() - started)
        rows = with_blanks(texts, answers, question.top_k, question.scope)
        return respond({"model": self._model_id, "predictions": rows})

    def _ready(self) -> Answerer:
        """Returns the classifier, or refuses the request while that is loading or stuck."""
        if self._classifier is None:
            raise refusal(503, "The classifier is still loading.")
        if (seconds := self._batcher.busy_seconds) > self._limits.max_busy_seconds:
            notify(f"The classifier spent over {self._limits.max_busy_seconds} seconds on a batch.")
            raise refusal(503, f"The classifier has been on one batch for {seconds:.0f} seconds.")
        return self._classifier

    async def _ask(
        self, request: Request, texts: list[Text], options: dict[str, Any]
    ) -> list[AnswerRow]:
        """Queues the texts, and waits for their answers for as long as the client does."""
        try:
            job = self._batcher.submit(texts, options)
        except queue.Full as error:
            full = f"The queue holds at most {self._limits.max_queue:,} texts. Try again soon."
            raise refusal(503, full) from error
        answers = asyncio.wrap_future(job)
        # Clients that give up and retry would otherwise fill the queue with unwanted work.
        gone = asyncio.ensure_future(request.receive())
        outcomes: list[asyncio.Future[Any]] = [answers, gone]
        try:
            while not (answers.done() or gone.done()):
                if not (job.running() or job.done()):
                    self._ready()  # Nobody is kept waiting behind a stuck batch.
                await asyncio.wait(
                    outcomes, timeout=_SECONDS_BETWEEN_CHECKS, return_when=asyncio.FIRST_COMPLETED
                )
        finally:
            gone.cancel()
            answers.cancel()
        if answers.cancelled():
            raise refusal(408, "The client has left.")
        if isinstance(failure := answers.exception(), ValueError):
            raise refusal(422, failure)
        if failure:
            trace = "".join(traceback.format_exception(failure, limit=-5, chain=False))
            notify(f"The classifier failed on a request.\n{trace[:2000].rstrip()}")
            raise refusal(500, "The classifier failed on this request. See the server's log.")
        return answers.result()

    def _answer(self, texts: list[Text], **options: Any) -> list[AnswerRow]:
        assert self._classifier is not None
        return self._classifier.answer(texts, **options)


def _checked(text: object, row: int, takes_pairs: bool) -> Text:
    if not takes_pairs and isinstance(text, str):
        return normalised(text)
    if takes_pairs and isinstance(text, list) and [*map(type, text[:3])] == [str, str]:
        return normalised(text[0]), normalised(text[1])
    form = "a list of two strings: this classifier takes pairs" if takes_pairs else "a string"
    raise refusal(422, f"texts[{row}] must be {form}.")


def _errors(meanings: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Error, "description": text} for status, text in meanings.items()}
