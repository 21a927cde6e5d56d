"""What a classifier was asked for, as every method receives it."""

import dataclasses
import math
import numbers
from collections.abc import Collection
from typing import Any, NamedTuple

from metaprompter_jax.errors import InputError, check_choice, listed
from metaprompter_jax.settings.declaration import checked
from metaprompter_jax.settings.meta_training import DTYPES, Recipe, Sampling
from metaprompter_jax.storage.folders import PathLike, check_path


class DefaultModels(NamedTuple):
    papers: str
    auto: str
    sentence: str
    second_sentence: str | None = None


LANGUAGES = {
    "english": DefaultModels(
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "sentence-transformers/all-mpnet-base-v2",
        "intfloat/e5-base-v2",
    ),
    "multilingual": DefaultModels(
        "FacebookAI/xlm-roberta-base",
        "FacebookAI/xlm-roberta-base",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ),
}
_SMALL_ENGLISH = LANGUAGES["english"]._replace(
    auto="distilbert/distilroberta-base",
    sentence="sentence-transformers/all-MiniLM-L6-v2",
    second_sentence=None,
)
MODEL_ROLES = ("model", "sentence_model", "second_sentence_model")
NO_MODEL = "none"
PRESETS = ("accurate", "fast")
STUDENTS = ("small", "tiny")
# The least value of each count that bounds a method's training.
_COUNTS = {"steps": 0, "batch_size": 1, "ensemble_size": 1, "distill_steps": 1, "candidates": 1}
_FOR_SOME_METHODS = (
    *("preset", *MODEL_ROLES[1:], "pool", "label_words", "similarity"),
    *("other_label", "precision", "learning_rate", "dtype", *_COUNTS),
)


def check_precision(precision: Any) -> None:
    if not (isinstance(precision, numbers.Real) and 0 < float(precision) < 1):
        raise InputError(f"precision must be between 0 and 1, such as 0.95, not {precision!r}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    """`FewShotClassifier` explains each."""

    method: Any = "auto"
    model: PathLike | None = None
    sentence_model: PathLike | None = None
    language: str = "auto"
    pool: PathLike | None = None
    template: str | None = None
    label_words: Any = None
    similarity: str = "cosine"
    max_length: int | None = None
    seed: int = 0
    preset: str = "accurate"
    clean: bool = True
    second_sentence_model: PathLike | None = None
    other_label: Any = None
    precision: float | None = None
    steps: int | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    ensemble_size: int | None = None
    distill_steps: int | None = None
    candidates: int | None = None
    dtype: str = "float32"

    def __post_init__(self) -> None:
        self._check_budget()
        if self.precision is not None:
            check_precision(self.precision)
        check_choice("language", self.language, ("auto", *LANGUAGES))
        check_choice("preset", self.preset, PRESETS)
        check_choice("dtype", self.dtype, DTYPES)
        if self.clean not in (True, False):
            raise InputError(f"clean must be true or false, not {self.clean!r}.")
        if self.model == NO_MODEL and (self.pool is not None or self.template is not None):
            raise InputError(f"A pool or a template needs a masked model, not model={NO_MODEL!r}.")
        for name in (*MODEL_ROLES, "pool"):
            if (place := getattr(self, name)) is not None:
                check_path(name, place)
        object.__setattr__(self, "seed", checked(Sampling, "seed", self.seed))
        if self.max_length is not None:
            object.__setattr__(self, "max_length", checked(Recipe, "max_length", self.max_length))

    def _check_budget(self) -> None:
        for name, least in _COUNTS.items():
            if (count := getattr(self, name)) is not None:
                if not (isinstance(count, numbers.Integral) and int(count) >= least):
                    raise InputError(f"{name} must be a whole number from {least}, not {count!r}.")
                object.__setattr__(self, name, int(count))
        if (rate := self.learning_rate) is not None:
            if not (isinstance(rate, numbers.Real) and 0 < float(rate) < math.inf):
                raise InputError(f"learning_rate must be a number above 0, not {rate!r}.")
            object.__setattr__(self, "learning_rate", float(rate))

    @property
    def defaults(self) -> DefaultModels:
        """The default models: English ones, until `with_language` has seen other texts."""
        if self.language == "multilingual":
            return LANGUAGES["multilingual"]
        return _SMALL_ENGLISH if self.preset == "fast" else LANGUAGES["english"]

    @property
    def uses_a_default_model(self) -> bool:
        has_masked_model = self.model is not None or self.pool is not None
        return not has_masked_model or (self.method == "auto" and self.sentence_model is None)

    @property
    def masked_model_is_off(self) -> bool:
        """The fast preset has no small multilingual one, so there it does without."""
        has_none = self.preset == "fast" and self.language == "multilingual"
        return self.model == NO_MODEL or (has_none and self.model is self.template is None)

    @property
    def second_encoder(self) -> PathLike | None:
        """Whoever names a sentence encoder gets no second one unasked."""
        if self.second_sentence_model is None and self.sentence_model is None:
            return self.defaults.second_sentence
        return None if self.second_sentence_model == NO_MODEL else self.second_sentence_model

    def refuse_all_but(self, taken: Collection[str]) -> None:
        if self.model == NO_MODEL and "sentence_model" not in taken:
            raise InputError(f"method={self.method!r} needs a masked model, not {NO_MODEL!r}.")
        for name in _FOR_SOME_METHODS:
            if name not in taken and (value := getattr(self, name)) != getattr(Arguments, name):
                others = f" It does take {listed(taken)}." if taken else ""
                raise InputError(f"method={self.method!r} cannot use {name}={value!r}.{others}")
