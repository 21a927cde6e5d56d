"""Cached prompting: a text runs once, then only its mask and prompt rerun the top layers."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from metaprompter_jax.features.cache import Entry, Extractor
from metaprompter_jax.features.devices import HOST_MEMORY, over_local_devices
from metaprompter_jax.features.forward import TaskIndices, collect, packed_batches
from metaprompter_jax.features.presets.base import Preset, Side
from metaprompter_jax.features.sizes import TextSize
from metaprompter_jax.methods.maml import Key
from metaprompter_jax.methods.pool import PromptPool, instance_prompt
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.encoder import Encoder, KeptText
from metaprompter_jax.models.platforms import TunedJit, current_plan
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.presets import PRESETS
from metaprompter_jax.text.packing import PackedTexts, Shape, pack, round_up

# Part of every entry's name. Change it whenever what an entry holds changes.
_LAYOUT = "kept-1"
# Copying a kept byte and attending to it takes about as long as this many FLOPs.
_FLOPS_A_BYTE = 50


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class MemoryBound:
    """What a batch may keep for a gradient. It is static, since it decides the program's shape."""

    size: float = HOST_MEMORY


class CachedBatch(NamedTuple):
    """Every array has a leading axis of texts."""

    queries: Float[Any, "texts hidden"]
    kept: KeptText
    memory: MemoryBound = MemoryBound()


