"""One post-norm transformer layer over packed tokens."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.ops import (
    LayerSeeds,
    Seed,
    dropout,
    from_grid,
    gelu,
    matmul,
    matmul_precision,
    recomputed,
    to_grid,
)
from metaprompter_jax.models.platforms import has_cudnn_attention
from metaprompter_jax.text.packing import PackedTexts

States = Float[Array, "tokens hidden"]
Bias = Float[Array, "#texts #heads width width"]
Projections = Float[Array, "tokens qkv"]
FusedAttention = Literal["cudnn", "xla"] | None
"""The implementation of `jax.nn.dot_product_attention` that a layer calls, if it calls one."""
ModuleT = TypeVar("ModuleT", bound=nnx.Module)

QKV = ("query", "key", "value")
"""The projections that a layer's `qkv` holds side by side. Stored weights name each one."""


class Blanks(nnx.Rngs):
    """For a network whose weights are about to be loaded: each starts as only a shape."""

    def params(self) -> None:
        return None


def _unless_blank(initialiser: Callable[..., Any]) -> Callable[..., Any]:
    """Makes an initialiser skip `Blanks`: even tracing it takes longer than reading the weights."""

    def initialise(key: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype) if key is None else initialiser(key, shape, dtype)

    return initialise


_NORMAL = _unless_blank(nnx.initializers.normal(0.02))
_ONES = _unless_blank(nnx.initializers.ones)
_ZEROS = _unless_blank(nnx.initializers.zeros)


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


class Dense(nnx.Linear):
    """Multiplies in its kernel's dtype, which is also that of its output."""

    def __init__(self, inputs: int, outputs: int, *, use_bias: bool, rngs: nnx.Rngs) -> None:
        super().__init__(
            inputs, outputs, use_bias=use_bias, kernel_init=_NORMAL, bias_init=_ZEROS, rngs=rngs
        )

    def __call__(self, inputs: Array, out_sharding: object = None) -> Array:
        kernel = self.kernel[...]
        product = matmul(inputs.astype(kernel.dtype), kernel)
        if self.bias is None:
            return product
        return (product + jnp.broadcast_to(self.bias[...], product.shape)).astype(kernel.dtype)


