import numpy as np
import optax
import pytest

from metaprompter_jax.settings.meta_training import Schedule
from metaprompter_jax.training.optimizers import ADAMW, start_adamw


@pytest.mark.parametrize("decay", [False, True])
def test_it_follows_optaxs_adamw(decay):
    theirs = optax.adamw(optax.cosine_decay_schedule(0.1, 5) if decay else 0.1, weight_decay=0.3)
    values, *grads = np.random.default_rng(0).standard_normal((6, 4), np.float32)
    schedule = Schedule(steps=5, outer_rate=0.1, weight_decay=0.3, decay=decay)
    state, their_state = start_adamw(values, schedule), theirs.init(values)
    for grad in grads:
        update, state = ADAMW.update(grad, state, values)
        expected, their_state = theirs.update(grad, their_state, values)
        np.testing.assert_allclose(update, expected, atol=1e-7)
