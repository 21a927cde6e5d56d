"""Plants markers among the examples and the pile, and looks for them in all that is written.

Each marker is in one text only. It is sought as text, as hashed n-grams, as a pair of tokens, and
as its text's embedding.
"""

import contextlib
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

from metaprompter_jax import FewShotClassifier, InputError, load
from metaprompter_jax.auto.sources.students import grams
from metaprompter_jax.cli.main import main
from metaprompter_jax.runtime.ngrams import UNITS, gram_counts, read_as
from tests import tiny

TEXTS, LABELS = tiny.corpus(8, ("sport", "animal", "fruit"))
PILE = tiny.corpus(30, ("sport", "animal", "fruit"), seed=1)[0]
EXAMPLE_MARKERS = {"zq7xk9": "sport", "jv4wb2": "fruit"}
PILE_MARKERS = ["mh3yd8", "fu6tn5"]
# Sport is a real class, and fruit the `other_label`.
MARKED = {marker: f"golf {marker} apple" for marker in [*EXAMPLE_MARKERS, *PILE_MARKERS]}
EXPORTS = ["classifier_export", "small_export", "tiny_export"]


@pytest.fixture(scope="module")
def route(models, tmp_path_factory):
    """Runs the README's commands, and gives the folder that they wrote to."""
    folder = tmp_path_factory.mktemp("route")
    texts = TEXTS + [MARKED[marker] for marker in EXAMPLE_MARKERS]
    pile = PILE + [MARKED[marker] for marker in PILE_MARKERS]
    tiny.write_csv(folder / "labels.csv", texts, [*LABELS, *EXAMPLE_MARKERS.values()])
    tiny.write_csv(folder / "pile.csv", pile, range(len(pile)), "text,id")
    fit = "fit --train=labels.csv --unlabelled=pile.csv --output=classifier --other_label=fruit"
    distill = "distill --classifier=classifier --input=pile.csv --size={0} --output={0}"
    export = "export --classifier={0} --output={0}_export --int8"
    with contextlib.chdir(folder):
        encoder = f"--sentence_model={models['sentence_model']}"
        assert main([*fit.split(), "--model=none", encoder]) == 0
        for size in ("small", "tiny"):
            assert main(distill.format(size).split()) == 0
        for name in ("classifier", "small", "tiny"):
            assert main(export.format(name).split()) == 0
    return folder


@pytest.fixture(scope="module")
def encoder(models):
    return (
        FewShotClassifier(**models | {"model": "none"})
        .fit(TEXTS, LABELS)
        ._fitted.sources["sentence"]
    )


def arrays_in(folder):
    """Yields every array, with the constants and the lists of numbers in graphs."""
    for path in folder.glob("*.npz"):
        with np.load(path) as file:
            yield from file.values()
    for path in folder.glob("*.safetensors"):
        yield from safetensors.numpy.load_file(path).values()
    for graph in (onnx.load(path).graph for path in folder.glob("*.onnx")):
        yield from map(onnx.numpy_helper.to_array, graph.initializer)
        yield from (np.array(x.ints) for node in graph.node for x in node.attribute)


def as_text(folder, encoder):
    contents = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    contents += [array.tobytes() for array in arrays_in(folder)]
    return {marker for marker in MARKED if any(marker.encode() in data for data in contents)}


def nearest_cosines(folder, embeddings):
    """Gives each embedding's largest cosine with the start of any row or column."""
    size, nearest = embeddings.shape[1], np.zeros(len(embeddings))
    matrices = [x for x in arrays_in(folder) if x.ndim == 2 and x.size and x.dtype.kind == "f"]
    for rows in (x for matrix in matrices for x in (matrix, matrix.T) if x.shape[1] >= size):
        rows = np.nan_to_num(rows[:, :size])
        cosines = rows @ embeddings.T / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)
        nearest = np.maximum(nearest, np.abs(cosines).max(axis=0))
    return nearest


def as_embedding(folder, encoder):
    """Finds the markers whose text's embedding is, up to a factor, a part of a row or a column."""
    features = encoder.read_examples(list(MARKED.values())).features
    nearest = nearest_cosines(folder, features[:, : encoder.model.network.size])
    return {marker for marker, cosine in zip(MARKED, nearest, strict=True) if cosine > 0.999}


