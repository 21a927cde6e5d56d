"""Opens whichever classifier a folder holds."""

from typing import Any

from metaprompter_jax.estimators.few_shot import FewShotClassifier
from metaprompter_jax.estimators.outline import Outline
from metaprompter_jax.estimators.word_in_context import WordInContextClassifier
from metaprompter_jax.storage.folders import PathLike

ESTIMATORS: dict[str, Any] = {"text": FewShotClassifier, "wic": WordInContextClassifier}


def load(
    folder: PathLike,
    model: PathLike | None = None,
    sentence_model: PathLike | None = None,
    second_sentence_model: PathLike | None = None,
    verbalizer: str | None = None,
    entailment_model: PathLike | None = None,
) -> Any:
    """Reads a folder from `save` or from the command's `fit`.

    Args:
        folder: The saved classifier.
        model: Where its masked model is now, if that has moved. The weights must be the same.
        sentence_model: The same for its sentence encoder.
        second_sentence_model: The same for its second one.
        verbalizer: The `module:Name` of a verbalizer of your own that it uses, unless you have
            imported that. A folder never causes an import.
        entailment_model: Where its entailment model is now.

    Returns:
        A fitted `FewShotClassifier` or `WordInContextClassifier`.

    Example:
        >>> classifier.save("classifier")
        >>> load("classifier").predict(["golf polo"]).tolist()
        ['sport']
    """
    estimator = ESTIMATORS[Outline.read(folder).task]
    encoders = (model, sentence_model, second_sentence_model)
    return estimator.load(folder, *encoders, verbalizer, entailment_model)
