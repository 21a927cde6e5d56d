"""What the two classifiers have in common."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from metaprompter_jax.arguments import Arguments
from metaprompter_jax.auto.thresholds import threshold_for
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.data.tags import TagForm
from metaprompter_jax.decision import DecisionRule, likeliest
from metaprompter_jax.errors import InputError
from metaprompter_jax.estimators.model_copies import Copy, copies_named
from metaprompter_jax.estimators.registry import METHODS, Explains, Fitted, Scopes, method_name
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

    def rule(self, min_confidence: float | None = None, unknown: Any = None) -> DecisionRule:
        """The fit's own, with the threshold for its `precision` unless another is given."""
        own = getattr(self._ready(), "rule", DecisionRule())
        least = self.min_confidence_ if min_confidence is None else min_confidence
        return dataclasses.replace(own, min_confidence=least, unknown=unknown)

    def answer(
        self,
        inputs: Any,
        min_confidence: float | None = None,
        top_k: int = 0,
        scope: bool = False,
        explain: bool = False,
    ) -> list[dict[str, Any]]:
        """All that is asked about each input, from one pass of the models.

        Args:
            inputs: As for `predict_proba`.
            min_confidence: As for `predict`.
            top_k: Adds `top`: that many of the likeliest classes, each as [label, probability].
            scope: Adds `in_scope`.
            explain: Adds what `explain` gives.

        Returns:
            For each input, its `prediction`, its `confidence`, and what was added.
        """
        rule, given = self.rule(min_confidence), self._inputs(inputs)
        if scope:
            probabilities, more = self.able_to(Scopes, "in_scope").scoped(given, explain)
        elif explain:
            probabilities, more = self.able_to(Explains, "explain").explain(given)
        else:
            probabilities, more = self._fitted.probabilities(given), [{}] * len(given)
        rows = rule(self.classes_, probabilities).rows()
        if top_k:
            tops = likeliest(self.classes_, probabilities, top_k)
            rows = [row | {"top": top} for row, top in zip(rows, tops, strict=True)]
        return [row | own for row, own in zip(rows, more, strict=True)]

    def takes_tags(self, adding: bool) -> bool | None:
        """Whether the next examples' labels must be tags, or None if they may be."""
        return False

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

    def export(self, folder: PathLike, int8: bool = False) -> dict[str, Any]:
        """Writes a folder that runs with only onnxruntime, tokenizers and NumPy.

        Args:
            folder: New, empty, or an earlier export's, which is replaced.
            int8: Quantise the weights, for a smaller and faster model.

        Returns:
            How closely the export agrees with this classifier on its examples. One that
            disagrees is refused.
        """
        from metaprompter_jax.deploy.export import export_classifier

        return export_classifier(self, folder, int8)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def _fit(
        self,
        arguments: Arguments,
        examples: Examples,
        classes: list[Label],
        form: TagForm | None = None,
    ) -> Self:
        name = method_name(arguments.method, self.task)
        arguments.refuse_all_but(METHODS[name].takes)
        if examples.weights and not METHODS[name].weighs:
            raise InputError(f"Weights other than 0 and 1 need method='auto', not {name!r}.")
        if form and not METHODS[name].tags:
            raise InputError(f"Several labels for a text need method='auto', not {name!r}.")
        words = words_by_label(arguments.label_words, classes)
        arguments = dataclasses.replace(arguments, label_words=words)
        with interruptible():
            fitted = METHODS[name].fit(arguments, examples, classes)
        copies = copies_named(arguments, fitted.models)
        return self._adopt(fitted, name, None, copies, form, self._promised(fitted))

    def _promised(self, fitted: Any) -> float | None:
        """The threshold for the classifier's `precision`, if it has one."""
        precision = getattr(self, "precision", None)
        return None if precision is None else threshold_for(fitted.report, precision)

    def _adopt(
        self,
        fitted: Fitted,
        method: str,
        columns: Columns | None,
        copies: dict[str, Copy],
        form: TagForm | None = None,
        min_confidence: float | None = None,
    ) -> Self:
        """Takes on all of a fit's state at once."""
        self._fitted, self.model_copies_ = fitted, copies
        # Objects, so that predictions are the very strings that were given.
        named = isinstance(fitted.classes[0], str)
        self.classes_ = np.array(fitted.classes, dtype=object if named else None)
        self.method_ = method
        self.report_: dict[str, Any] = getattr(fitted, "report", {"method": method})
        self.takes_pairs_: bool = fitted.takes_pairs
        self.columns_, self.tag_form_, self.min_confidence_ = columns, form, min_confidence
        return self

    def _ready(self) -> Fitted:
        check_is_fitted(self)
        check_not_forked()
        return self._fitted

    def _decide(self, inputs: Any, min_confidence: float | None, unknown: Any) -> Any:
        rule = self.rule(min_confidence, unknown)
        labels = rule(self.classes_, self.predict_proba(inputs)).labels
        return self.tag_form_(labels, self.classes_.tolist(), inputs) if self.tag_form_ else labels
