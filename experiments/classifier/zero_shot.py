"""`auto` from class names alone, beside its first encoder alone and with an entailment model.

python -m experiments.classifier.zero_shot
"""

import functools
import warnings
from typing import Any

import numpy as np
from scipy.stats import binomtest

from experiments import binary
from experiments.classifier import draws, suite
from metaprompter_jax import Notice
from metaprompter_jax.auto.classifier import FittedAuto
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.settings.classifier import LANGUAGES

# Those with single texts and up to five classes, which have names.
FEW_CLASSES = [
    *("sst2", "subj", "tweet_emotion", "tweet_irony", "tweet_sentiment", "sms_spam", "bbc"),
    *("nlbse24_issues", "hwu64_action", "mtop_action", "review_grades"),
]
ARGUMENTS: dict[str, dict[str, Any]] = {
    "auto": {},
    "one_encoder": {"second_sentence_model": "none"},
    "entailment": {"entailment_model": LANGUAGES["english"].entailment},
}

SETS = binary.choices("sets", suite.ENGLISH, "The tasks.", FEW_CLASSES)
SYSTEMS = binary.choices("systems", list(ARGUMENTS), "The classifiers.")


def measure(system: str, name: str) -> dict[str, Any]:
    pool, test = suite.load(name, binary.RAW_DIR.value)
    sources = suite.sources(suite.arguments(name, **ARGUMENTS[system]), pool)
    hparams = suite.unseen_hparams(name, "accurate")
    fitted = FittedAuto.fit(sources, pool.classes, Examples([], []), None, hparams=hparams)
    answers = np.array(pool.classes, object)[fitted.probabilities(test.texts).argmax(axis=1)]
    return {"right": int(np.sum(answers == test.labels)), "texts": len(test.texts)}


def shown(run: dict[str, Any]) -> str:
    """Gives the accuracy, and half of Wilson's interval over the test texts."""
    low, high = binomtest(run["right"], run["texts"]).proportion_ci(method="wilson")
    return f"{100 * run['right'] / run['texts']:.1f} ± {50 * (high - low):.1f}"


def main() -> None:
    warnings.simplefilter("ignore", Notice)
    records, rows, accuracies = (
        binary.Records("zero_shot", "experiments.classifier.zero_shot"),
        [],
        [],
    )
    for name in SETS.value:
        cells = ({"system": system, "set": name} | draws.given_models() for system in SYSTEMS.value)
        runs = [records.get(x, functools.partial(measure, x["system"], name)) for x in cells]
        rows.append([name, *(shown(run) if run else "not run" for run in runs)])
        accuracies.append([run["right"] / run["texts"] if run else np.nan for run in runs])
    means = [f"{100 * mean:.1f}" for mean in np.mean(accuracies, axis=0)]
    binary.print_markdown(["task", *SYSTEMS.value], [*rows, ["mean", *means]])


if __name__ == "__main__":
    binary.run(main)
