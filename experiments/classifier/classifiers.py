"""The two classifiers as a benchmark's workers. Each imports its library itself, on the clock."""

import tempfile
import warnings
from typing import Any


class Auto:
    def __init__(self, arguments: dict[str, Any]) -> None:
        from metaprompter_jax import FewShotClassifier, Notice

        warnings.simplefilter("ignore", Notice)
        self._classifier = FewShotClassifier(**arguments)

    def fit(self, texts: list, labels: list) -> dict[str, Any]:
        report = self._classifier.fit(texts, labels).report_
        return {name: used for name, used in report.items() if name.endswith("is_used")}

    def predict(self, texts: list) -> list:
        return self._classifier.predict(texts).tolist()


class SetFit:
    """With its default arguments. It takes a pair as one joined text."""

    def __init__(self, model: str) -> None:
        import setfit

        self._name, self._model = model, setfit.SetFitModel.from_pretrained(model)

    def fit(self, texts: list, labels: list) -> None:
        import datasets
        import setfit

        self._classes = sorted(set(labels))
        ids = [self._classes.index(label) for label in labels]
        data = datasets.Dataset.from_dict({"text": self._joined(texts), "label": ids})
        data = setfit.get_templated_dataset(data, candidate_labels=self._classes)
        self._train(data)

    def fit_tags(self, texts: list, targets: list[list[int]]) -> None:
        """With the 20 rounds of pairs of its paper."""
        import datasets
        import setfit

        self._model = setfit.SetFitModel.from_pretrained(
            self._name, multi_target_strategy="one-vs-rest"
        )
        self._train(
            datasets.Dataset.from_dict({"text": texts, "label": targets}), num_iterations=20
        )

    def encode(self, texts: list) -> list:
        return self._model.encode(texts).tolist()

    def _train(self, data: Any, **settings: Any) -> None:
        import setfit

        with tempfile.TemporaryDirectory() as folder:
            arguments = setfit.TrainingArguments(
                output_dir=folder, save_strategy="no", report_to="none", **settings
            )
            setfit.Trainer(model=self._model, args=arguments, train_dataset=data).train()

    def predict(self, texts: list) -> list:
        return [self._classes[int(i)] for i in self._model.predict(self._joined(texts))]

    def _joined(self, texts: list) -> list[str]:
        between = f" {self._model.model_body.tokenizer.sep_token} "
        return [text if isinstance(text, str) else between.join(text) for text in texts]