class Layer(nnx.Module):
    """Dense work is done on the packed tokens; only attention sees texts side by side.

    Activations have the dense layers' dtype. Norms, GELU and the softmax are computed in float32,
    and so is the residual stream, whose rounding would move a gradient most.
    """

    def __init__(self, config: EncoderConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        dense = functools.partial(Dense, use_bias=config.biased, rngs=rngs)
        self.qkv = dense(config.hidden, len(QKV) * config.hidden)
        self.output = dense(config.hidden, config.hidden)
        self.attention_norm = layer_norm(config, rngs)
        self.up = dense(config.hidden, config.intermediate)
        self.down = dense(config.intermediate, config.hidden)
        self.output_norm = layer_norm(config, rngs)
        self.fused_attention: FusedAttention = None

    @property
    def dtype(self) -> jnp.dtype:
        return self.qkv.kernel.dtype

    def __call__(
        self, x: States, packed: PackedTexts, seeds: LayerSeeds, bias: Bias | None = None
    ) -> States:
        return self._finish(x, self.attend(x, packed, seeds, bias), seeds)

    def attend(
        self, x: States, packed: PackedTexts, seeds: LayerSeeds, bias: Bias | None
    ) -> States:
        """Applies self-attention, softmax(q·k / √d + bias) v, within each text."""
        grid = to_grid(self._place(self.qkv(x), packed.positions), packed)
        q, k, v = self._split(grid)
        # The fused call has no dropout, and cuDNN's wants aligned widths.
        if self.fused_attention and seeds.weights is None and q.shape[1] % 8 == 0:
            lengths = jnp.maximum(packed.filled.sum(axis=1, dtype=jnp.int32), 1)
            mixed = jax.nn.dot_product_attention(
                q,
                k,
                v,
                bias=None if bias is None else bias.astype(self.dtype),
                query_seq_lengths=lengths,
                key_value_seq_lengths=lengths,
                implementation=self.fused_attention,
            )
        else:
            q, k, v = (part.swapaxes(1, 2) for part in (q, k, v))
            scores = self._scores("thqd,thkd->thqk", q, k)
            if bias is not None:
                scores += bias
            weights = self._weights(scores, packed.filled[:, None, None, :], seeds.weights)
            mixed = self._einsum("thqk,thkd->thqd", weights, v).swapaxes(1, 2)
        return from_grid(mixed, packed)

    def at_mask(
        self, x: States, packed: PackedTexts, seeds: LayerSeeds, bias: Bias | None = None
    ) -> Float[Array, "texts hidden"]:
        """Returns the layer's output at each text's mask, with no dense work on any other token.

        With one query a text, no key or value need be formed: q·(xW) = (Wq)·x, and
        sum_i a_i (x_i W) = (sum_i a_i x_i) W. The key's bias cancels in the softmax.
        """
        assert self.qkv.bias is not None
        _, key_kernel, value_kernel = self._split(self.qkv.kernel[...])
        *_, value_bias = self._split(self.qkv.bias[...])
        grid = to_grid(x, packed)
        masks = grid[jnp.arange(len(grid)), packed.mask_columns]
        (q, *_), grid = self._split(self.qkv(masks)), grid.astype(self.dtype)
        probes = self._einsum("thd,ehd->the", q, key_kernel)
        scores = self._scores("the,tke->thk", probes, grid)
        if bias is not None:
            columns = packed.mask_columns[:, None, None, None]
            scores += jnp.take_along_axis(bias, columns, axis=2)[:, :, 0]
        weights = self._weights(scores, packed.filled[:, None, :], seeds.weights)
        averages = self._einsum("thk,tke->the", weights, grid)
        mixed = self._einsum("the,ehd->thd", averages, value_kernel)
        # After dropout the weights no longer sum to one.
        mixed += weights.sum(axis=-1, keepdims=True) * value_bias[None]
        return self._finish(masks, mixed.reshape(masks.shape), seeds)

    def keys_and_values(self, x: States, packed: PackedTexts) -> Float[Array, "tokens 2 hidden"]:
        """Returns what `beside` needs of each token."""
        return self.qkv(x).reshape(len(x), len(QKV), -1)[:, 1:]

    def beside(
        self,
        x: Float[Array, "rows hidden"],
        kept: Float[Array, "width 2 hidden"],
        visible: Bool[Array, " width"],
        seeds: LayerSeeds,
        outputs: int,
    ) -> Float[Array, "outputs hidden"]:
        """Runs the first `outputs` rows of `x`, which attend to `x` and to kept keys and values."""
        attended = self._attend_beside(x, kept, visible, seeds, outputs)
        return self._finish(x[:outputs], attended, seeds)

    def _attend_beside(
        self,
        x: Float[Array, "rows hidden"],
        kept: Float[Array, "width 2 hidden"],
        visible: Bool[Array, " width"],
        seeds: LayerSeeds,
        outputs: int,
    ) -> Float[Array, "outputs hidden"]:
        q, k, v = self._split(self.qkv(x))
        # The two parts are never joined, since that would copy the kept one on every pass.
        kept_k, kept_v = (self._heads(kept[:, part].astype(self.dtype)) for part in range(2))
        scores = [self._scores("qhd,khd->hqk", q[:outputs], keys) for keys in (k, kept_k)]
        filled = jnp.append(jnp.ones(len(x), bool), visible)[None, None]
        joined = self._weights(jnp.concatenate(scores, axis=-1), filled, seeds.weights)
        weights, kept_weights = jnp.split(joined, [len(x)], axis=-1)
        mix = functools.partial(self._einsum, "hqk,khd->qhd")
        return (mix(weights, v) + mix(kept_weights, kept_v)).reshape(outputs, -1)

    def _place(self, qkv: Projections, positions: Int[Any, " tokens"]) -> Projections:
        """Marks the queries and keys with their positions, in a family whose embeddings do not."""
        return qkv

    def _einsum(self, subscripts: str, a: Array, b: Array, dtype: jnp.dtype | None = None) -> Array:
        precision = matmul_precision(self.qkv.kernel[...])
        return jnp.einsum(subscripts, a, b, precision=precision, preferred_element_type=dtype)

    def _scores(self, subscripts: str, q: Array, k: Array) -> Array:
        """Computes q·k / √d in float32: scores share a large offset, and rounding would show."""
        product = self._einsum(subscripts, q, k, jnp.promote_types(q.dtype, jnp.float32))
        return product / math.sqrt(self.config.hidden // self.config.heads)

    def _heads(self, x: Float[Array, "... hidden"]) -> Float[Array, "... heads size"]:
        return x.reshape(*x.shape[:-1], self.config.heads, -1)

    def _split(self, qkv: Float[Array, "... qkv"]) -> list[Float[Array, "... heads size"]]:
        return [self._heads(part) for part in jnp.split(qkv, len(QKV), axis=-1)]

    def _weights(
        self, scores: Float[Array, "... width"], filled: Bool[Array, "..."], seed: Seed
    ) -> Float[Array, "... width"]:
        """Turns scores into attention weights: a softmax over the filled columns, then dropout."""

        @recomputed
        def weigh(scores: Array) -> Array:
            weights = jax.nn.softmax(jnp.where(filled, scores, jnp.finfo(scores.dtype).min))
            return dropout(weights, self.config.attention_dropout, seed).astype(self.dtype)

        return weigh(scores)

    def _finish(self, x: States, attended: States, seeds: LayerSeeds) -> States:
        """Applies the output projection and the MLP, each with its residual and its norm."""
        rate = self.config.hidden_dropout
        change = dropout(self.output(attended), rate, seeds.attended)
        attended = recomputed(self.attention_norm)(x + change)
        change = dropout(self.down(gelu(self.up(attended))), rate, seeds.output)
        return recomputed(self.output_norm)(attended + change)


def in_bfloat16(network: ModuleT, fuses_attention: bool) -> ModuleT:
    """Copies a network with its layers' kernels rounded. Embeddings, norms and heads stay.

    So do biases: rounded, they shift every token alike, and double the error of a gradient.
    Fused attention is faster, but has no second derivative.
    """
    rounded = nnx.clone(network)
    for _, layer in nnx.iter_graph(rounded):
        if isinstance(layer, Layer):
            for dense in (layer.qkv, layer.output, layer.up, layer.down):
                dense.kernel.set_value(dense.kernel[...].astype(jnp.bfloat16))
            if fuses_attention:
                size = layer.config.hidden // layer.config.heads
                suits_cudnn = size % 8 == 0 and size <= 128 and has_cudnn_attention()
                layer.fused_attention = "cudnn" if suits_cudnn else "xla"
    return rounded
