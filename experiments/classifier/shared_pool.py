"""Would one prompt pool, meta-trained on many different tasks, help `auto` on unseen ones?

    python -m experiments.classifier.shared_pool --raw_dir=DATA

Each training episode has two classes of one task. The unseen tasks share no corpus with those, and
are scored on their own training texts, since the answer decides what is shipped.
"""

import tempfile
import warnings
from typing import Any

import numpy as np
from absl import flags

from experiments import binary
from experiments.classifier import draws, suite, systems
from metaprompter_jax import Notice, Workbench
from metaprompter_jax.auto.sources.mask import MAX_LENGTH, TEMPLATE
from metaprompter_jax.data.episodes import Episode, thinned
from metaprompter_jax.progress import bar
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.text.labels import split_name
from metaprompter_jax.training.pools import SavedPool, save_pool

SEEN = ["tweet_emotion", "tweet_irony", "tweet_sentiment", "huffpost", "yahoo", "mtop_intent_en"]
UNSEEN = ["sst2", "subj", "sms_spam", "sib200_en", "hint3_sofmattress"]
WAYS, SHOTS, QUERIES, CLASS_TEXTS = 2, 8, 8, 32

STEPS = flags.DEFINE_integer("steps", 1000, "Of meta-training.", lower_bound=1)
DRAWS = flags.DEFINE_integer("draws", 5, "Draws of the examples.", lower_bound=1)


def train_pool(folder: str) -> None:
    tasks = {
        name: thinned(suite.load(name, binary.RAW_DIR.value)[0], CLASS_TEXTS, 0) for name in SEEN
    }
    texts = [text for own in tasks.values() for text in own.texts]
    labels = np.array([f"{name}/{label}" for name, own in tasks.items() for label in own.labels])
    classes, ids, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    words = {str(label): split_name(label.partition("/")[2]) for label in classes}
    sampling = {"ways": WAYS, "shots": SHOTS, "queries": QUERIES, "steps": STEPS.value}
    model, reading = draws.MODEL.value or Arguments().defaults.auto, {"max_length": MAX_LENGTH}
    bench = Workbench((texts, labels), model, words, template=TEMPLATE, **sampling, **reading)
    rng = np.random.default_rng(0)

    def episode() -> Episode:
        is_own = np.char.startswith(classes, f"{rng.choice(SEEN)}/") & (sizes >= SHOTS + QUERIES)
        chosen = rng.choice(np.flatnonzero(is_own), WAYS, replace=False)
        rows = np.array(
            [rng.permutation(np.flatnonzero(ids == x))[: SHOTS + QUERIES] for x in chosen]
        )
        return Episode(chosen, rows[:, :SHOTS], rows[:, SHOTS:])

    batches = (
        [episode() for _ in range(bench.schedule.tasks_per_step)] for _ in range(STEPS.value)
    )
    with bar("Meta-training", STEPS.value) as advance:
        for step, batch in enumerate(bench.build.stream(batches), 1):
            bench.stepper(step, batch)
            advance(1)
    save_pool(folder, SavedPool(bench.stepper.trainable, bench.backbone.id, bench.recipe, {}))


def accuracies(name: str, pool: str | None) -> list[float]:
    whole = suite.load(name, binary.RAW_DIR.value)[0]
    sources = suite.cached_sources(suite.arguments(name, pool=pool), whole)
    system, found = systems.auto(sources, suite.unseen_recipe(name, "accurate")), []
    for seed in range(DRAWS.value):
        rows = suite.draw(whole, SHOTS, seed)
        rest = whole.at(np.setdiff1d(np.arange(len(whole.texts)), rows))
        found += systems.score(system, [whole.at(rows)], rest)["accuracy"]
    return found


def measure() -> dict[str, Any]:
    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore", category=Notice),
    ):
        train_pool(folder)
        pools = {"with": folder, "without": None}
        return {way: [accuracies(name, pool) for name in UNSEEN] for way, pool in pools.items()}


def main() -> None:
    records = binary.Records("shared_pool", "experiments.classifier.shared_pool")
    cell = {"steps": STEPS.value, "draws": DRAWS.value} | draws.given_models()
    if run := records.get(cell, measure):
        gains = np.subtract(run["with"], run["without"])
        shown = [draws.shown(own, "+") for own in (*gains, gains.mean(axis=0))]
        binary.print_markdown([*UNSEEN, "mean"], [shown])


if __name__ == "__main__":
    binary.run(main)
