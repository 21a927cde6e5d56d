"""The two checks that watch every other test are switched on."""

import jax.numpy as jnp
import jaxtyping
import pytest

from metaprompter_jax.methods.maml import cross_entropy


def test_a_wrong_shape_is_an_error_even_where_it_would_broadcast():
    with pytest.raises(jaxtyping.TypeCheckError, match="targets"):
        cross_entropy(jnp.zeros((4, 3)), jnp.ones((1, 3)))


def test_rank_promotion_is_an_error():
    with pytest.raises(ValueError, match="rank_promotion"):
        jnp.ones((2, 3)) + jnp.ones(3)
