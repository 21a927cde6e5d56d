"""Features for any number of texts, with no gradient, in batches of a few shapes."""

import collections
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Float

from metaprompter_jax.methods.pool import PromptPool, instance_prompt
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.ops import tuned_jit
from metaprompter_jax.progress import bar
from metaprompter_jax.text.packing import PackedTexts, batches, pack
from metaprompter_jax.text.tokenizer import Tokens

# Enough rows for a matrix product to run at full speed.
BATCH_TOKENS = 1024


def prompted_states(
    pool: PromptPool,
    encoder: Encoder,
    packed: PackedTexts,
    queries: Float[Array, "texts hidden"],
    key: Array | None = None,
) -> Float[Array, "texts hidden"]:
    """The feature h, with each text's own prompt entering at the embedding layer."""
    return encoder.mask_states(packed, jax.vmap(instance_prompt, (None, 0))(pool, queries), key)


_plain = tuned_jit(Encoder.mask_states)
_prompted = tuned_jit(prompted_states)


def mask_features(
    encoder: Encoder,
    texts: Sequence[Tokens],
    pool: PromptPool | None = None,
    queries: Float[np.ndarray, "texts hidden"] | None = None,
) -> Float[np.ndarray, "texts hidden"]:
    """h for each text. With no pool that is q(x); with one, pass `queries` if q(x) is known."""
    prompt_length = 0 if pool is None else pool.values.shape[1]
    if pool is not None and queries is None:
        queries = mask_features(encoder, texts)
    features = np.empty((len(texts), encoder.config.hidden), np.float32)
    lengths = [len(text.ids) + prompt_length for text in texts]
    with bar("Encoding", len(texts)) as advance:
        for rows, shape in batches(lengths, BATCH_TOKENS):
            packed = pack([texts[row] for row in rows], shape, prompt_length)
            if pool is None or queries is None:
                states = _plain(encoder, packed)
            else:
                states = _prompted(pool, encoder, packed, queries[np.resize(rows, shape.texts)])
            features[rows] = np.asarray(states)[: len(rows)]
            advance(len(rows))
    return features


class QueryCache:
    """q(x) for the texts most recently used. Valid only while the encoder is frozen."""

    def __init__(self, encoder: Encoder, capacity: int = 100_000) -> None:
        self._encoder = encoder
        self._capacity = capacity
        self._known: collections.OrderedDict[tuple, np.ndarray] = collections.OrderedDict()

    def __call__(self, texts: Sequence[Tokens]) -> Float[np.ndarray, "texts hidden"]:
        keys = [(text.ids.tobytes(), text.mask_at) for text in texts]
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in self._known}
        # Copies, since a view would keep its whole batch alive after the rest is evicted.
        rows = map(np.copy, mask_features(self._encoder, list(new.values())))
        self._known.update(zip(new, rows, strict=True))
        queries = np.stack([self._known[key] for key in keys])
        for key in keys:
            self._known.move_to_end(key)
        while len(self._known) > self._capacity:
            self._known.popitem(last=False)
        return queries
