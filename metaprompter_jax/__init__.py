"""Few-shot text classification on frozen masked language models."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metaprompter_jax.errors import InputError, Notice
    from metaprompter_jax.estimators.few_shot import FewShotClassifier
    from metaprompter_jax.estimators.word_in_context import WordInContextClassifier
    from metaprompter_jax.features.forward import encode_masks
    from metaprompter_jax.methods.maml import outer_step
    from metaprompter_jax.methods.similarity import cosine, pruned_cosine, spearman
    from metaprompter_jax.progress import show_progress
    from metaprompter_jax.training.testing import meta_test
    from metaprompter_jax.training.train import meta_train

__version__ = "0.1.0"
__all__ = [
    "FewShotClassifier",
    "InputError",
    "Notice",
    "WordInContextClassifier",
    "cosine",
    "encode_masks",
    "meta_test",
    "meta_train",
    "outer_step",
    "pruned_cosine",
    "show_progress",
    "spearman",
]

# Loaded on first use, so that `--help` does not wait for JAX.
_HOMES = {
    "FewShotClassifier": "estimators.few_shot",
    "InputError": "errors",
    "Notice": "errors",
    "WordInContextClassifier": "estimators.word_in_context",
    "meta_test": "training.testing",
    "meta_train": "training.train",
    "show_progress": "progress",
    "encode_masks": "features.forward",
    "outer_step": "methods.maml",
    "cosine": "methods.similarity",
    "pruned_cosine": "methods.similarity",
    "spearman": "methods.similarity",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
