"""The benchmark's tasks: for each, the texts that examples are drawn from, and its test texts."""

import dataclasses
import functools
import json
from typing import Any, NamedTuple

import numpy as np

from experiments import binary
from experiments.classifier import draws, form_and_order
from experiments.classifier.suite_files import suite_file
from metaprompter_jax.auto.classifier import create_sources
from metaprompter_jax.auto.hyperparameters import Hyperparameters
from metaprompter_jax.auto.sources.base import Sources
from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.data.similarity_sets import load_sick, load_sst2
from metaprompter_jax.features.cache import FeatureCache
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.settings.meta_training import Caching


class Task(NamedTuple):
    corpus: str
    """Tasks of one corpus are left out of meta-learning together."""
    pool: int
    """The most training texts of a class that are used. Long texts have fewer, to save time."""
    test: int = 300
    language: str = "english"


TASKS = {
    "sst2": Task("movies", 128),
    "subj": Task("movies", 128),
    "tweet_emotion": Task("tweets", 64),
    "tweet_irony": Task("tweets", 128),
    "tweet_sentiment": Task("tweets", 80),
    "sms_spam": Task("sms", 128),
    "sick": Task("sick", 80),
    "rte": Task("rte", 64),
    "huffpost": Task("huffpost", 44, 400),
    "sib200_en": Task("sib200", 48),
    "yahoo": Task("yahoo", 40),
    "dbpedia": Task("dbpedia", 36, 200),
    "bbc": Task("bbc", 36, 150),
    "nlbse24_issues": Task("nlbse", 48, 200),
    "hwu64": Task("hwu64", 40, 500),
    "mtop_intent_en": Task("mtop", 40, 500),
    "hint3_curekart": Task("hint3", 48, 500),
    "hint3_sofmattress": Task("hint3", 48, 500),
    "hwu64_action": Task("hwu64", 80),
    "mtop_action": Task("mtop", 64),
    "review_grades": Task("reviews", 48),
    "tweet_stars": Task("tweets", 48),
    "sib200_ru": Task("sib200", 48, language="multilingual"),
    "sib200_zh": Task("sib200", 48, language="multilingual"),
    "xsid_de": Task("xsid", 48, 500, language="multilingual"),
}
FORM_AND_ORDER = [*form_and_order.ACTIONS, *form_and_order.GRADES]
ENGLISH = [name for name, task in TASKS.items() if task.language == "english"]
HEADLINE = [name for name in ENGLISH if name not in FORM_AND_ORDER]
SHOTS = (2, 8, 32)
# Corpora that are left out together. xSID takes some of its requests from MTOP's makers.
FOLDS = (
    ("movies", "yahoo", "hwu64"),
    ("tweets", "huffpost", "dbpedia"),
    ("sms", "sick", "sib200", "hint3", "reviews"),
    ("rte", "bbc", "nlbse", "mtop", "xsid"),
)
HELD_OUT = binary.RESULTS / "held_out_recipes.json"


def fold(name: str) -> str:
    return next(", ".join(corpora) for corpora in FOLDS if TASKS[name].corpus in corpora)


def unseen_hparams(name: str, preset: str) -> Hyperparameters:
    """Returns hyperparameters that were learned without this task's corpus."""
    return Hyperparameters(**json.loads(HELD_OUT.read_bytes())[f"{preset} without {fold(name)}"])


def arguments(name: str, **given: Any) -> Arguments:
    return Arguments(**{"language": TASKS[name].language} | draws.models() | given)


def sources(arguments: Arguments, examples: Examples) -> Sources:
    """Creates the sources for such examples. Whatever they read stays in the cache on disk."""
    return create_sources(arguments, examples.texts[0], examples.classes, _cache())


def cached_sources(arguments: Arguments, examples: Examples) -> Sources:
    """With these texts read ahead, in full batches, so that a fit takes a moment."""
    created = sources(arguments, examples)
    for source in (x for x in created.values() if not x.is_consultant):
        source.read_examples(examples.texts)
    return created


def embeddings(source: Any, texts: list) -> np.ndarray:
    """The sentence encoder's own, for a rival. For a pair, their absolute difference."""
    return dataclasses.replace(source, embedding_only=True, more_windows=0).read(texts).features


@functools.cache
def _cache() -> FeatureCache:
    return FeatureCache.within(Caching())


@functools.cache
def load(name: str, raw_dir: str | None) -> tuple[Examples, Examples]:
    """The pool of training texts, and the test texts that belong to one of its classes."""
    train, test = map(_shuffled, _splits(name, raw_dir))
    ranks = np.zeros(len(train.texts), int)
    for class_id in range(len(train.classes)):
        ranks[train.class_ids == class_id] = np.arange(np.sum(train.class_ids == class_id))
    pool, test = train.at(np.flatnonzero(ranks < TASKS[name].pool)), test.only(train.classes)
    return pool, test.at(range(min(TASKS[name].test, len(test.texts))))


def training(name: str, count: int, raw_dir: str | None) -> Examples:
    """That many training texts at random, with the classes as uneven as they come."""
    whole = _shuffled(_splits(name, raw_dir)[0])
    return whole.at(range(min(count, len(whole.texts))))


def pile(name: str, count: int, raw_dir: str | None) -> list:
    return training(name, count, raw_dir).texts


def draw(pool: Examples, shots: int, seed: int, uneven: bool = False) -> np.ndarray:
    """The rows of `shots` examples of each class, or of all that it has.

    If `uneven`, each class has from a quarter as many to twice as many.
    """
    rng, rows = np.random.default_rng([seed, shots]), []
    for class_id in range(len(pool.classes)):
        size = max(round(shots * 2 ** rng.uniform(-2, 1)), 1) if uneven else shots
        rows.append(rng.permutation(np.flatnonzero(pool.class_ids == class_id))[:size])
    return np.concatenate(rows)


def _splits(name: str, raw_dir: str | None) -> tuple[Examples, Examples]:
    if name in ("sst2", "sick"):
        splits = load_sst2(raw_dir) if name == "sst2" else load_sick(False, raw_dir)
        return Examples(*splits["train"]), Examples(*splits["test"])
    if name == "huffpost":
        # Its splits are of classes. These are the test classes, whose texts are split here.
        return _halves(load_dataset(name, raw_dir)["test"])
    if name in form_and_order.GRADES:
        return _halves(form_and_order.graded(name))
    if name in form_and_order.ACTIONS:
        parent, actions = form_and_order.ACTIONS[name]
        train, test = (form_and_order.by_action(x, actions) for x in _splits(parent, raw_dir))
        return train, test
    return suite_file(name, "train", raw_dir), suite_file(name, "test", raw_dir)


def _halves(examples: Examples) -> tuple[Examples, Examples]:
    whole = _shuffled(examples)
    return whole.at(range(0, len(whole.texts), 2)), whole.at(range(1, len(whole.texts), 2))


def _shuffled(examples: Examples) -> Examples:
    return examples.at(np.random.default_rng(0).permutation(len(examples.texts)))
