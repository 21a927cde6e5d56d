"""The server's figures for Prometheus. None holds anything that a client sent."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import prometheus_client
from fastapi import Response
from prometheus_client import Counter, Gauge, Histogram, Info

from ..runtime.decision import AnswerRow
from ..runtime.texts import as_string

Metric = TypeVar("Metric", Counter, Gauge, Histogram, Info)

_CONFIDENCES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Metrics:
    def __init__(self, waiting: Callable[[], int]) -> None:
        self._registry = registry = prometheus_client.CollectorRegistry()

        def metric(kind: type[Metric], name: str, meaning: str, **more: Any) -> Metric:
            return kind(f"metaprompter_{name}", meaning, registry=registry, **more)

        self._model = metric(Info, "model", "The model's id.")
        self._requests = metric(Counter, "requests", "Of /predict.", labelnames=["status"])
        self._seconds = metric(Histogram, "request_seconds", "Of the requests that succeeded.")
        self._given = metric(Counter, "predictions", "Labels or tags given.", labelnames=["label"])
        self._unanswered = metric(Counter, "unanswered", "Texts that got no label or tag.")
        self._confidence = metric(Histogram, "confidence", "Of each text.", buckets=_CONFIDENCES)
        metric(Gauge, "waiting_texts", "The texts in the queue.").set_function(waiting)

    def start(self, model_id: str, classes: Iterable[object]) -> None:
        self._model.info({"id": model_id})
        self._by_class = {label: self._given.labels(as_string(label)) for label in classes}

    def count_refusal(self, status: int) -> None:
        self._requests.labels(status).inc()

    def count_answers(self, answers: Iterable[AnswerRow], seconds: float) -> None:
        """Counts one request that succeeded."""
        self._requests.labels(200).inc()
        self._seconds.observe(seconds)
        for answer in answers:
            self._confidence.observe(answer["confidence"])
            given = answer["prediction"]
            if given is None or given == []:
                self._unanswered.inc()
            for label in given if isinstance(given, list) else [given]:
                if label in self._by_class:
                    self._by_class[label].inc()

    async def show(self) -> Response:
        """Gives the figures in Prometheus's text format."""
        content = prometheus_client.generate_latest(self._registry)
        return Response(content, media_type=prometheus_client.CONTENT_TYPE_LATEST)
