"""Few-shot text classification on frozen masked language models."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metaprompter_jax.errors import InputError, Notice
    from metaprompter_jax.estimators.few_shot import FewShotClassifier
    from metaprompter_jax.estimators.loading import load
    from metaprompter_jax.estimators.word_in_context import WordInContextClassifier
    from metaprompter_jax.features.forward import encode_masks
    from metaprompter_jax.methods.maml import outer_step
    from metaprompter_jax.methods.similarity import cosine, pruned_cosine, spearman
    from metaprompter_jax.methods.soft_verbalizers import ProtoVerb, Warp
    from metaprompter_jax.methods.verbalizers import RepVerb, Verbalizer
    from metaprompter_jax.progress import show_progress
    from metaprompter_jax.training.testing import meta_test
    from metaprompter_jax.training.train import meta_train
    from metaprompter_jax.training.workbench import Workbench

__version__ = "0.3.0"

# Loaded on first use, so that `--help` does not wait for JAX.
_EXPORTS = {
    "errors": ["InputError", "Notice"],
    "estimators.few_shot": ["FewShotClassifier"],
    "estimators.loading": ["load"],
    "estimators.word_in_context": ["WordInContextClassifier"],
    "features.forward": ["encode_masks"],
    "methods.maml": ["outer_step"],
    "methods.similarity": ["cosine", "pruned_cosine", "spearman"],
    "methods.soft_verbalizers": ["ProtoVerb", "Warp"],
    "methods.verbalizers": ["RepVerb", "Verbalizer"],
    "progress": ["show_progress"],
    "training.testing": ["meta_test"],
    "training.train": ["meta_train"],
    "training.workbench": ["Workbench"],
}
__all__ = sorted(name for names in _EXPORTS.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
