"""What any fitted classifier can do. It needs no scikit-learn, which is slow to import."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from metaprompter_jax.auto.classifier import FittedAuto
from metaprompter_jax.auto.repeats import wording
from metaprompter_jax.data.examples import Examples, as_texts
from metaprompter_jax.data.tags import TagForm
from metaprompter_jax.data.word_pairs import as_word_pairs
from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.estimators.model_copies import Copy, copies_named
from metaprompter_jax.estimators.registry import Explains, Fitted, Scopes
from metaprompter_jax.estimators.saving import Promise, Saved, read_classifier, write_classifier
from metaprompter_jax.export.folder import check_target
from metaprompter_jax.features.verbalizer_factory import import_verbalizer
from metaprompter_jax.models.backbone import check_not_forked
from metaprompter_jax.runtime.cleaning import cleaned
from metaprompter_jax.runtime.decision import DecisionRule, answer_rows
from metaprompter_jax.settings.classifier import MODEL_ROLES
from metaprompter_jax.storage import folders
from metaprompter_jax.storage.folders import PathLike
from metaprompter_jax.tables.columns import Columns

_CLASSIFIERS = {"text": "FewShotClassifier", "wic": "WordInContextClassifier"}


class Predictor:
    """Holds a fit, and answers with it. Alone, it loads a folder of any task only to answer."""

    task = ""
    """`text` or `wic`, as `fit --task` has it."""
    get_params: Callable[..., dict[str, Any]]
    set_params: Callable[..., Self]

    def __init__(self, clean: bool = False, **arguments_for_fitting: object) -> None:
        self.clean = clean

    @classmethod
    def load(
        cls,
        folder: PathLike,
        model: PathLike | None = None,
        sentence_model: PathLike | None = None,
        second_sentence_model: PathLike | None = None,
        verbalizer: str | None = None,
        entailment_model: PathLike | None = None,
    ) -> Self:
        """Does what `metaprompter_jax.load` does, for a folder of this kind of classifier."""
        import_verbalizer(verbalizer)
        moved = (model, sentence_model, second_sentence_model, entailment_model)
        places = dict(zip(MODEL_ROLES, moved, strict=True))
        with folders.opened(folder, "classifier") as (manifest, arrays):
            saved = read_classifier(folder, manifest, arrays, places)
            if cls.task not in ("", saved.task):
                kind = _CLASSIFIERS[saved.task]
                raise InputError(f"{folder} holds a {kind}, not a {cls.__name__}.")
            classifier = cls(**saved.parameters)
        classifier.task = saved.task
        return classifier._adopt(
            saved.fitted,
            saved.method,
            columns=saved.columns,
            copies=saved.copies,
            tag_form=saved.tag_form,
            min_confidence=saved.min_confidence,
            promise=saved.promise,
        )

    def save(self, folder: PathLike, include_models: bool = False) -> None:
        """Writes a folder that `load` reads, in this version or any later one.

        It holds the texts of the labelled examples, if the method needs them, and no other text.

        Args:
            folder: New, empty, or an earlier classifier's, which is replaced.
            include_models: Copy the models too, so that the folder works offline anywhere.
        """
        saved = Saved(
            fitted=self._ready(),
            task=self.task,
            method=self.method_,
            parameters=self.get_params(deep=False),
            copies=self.model_copies_,
            columns=self.columns_,
            tag_form=self.tag_form_,
            min_confidence=self.min_confidence_,
            promise=self._promise,
        )
        # A later fit must not look for a copy that has just been removed.
        self.set_params(**write_classifier(folder, saved, include_models))

    def export(self, folder: PathLike, int8: bool = False) -> dict[str, Any]:
        """Writes a folder that runs with only onnxruntime, tokenizers and NumPy.

        Args:
            folder: New, empty, or an earlier export's, which is replaced.
            int8: Quantise the weights, for a smaller and faster model.

        Returns:
            How closely the export agrees with this classifier on its examples. One that
            disagrees is refused.
        """
        place = check_target(folder)
        from metaprompter_jax.auto.exporting import export_auto  # It needs the optional packages.

        classifier = self._for_export()
        if not isinstance(fitted := classifier._ready(), FittedAuto):
            kind = "Word-in-Context" if self.task == "wic" else f"method={self.method_!r}"
            raise InputError(f"{kind} cannot be exported. Only method='auto' and its students can.")
        return export_auto(
            fitted,
            place,
            classifier=classifier,
            int8=bool(int8),
            settings={
                "clean": bool(self.clean),
                "min_confidence": classifier.min_confidence_,
                "columns": self.columns_ and dataclasses.asdict(self.columns_),
            },
        )

    def remember_columns(self, columns: Columns) -> Self:
        """Notes the columns of its examples' file, so that commands read more such files."""
        self.columns_: Columns | None = columns
        return self

    def rule(self, min_confidence: float | None = None, unknown: Any = None) -> DecisionRule:
        """Gives the fit's decision rule, with `min_confidence_` unless another is given."""
        rule = getattr(self._ready(), "rule", DecisionRule())
        threshold = self.min_confidence_ if min_confidence is None else min_confidence
        return dataclasses.replace(rule, min_confidence=threshold, unknown=unknown)

    def answer(
        self,
        inputs: Any,
        min_confidence: float | None = None,
        top_k: int = 0,
        scope: bool = False,
        explain: bool = False,
    ) -> list[dict[str, Any]]:
        """Gives all that is asked about each input, from one pass of the models.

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
            probabilities, extras = self.fitted_with(Scopes, "in_scope").scoped(given, explain)
        elif explain:
            probabilities, extras = self.fitted_with(Explains, "explain").explain(given)
        else:
            probabilities, extras = self._fitted.probabilities(given), [{}] * len(given)
        return answer_rows(rule, self.classes_, probabilities, top_k, extras)

    def unseen_rows(self, inputs: Any) -> list[int]:
        """Lists the inputs that are not among the examples that it holds, and says if any are."""
        given, examples = self._inputs(inputs), getattr(self._ready(), "examples", None)
        if not isinstance(examples, Examples):
            return list(range(len(given)))
        seen = set(map(wording, examples.texts))
        rows = [row for row, text in enumerate(given) if wording(text) not in seen]
        if not rows:
            raise InputError("These texts are the classifier's own examples. Give new ones.")
        if len(rows) < len(given):
            notify(f"Texts that are left out, since they are examples: {len(given) - len(rows):,}.")
        return rows

    def fitted_with(self, ability: type, action: str) -> Any:
        """Returns the fit, if it is of the class or protocol that the action needs."""
        if not isinstance(fitted := self._ready(), ability):
            needed = "similarity" if (self.task, ability) == ("wic", Explains) else "auto"
            raise InputError(f"{action} needs method={needed!r}, not {self.method_!r}.")
        return fitted

    def _adopt(
        self,
        fitted: Fitted,
        method: str,
        columns: Columns | None = None,
        copies: dict[str, Copy] | None = None,
        tag_form: TagForm | None = None,
        min_confidence: float | None = None,
        promise: Promise | None = None,
    ) -> Self:
        """Takes on all of a fit's state at once. `copies` default to those that arguments name."""
        self.model_copies_ = copies_named(self, fitted.models) if copies is None else copies
        self._fitted = fitted
        # Objects, so that predictions are the very strings that were given.
        are_strings = isinstance(fitted.classes[0], str)
        self.classes_ = np.array(fitted.classes, dtype=object if are_strings else None)
        self.method_ = method
        self.report_: dict[str, Any] = getattr(fitted, "report", {"method": method})
        self.takes_pairs_: bool = fitted.takes_pairs
        self.columns_, self.tag_form_, self.min_confidence_ = columns, tag_form, min_confidence
        self._promise = promise or Promise()
        return self

    def _for_export(self) -> Self:
        return self

    def _ready(self) -> Fitted:
        """Returns the fit, if there is one and this process can run it."""
        if not hasattr(self, "_fitted"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        check_not_forked()
        return self._fitted

    def _inputs(self, given: Any) -> list[Any]:
        """Returns the checked inputs, as the fit reads them."""
        if self.task == "wic":
            return as_word_pairs(given)
        return list(map(cleaned, as_texts(given))) if self.clean else as_texts(given)
