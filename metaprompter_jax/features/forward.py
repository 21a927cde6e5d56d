"""Features for any number of texts, with no gradient, in batches of a few shapes."""

import contextlib
import contextvars
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from metaprompter_jax.features.devices import over_local_devices
from metaprompter_jax.models.backbone import Backbone, Network
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.inference import frozen_jit
from metaprompter_jax.models.ops import in_blocks
from metaprompter_jax.models.platforms import TunedJit, current_plan
from metaprompter_jax.progress import bar, no_bars
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.text.packing import PackedTexts, batches, pack, shapes
from metaprompter_jax.threads import map_in_threads

TaskIndices = Sequence[int]
"""Some of a meta-batch's tasks, perhaps with repeats."""

PartResult = TypeVar("PartResult")

# More texts' features would not stay in the host's caches.
_PART_TEXTS = 1024

_is_warming_up = contextvars.ContextVar("is_warming_up", default=False)

encode_masks = jax.jit(Encoder.mask_states)
encode_masks.__doc__ = """The jitted feature extractor: h, the last layer at each text's mask.

Args:
    self: The encoder, such as `Workbench.backbone.encoder`.
    packed: A batch from `packed_batches`.
    prompts: Vectors for each text's prompt, if it was packed with room for one.
    key: For dropout. None turns it off.
    bias: Added to the attention scores.

Returns:
    A row for each of the batch's slots. The texts come first, and then padding.

Example:
    >>> from metaprompter_jax.features.forward import packed_batches
    >>> backbone = Workbench((texts, labels), model, ways=3, shots=2, queries=2).backbone
    >>> [(rows, packed)] = packed_batches([backbone.tokenizer.cloze("cat dog is", ".")])
    >>> encode_masks(backbone.encoder, packed)[: len(rows)].shape[0]
    1
"""
_masks = frozen_jit(Encoder.mask_states)
_top_layers = TunedJit(
    lambda network, packed, depth: network.mask_layers(packed, depth).reshape(len(packed.grid), -1),
    static_argnums=2,
)


def packed_batches(
    texts: Sequence[Tokens], prompt_length: int = 0
) -> Iterator[tuple[Int[np.ndarray, " texts"], PackedTexts]]:
    """Yields batches of texts of like length, each with its texts' indices."""
    lengths = [len(text.ids) + prompt_length for text in texts]
    plan = current_plan()
    with bar("Encoding", len(texts)) as advance:
        for rows, shape in batches(lengths, plan.batch_tokens, plan.is_accelerator):
            yield rows, pack([texts[row] for row in rows], shape, prompt_length)
            advance(len(rows))
    if _is_warming_up.get():
        for shape in shapes(max(lengths, default=0), plan.batch_tokens, plan.is_accelerator):
            yield np.zeros(0, int), pack([], shape, prompt_length)


@contextlib.contextmanager
def every_shape() -> Iterator[None]:
    """Makes each pass in the block also compile for any number of texts no longer than its own."""
    token = _is_warming_up.set(True)
    try:
        yield
    finally:
        _is_warming_up.reset(token)


def collect(
    run: Callable[[Any, np.ndarray, PackedTexts], Array],
    network: Any,
    texts: Sequence[Tokens],
    hidden: int,
    prompt_length: int = 0,
) -> Float[np.ndarray, "texts hidden"]:
    """Returns the vector that `run(network, indices, packed)` gives each text, in their order."""
    # Rounding depends on a text's batch. So that it does not depend on the texts' order, they are
    # sorted, and a repeat is read once.
    keys = [(text.ids.tobytes(), text.mask_at, text.prompt_at) for text in texts]
    readers = dict(zip(keys, range(len(keys)), strict=True))
    distinct = np.array([readers[key] for key in sorted(readers)], int)
    packed = packed_batches([texts[row] for row in distinct.tolist()], prompt_length)
    indexed = ((distinct[rows], batch) for rows, batch in packed)
    features = np.empty((len(texts), hidden), np.float32)
    for rows, result in over_local_devices(run, network, indexed):
        features[rows] = result[: len(rows)]
    sources = np.array([readers[key] for key in keys], int)
    repeats = np.flatnonzero(sources != np.arange(len(texts)))
    features[repeats] = features[sources[repeats]]
    return features


def in_parts(
    function: Callable[[Sequence[Text]], PartResult], texts: Sequence[Text]
) -> tuple[list[PartResult], Int[np.ndarray, " texts"]]:
    """Applies a function to the distinct texts, a part at a time, and gives each text's place.

    On an accelerator several parts are under way, so the host's work overlaps with the device's.
    """
    if len(texts) <= _PART_TEXTS:
        return [function(texts)], np.arange(len(texts))
    distinct = sorted(sorted(set(texts)), key=len)
    parts = [distinct[at : at + _PART_TEXTS] for at in range(0, len(distinct), _PART_TEXTS)]
    results: list[PartResult] = []
    with bar("Predicting", len(distinct)) as advance, no_bars():
        for result in map_in_threads(function, parts, current_plan().host_threads):
            advance(len(parts[len(results)]))
            results.append(result)
    places = {text: place for place, text in enumerate(distinct)}
    return results, np.array([places[text] for text in texts])


def mask_features(encoder: Encoder, texts: Sequence[Tokens]) -> Float[np.ndarray, "texts hidden"]:
    """Returns h with no prompt, which is also the query q(x) to the prompt pool."""
    hidden = encoder.config.hidden
    return collect(lambda copy, _, packed: _masks(copy, packed), encoder, texts, hidden)


def layer_features(
    network: Network, texts: Sequence[Tokens], depth: int = 1
) -> Float[np.ndarray, "texts depth hidden"]:
    """Returns the top `depth` layers at each text's mask. The last is h."""
    hidden = network.config.hidden
    flat = collect(
        lambda copy, _, packed: _top_layers(copy, packed, depth), network, texts, depth * hidden
    )
    return flat.reshape(len(texts), depth, hidden)


# Enough to leave a few words once marks and pieces of words are passed over.
_CANDIDATES = 200


@TunedJit
def _likeliest(network: Network, features: jax.Array) -> jax.Array:
    logits = network.word_logits(features)
    return jax.lax.top_k(logits, min(_CANDIDATES, logits.shape[1]))[1]


def top_words(
    backbone: Backbone,
    features: Float[np.ndarray, "texts hidden"],
    besides: Sequence[str],
    count: int = 5,
) -> list[list[str]]:
    """Returns the likeliest whole words for each h, other than its word in `besides`."""
    ranked_words = []
    ranked = in_blocks(lambda block: _likeliest(backbone.network, block), features)
    for ids, known in zip(ranked.tolist(), besides, strict=True):
        words = map(backbone.tokenizer.whole_word, ids)
        others = (word for word in words if word and word.casefold() != known.casefold())
        ranked_words.append(list(itertools.islice(others, count)))
    return ranked_words