def as_token_pairs(folder, encoder):
    numbers = {x for array in arrays_in(folder) if array.dtype == np.int64 for x in array.flat}

    def pairs(text):
        ids = np.array(encoder.model.tokenizer.pieces(text))
        return set(grams(ids, np.array([0, len(ids)]))[1:, 1])

    return {marker for marker in MARKED if pairs(marker) & numbers}


SEARCHES = [as_text, as_embedding, as_token_pairs]


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_holds_no_marker(route, encoder, name, search):
    assert not search(route / name, encoder)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("name", ["small", "tiny"])
def test_a_student_holds_no_marker(route, encoder, name, search):
    assert not search(route / name, encoder)


@pytest.mark.parametrize("search", [as_text, as_embedding])
def test_a_working_classifier_holds_its_examples_and_none_of_the_pile(route, encoder, search):
    assert search(route / "classifier", encoder) == set(EXAMPLE_MARKERS)


@pytest.mark.parametrize("unit", UNITS)
def test_an_exports_n_grams_are_those_of_several_examples_and_no_others(route, unit):
    examples = {*TEXTS, *map(MARKED.get, EXAMPLE_MARKERS)}
    holders = np.bincount(gram_counts(list(examples), unit).grams)
    with np.load(route / "classifier_export/lexical.npz") as file:
        idf, rows, scores = (file[f"{unit}.{part}"] for part in ("idf", "rows", "scores"))
    shown = np.flatnonzero(rows)
    assert len(idf) == len(scores) == len(shown) + 1 and not scores[0].any()
    assert (holders == 1).any() and (holders[shown] > 1).all()
    assert len(shown) > 0.9 * np.sum(holders > 1)  # Examples that nearly repeat count as one.
    assert scores.shape[1] == 2  # A column for each real class, and none for an example.


@pytest.mark.parametrize("copies", [1, 2])
def test_a_class_with_one_example_is_exported_only_by_a_student(models, encoder, tmp_path, copies):
    lone = [MARKED["zq7xk9"]] * copies
    fitted = FewShotClassifier(**models | {"model": "none"})
    fitted.fit(TEXTS + lone, [*LABELS, *["c7"] * copies])
    with pytest.raises(InputError, match="only example of 'c7'"):
        fitted.export(tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
    fitted.distill(PILE).export(tmp_path)
    assert not any(search(tmp_path, encoder) for search in SEARCHES)


def stored(name, models):
    """Gives an earlier release's folder, where its models are, and its recipe."""
    folder = Path(__file__).parent / "estimators" / name
    fields = json.loads((folder / "classifier.json").read_bytes())
    return folder, {role: models[role] for role in models if role in fields}, fields["recipe"]


@pytest.mark.parametrize(
    "name",
    [
        "format_1/auto",
        *(f"format_2/auto{x}" for x in ("", "_other", "_pairs", "_tags", "_with_pile")),
    ],
)
def test_an_earlier_releases_classifier_is_exported_without_its_texts(
    models, encoder, tmp_path, capsys, name
):
    folder, places, recipe = stored(name, models)
    flags = [f"--{role}={place}" for role, place in places.items()]
    assert main(["export", f"--classifier={folder}", f"--output={tmp_path}", *flags]) == 0
    assert capsys.readouterr().err.count("An earlier release") == name.startswith("format_2")
    old = load(folder, **places)
    texts = old._fitted.examples.texts
    if (tmp_path / "lexical.npz").exists():
        with np.load(tmp_path / "lexical.npz") as file:
            for unit in UNITS:
                holders = np.bincount(gram_counts(list(set(map(read_as, texts))), unit).grams)
                assert (holders[np.flatnonzero(file[f"{unit}.rows"])] > 1).all()
    if not old.takes_pairs_:
        size = encoder.model.network.size
        embeddings = encoder.read_examples([*texts, *recipe.get("pile", [])]).features[:, :size]
        assert nearest_cosines(tmp_path, embeddings).max() < 0.9999


@pytest.mark.parametrize("size", ["small", "tiny"])
def test_an_earlier_releases_student_is_not_exported(models, tmp_path, size):
    folder, places, _ = stored(f"format_2/student_{size}", models)
    with pytest.raises(InputError, match="Distill its teacher again"):
        load(folder, **places).export(tmp_path)
