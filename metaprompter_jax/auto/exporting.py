"""Exports `auto`: each source's part, and the ensemble, its novelty and scope as one graph."""

import collections
import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from metaprompter_jax.auto.classifier import FittedAuto
from metaprompter_jax.auto.ensemble import MOST_FLATTENING, Novelty
from metaprompter_jax.auto.repeats import wording
from metaprompter_jax.auto.scope import Scope
from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.export import agreement
from metaprompter_jax.export.folder import write_export
from metaprompter_jax.export.graph import Graph, Value
from metaprompter_jax.export.parts import ExportPart
from metaprompter_jax.storage.folders import Fields
from metaprompter_jax.text.labels import words_for


def export_auto(
    fitted: FittedAuto,
    place: Path,
    *,
    classifier: agreement.Answerer,
    int8: bool,
    settings: Fields,
) -> Fields:
    """Writes an export that agrees with `classifier`, whose fit this is, and gives how closely.

    `settings` are the manifest's entries that the classifier holds, and its fit does not.
    """
    _check_private(fitted)

    def write_models(folder: Path) -> Fields:
        parts = {
            name: _part(fitted, name, is_read, int8)
            for name, is_read in _inputs_in_use(fitted).items()
        }
        _head_graph(fitted, parts).save(folder / "head.onnx")
        return {
            "labels": fitted.classes,
            "takes_pairs": fitted.takes_pairs,
            **settings,
            "rule": fitted.rule.stored(),
            "sources": {name: part.write(folder, name) for name, part in parts.items()},
        }

    names = [" ".join(words) for words in words_for(fitted.classes, None)]
    check = functools.partial(
        agreement.check_export,
        classifier=classifier,
        rule=fitted.rule,
        examples=fitted.examples.texts or names,
        has_scope=fitted.scope is not None,
        int8=int8,
        is_rounded=int8 or any(ref.dtype != "float32" for ref in fitted.models.values()),
    )
    return write_export(place, write_models, check)


def _check_private(fitted: FittedAuto) -> None:
    """Refuses a fit from which one text's embedding could be read back."""
    if fitted.holds_single_texts:
        raise InputError(
            "This student is from an earlier release, and its export would give away the texts "
            "that it learned from. Distill its teacher again, and export the new student."
        )
    wordings = collections.defaultdict(set)
    for text, tags in zip(fitted.examples.texts, fitted.examples.tags, strict=True):
        for label in tags:
            wordings[label].add(wording(text))
    # The other label has no mean.
    if lone := [x for x in fitted.classes if len(wordings[x]) == 1 and x != fitted.other]:
        raise InputError(
            f"An export would give away the only example of {listed(lone)}, since a class's mean "
            "is then that text's embedding. Add a second example, or distill a student and "
            "export that."
        )


def _inputs_in_use(fitted: FittedAuto) -> dict[str, Bool[np.ndarray, " _inputs"]]:
    """Tells, for each source that is in use, which of its inputs have any effect."""
    weights, novelty = fitted.ensemble.weights, fitted.ensemble.novelty
    is_read = {x: np.asarray(weights[x].any(axis=1)) for x in fitted.sources if x in weights}
    if novelty:
        is_read[next(iter(is_read))] |= novelty.means.any(axis=1)
    for name, probe in fitted.scope.probes if fitted.scope else ():
        is_read[name][probe.start : probe.start + len(probe.matrix)] = True
    return is_read


def _part(
    fitted: FittedAuto, name: str, is_read: Bool[np.ndarray, " inputs"], int8: bool
) -> ExportPart:
    source = fitted.sources[name]
    if part := source.exported(fitted.ensemble.weights[name], is_read, int8):
        return part
    raise InputError(
        f"The classifier's {name} source ({type(source).__name__}) cannot be exported. "
        "Fit one without it, or use the classifier as it is saved."
    )


def _head_graph(fitted: FittedAuto, parts: Mapping[str, ExportPart]) -> Graph:
    """Builds the graph from each part's features to `probabilities` and `in_scope`, in float64."""
    graph, ensemble, other = Graph(), fitted.ensemble, fitted.rule.other
    inputs = {name: _features(graph, name, part) for name, part in parts.items()}

    def times(name: str, matrix: np.ndarray, start: int = 0) -> Value:
        padded = np.zeros((len(ensemble.weights[name]), matrix.shape[1]))
        padded[start : start + len(matrix)] = matrix
        return graph("MatMul", inputs[name], padded[parts[name].columns])

    terms = [graph("MatMul", inputs[name], parts[name].weights.astype(float)) for name in parts]
    scores, real = graph("Sum", *terms, ensemble.bias.astype(float)), len(ensemble.bias)
    chances = graph("Sigmoid" if ensemble.are_tags else "Softmax", scores)
    if ensemble.novelty and not ensemble.are_tags:
        cosines = times(next(iter(inputs)), ensemble.novelty.means)
        chances = _flattened(graph, chances, cosines, ensemble.novelty)
    if fitted.scope:
        products = [times(name, probe.matrix, probe.start) for name, probe in fitted.scope.probes]
        in_scope = _in_scope(graph, fitted.scope, products)
        graph.output("in_scope", graph("Squeeze", in_scope, [1]), np.float64, ["texts"])
        if other is not None:
            chances = chances if fitted.rule.has_tags else graph("Mul", chances, in_scope)
            chances = graph("Concat", chances, graph("Sub", 1.0, in_scope), axis=1)
            chances = graph("Gather", chances, np.insert(np.arange(real), other, real), axis=1)
    graph.output("probabilities", chances, np.float64, ["texts", len(fitted.classes)])
    return graph


def _features(graph: Graph, name: str, part: ExportPart) -> Value:
    """Adds a part's input and, after it, any kernel values: exp(2 (x · l - 1) / spread)."""
    if part.landmarks is None:
        return graph.input(name, np.float64, ["texts", len(part.weights)])
    count, size = part.landmarks.shape
    x = graph.input(name, np.float64, ["texts", len(part.weights) - count])
    landmarks = np.ascontiguousarray(part.landmarks.T, float)
    cosines = graph("MatMul", graph("Slice", x, [0], [size], [1]), landmarks)
    exponents = graph("Mul", graph("Sub", cosines, 1.0), 2 / float(part.settings["spread"]))
    return graph("Concat", x, graph("Exp", exponents), axis=1)


def _flattened(graph: Graph, probabilities: Value, cosines: Value, novelty: Novelty) -> Value:
    """Adds `Novelty.flatten` to the graph."""
    below = graph("Sub", novelty.edge.item(), graph("ReduceMax", cosines, [1]))
    share = graph(
        "Mul", graph("Sigmoid", graph("Div", below, novelty.softness.item())), MOST_FLATTENING
    )
    towards_even = graph("Sub", 1 / novelty.means.shape[1], probabilities)
    return graph("Add", probabilities, graph("Mul", share, towards_even))


def _in_scope(graph: Graph, scope: Scope, products: list[Value]) -> Value:
    """Adds the scope to the graph, from each probe's product with its inputs."""
    terms = []
    for (_, probe), product in zip(scope.probes, products, strict=True):
        nearest = graph("ReduceMax", graph("Add", product, probe.bias.astype(float)), [1])
        terms.append(graph("Mul", nearest, float(probe.weight)))
    return graph("Sigmoid", graph("Add", graph("Sum", *terms), float(scope.bias)))
