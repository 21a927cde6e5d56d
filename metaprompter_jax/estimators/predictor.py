"""The part of a classifier that answers. It needs no scikit-learn, which is slow to import."""

import dataclasses
from typing import Any, Self

import numpy as np

from metaprompter_jax.data.examples import as_texts
from metaprompter_jax.data.tags import TagForm
from metaprompter_jax.data.word_pairs import as_word_pairs
from metaprompter_jax.errors import InputError
from metaprompter_jax.estimators.model_copies import Copy
from metaprompter_jax.estimators.registry import Explains, Fitted, Scopes
from metaprompter_jax.models.backbone import check_not_forked
from metaprompter_jax.runtime.cleaning import cleaned
from metaprompter_jax.runtime.decision import DecisionRule, answer_rows
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.tables.columns import Columns


class Predictor:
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
        return answer_rows(rule, self.classes_, probabilities, top_k, more)

    def able_to(self, ability: Any, action: str) -> Any:
        """The fit, if it follows that protocol."""
        if not isinstance(fitted := self._ready(), ability):
            able = "similarity" if (self.task, ability) == ("wic", Explains) else "auto"
            raise InputError(f"{action} needs method={able!r}, not {self.method_!r}.")
        return fitted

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
        check_not_forked()
        return self._fitted


class TextPredictor(Predictor):
    task = "text"

    def __init__(self, clean: bool, **for_fitting: Any) -> None:
        self.clean = clean

    def _inputs(self, given: Any) -> list[Text]:
        return checked_texts(given, self.clean)


class WordPairPredictor(Predictor):
    task = "wic"

    def __init__(self, **for_fitting: Any) -> None:
        pass

    def _inputs(self, given: Any) -> list[Any]:
        return as_word_pairs(given)


PREDICTORS = {"text": TextPredictor, "wic": WordPairPredictor}
"""For `load_classifier`, in place of the estimators, where a folder is only to answer."""


def checked_texts(given: Any, clean: bool) -> list[Text]:
    texts = as_texts(given)
    return list(map(cleaned, texts)) if clean else texts
