"""The contenders of the prediction benchmark. Each imports only its own library."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Contender:
    predict: Callable[[list], Any]

    def seconds(self, calls: list[list]) -> list[float]:
        """Times one prediction for each list of texts."""
        durations = []
        for texts in calls:
            started = time.perf_counter()
            self.predict(texts)
            durations.append(time.perf_counter() - started)
        return durations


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
    """SetFit with only its head fitted, since tuning the encoder does not change its speed."""

    def __init__(self, model: str, texts: list, labels: list) -> None:
        import setfit

        peer = setfit.SetFitModel.from_pretrained(model)
        peer.model_head.fit(peer.encode(texts), labels)
        self.predict = peer.predict
