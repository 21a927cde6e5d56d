import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaprompter_jax import Notice
from metaprompter_jax.features.cache import DiskStore, Extractor, FeatureCache
from metaprompter_jax.runtime.tokenizer import Tokens

BYTES = 1000


class Counted:
    """A cache whose entry for the number n is 1,000 bytes of n."""

    def __init__(self, memory=0, disk=None, identity="model"):
        self.computed = []
        self.cache = FeatureCache(memory * BYTES, disk)
        self.extractor = Extractor(identity, self.compute)

    def compute(self, texts):
        for index, text in reversed(list(enumerate(texts))):
            self.computed.append(int(text.ids[0]))
            yield index, {"value": np.full(BYTES, text.ids[0], np.uint8)}

    def ask(self, *numbers):
        """Checks the answer, and returns what had to be computed."""
        self.computed.clear()
        entries = self.cache.entries(self.extractor, texts(numbers))
        assert [entry["value"][-1] for entry in entries] == list(numbers)
        return sorted(self.computed)


def texts(numbers):
    return [Tokens(np.array([number], np.int32), 0, 0) for number in numbers]


def test_memory_keeps_the_most_recently_used():
    cache = Counted(memory=2)
    asked = [(1, 2, 1), (1,), (3,), (1, 3), (2,)]
    assert [cache.ask(*numbers) for numbers in asked] == [[1, 2], [], [3], [], [2]]


def test_the_disk_serves_a_later_run_of_the_same_model_only(tmp_path):
    Counted(disk=DiskStore(tmp_path, 1e6)).ask(1, 2)
    assert Counted(disk=DiskStore(tmp_path, 1e6)).ask(1, 2, 3) == [3]
    assert Counted(disk=DiskStore(tmp_path, 1e6), identity="other").ask(1) == [1]


def test_an_entry_cut_short_is_replaced(tmp_path):
    cache = Counted(disk=DiskStore(tmp_path, 1e6))
    cache.ask(7)
    os.truncate(next(tmp_path.iterdir()), BYTES // 2)
    assert (cache.ask(7), cache.ask(7)) == ([7], [])


def test_a_full_disk_store_drops_the_least_recently_used(tmp_path):
    cache = Counted(disk=DiskStore(tmp_path, 12 * BYTES))
    cache.ask(*range(11))
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    assert (cache.ask(0), cache.ask(20, 21, 22), cache.ask(0, 20, 21, 22)) == ([], [20, 21, 22], [])


def test_without_a_writable_folder_memory_serves_with_one_notice(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(Notice, match="in memory only") as notices:
        cache = Counted(memory=2, disk=DiskStore(tmp_path / "file" / "features", 1e6))
        assert (cache.ask(1, 2), cache.ask(1, 2)) == ([1, 2], [])
    assert len(notices) == 1


def test_other_users_cannot_read_the_features(tmp_path):
    DiskStore(tmp_path / "features", 1e6)
    assert (tmp_path / "features").stat().st_mode & 0o077 == 0


def test_filling_ahead_stops_before_it_would_evict():
    cache = Counted(memory=6)
    cache.cache.fill(cache.extractor, texts([5, 5, 4, 3, 2, 1]), BYTES)
    assert cache.ask(1, 2, 3, 4, 5) == [1, 2]


@given(st.lists(st.lists(st.integers(0, 40), max_size=20), max_size=4), st.sampled_from([0, 3, 12]))
def test_answers_are_right_and_the_bounds_hold(tmp_path_factory, calls, disk):
    folder = tmp_path_factory.mktemp("store")
    cache = Counted(memory=3, disk=DiskStore(folder, disk * BYTES))
    for numbers in calls:
        cache.ask(*numbers)
        assert sum(path.stat().st_size for path in folder.iterdir()) <= disk * BYTES
        assert len(cache.cache._memory) <= 3
