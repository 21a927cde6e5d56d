"""The contenders of the prediction benchmark. Each imports only its own library."""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

_BATCH_SIZES = (16, 32, 64, 128)


def _seconds(predict: Callable[[list], Any], texts: list) -> float:
    started = time.perf_counter()
    predict(texts)
    return time.perf_counter() - started


class Contender:
    predict: Callable[[list], Any]

    def seconds(self, calls: list[list]) -> list[float]:
        """Times one prediction for each list of texts."""
        return [_seconds(self.predict, texts) for texts in calls]


class Saved(Contender):
    def __init__(self, folder: Path) -> None:
        from metaprompter_jax import load

        self.predict = load(folder).predict


class Exported(Contender):
    def __init__(self, folder: Path) -> None:
        from metaprompter_jax.deploy.runtime import Classifier

        self.predict = Classifier(folder).predict


class SentenceTransformers(Contender):
    def __init__(self, model: str) -> None:
        import sentence_transformers

        self.predict = sentence_transformers.SentenceTransformer(model).encode


class SetFit(Contender):
    """SetFit with its fastest batch size. Only its head is fitted: tuning changes no speed."""

    def __init__(self, model: str, texts: list, labels: list) -> None:
        import setfit

        peer = setfit.SetFitModel.from_pretrained(model)
        peer.model_head.fit(peer.encode(texts), labels)
        choices = [functools.partial(peer.predict, batch_size=size) for size in _BATCH_SIZES]
        self.predict = min(choices, key=lambda predict: _seconds(predict, texts[:300]))
