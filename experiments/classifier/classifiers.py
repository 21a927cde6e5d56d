"""The two classifiers as a benchmark's workers. Each imports its library itself, on the clock."""

import statistics
import tempfile
import time
import warnings
from typing import Any


class Timed:
    def predict(self, texts: list) -> list:
        raise NotImplementedError

    def measure(self, texts: list) -> dict[str, Any]:
        """The first pass includes any compiling, as a user's would. The latency does not."""
        started = time.perf_counter()
        predictions = self.predict(texts)
        rate, seconds = len(texts) / (time.perf_counter() - started), []
        for text in texts[:15] * 2:
            started = time.perf_counter()
            self.predict([text])
            seconds.append(time.perf_counter() - started)
        latency = statistics.median(seconds[len(seconds) // 2 :])
        return {"predictions": predictions, "texts_per_second": rate, "latency": latency}


class Auto(Timed):
    def __init__(self, models: dict[str, Any]) -> None:
        from metaprompter_jax import FewShotClassifier, Notice

        warnings.simplefilter("ignore", Notice)
        self._classifier = FewShotClassifier(**models)

    def fit(self, texts: list, labels: list) -> dict[str, Any]:
        report = self._classifier.fit(texts, labels).report_
        return {name: report[name] for name in ("estimated_accuracy", "model_is_used")}

    def predict(self, texts: list) -> list:
        return self._classifier.predict(texts).tolist()


class SetFit(Timed):
    """With its default arguments, but for a cap on steps. It takes a pair as one joined text."""

    def __init__(self, model: str) -> None:
        import setfit

        self._model = setfit.SetFitModel.from_pretrained(model)

    def fit(self, texts: list, labels: list, max_steps: int = -1) -> dict[str, Any]:
        import datasets
        import setfit

        data = datasets.Dataset.from_dict({"text": self._joined(texts), "label": labels})
        with tempfile.TemporaryDirectory() as folder:
            arguments = setfit.TrainingArguments(
                output_dir=folder, max_steps=max_steps, save_strategy="no", report_to="none"
            )
            setfit.Trainer(model=self._model, args=arguments, train_dataset=data).train()
        return {"max_steps": max_steps}

    def seconds_a_step(self, texts: list, labels: list) -> float:
        """From two short fits, so that what every fit costs cancels."""
        seconds = []
        for steps in (1, 2, 10):
            started = time.perf_counter()
            self.fit(texts, labels, steps)
            seconds.append(time.perf_counter() - started)
        return max(seconds[2] - seconds[1], 0.1) / 8

    def predict(self, texts: list) -> list:
        return [str(label) for label in self._model.predict(self._joined(texts))]

    def _joined(self, texts: list) -> list[str]:
        between = f" {self._model.model_body.tokenizer.sep_token} "
        return [text if isinstance(text, str) else between.join(text) for text in texts]
