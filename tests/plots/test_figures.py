import dataclasses
import io

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.plots.confusion import plot_confusion
from metaprompter_jax.plots.embeddings import plot_embeddings
from metaprompter_jax.plots.learning_curve import plot_learning_curve
from metaprompter_jax.plots.pool import plot_attention, plot_cosines
from metaprompter_jax.training.inspection import inspect_pool
from metaprompter_jax.training.pools import load_pool, save_pool
from tests import tiny

AWKWARD = ["$5 or $6^", "_private", 3]


def test_meta_train_leaves_its_curve(pool_folder):
    assert (pool_folder / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
    rows = [{"step": step, "loss": float(step)} for step in range(1, 21)]
    rows[9]["valid_accuracy"] = 0.5
    loss, accuracy = plot_learning_curve(rows).axes
    assert loss.lines[1].get_xydata()[0].tolist() == [2, 1.5]
    assert accuracy.lines[0].get_xydata().tolist() == [[10, 50]]


def test_tsne_puts_each_label_among_its_texts():
    class_ids = np.repeat([0, 1, 2], 10)
    points = np.eye(3)[class_ids] + np.random.default_rng(0).normal(0, 0.05, (30, 3))
    figure = plot_embeddings({"one": (points, np.eye(3))}, class_ids, AWKWARD)
    drawn = [marks.get_offsets() for marks in figure.axes[0].collections]
    assert (cdist(np.vstack(drawn[::2]), np.vstack(drawn[1::2])).argmin(1) == class_ids).all()
    assert len(figure.legends[0].get_texts()) == 3
    figure.savefig(io.BytesIO())


def test_heat_maps_show_their_values_under_any_label():
    values = np.arange(12).reshape(3, 2, 2) / 12
    for figure in (plot_attention(values.reshape(3, 4), AWKWARD), plot_cosines(values, AWKWARD)):
        np.testing.assert_array_equal(figure.axes[0].images[0].get_array(), values.reshape(3, 4))
        figure.savefig(io.BytesIO())


def test_of_many_classes_the_confusion_matrix_shows_the_confused():
    counts = 3 * np.eye(60, dtype=int)
    counts[58, 59] = 1
    figure = plot_confusion(counts, [*range(57), *AWKWARD])
    np.testing.assert_array_equal(figure.axes[0].images[0].get_array()[-2, -2:], [0.75, 0.25])
    assert "40 most confused of 60" in figure.axes[0].get_title()
    figure.savefig(io.BytesIO())


@pytest.mark.parametrize("preset", ["paper", "fast"])
def test_a_prompt_token_that_is_a_topics_word_matches_it(backbone, pool_folder, tmp_path, preset):
    ids = np.array([[tiny.VOCABULARY.index(word)] for word in ("metal", "animal")])
    pool = PromptPool(np.zeros((2, tiny.HIDDEN), np.float32), backbone.encoder.word_vectors(ids))
    saved = load_pool(pool_folder)
    recipe = dataclasses.replace(
        saved.recipe, preset=preset, depth=tiny.LAYERS * (preset == "fast")
    )
    save_pool(tmp_path, saved._replace(pool=pool, recipe=recipe))
    inspection = inspect_pool(tmp_path, tiny.corpus(topics=("animal", "metal")))
    np.testing.assert_allclose(inspection.attention, 0.5)
    # Below all layers, a token differs from its normalised embedding only by its position's.
    np.testing.assert_allclose(inspection.cosines[[0, 1], [1, 0], 0], 1, atol=0.01)
    assert np.abs(inspection.cosines[[0, 1], [0, 1]]).max() < 0.6
