import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.text.packing import Shape, balanced_groups, batches, pack, shapes

LENGTHS = st.lists(st.integers(3, 512), max_size=200)


def test_packing_by_hand():
    texts = [Tokens(np.array([7, 4, 8]), 1, 1), Tokens(np.array([4, 9]), 0, 2)]
    packed = pack(texts, Shape(tokens=8, texts=3, width=4), prompt_length=1)
    assert packed.ids.tolist() == [7, 0, 4, 8, 4, 9, 0, 0]
    assert packed.positions.tolist() == [0, 1, 2, 3, 0, 1, 2, 0]
    assert packed.grid.tolist() == [[0, 1, 2, 3], [4, 5, 6, 8], [8, 8, 8, 8]]
    assert packed.cells.tolist() == [0, 1, 2, 3, 4, 5, 6, 12]
    assert packed.mask_columns.tolist() == [2, 0, 0]
    assert packed.prompt_rows[:2].tolist() == [[1], [6]]


@given(LENGTHS)
def test_batches_hold_every_text_once_and_within_their_shape(lengths):
    seen = []
    for rows, shape in batches(lengths, 1024):
        batch_lengths = [lengths[row] for row in rows]
        assert sum(batch_lengths) <= shape.tokens and len(batch_lengths) <= shape.texts
        assert max(batch_lengths) <= shape.width
        seen += rows.tolist()
    assert sorted(seen) == list(range(len(lengths)))


@given(st.lists(st.integers(3, 40), max_size=200), st.lists(st.integers(3, 1600), max_size=9))
def test_every_batch_has_a_shape_that_was_foreseen(short, long):
    lengths = short + long
    longest = max(lengths, default=0)
    assert {shape for _, shape in batches(lengths, 1024)} <= set(shapes(longest, 1024))
    assert set(shapes(longest, 1024)) <= set(shapes(longest + 1, 1024))


def test_texts_of_the_default_length_need_few_shapes():
    assert len(shapes(258, 1024)) == 19


@pytest.mark.parametrize("count", [1, 3, 10, 30, 100, 1000])
@pytest.mark.parametrize("length", [12, 20, 50, 130, 258])
def test_little_goes_on_padding(count, length):
    padded = sum(shape.tokens for _, shape in batches([length] * count, 1024))
    assert padded <= (1.2 if count >= 100 else 2.2) * count * length


@given(LENGTHS, st.integers(1, 9))
def test_dealing_is_even(lengths, count):
    hands = balanced_groups(lengths, count)
    assert sorted(i for hand in hands for i in hand) == list(range(len(lengths)))
    assert np.ptp([len(hand) for hand in hands]) <= 1
    assert np.ptp([sum(lengths[i] for i in hand) for hand in hands]) <= max(lengths, default=0)
