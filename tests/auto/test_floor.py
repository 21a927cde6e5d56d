"""Floors on what the default models reach, on a model-written task.

Its texts praise or fault one of three topics, and few name it. A fit has 8 examples of each topic,
and is tested on 16. Both presets get all right, at a log loss of 0.05. An even guess has 1.1.
"""

import csv
from pathlib import Path

import pytest
from sklearn.metrics import log_loss

from metaprompter_jax import FewShotClassifier

pytestmark = [
    pytest.mark.real_models,
    pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice"),
]


def read(split):
    lines = (Path(__file__).parent / f"cases/reviews/{split}.csv").read_text().splitlines()
    rows = list(csv.DictReader(lines))
    return [row["text"] for row in rows], [row["label"].split()[1] for row in rows]


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_the_default_models_tell_the_topic_and_are_sure_of_it(preset):
    fitted, (texts, topics) = FewShotClassifier(preset=preset).fit(*read("train")), read("test")
    assert fitted.score(texts, topics) >= 0.95
    assert log_loss(topics, fitted.predict_proba(texts)) <= 0.1
