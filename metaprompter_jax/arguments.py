"""What a classifier was asked for, as every method receives it."""

import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

from metaprompter_jax.errors import InputError, check_choice
from metaprompter_jax.settings import Recipe, Sampling, checked
from metaprompter_jax.storage import PathLike, check_path


class DefaultModels(NamedTuple):
    papers: str
    auto: str
    sentence: str


LANGUAGES = {
    "english": DefaultModels(
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "sentence-transformers/all-mpnet-base-v2",
    ),
    "multilingual": DefaultModels(
        "FacebookAI/xlm-roberta-base",
        "FacebookAI/xlm-roberta-base",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ),
}
_FOR_SOME_METHODS = ("sentence_model", "pool", "label_words", "similarity")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    """`FewShotClassifier` explains each."""

    method: Any = "auto"
    model: PathLike | None = None
    sentence_model: PathLike | None = None
    language: str = "english"
    pool: PathLike | None = None
    template: str | None = None
    label_words: Any = None
    similarity: str = "cosine"
    max_length: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("language", self.language, LANGUAGES)
        for name in ("model", "sentence_model", "pool"):
            if (place := getattr(self, name)) is not None:
                check_path(name, place)
        object.__setattr__(self, "seed", checked(Sampling, "seed", self.seed))
        if self.max_length is not None:
            object.__setattr__(self, "max_length", checked(Recipe, "max_length", self.max_length))

    @property
    def defaults(self) -> DefaultModels:
        return LANGUAGES[self.language]

    def refuse_all_but(self, taken: Collection[str]) -> None:
        for name in _FOR_SOME_METHODS:
            if name not in taken and (value := getattr(self, name)) != getattr(Arguments, name):
                raise InputError(f"method={self.method!r} cannot use {name}={value!r}.")
