import tracemalloc

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from metaprompter_jax import InputError, Notice
from metaprompter_jax.data.episodes import Sampler, hold_out, thin
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.settings.meta_training import Sampling
from tests import tiny

EXAMPLES = Examples(*tiny.corpus())


@given(st.integers(2, 6), st.integers(1, 3), st.integers(1, 3), st.integers(0, 2**32 - 1))
def test_an_episode_has_distinct_texts_of_the_right_classes(ways, shots, queries, seed):
    episode = Sampler(EXAMPLES, Sampling(ways=ways, shots=shots, queries=queries, seed=seed))[7]
    assert (episode.support.shape, episode.query.shape) == ((ways, shots), (ways, queries))
    rows = np.hstack([episode.support, episode.query])
    assert len(set(rows.flat)) == rows.size and len(set(episode.classes)) == ways
    assert (EXAMPLES.class_ids[rows] == episode.classes[:, None]).all()


def test_tasks_depend_on_the_seed_the_split_and_the_index_alone():
    def fingerprint(seed=0, split="test", index=3, earlier=0):
        sampler = Sampler(EXAMPLES, Sampling(ways=3, shots=2, queries=2, seed=seed), split)
        for i in range(earlier):
            sampler[i]
        return sampler.fingerprint([sampler[index]])

    assert fingerprint() == fingerprint(earlier=5)
    assert (
        len({fingerprint(), fingerprint(seed=1), fingerprint(split="valid"), fingerprint(index=4)})
        == 4
    )


def test_small_classes_are_left_out_by_name():
    examples = Examples([*EXAMPLES.texts, "x"], [*EXAMPLES.labels, "rare"])
    with pytest.warns(Notice, match="'rare'"):
        sampler = Sampler(examples, Sampling(ways=6, shots=1, queries=1))
    assert {examples.classes[i] for i in sampler[0].classes} == set(tiny.TOPICS)
    with pytest.raises(InputError, match="needs 5 classes with at least 20 texts"):
        Sampler(examples, Sampling())


def test_held_out_classes_are_not_trained_on():
    train, valid = hold_out(EXAMPLES, Sampling(ways=2, shots=1, queries=1))
    assert (len(train.classes), len(valid.classes)) == (4, 2)
    assert sorted(train.classes + valid.classes) == EXAMPLES.classes
    with pytest.raises(InputError, match="set validate_every to 0, or lower ways"):
        hold_out(EXAMPLES, Sampling(ways=4, shots=1, queries=1))


@given(st.lists(st.integers(0, 3), max_size=60), st.integers(1, 8))
def test_thinning_caps_each_class_and_keeps_the_order(labels, most):
    rows = list(enumerate(labels))
    kept = thin(iter(rows), most, seed=0)
    assert kept == sorted(set(kept) & set(rows)) == thin(kept, most, seed=0)
    for label in set(labels):
        assert [row[1] for row in kept].count(label) == min(most, labels.count(label))


def test_thinning_favours_no_part_of_a_file_and_never_holds_it_whole():
    tracemalloc.start()
    kept = thin(((f"{n:1000}", "x") for n in range(20_000)), 200, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6
    assert scipy.stats.kstest([int(text) / 20_000 for text, _ in kept], "uniform").pvalue > 0.01
