"""The encoders as ONNX graphs, from their weights in memory.

A graph takes texts of one length, so it has no padding and no attention mask.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx
from jaxtyping import Float, Int

from metaprompter_jax.errors import InputError
from metaprompter_jax.export.graph import Graph, Value
from metaprompter_jax.export.int8 import Kernel, int8_products, smoothed
from metaprompter_jax.models.cross_encoder import CrossEncoder
from metaprompter_jax.models.encoder import Encoder, Transformer
from metaprompter_jax.models.families import FAMILIES
from metaprompter_jax.models.families.bert import MpNet, distance_buckets
from metaprompter_jax.models.families.deberta import Deberta
from metaprompter_jax.models.layer import QKV, Layer
from metaprompter_jax.models.sentence_model import SentenceEncoder
from metaprompter_jax.runtime.graphs import open_graph
from metaprompter_jax.runtime.tokenizer import Tokenizer

_ACTIVATIONS = {"Identity": "Identity", "Tanh": "Tanh", "ReLU": "Relu", "Sigmoid": "Sigmoid"}
# A model's outlier dimensions are the same for any text, so these few find them.
_SAMPLES = (
    "where is my order",
    "Please cancel the 7:30 alarm, and remind me on Friday!",
    "I didn't like it at all. The plot was slow, and the ending made no sense.",
    "Shares rose 4% after the company reported higher profits in Europe and Asia.",
    "can you tell me how to reset my password? thanks :)",
    "The team won its third match of the season in front of a home crowd.",
)

Sizes = Float[np.ndarray, "norms hidden"]
"""The root mean square of each dimension, after each norm that a matrix product reads."""


def sentence_graph(
    network: SentenceEncoder, tokenizer: Tokenizer, middle: bool, int8: bool
) -> Graph:
    """Builds the graph from `ids` to the unit embedding, and the middle layers if wanted."""
    graph = Graph()
    sizes = usual_sizes(network.transformer, tokenizer, Stack) if int8 else None
    stack = Stack(graph, network.transformer, sizes)
    states = stack.states(network.config.layers)
    grid = stack.grid(states[-1])
    if network.unpooled:
        grid = graph("Slice", grid, [network.unpooled], [network.config.max_tokens], [1])
    x = graph("Concat", *(_pooled(graph, grid, name) for name in network.pooling), axis=1)
    for dense in network.projections:
        x = graph.unit_rows(x, 1e-12) if dense.normalizes else x
        x, bias = graph("MatMul", x, as_array(dense.kernel)), as_array(dense.bias)
        if dense.activation == "GELU":
            x = graph("BiasGelu", x, bias)
        else:
            x = graph(_ACTIVATIONS[dense.activation], graph("Add", x, bias))
    parts = [graph.unit_rows(x, 1e-6), *([stack.middle(states)] if middle else [])]
    size = network.size + middle * network.config.hidden
    graph.output("vectors", graph("Concat", *parts, axis=1), np.float32, ["texts", size])
    return graph


def mask_graph(
    encoder: Encoder, tokenizer: Tokenizer, depth: int, middle: bool, int8: bool
) -> Graph:
    """Builds the graph from `ids` and `mask_at` to the top layers' mean, head and middle."""
    graph, config = Graph(), encoder.config
    stack = Stack(graph, encoder, usual_sizes(encoder, tokenizer, Stack) if int8 else None)
    masks = graph("Add", stack.starts(), graph.input("mask_at", np.int64, ["texts"]))
    states = stack.states(config.layers - 1)
    last = stack.layer(encoder.layers[-1], states[-1], masks)
    below = [graph("Gather", x, masks) for x in states[len(states) + 1 - depth :]]
    head = graph("MatMul", last, as_array(encoder.head_dense.kernel))
    head = stack.norm(graph("BiasGelu", head, as_array(encoder.head_dense.bias)), encoder.head_norm)
    parts = [graph("Mean", *below, last), head, *([stack.middle(states)] if middle else [])]
    shape: list[int | str] = ["texts", len(parts) * config.hidden]
    graph.output("vectors", graph("Concat", *parts, axis=1), np.float32, shape)
    return graph


