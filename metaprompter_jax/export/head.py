"""The ensemble, its novelty, the scope and the other label, as one ONNX graph."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool

from metaprompter_jax.auto.classifier import FittedAuto
from metaprompter_jax.auto.ensemble import Novelty
from metaprompter_jax.auto.scope import Scope
from metaprompter_jax.export.graph import Graph, Value


def weighted_inputs(fitted: FittedAuto) -> dict[str, Bool[np.ndarray, " _inputs"]]:
    """For each source that is in use, which of its inputs have any effect."""
    weights, novelty = fitted.ensemble.weights, fitted.ensemble.novelty
    found = {
        name: np.asarray(weights[name].any(axis=1)) for name in fitted.sources if name in weights
    }
    if novelty:
        found[next(iter(found))] |= novelty.means.any(axis=1)
    for name, probe in fitted.scope.probes if fitted.scope else ():
        found[name][probe.start : probe.start + len(probe.matrix)] = True
    return found


def head_graph(fitted: FittedAuto, columns: Mapping[str, np.ndarray]) -> Graph:
    """From each source's inputs to `probabilities` and `in_scope`, in float64.

    `columns` says which of a source's inputs its reader gives.
    """
    graph, ensemble, other = Graph(), fitted.ensemble, fitted.rule.other
    inputs = {x: graph.input(x, np.float64, ["texts", len(own)]) for x, own in columns.items()}

    def times(name: str, matrix: np.ndarray, start: int = 0) -> Value:
        whole = np.zeros((len(ensemble.weights[name]), matrix.shape[1]))
        whole[start : start + len(matrix)] = matrix
        return graph("MatMul", inputs[name], whole[columns[name]])

    scores = graph("Sum", *(times(name, ensemble.weights[name]) for name in inputs))
    scores, real = graph("Add", scores, ensemble.bias.astype(float)), len(ensemble.bias)
    found = graph("Sigmoid" if ensemble.are_tags else "Softmax", scores)
    if ensemble.novelty and not ensemble.are_tags:
        cosines = times(next(iter(inputs)), ensemble.novelty.means)
        found = _flattened(graph, found, cosines, ensemble.novelty)
    if fitted.scope:
        products = [times(name, own.matrix, own.start) for name, own in fitted.scope.probes]
        in_scope = _in_scope(graph, fitted.scope, products)
        graph.output("in_scope", graph("Squeeze", in_scope, [1]), np.float64, ["texts"])
        if other is not None:
            found = found if fitted.rule.has_tags else graph("Mul", found, in_scope)
            found = graph("Concat", found, graph("Sub", 1.0, in_scope), axis=1)
            found = graph("Gather", found, np.insert(np.arange(real), other, real), axis=1)
    graph.output("probabilities", found, np.float64, ["texts", len(fitted.classes)])
    return graph


def _flattened(graph: Graph, sure: Value, cosines: Value, novelty: Novelty) -> Value:
    below = graph("Sub", novelty.edge.item(), graph("ReduceMax", cosines, [1]))
    share = graph("Mul", graph("Sigmoid", graph("Div", below, novelty.softness.item())), 0.99)
    towards_even = graph("Sub", 1 / novelty.means.shape[1], sure)
    return graph("Add", sure, graph("Mul", share, towards_even))


def _in_scope(graph: Graph, scope: Scope, products: list[Value]) -> Value:
    terms = []
    for (_, probe), product in zip(scope.probes, products, strict=True):
        nearest = graph("ReduceMax", graph("Add", product, probe.bias.astype(float)), [1])
        terms.append(graph("Mul", nearest, float(probe.weight)))
    return graph("Sigmoid", graph("Add", graph("Sum", *terms), float(scope.bias)))
