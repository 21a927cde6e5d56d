"""One post-norm transformer layer over packed tokens."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.ops import LayerSeeds, Seed, dropout, gelu, move_rows, recomputed
from metaprompter_jax.text.packing import PackedTexts

States = Float[Array, "tokens hidden"]
Bias = Float[Array, "#texts #heads width width"]


class Blanks(nnx.Rngs):
    """For a network whose weights are about to be loaded: each starts as only a shape."""

    def params(self) -> None:
        return None


def _unless_blank(initialiser: Callable[..., Any]) -> Callable[..., Any]:
    """Even tracing a model's initialisers takes longer than reading its weights."""

    def initialise(key: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype) if key is None else initialiser(key, shape, dtype)

    return initialise


_NORMAL = _unless_blank(nnx.initializers.normal(0.02))
_ONES, _ZEROS = _unless_blank(nnx.initializers.ones), _unless_blank(nnx.initializers.zeros)


def embedding(rows: int, size: int, rngs: nnx.Rngs) -> nnx.Embed:
    return nnx.Embed(rows, size, embedding_init=_NORMAL, rngs=rngs)


def layer_norm(config: EncoderConfig, rngs: nnx.Rngs) -> nnx.LayerNorm:
    # The fast variance, E[x²] - E[x]², loses digits to RoBERTa's few very large dimensions.
    return nnx.LayerNorm(
        config.hidden,
        epsilon=config.epsilon,
        use_bias=config.biased,
        use_fast_variance=False,
        scale_init=_ONES,
        bias_init=_ZEROS,
        rngs=rngs,
    )


def precision(kernel: Array) -> jax.lax.Precision | None:
    """Unless told otherwise, a TPU multiplies float32 as bfloat16, and a GPU as TF32."""
    return None if kernel.dtype == jnp.bfloat16 else jax.lax.Precision.HIGHEST


class Dense(nnx.Linear):
    """Multiplies in its kernel's precision. All that follows is in the input's again."""

    def __init__(self, inputs: int, outputs: int, *, use_bias: bool, rngs: nnx.Rngs) -> None:
        super().__init__(
            inputs, outputs, use_bias=use_bias, kernel_init=_NORMAL, bias_init=_ZEROS, rngs=rngs
        )

    def __call__(self, inputs: Array, out_sharding: object = None) -> Array:
        kernel = self.kernel[...]
        product = jnp.matmul(inputs.astype(kernel.dtype), kernel, precision=precision(kernel))
        product = product.astype(inputs.dtype)
        if self.bias is None:
            return product
        return product + jnp.broadcast_to(self.bias[...], product.shape)


