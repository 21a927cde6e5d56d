"""The contenders of the prediction benchmark. Each imports only its own library."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Predictor:
    predict: Callable[[list], Any]

    def seconds(self, calls: list[list]) -> list[float]:
        found = []
        for texts in calls:
            started = time.perf_counter()
            self.predict(texts)
            found.append(time.perf_counter() - started)
        return found


class Saved(Predictor):
    def __init__(self, folder: Path) -> None:
        from metaprompter_jax import load

        self.predict = load(folder).predict


class Exported(Predictor):
    def __init__(self, folder: Path) -> None:
        from metaprompter_jax.deploy.runtime import Classifier

        self.predict = Classifier(folder).predict


class SentenceTransformers(Predictor):
    def __init__(self, model: str) -> None:
        import sentence_transformers

        self.predict = sentence_transformers.SentenceTransformer(model).encode


class SetFit(Predictor):
    """Only its head is fitted, since tuning the encoder does not change its speed."""

    def __init__(self, model: str, texts: list, labels: list) -> None:
        import setfit

        own = setfit.SetFitModel.from_pretrained(model)
        own.model_head.fit(own.encode(texts), labels)
        self.predict = own.predict