def cached_features(
    pool: PromptPool, encoder: Encoder, batch: CachedBatch, key: Key
) -> Float[Array, "texts hidden"]:
    """Returns h under each text's prompt. A large batch is recomputed in the backward pass."""

    def encode(text: tuple[CachedBatch, Key]) -> Array:
        (query, kept, _), key = text
        return encoder.resume(kept, instance_prompt(pool, query), key)

    count, width, depth = batch.kept.tokens.shape[:3]
    texts = (batch, None if key is None else jax.random.split(key, count))
    most = _texts_that_fit(batch.memory.size, encoder.config, depth, pool.values.shape[1], width)
    if count <= most:
        return jax.vmap(encode)(texts)
    return jax.lax.map(jax.checkpoint(encode), texts, batch_size=-(-most // 3))


class Held(NamedTuple):
    """A run's texts, cached on the device at the run's one width."""

    table: CachedBatch
    rows: dict[str, int]
    """By each text's name in the cache."""


class Fast(Preset):
    """Keeps each text's keys and values, in the cache or on the device."""

    settings = PRESETS["fast"]
    features = staticmethod(cached_features)
    held: Held | None = None

    @staticmethod
    def queries(batch: CachedBatch) -> Float[Array, "texts hidden"]:
        return batch.queries

    def cached(self, backbone: Backbone) -> Extractor:
        identity = f"{_LAYOUT} {backbone.fingerprint} {self.recipe.depth}"
        return Extractor(identity, functools.partial(_entries, self.encoder, self.recipe.depth))

    def expect(self, texts: Iterable[Tokens]) -> None:
        if not self.held:
            self.cache.fill(self.extractor, texts, self._token_bytes)

    def hold(self, texts: Sequence[Tokens], share: float = 1.0) -> None:
        distinct = {self.extractor.name(text): text for text in texts}
        texts, width, depth = list(distinct.values()), self.sizes[-1].width, self.recipe.depth
        if len(texts) * width * self._token_bytes > share * self.memory:
            return
        slots = min(len(texts), max(1, current_plan().batch_tokens // width))
        shape, starts = Shape(slots * width, slots, width), range(0, len(texts), slots)
        parts = [_keep(self.encoder, pack(texts[at : at + slots], shape), depth) for at in starts]
        self.held = Held(_concatenate(parts), {name: row for row, name in enumerate(distinct)})

    def need(self, *sides: Side) -> TextSize:
        return TextSize.of(itertools.chain(*sides), 0)._replace(tokens=1)

    def flops(self, size: TextSize) -> Any:
        dense = (self.recipe.prompt_length + 1) * self.encoder.config.dense_flops
        return self.recipe.depth * dense + _FLOPS_A_BYTE * size.width * self._token_bytes

    def batches(self, *sides: Side, rows: TaskIndices) -> list[CachedBatch]:
        width, memory = self.size(*sides).width, MemoryBound(self.task_memory(len(sides[0])))
        chosen = [[groups[row] for row in rows] for groups in sides]
        batches = self._held_batches(chosen, width) or [self._batch(side, width) for side in chosen]
        return [batch._replace(memory=memory) for batch in batches]

    def texts_that_fit(self, size: TextSize, memory: float) -> int:
        depth, length = self.recipe.depth, self.recipe.prompt_length
        return _texts_that_fit(memory, self.encoder.config, depth, length, size.width)

    def most_texts(self, texts: Sequence[Tokens]) -> int:
        # This picks the examples that a classifier adapts on, so no device may change it.
        return self.texts_that_fit(TextSize(1, _width(texts)), HOST_MEMORY)

    def encode(
        self, pool: PromptPool, texts: Sequence[Tokens]
    ) -> Float[np.ndarray, "texts hidden"]:
        if self.cache.disk and texts:  # They may be seen again.
            self.expect(texts)
            parts = (texts[start : start + 25] for start in range(0, len(texts), 25))
            batches = (self._batch([part], _width(part)) for part in parts)
            return np.concatenate([_resume(pool, self.encoder, batch) for batch in batches])

        def run(encoder: Encoder, rows: np.ndarray, packed: PackedTexts) -> Array:
            return _keep_and_resume(pool, encoder, packed, self.recipe.depth)

        return collect(run, self.encoder, texts, self.encoder.config.hidden)

    @property
    def _token_bytes(self) -> int:
        return self.recipe.depth * 2 * self.encoder.config.hidden * np.float16().nbytes

    def _held_batches(self, sides: Sequence[Side], width: int) -> list[CachedBatch] | None:
        """Gathers each side's batch on the device, if all of the texts are held there."""
        if not self.held or width != self.sizes[-1].width:
            return None
        find, name = self.held.rows.get, self.extractor.name
        rows = [
            np.array([[find(name(text), -1) for text in task] for task in side]) for side in sides
        ]
        return _gather(self.held.table, rows) if all(side.min() >= 0 for side in rows) else None

    def _batch(self, groups: Side, width: int) -> CachedBatch:
        texts = [text for group in groups for text in group]
        entries = self.cache.entries(self.extractor, texts)
        tokens = np.zeros((len(texts), width, *entries[0]["tokens"].shape[1:]), np.float16)
        visible = np.zeros((len(texts), width), bool)
        for row, (text, entry) in enumerate(zip(texts, entries, strict=True)):
            tokens[row, : len(text.ids)] = entry["tokens"]
            visible[row, : len(text.ids)] = np.arange(len(text.ids)) != text.mask_at
        queries, masks = (np.stack([entry[key] for entry in entries]) for key in ("query", "mask"))
        batch = CachedBatch(queries, KeptText(masks, tokens, visible))
        return jax.tree.map(lambda x: x.reshape(len(groups), -1, *x.shape[1:]), batch)


@functools.partial(TunedJit, static_argnums=2)
def _keep(encoder: Encoder, packed: PackedTexts, depth: int) -> CachedBatch:
    queries, kept = encoder.keep(packed, depth)
    return CachedBatch(queries, kept._replace(tokens=kept.tokens.astype(np.float16)))


@TunedJit
def _concatenate(parts: list[CachedBatch]) -> CachedBatch:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)


@TunedJit
def _gather(table: CachedBatch, sides: list[Int[Array, "tasks _texts"]]) -> list[CachedBatch]:
    return [jax.tree.map(operator.itemgetter(rows), table) for rows in sides]


@TunedJit
def _resume(pool: PromptPool, encoder: Encoder, batch: CachedBatch) -> Array:
    return cached_features(pool, encoder, jax.tree.map(lambda x: x[0], batch), None)


@functools.partial(TunedJit, static_argnums=3)
def _keep_and_resume(pool: PromptPool, encoder: Encoder, packed: PackedTexts, depth: int) -> Array:
    return cached_features(pool, encoder, CachedBatch(*encoder.keep(packed, depth)), None)


def _entries(encoder: Encoder, depth: int, texts: Sequence[Tokens]) -> Iterator[tuple[int, Entry]]:
    results = over_local_devices(
        lambda copy, _, packed: _keep(copy, packed, depth), encoder, packed_batches(texts)
    )
    for rows, (queries, kept, _) in results:
        for slot, row in enumerate(rows):
            tokens = kept.tokens[slot, : len(texts[row].ids)]
            yield row, {"query": queries[slot], "mask": kept.mask[slot], "tokens": tokens}


def _width(texts: Sequence[Tokens]) -> int:
    # Padding costs only attention here, so a coarse ladder, with few shapes, is cheaper.
    longest = max(len(text.ids) for text in texts)
    return max(32, round_up(longest, 2 if longest <= 128 else 4))


def _texts_that_fit(
    memory: float, config: EncoderConfig, depth: int, prompt_length: int, width: int
) -> int:
    """Counts the texts whose activations, keys and values a backward pass can keep."""
    rows = (prompt_length + 1) * (6 * config.hidden + config.intermediate + config.heads * width)
    return max(1, int(memory / (4 * depth * (rows + 4 * width * config.hidden))))
