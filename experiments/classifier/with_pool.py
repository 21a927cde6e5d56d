"""`auto` with and without a meta-trained pool, on Table 2's 5-way 5-shot test tasks.

    python -m experiments.classifier.with_pool --raw_dir=DATA --tasks=150
    python -m experiments.classifier.with_pool --raw_dir=DATA --split=valid --pool_from=hwu64

The second asks whether one bundled pool would help on data that it has not seen. Each task is one
`FittedAuto.fit`, as the classifier does it, with a cache in front of the models.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import flags

from experiments import binary
from experiments.metaprompter import runs, tasks
from experiments.metaprompter.baselines import TABLE_2
from experiments.metaprompter.datasets import SETTINGS
from metaprompter_jax import FewShotClassifier
from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.data.episodes import Sampler
from metaprompter_jax.estimators.fitted_auto import FittedAuto, Sources
from metaprompter_jax.estimators.methods import Arguments
from metaprompter_jax.estimators.pool_view import PoolView
from metaprompter_jax.features.cache import FeatureCache
from metaprompter_jax.features.presets.base import Prompting, build_prompting
from metaprompter_jax.features.readers import MaskReader, SentenceReader
from metaprompter_jax.models.sentence_model import load_sentence_model
from metaprompter_jax.settings import Sampling
from metaprompter_jax.storage import Arrays
from metaprompter_jax.text.template import Text
from metaprompter_jax.text.tokenizer import Tokens
from metaprompter_jax.training.pools import load_pool

SENTENCE_MODEL = flags.DEFINE_string("sentence_model", None, "Default: auto's own.")
POOL_FROM = flags.DEFINE_enum("pool_from", None, list(SETTINGS), "Default: the same dataset.")
DATASETS = binary.choices(
    "datasets", list(SETTINGS), "The rows.", ["hwu64", "liu54", "reuters", "huffpost", "20news"]
)
SYSTEMS = binary.choices("systems", ["with", "without"], "With the pool, or without.")
SPLIT = flags.DEFINE_enum("split", "test", ["valid", "test"], "The classes to draw tasks from.")
_MEMORY = 2e9


class CachedSentences(SentenceReader):
    @functools.cached_property
    def _cache(self) -> FeatureCache:
        def compute(texts: Sequence[Tokens]) -> Any:
            return enumerate({"x": x} for x in SentenceReader.embed(self, [texts]))

        return FeatureCache(compute, "sentences", _MEMORY)

    def embed(self, texts: Sequence[Sequence[Tokens]]) -> np.ndarray:
        return np.stack([entry["x"] for entry in self._cache([x for text in texts for x in text])])


class CachedMasks(MaskReader):
    @functools.cached_property
    def _cache(self) -> FeatureCache:
        def compute(texts: Sequence[Tokens]) -> Any:
            blocks = MaskReader.read(self, texts)
            return enumerate({k: x[row] for k, x in blocks.items()} for row in range(len(texts)))

        return FeatureCache(compute, "masks", _MEMORY)

    def read(self, texts: Sequence[Tokens]) -> Arrays:
        if not (entries := self._cache(texts)):
            return super().read(texts)
        return {name: np.stack([entry[name] for entry in entries]) for name in entries[0]}


@dataclasses.dataclass(frozen=True, eq=False)
class CachedPool(PoolView):
    shared: Prompting

    def prompting(self) -> Prompting:
        return self.shared


@functools.lru_cache(maxsize=1)
def cached_sentences(name: str, max_length: int) -> CachedSentences:
    return CachedSentences(load_sentence_model(name), max_length)


def cached(sources: Sources, supports: Sequence[Text], queries: Sequence[Text]) -> Sources:
    """Reads ahead, in full batches: a task's few new texts would each compile their own shape."""
    texts, pool, masks = [*supports, *queries], sources.pool, sources.masks
    sentences = cached_sentences(sources.sentences.model.id.name, sources.sentences.max_length)
    sentences.embed([sentences.tokens(text) for text in texts])
    masks = CachedMasks(masks.model, None, masks.template, masks.max_length)
    if pool:
        shared = build_prompting(pool.backbone, pool.recipe)
        shared.expect(map(pool.tokens, texts))
        pool = CachedPool(pool.backbone, pool.recipe, pool.start, pool.adapted, shared)
    else:
        masks.read([masks.tokens(text) for text in supports])
    return Sources(sentences=sentences, masks=masks, pool=pool)


def masked_model(pool_from: str | None) -> str | None:
    """Pools have the paper's model. Without one, `auto` keeps its own unless it is given one."""
    return tasks.MODEL.value if pool_from or tasks.MODEL.present else None


def measure(dataset: str, pool_from: str | None) -> dict[str, Any]:
    examples = load_dataset(dataset, binary.RAW_DIR.value)[SPLIT.value]
    sampler, words = Sampler(examples, Sampling(), SPLIT.value), runs.label_words(dataset)
    episodes, scores = [sampler[i] for i in range(tasks.TASKS.value)], []
    saved = load_pool(runs.trained(pool_from, 0, {})) if pool_from else None
    given = FewShotClassifier(model=masked_model(pool_from), sentence_model=SENTENCE_MODEL.value)
    sources = cached(
        Arguments(**given.get_params()).sources(saved, "", examples.classes),
        examples.at(np.unique([episode.support for episode in episodes])).texts,
        examples.at(np.unique([episode.query for episode in episodes])).texts,
    )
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