class Layer(nnx.Module):
    """Dense work is done on the packed tokens; only attention sees texts side by side."""

    def __init__(self, config: EncoderConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        dense = functools.partial(Dense, use_bias=config.biased, rngs=rngs)
        self.query = dense(config.hidden, config.hidden)
        self.key = dense(config.hidden, config.hidden)
        self.value = dense(config.hidden, config.hidden)
        self.output = dense(config.hidden, config.hidden)
        self.attention_norm = layer_norm(config, rngs)
        self.up = dense(config.hidden, config.intermediate)
        self.down = dense(config.intermediate, config.hidden)
        self.output_norm = layer_norm(config, rngs)

    def __call__(
        self, x: States, packed: PackedTexts, seeds: LayerSeeds, bias: Bias | None = None
    ) -> States:
        return self._finish(x, self.attend(x, packed, seeds, bias), seeds)

    def attend(
        self, x: States, packed: PackedTexts, seeds: LayerSeeds, bias: Bias | None
    ) -> States:
        """Self-attention within each text, before the output projection."""
        q, k = (self._place(project(x), packed.positions) for project in (self.query, self.key))
        q, k, v = (
            self._heads(to_grid(part, packed)).swapaxes(1, 2) for part in (q, k, self.value(x))
        )
        filled = packed.filled[:, None, None, :]
        if self.query.kernel.dtype == jnp.bfloat16 and seeds.weights is None:
            # It multiplies in half precision and takes the softmax in float32, but has no dropout.
            q, k, v = (part.swapaxes(1, 2).astype(jnp.bfloat16) for part in (q, k, v))
            mixed = jax.nn.dot_product_attention(q, k, v, bias=bias, mask=filled).astype(x.dtype)
        else:
            scores = self._einsum("thqd,thkd->thqk", q, k) / math.sqrt(q.shape[-1])
            if bias is not None:
                scores += bias
            weights = self._weights(scores, filled, seeds.weights)
            mixed = self._einsum("thqk,thkd->thqd", weights, v).swapaxes(1, 2)
        return move_rows(mixed.reshape(-1, self.config.hidden), packed.cells, packed.grid.ravel())

    def at_mask(
        self, x: States, packed: PackedTexts, seeds: LayerSeeds, bias: Bias | None = None
    ) -> Float[Array, "texts hidden"]:
        """The layer's output at each text's mask, with no dense work on any other token.

        With one query a text, no key or value need be formed: q·(xW) = (Wq)·x, and
        sum_i a_i (x_i W) = (sum_i a_i x_i) W. The key's bias cancels in the softmax.
        """
        grid = to_grid(x, packed)
        masks = grid[jnp.arange(len(grid)), packed.mask_columns]
        q = self._heads(self.query(masks))
        probes = self._einsum("thd,ehd->the", q, self._heads(self.key.kernel[...]))
        scores = self._einsum("the,tke->thk", probes, grid) / math.sqrt(q.shape[-1])
        if bias is not None:
            columns = packed.mask_columns[:, None, None, None]
            scores += jnp.take_along_axis(bias, columns, axis=2)[:, :, 0]
        weights = self._weights(scores, packed.filled[:, None, :], seeds.weights)
        averages = self._einsum("thk,tke->the", weights, grid)
        mixed = self._einsum("the,ehd->thd", averages, self._heads(self.value.kernel[...]))
        assert self.value.bias is not None
        # After dropout the weights no longer sum to one.
        mixed += self._einsum("thk,hd->thd", weights, self._heads(self.value.bias[...]))
        return self._finish(masks, mixed.reshape(masks.shape), seeds)

    def keys_and_values(self, x: States, packed: PackedTexts) -> Float[Array, "tokens 2 hidden"]:
        """What `beside` needs of each token."""
        return jnp.stack([self.key(x), self.value(x)], axis=1)

    def beside(
        self,
        x: Float[Array, "rows hidden"],
        kept: Float[Array, "width 2 hidden"],
        visible: Bool[Array, " width"],
        seeds: LayerSeeds,
        outputs: int,
    ) -> Float[Array, "outputs hidden"]:
        """The output for the first rows of `x`, which attend to `x` and to kept keys and values."""
        return self._finish(
            x[:outputs], self._attend_beside(x, kept, visible, seeds, outputs), seeds
        )

    def _attend_beside(
        self,
        x: Float[Array, "rows hidden"],
        kept: Float[Array, "width 2 hidden"],
        visible: Bool[Array, " width"],
        seeds: LayerSeeds,
        outputs: int,
    ) -> Float[Array, "outputs hidden"]:
        q = self._heads(self.query(x[:outputs]))
        # The two parts are never joined, since that would copy the kept one on every pass.
        keys = [self._heads(part) for part in (kept[:, 0].astype(x.dtype), self.key(x))]
        values = [self._heads(part) for part in (kept[:, 1].astype(x.dtype), self.value(x))]
        scores = jnp.concatenate([self._einsum("qhd,khd->hqk", q, k) for k in keys], axis=-1)
        filled = jnp.append(visible, jnp.ones(len(x), bool))[None, None]
        weights = self._weights(scores / math.sqrt(q.shape[-1]), filled, seeds.weights)
        old, new = (
            self._einsum("hqk,khd->qhd", part, v)
            for part, v in zip(jnp.split(weights, [len(kept)], axis=-1), values, strict=True)
        )
        return (old + new).reshape(outputs, -1)

    def _place(self, x: States, positions: Int[Any, " tokens"]) -> States:
        """Marks queries or keys with their positions, in a family whose embeddings do not."""
        return x

    def _einsum(self, subscripts: str, left: Array, right: Array) -> Array:
        return jnp.einsum(subscripts, left, right, precision=precision(self.query.kernel[...]))

    def _heads(self, x: Float[Array, "... hidden"]) -> Float[Array, "... heads size"]:
        return x.reshape(*x.shape[:-1], self.config.heads, -1)

    def _weights(
        self, scores: Float[Array, "... width"], filled: Bool[Array, "..."], seed: Seed
    ) -> Float[Array, "... width"]:
        @recomputed
        def weigh(scores: Array) -> Array:
            weights = jax.nn.softmax(jnp.where(filled, scores, jnp.finfo(scores.dtype).min))
            return dropout(weights, self.config.attention_dropout, seed)

        return weigh(scores)

    def _finish(
        self,
        x: Float[Array, "rows hidden"],
        attended: Float[Array, "rows hidden"],
        seeds: LayerSeeds,
    ) -> Float[Array, "rows hidden"]:
        rate = self.config.hidden_dropout
        x = recomputed(self.attention_norm)(
            x + dropout(self.output(attended), rate, seeds.attended)
        )
        return recomputed(self.output_norm)(
            x + dropout(self.down(gelu(self.up(x))), rate, seeds.output)
        )


def to_grid(x: States, packed: PackedTexts) -> Float[Array, "texts width hidden"]:
    return move_rows(x, packed.grid.ravel(), packed.cells).reshape(*packed.grid.shape, -1)
