"""The classifiers' arguments, from which their constructors, docstrings and flags are made."""

import dataclasses
import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.settings.declaration import check_settings, setting
from metaprompter_jax.settings.meta_training import DTYPES
from metaprompter_jax.storage.folders import PathLike, check_path


class DefaultModels(NamedTuple):
    """The masked models of the papers' methods and of `auto`, and its other models."""

    papers: str
    auto: str
    sentence: str
    second_sentence: str | None = None
    entailment: str | None = None
    pair_entailment: str | None = None


LANGUAGES = {
    "english": DefaultModels(
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "sentence-transformers/all-mpnet-base-v2",
        "intfloat/e5-base-v2",
        "cross-encoder/nli-MiniLM2-L6-H768",
        "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli",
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
    entailment=None,
    pair_entailment=LANGUAGES["english"].entailment,
)
MODEL_ROLES = ("model", "sentence_model", "second_sentence_model", "entailment_model")
NO_MODEL = "none"
PRESETS = ("accurate", "fast")
STUDENTS = ("small", "tiny")
_TAKEN_BY_EVERY_METHOD = ("method", "model", "language", "template", "max_length", "seed", "clean")


def check_precision(precision: object) -> None:
    if not (isinstance(precision, numbers.Real) and 0 < float(precision) < 1):
        raise InputError(f"precision must be between 0 and 1, such as 0.95, not {precision!r}.")


def as_label_words(described: Mapping[Any, Any]) -> dict[Any, Any]:
    """Returns label words in which a class's description counts as its one word."""
    return {label: [text] if isinstance(text, str) else text for label, text in described.items()}


def _check_switch(name: str, value: object) -> None:
    if value not in (True, False):  # A grid search may give NumPy's.
        raise InputError(f"{name} must be true or false, not {value!r}.")


def _count(meaning: str, least: int = 1) -> Any:
    return setting(None, meaning, least=least, wanted=f"a whole number from {least}")


# A scikit-learn estimator keeps its arguments as they are given, and has its own repr.
@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class SharedArguments:
    """What both classifiers take."""

    model: PathLike | None = setting(
        None,
        "The masked language model: a Hugging Face name or a folder. With none, auto does without. "
        "Default: gpt2 for in_context, bert-base-uncased for texts with the methods from repverb "
        "to module:Name, and otherwise roberta-base",
        check=check_path,
    )
    seed: int = setting(0, "Fixes all that is random, such as batches.", least=0, most=2**32 - 1)
    dtype: str = setting(
        "float32", "Of the frozen layers. bfloat16 is faster on a GPU or a TPU.", choices=DTYPES
    )
    steps: int | None = _count("Of fine-tuning, or autoprompt's rounds. Default: by the data", 0)
    learning_rate: float | None = setting(
        None,
        "Adam's highest, in fine-tuning. Default: by the model's width, 3e-5 for a base-sized one",
        least=math.ulp(0),
        wanted="a number above 0",
    )
    batch_size: int | None = _count("The texts in a step or a round. Default: by the data")
    ensemble_size: int | None = _count("Models that pet tunes. Default: one for each template")
    distill_steps: int | None = _count("Steps of pet on unlabelled texts. Default: up to 250")
    candidates: int | None = _count("Words that autoprompt tries in a round. Default: 10")


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class WordInContextArguments(SharedArguments):
    """What `WordInContextClassifier` takes."""

    method: str = setting(
        "similarity",
        "similarity, or a system that it was compared with, which reads both sentences at once: "
        "pet, p_tuning, autoprompt, in_context or finetune.",
    )
    similarity: str = setting(
        "auto",
        "cosine, pruned_cosine and spearman are the paper's measures. auto is the most accurate, "
        "and asks with several templates.",
    )


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class TextArguments(SharedArguments):
    """What `FewShotClassifier` takes. With `check=None`, the method checks the value."""

    method: Any = setting(
        "auto",
        "auto weighs several views of a text by how well they predict the examples. repverb "
        "compares a text's feature at the mask with each class's mean, and metaprompter also "
        "adapts a prompt pool and mixes in label words. similarity fits a regression to the "
        "similarities to those means. warp and protoverb learn each class's vector, and a "
        "Verbalizer or its module:Name takes their place. pet, p_tuning, autoprompt, in_context "
        "and finetune are the systems that Similarity Prompting was compared with.",
        check=None,
    )
    preset: str = setting("accurate", "fast has smaller default models.", choices=PRESETS)
    language: str = setting(
        "auto", "Of the default models. auto follows the examples.", choices=("auto", *LANGUAGES)
    )
    sentence_model: PathLike | None = setting(
        None, "auto's sentence encoder. Default: all-mpnet-base-v2", check=check_path
    )
    second_sentence_model: PathLike | None = setting(
        None,
        "Another sentence encoder, which auto may use beside the first or in its place, or none. "
        "Default: e5-base-v2, unless sentence_model is given",
        check=check_path,
    )
    entailment_model: PathLike | None = setting(
        None,
        "A model that judges whether one text entails another, which auto asks where it pays, or "
        "none. Default: nli-MiniLM2-L6-H768, or DeBERTa-v3 for pairs, unless any model is given",
        check=check_path,
    )
    pool: PathLike | None = setting(
        None,
        "A folder from meta-training, which sets the model and the template. Without one, "
        "metaprompter starts a fresh pool.",
        check=check_path,
    )
    template: str | None = setting(
        None,
        "Has {text}, {mask} and, optionally, {text_pair} and {prompt}. pet also takes a list.",
        check=None,
    )
    label_words: Mapping[Any, Sequence[str]] | None = setting(
        None, "Maps a label to a list of words. Default: the words of its name", check=None
    )
    similarity: str = setting(
        "cosine", "cosine, pruned_cosine or spearman, for the method of that name.", check=None
    )
    max_length: int | None = setting(
        None, "Tokens kept of each text. Default: 128 to 256, by the method", least=1
    )
    clean: bool = setting(
        True, "Strip HTML markup and quoted replies, in predictions too.", check=_check_switch
    )
    other_label: str | float | None = setting(
        None, 'The label that means "none of these". Its examples need not be alike.', check=None
    )
    precision: float | None = setting(
        None,
        "The share of answers that should be right, such as 0.95. Each fit then finds the "
        "min_confidence for it, which predict applies, or fails if there is none.",
        check=lambda name, value: check_precision(value),
    )


@dataclasses.dataclass(kw_only=True, unsafe_hash=True)
class Arguments(TextArguments):
    """A classifier's arguments once they are checked, as every method receives them."""

    def __post_init__(self) -> None:
        check_settings(self)
        if self.model == NO_MODEL and (self.pool is not None or self.template is not None):
            raise InputError(f"A pool or a template needs a masked model, not model={NO_MODEL!r}.")

    @property
    def defaults(self) -> DefaultModels:
        """Returns the default models: English ones, until `with_language` has seen other texts."""
        if self.language == "multilingual":
            return LANGUAGES["multilingual"]
        return _SMALL_ENGLISH if self.preset == "fast" else LANGUAGES["english"]

    @property
    def uses_a_default_model(self) -> bool:
        has_masked_model = self.model is not None or self.pool is not None
        return not has_masked_model or (self.method == "auto" and self.sentence_model is None)

    @property
    def masked_model_is_off(self) -> bool:
        """Says whether `auto` has no masked model. The fast preset has no multilingual one."""
        has_none = self.preset == "fast" and self.language == "multilingual"
        return self.model == NO_MODEL or (has_none and self.model is self.template is None)

    @property
    def second_encoder(self) -> PathLike | None:
        """Returns the second sentence encoder. Whoever names the first gets none unasked."""
        if self.second_sentence_model is None and self.sentence_model is None:
            return self.defaults.second_sentence
        return None if self.second_sentence_model == NO_MODEL else self.second_sentence_model

    def entailment_model_for(self, takes_pairs: bool) -> PathLike | None:
        """Returns the entailment model. Whoever chooses any other model gets none unasked."""
        if self.pool is None and all(getattr(self, role) is None for role in MODEL_ROLES):
            return self.defaults.pair_entailment if takes_pairs else self.defaults.entailment
        return None if self.entailment_model == NO_MODEL else self.entailment_model

    def refuse_all_but(self, taken: Collection[str]) -> None:
        """Refuses any argument that was given, but that the method does not take."""
        if self.model == NO_MODEL and "sentence_model" not in taken:
            raise InputError(f"method={self.method!r} needs a masked model, not {NO_MODEL!r}.")
        for name, value in vars(self).items():
            if name not in (*_TAKEN_BY_EVERY_METHOD, *taken) and value != getattr(Arguments, name):
                others = f" It does take {listed(taken)}." if taken else ""
                raise InputError(f"method={self.method!r} cannot use {name}={value!r}.{others}")
