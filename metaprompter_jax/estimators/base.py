"""What the two classifiers have in common."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from metaprompter_jax.arguments import Arguments
from metaprompter_jax.data.examples import MAX_FIT_ROWS, Examples, Label
from metaprompter_jax.errors import InputError
from metaprompter_jax.estimators.decision import Answers, DecisionRule
from metaprompter_jax.estimators.model_copies import Copy, copy_at
from metaprompter_jax.estimators.registry import METHODS, Explains, Fitted, method_name
from metaprompter_jax.estimators.saving import save_classifier
from metaprompter_jax.interrupts import interruptible
from metaprompter_jax.models.backbone import check_not_forked
from metaprompter_jax.storage import PathLike
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.text.labels import words_by_label


class Classifier(ClassifierMixin, BaseEstimator):
    task: str
    """`text` or `wic`, as `fit --task` has it."""

    def _inputs(self, given: Any) -> list[Any]:
        """Checks what the user gave."""
        raise NotImplementedError

    def answer(self, inputs: Any, rule: DecisionRule, explain: bool = False) -> list[dict]:
        """For each input, its `prediction` and `confidence`, and if asked for, the reasons."""
        if not explain:
            return self._decide(inputs, rule).rows()
        probabilities, reasons = self.able_to(Explains, "explain").explain(self._inputs(inputs))
        rows = rule(self.classes_, probabilities).rows()
        return [row | own for row, own in zip(rows, reasons, strict=True)]

    def able_to(self, ability: Any, action: str) -> Any:
        """The fit, if it follows that protocol."""
        if not isinstance(fitted := self._ready(), ability):
            raise InputError(f"{action} needs method='auto', not {self.method_!r}.")
        return fitted

    def save(self, folder: PathLike, include_models: bool = False) -> None:
        """Writes a folder that `load` reads, in this version or any later one.

        Args:
            folder: New, empty, or an earlier classifier's, which is replaced.
            include_models: Copy the models too, so that the folder works offline anywhere.
        """
        check_is_fitted(self)
        save_classifier(folder, self, self._fitted, include_models)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def _fit(self, arguments: Arguments, examples: Examples, classes: list[Label]) -> Self:
        name = method_name(arguments.method, self.task)
        arguments.refuse_all_but(METHODS[name].takes)
        if examples.weights and not METHODS[name].weighs:
            raise InputError(f"Weights other than 0 and 1 need method='auto', not {name!r}.")
        words = words_by_label(arguments.label_words, classes)
        arguments = dataclasses.replace(arguments, label_words=words)
        with interruptible():
            fitted = METHODS[name].fit(arguments, examples, classes)
        found = {role: copy_at(getattr(arguments, role, None)) for role in fitted.models}
        copies = {role: copy for role, copy in found.items() if copy}
        return self._adopt(fitted, name, None, copies)

    def _adopt(
        self, fitted: Fitted, method: str, columns: Columns | None, copies: dict[str, Copy]
    ) -> Self:
        """Takes on all of a fit's state at once."""
        self._fitted, self.model_copies_ = fitted, copies
        # Objects, so that predictions are the very strings that were given.
        named = isinstance(fitted.classes[0], str)
        self.classes_ = np.array(fitted.classes, dtype=object if named else None)
        self.method_ = method
        self.report_: dict[str, Any] = getattr(fitted, "report", {"method": method})
        self.takes_pairs_: bool = fitted.takes_pairs
        self.columns_ = columns
        return self

    def _ready(self) -> Fitted:
        check_is_fitted(self)
        check_not_forked()
        return self._fitted

    def _decide(self, inputs: Any, rule: DecisionRule) -> Answers:
        probabilities = self.predict_proba(inputs)
        return rule(self.classes_, probabilities)


def check_trainable(labels: list[Label], texts: int | None = None) -> None:
    texts = len(labels) if texts is None else texts
    if len(set(labels)) < 2:
        got = f"one class, {labels[0]!r}" if labels else "none"
        raise InputError(f"fit needs two classes or more, but got {got}.")
    if texts > MAX_FIT_ROWS:
        raise InputError(f"{texts:,} texts pass the limit of {MAX_FIT_ROWS:,}.")
