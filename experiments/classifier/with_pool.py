"""`auto` with and without a meta-trained pool, on Table 2's 5-way 5-shot test tasks.

    python -m experiments.classifier.with_pool --tasks=150
    python -m experiments.classifier.with_pool --split=valid --pool_from=hwu64

The second asks whether one bundled pool would help on data that it has not seen. Each task is one
`FittedAuto.fit`, as the classifier does it, with a cache in front of the models.
"""

import functools
from typing import Any

import numpy as np
from absl import flags

from experiments import binary
from experiments.metaprompter import runs, tasks
from experiments.metaprompter.baselines import TABLE_2
from experiments.metaprompter.datasets import SETTINGS
from metaprompter_jax.auto.classifier import FittedAuto, create_sources
from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.data.episodes import Sampler
from metaprompter_jax.features.cache import FeatureCache
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.settings.meta_training import Caching, Sampling

SENTENCE_MODEL = flags.DEFINE_string("sentence_model", None, "Default: auto's own.")
POOL_FROM = flags.DEFINE_enum("pool_from", None, list(SETTINGS), "Default: the same dataset.")
DATASETS = binary.choices(
    "datasets", list(SETTINGS), "The rows.", ["hwu64", "liu54", "reuters", "huffpost", "20news"]
)
SYSTEMS = binary.choices("systems", ["with", "without"], "With the pool, or without.")
SPLIT = flags.DEFINE_enum("split", "test", ["valid", "test"], "The classes to draw tasks from.")


def masked_model(pool_from: str | None) -> str | None:
    """Pools have the paper's model. Without one, `auto` keeps its own unless it is given one."""
    return tasks.MODEL.value if pool_from or tasks.MODEL.present else None


def measure(dataset: str, pool_from: str | None) -> dict[str, Any]:
    examples = load_dataset(dataset, binary.RAW_DIR.value)[SPLIT.value]
    sampler, words = Sampler(examples, Sampling(), SPLIT.value), runs.label_words(dataset)
    episodes, scores = [sampler[i] for i in range(tasks.TASKS.value)], []
    arguments = Arguments(
        model=masked_model(pool_from),
        sentence_model=SENTENCE_MODEL.value,
        pool=runs.trained(pool_from, 0, {}) if pool_from else None,
    )
    sources = create_sources(arguments, "", examples.classes, FeatureCache.within(Caching()))
    # In full batches: a task's few new texts would each compile their own shape.
    drawn = np.unique([np.append(episode.support, episode.query) for episode in episodes])
    for source in sources.values():
        source.read_examples(examples.at(drawn).texts)
    for episode in episodes:
        support, query = examples.at(episode.support.ravel()), examples.at(episode.query.ravel())
        fitted = FittedAuto.fit(sources, support.classes, support, words)
        scores.append(np.mean(fitted.probabilities(query.texts).argmax(1) == query.class_ids))
    return tasks.figures(scores, sampler.fingerprint(episodes))


def main() -> None:
    records, rows = binary.Records("auto_with_pool", "experiments.classifier.with_pool"), []
    shared = {"split": SPLIT.value, "sentence_model": SENTENCE_MODEL.value}
    shared |= {"tasks": tasks.TASKS.value, "label_words": runs.LABEL_WORDS.value}
    for dataset in DATASETS.value:
        scores: dict[str, list[float]] = {"with": [], "without": []}
        for system in SYSTEMS.value:
            source = (POOL_FROM.value or dataset) if system == "with" else None
            pool = source and {"dataset": source, **runs.settings(source, 0, {})}
            cell = shared | {"dataset": dataset, "model": masked_model(source), "pool": pool}
            scores[system] = tasks.scores(
                records.get(cell, functools.partial(measure, dataset, source))
            )
        paper = tasks.quoted(TABLE_2["MetaPrompter"][1], [dataset])
        rows.append(
            [dataset, *map(tasks.shown, scores.values()), tasks.lead(*scores.values()), *paper]
        )
    binary.print_markdown(
        ["dataset", "with a pool", "without", "paired gain", "paper (quoted)"], rows
    )


if __name__ == "__main__":
    binary.run(main)
