"""Why `auto` gave a text its label."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from metaprompter_jax.estimators.fitted_auto import FittedAuto
from metaprompter_jax.estimators.report import shown
from metaprompter_jax.methods.views import unit_rows
from metaprompter_jax.text.template import Text

_NEAREST = 3


def explain(fitted: FittedAuto, texts: Sequence[Text]) -> list[dict[str, Any]]:
    blocks, examples = fitted.blocks(texts), fitted.examples
    kind = "pair" if fitted.takes_pairs else "sentence"
    known, new = unit_rows(fitted.features[kind]), unit_rows(blocks[kind])

    def nearest(cosines: np.ndarray) -> list[dict[str, Any]]:
        return [
            {
                "text": shown(examples.texts[row]),
                "label": examples.labels[row],
                "similarity": float(cosines[row]),
            }
            for row in np.argsort(-cosines, kind="stable")[:_NEAREST]
        ]

    found = zip(
        fitted.blend.probabilities(blocks), new, fitted.sources.masks.top_words(texts), strict=True
    )
    return [
        {
            "prediction": fitted.classes[probabilities.argmax()],
            "confidence": float(probabilities.max()),
            "nearest": nearest(known @ vector),
            "words": words,
        }
        for probabilities, vector, words in found
    ]