def lookup_graph(
    vectors: Float[np.ndarray, "vocabulary size"],
    grams: Int[np.ndarray, " grams"],
    scores: Float[np.ndarray, "grams classes"],
    int8: bool,
) -> Graph:
    """Builds a tiny student's graph, from `ids` to their mean vector and their grams' scores."""
    graph = Graph()
    ids = graph.input("ids", np.int64, ["texts", "width"])
    total = graph("ReduceSum", graph.look_up(vectors, ids, int8), [1], keepdims=0)
    mean = graph.unit_rows(total, 1e-9)
    before = graph("Pad", graph("Add", graph("Slice", ids, [0], [-1], [1]), 1), [0, 1, 0, 0])
    pairs = graph("Add", graph("Mul", before, np.int64(2**32)), ids)
    rows = graph(
        "LabelEncoder",
        graph("Concat", ids, pairs, axis=1),
        keys_int64s=grams.tolist(),
        values_int64s=list(range(len(grams))),
        default_int64=len(grams),
    )
    # A gram that it does not know gets a last row, of zeros.
    gram_scores = graph.look_up(np.pad(scores, ((0, 1), (0, 0))), rows, int8)
    root = graph("Sqrt", graph.cast(graph("Shape", ids, start=1), np.float32))
    sums = graph("Div", graph("ReduceSum", gram_scores, [1], keepdims=0), root)
    size = vectors.shape[1] + scores.shape[1]
    graph.output("vectors", graph("Concat", mean, sums, axis=1), np.float32, ["texts", size])
    return graph


def usual_sizes(network: Transformer, tokenizer: Tokenizer, kind: "type[Stack]") -> Sizes:
    """Measures the usual size of each dimension, by running the float32 graph on the samples."""
    graph = Graph()
    stack = kind(graph, network, sizes=None)
    stack.states(network.config.layers)
    squares = (graph("ReduceSumSquare", x, [0]) for x in stack.normed)
    graph.output("squares", graph("Concat", *squares, axis=0), np.float32, ["norms", "hidden"])
    texts = [tokenizer.plain(text, tokenizer.max_tokens).ids.astype(np.int64) for text in _SAMPLES]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        graph.save(path := Path(folder) / "sizes.onnx")
        session = open_graph(path, threads=1)
        total = np.sum([session.run(None, {"ids": ids[None]})[0] for ids in texts], axis=0)
    return np.sqrt(total / sum(map(len, texts)))


