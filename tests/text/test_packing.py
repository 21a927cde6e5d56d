import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from metaprompter_jax.text.packing import Shape, balanced_groups, batches, pack
from metaprompter_jax.text.tokenizer import Tokens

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
        own = [lengths[row] for row in rows]
        assert sum(own) <= shape.tokens and len(own) <= shape.texts and max(own) <= shape.width
        seen += rows.tolist()
    assert sorted(seen) == list(range(len(lengths)))


def test_single_texts_of_any_length_need_few_shapes():
    assert len({shape for n in range(3, 513) for _, shape in batches([n], 1024)}) == 11


def test_long_jobs_of_one_width_share_one_shape():
    shapes = {shape for count in range(300, 400) for _, shape in batches([14] * count, 1024)}
    assert shapes == {Shape(tokens=1024, texts=96, width=16)}


@given(LENGTHS, st.integers(1, 9))
def test_dealing_is_even(lengths, count):
    hands = balanced_groups(lengths, count)
    assert sorted(i for hand in hands for i in hand) == list(range(len(lengths)))
    assert np.ptp([len(hand) for hand in hands]) <= 1
    assert np.ptp([sum(lengths[i] for i in hand) for hand in hands]) <= max(lengths, default=0)
