"""The entailment models as ONNX graphs."""

import math

import numpy as np

from metaprompter_jax.export.graph import Graph, Value
from metaprompter_jax.export.networks import Sizes, Stack, as_array, usual_sizes
from metaprompter_jax.models.encoder import Transformer
from metaprompter_jax.models.entailment_model import EntailmentModel
from metaprompter_jax.models.families.deberta import Deberta, relative_buckets
from metaprompter_jax.models.layer import QKV, Layer


def verdict_graph(model: EntailmentModel, with_states: bool, int8: bool) -> Graph:
    """Builds the graph from `ids` to the logits of `VERDICTS`, and the state below if wanted."""
    graph, network, is_deberta = Graph(), model.network, isinstance(model.network, Deberta)
    kind = _DebertaStack if is_deberta else Stack
    stack = kind(graph, network, usual_sizes(network, model.tokenizer, kind) if int8 else None)
    below = stack.states(network.config.layers - 1)[-1]
    first = stack.layer(network.layers[-1], below, stack.starts())
    pooled, bias = graph("MatMul", first, as_array(network.pooler.kernel)), network.pooler.bias
    if is_deberta:
        pooled = graph("BiasGelu", pooled, as_array(bias))
    else:
        pooled = graph("Tanh", graph("Add", pooled, as_array(bias)))
    columns = list(model.verdict_columns)
    logits = graph("MatMul", pooled, as_array(network.verdicts.kernel)[:, columns])
    parts = [
        graph("Add", logits, as_array(network.verdicts.bias)[columns]),
        *[pooled] * with_states,
    ]
    size = len(columns) + with_states * network.config.hidden
    graph.output("vectors", graph("Concat", *parts, axis=1), np.float32, ["texts", size])
    return graph


class _DebertaStack(Stack):
    """Gives attention its two terms of distance, as `DebertaLayer` has them, in a bias."""

    def __init__(self, graph: Graph, network: Transformer, sizes: Sizes | None) -> None:
        assert isinstance(network, Deberta)
        super().__init__(graph, network, sizes)
        self._distances = np.asarray(network.distance_norm(network.distances.embedding[...]))
        # A negative index counts from the end.
        longest = self.config.max_tokens
        behind = np.concatenate([np.arange(longest), np.arange(-longest, 0)])
        offsets = graph("Range", graph("Neg", self.width), self.width, 1)
        self._buckets = graph("Gather", relative_buckets(behind, self.config.positions), offsets)
        # Where each query and key meet in a flattened (width, offsets) table of either.
        queries, keys = (graph("Unsqueeze", self.columns, [axis]) for axis in (1, 0))
        offset = graph("Add", graph("Sub", queries, keys), self.width)
        stride = graph("Mul", self.width, 2)
        self._cells = [graph("Add", graph("Mul", x, stride), offset) for x in (queries, keys)]

    def placed(self, words: Value) -> Value:
        return words

    def attention(self, layer: Layer, q: Value, k: Value, v: Value) -> Value:
        graph, heads = self.graph, self.config.heads
        scale = 1 / math.sqrt(3 * self.config.hidden // heads)
        projected = self._distances @ as_array(layer.qkv.kernel) + as_array(layer.qkv.bias)
        by_queries, by_keys, _ = np.split(scale * projected.T, len(QKV))
        # Here the key's bias does not cancel.
        whole_k = graph("Add", k, np.split(as_array(layer.qkv.bias), len(QKV))[1])
        terms = []
        for x, table, cells in zip((q, whole_k), (by_keys, by_queries), self._cells, strict=True):
            rows = graph("Gather", table.reshape(heads, -1, table.shape[1]), self._buckets, axis=2)
            by_head = graph("Transpose", graph("Reshape", x, [0, 0, heads, -1]), perm=[0, 2, 1, 3])
            products = graph("Reshape", graph("MatMul", by_head, rows), [0, 0, -1])
            terms.append(graph("Gather", products, cells, axis=2))
        inputs = (q, k, v, "", "", graph("Add", *terms))
        return graph("MultiHeadAttention", *inputs, num_heads=heads, scale=scale)