class Stack:
    """Adds a transformer's layers to a graph, in int8 if there are `sizes`.

    Their states are of (tokens, hidden), text after text.
    """

    def __init__(self, graph: Graph, network: Transformer, sizes: Sizes | None) -> None:
        if (kind := type(network)) not in (Transformer, Encoder, MpNet, CrossEncoder, Deberta):
            families = FAMILIES.values()
            titles = (known.title for known in families if kind in (known.language, known.sentence))
            raise InputError(
                f"{next(titles, kind.__name__)} cannot be exported. BERT, RoBERTa, XLM-RoBERTa, "
                "DistilBERT and MPNet can."
            )
        self.graph, self.network, self.config = graph, network, network.config
        self.sizes, self.int8, self.normed = sizes, sizes is not None, list[Value]()
        self.ids = graph.input("ids", np.int64, ["texts", "width"])
        shape = graph("Shape", self.ids)
        self.width = graph("Gather", shape, 1)
        self._grid_shape = graph("Concat", shape, [self.config.hidden], axis=0)
        self.columns = graph("Range", 0, self.width, 1)
        self._bias = self._distance_bias(network) if isinstance(network, MpNet) else ""

    def states(self, layers: int) -> list[Value]:
        """Adds the embeddings and the first `layers` layers, and returns the state after each."""
        graph, network = self.graph, self.network
        x = self.placed(graph.look_up(as_array(network.words.embedding), self.ids, self.int8))
        states = [self.norm(graph("Flatten", x, axis=2), network.embedding_norm)]
        for index in range(layers):
            states.append(self.layer(network.layers[index], states[-1]))
        return states

    def placed(self, words: Value) -> Value:
        """Adds the positions' embeddings to the words'."""
        positions = as_array(self.network.positions.embedding)[self.config.first_position :]
        if self.config.token_types:
            positions = positions + as_array(self.network.token_types.embedding)[:1]
        return self.graph("Add", words, self.graph("Gather", positions, self.columns))

    def attention(self, layer: Layer, q: Value, k: Value, v: Value) -> Value:
        """Adds self-attention, on grids."""
        # The two inputs that are left out are the fused biases and the padding mask.
        inputs = (q, k, v, "", "", self._bias)
        return self.graph("MultiHeadAttention", *inputs, num_heads=self.config.heads)

    def starts(self) -> Value:
        """Gives the row of each text's first token."""
        return self.graph("Range", 0, self.graph("Size", self.ids), self.width)

    def layer(self, layer: Layer, x: Value, rows: Value | None = None) -> Value:
        """Adds one layer. With `rows`, only those tokens go on after attention."""
        graph, output = self.graph, as_array(layer.output.kernel)
        kernels = np.split(as_array(layer.qkv.kernel), len(QKV), axis=1)
        query_bias, _, value_bias = np.split(as_array(layer.qkv.bias), len(QKV))
        q, k, v = self._products_of_normed(x, kernels)
        # The key's bias cancels in the softmax, and the value's passes through it unchanged.
        q = graph("Add", q, query_bias)
        bias = as_array(layer.output.bias) + value_bias @ output
        mixed = graph("Flatten", self.attention(layer, *map(self.grid, (q, k, v))), axis=2)
        if rows:
            x, mixed = graph("Gather", x, rows), graph("Gather", mixed, rows)
        [attended] = self._products(mixed, [output])
        x = self._add_and_norm(attended, x, bias, layer.attention_norm)
        [up] = self._products_of_normed(x, [as_array(layer.up.kernel)])
        # The tanh form is quicker, and its error is far below int8's.
        up = graph("FastGelu" if self.int8 else "BiasGelu", up, as_array(layer.up.bias))
        [down] = self._products(up, [as_array(layer.down.kernel)], gelu=True)
        return self._add_and_norm(down, x, as_array(layer.down.bias), layer.output_norm)

    def middle(self, states: Sequence[Value]) -> Value:
        """Averages the middle third of the layers, over them and over each text's tokens."""
        third = self.config.layers / 3
        layers = states[int(third) : int(2 * third) + 1]
        return self.graph("Mean", *(_pooled(self.graph, self.grid(x), "mean") for x in layers))

    def grid(self, x: Value) -> Value:
        """Reshapes a state to (texts, width, hidden)."""
        return self.graph("Reshape", x, self._grid_shape)

    def norm(self, x: Value, norm: nnx.LayerNorm) -> Value:
        scale, shift = as_array(norm.scale), as_array(norm.bias)
        return self.graph("LayerNormalization", x, scale, shift, epsilon=self.config.epsilon)

    def _products_of_normed(self, x: Value, kernels: list[Kernel]) -> list[Value]:
        """Multiplies a norm's result by each kernel. For int8, its outliers are smoothed first."""
        self.normed.append(x)
        if self.sizes is not None:
            x, kernels = smoothed(self.graph, x, kernels, self.sizes[len(self.normed) - 1])
        return self._products(x, kernels)

    def _products(self, x: Value, kernels: list[Kernel], gelu: bool = False) -> list[Value]:
        if self.int8:
            return int8_products(self.graph, x, kernels, gelu)
        return [self.graph("MatMul", x, kernel) for kernel in kernels]

    def _add_and_norm(self, x: Value, skip: Value, bias: np.ndarray, norm: nnx.LayerNorm) -> Value:
        """Adds norm(x + skip + bias). On a CPU, `SkipLayerNormalization` takes 5 times as long."""
        return self.norm(self.graph("Add", self.graph("Add", x, bias), skip), norm)

    def _distance_bias(self, network: MpNet) -> Value:
        graph, buckets = self.graph, distance_buckets(self.config.max_tokens)
        # By how far ahead the key is. A negative index counts from the end.
        by_distance = np.concatenate([buckets[0], buckets[-1, :-1]])
        table = as_array(network.distances.embedding)[by_distance].T[None]
        ahead = graph("Sub", self.columns, graph("Unsqueeze", self.columns, [1]))
        return graph("Gather", table, ahead, axis=2)


def _pooled(graph: Graph, grid: Value, pooling: str) -> Value:
    if pooling == "cls":
        return graph("Gather", grid, 0, axis=1)
    x = graph("ReduceMax" if pooling == "max" else "ReduceMean", grid, [1], keepdims=0)
    if pooling == "mean_sqrt_len_tokens":
        count = graph.cast(graph("Shape", grid, start=1, end=2), np.float32)
        return graph("Mul", x, graph("Sqrt", count))
    return x


def as_array(parameter: Any) -> np.ndarray:
    return np.asarray(parameter[...], np.float32)
