"""What the two classifiers have in common."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from metaprompter_jax.arguments import Arguments
from metaprompter_jax.auto.classifier import FittedAuto
from metaprompter_jax.auto.thresholds import threshold_for
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.data.tags import TagForm
from metaprompter_jax.errors import InputError
from metaprompter_jax.estimators.model_copies import copies_named
from metaprompter_jax.estimators.predictor import Predictor
from metaprompter_jax.estimators.registry import METHODS, Fitted, method_choices, method_name
from metaprompter_jax.estimators.saving import save_classifier
from metaprompter_jax.export.folder import check_target
from metaprompter_jax.interrupts import interruptible
from metaprompter_jax.storage import PathLike
from metaprompter_jax.text.labels import words_by_label


class Classifier(Predictor, ClassifierMixin, BaseEstimator):
    method: Any

    def takes_tags(self, adding: bool) -> bool | None:
        """Whether the next examples' labels must be tags, or None if they may be."""
        return False

    @property
    def learns_from_pile(self) -> bool:
        """Whether its method can use unlabelled inputs."""
        return METHODS[method_name(self.method, self.task)].learns_from_pile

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
        place = check_target(folder)
        from metaprompter_jax.auto.exporting import export_auto  # It needs the optional packages.

        if not isinstance(fitted := self._ready(), FittedAuto):
            kind = "Word-in-Context" if self.task == "wic" else f"method={self.method_!r}"
            raise InputError(f"{kind} cannot be exported. Only method='auto' and its students can.")
        return export_auto(
            fitted,
            place,
            classifier=self,
            int8=bool(int8),
            clean=bool(getattr(self, "clean", False)),
            min_confidence=self.min_confidence_,
        )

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
        pile: Sequence[Any] = (),
    ) -> Self:
        name = method_name(arguments.method, self.task)
        arguments.refuse_all_but(METHODS[name].takes)
        if examples.weights and not METHODS[name].weighs:
            raise InputError(f"Weights other than 0 and 1 need method='auto', not {name!r}.")
        if form and not METHODS[name].tags:
            raise InputError(f"Several labels for a text need method='auto', not {name!r}.")
        if pile and not METHODS[name].learns_from_pile:
            choices = method_choices(self.task).items()
            able = " or ".join(repr(x) for x, own in choices if METHODS[own].learns_from_pile)
            raise InputError(f"Unlabelled texts need method={able}, not {arguments.method!r}.")
        words = words_by_label(arguments.label_words, classes)
        arguments = dataclasses.replace(arguments, label_words=words)
        with interruptible():
            more = {"pile": pile} if pile else {}
            fitted = METHODS[name].fit(arguments, examples, classes, **more)
        copies = copies_named(arguments, fitted.models)
        return self._adopt(fitted, name, None, copies, form, self._promised(fitted))

    def _promised(self, fitted: Any) -> float | None:
        """The threshold for the classifier's `precision`, if it has one."""
        precision = getattr(self, "precision", None)
        return None if precision is None else threshold_for(fitted.report, precision)

    def _ready(self) -> Fitted:
        check_is_fitted(self)
        return super()._ready()

    def _decide(self, inputs: Any, min_confidence: float | None, unknown: Any) -> Any:
        rule = self.rule(min_confidence, unknown)
        labels = rule(self.classes_, self.predict_proba(inputs)).labels
        return self.tag_form_(labels, self.classes_.tolist(), inputs) if self.tag_form_ else labels
