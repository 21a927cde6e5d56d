"""Floors on what the default models reach, on a model-written task.

Its six classes are three topics, each praised or faulted in much the same words, so a classifier
needs both the topic and the tone. It learns from 4 examples of each, and is tested on 8.
The topic alone gives an accuracy of 0.5 at most, and even guesses a log loss of 1.79.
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
    return zip(*list(csv.reader(lines))[1:], strict=True)


def accuracy_and_loss(preset):
    fitted, (texts, labels) = FewShotClassifier(preset=preset).fit(*read("train")), read("test")
    return fitted.score(texts, labels), log_loss(labels, fitted.predict_proba(texts))


@pytest.mark.parametrize(
    ("preset", "least_accuracy", "most_loss"), [("accurate", 0.55, 1.2), ("fast", 0.45, 1.4)]
)
def test_the_default_models_tell_topic_and_tone(preset, least_accuracy, most_loss):
    accuracy, loss = accuracy_and_loss(preset)
    assert accuracy >= least_accuracy and loss <= most_loss
