"""The quick ways of predicting give what the plain ones do."""

import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaprompter_jax import FewShotClassifier, InputError, WordInContextClassifier, load
from metaprompter_jax.errors import TextsCut
from metaprompter_jax.features import forward
from metaprompter_jax.text.packing import batches, shapes
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")

TEXTS, LABELS = tiny.corpus(4, ("sport", "animal", "fruit"))
NEW, _ = tiny.corpus(6, seed=1)


@pytest.mark.parametrize("plan", ["cpu", "accelerator"])
def test_texts_in_parts_get_what_they_get_one_by_one(models, monkeypatch, plan):
    classifier = FewShotClassifier(**models, max_length=8).fit(TEXTS, LABELS)
    texts = [*NEW, *NEW[:5], "", "cat dog " * 20, "cat dog " * 20]
    # Explanations take the lexical view's cosines, and predictions its summed weights.
    explained = [classifier.explain([text])[0]["confidence"] for text in texts]
    monkeypatch.setenv("METAPROMPTER_PLAN", plan)
    monkeypatch.setattr(forward, "_PART_TEXTS", 7)
    with warnings.catch_warnings(record=True, action="always") as notices:
        probabilities = classifier.predict_proba(texts)
    np.testing.assert_allclose(probabilities.max(axis=1), explained, atol=1e-5)
    assert [x.message.count for x in notices if x.category is TextsCut] == [2]


@pytest.mark.parametrize("method", ["auto", "repverb", "metaprompter", "similarity"])
def test_bfloat16_is_close_and_lasts_through_saving_and_pickling(models, tmp_path, method):
    given = models if method == "auto" else {"model": models["model"]}
    exact, rounded = (
        FewShotClassifier(method=method, dtype=dtype, **given).fit(TEXTS, LABELS)
        for dtype in ("float32", "bfloat16")
    )
    expected = rounded.predict_proba(NEW)
    assert 1e-5 < np.abs(expected - exact.predict_proba(NEW)).mean() < 0.02
    rounded.save(tmp_path)
    for copy in (load(tmp_path), pickle.loads(pickle.dumps(rounded))):
        np.testing.assert_allclose(copy.predict_proba(NEW), expected, atol=1e-6)


def test_a_classifier_in_bfloat16_exports(models, tmp_path):
    pytest.importorskip("onnxruntime")
    classifier = FewShotClassifier(dtype="bfloat16", **models).fit(TEXTS, LABELS)
    assert classifier.export(tmp_path)["agreement"] > 0.9


def test_a_method_that_tunes_its_model_refuses_bfloat16(model):
    with pytest.raises(InputError, match="cannot use dtype='bfloat16'"):
        FewShotClassifier(method="finetune", model=model, dtype="bfloat16").fit(TEXTS, LABELS)
    with pytest.raises(InputError, match="dtype must be one of"):
        WordInContextClassifier(model=model, dtype="float16").fit([], [])


@pytest.mark.real_models
@given(st.lists(st.text(" \t\n\xa0\u0301\u200d\x00aÉ中Σ.#[]MASK"), max_size=5))
def test_words_that_are_looked_up_get_the_tokens_of_the_whole_text(hub_tokenizer, texts):
    reference, ours = hub_tokenizer("google-bert/bert-base-uncased")
    for text, [tokens] in zip(texts, ours.windows(texts, 500, 0), strict=True):
        assert tokens.ids.tolist() == reference(text.strip(), split_special_tokens=True).input_ids


@given(st.lists(st.integers(3, 70), max_size=300), st.lists(st.integers(3, 1600), max_size=9))
def test_an_accelerators_batches_hold_each_text_once_in_a_shape_for_each_width(short, long):
    lengths = np.array(short + long, int)
    made = list(batches(lengths.tolist(), 2048, coarse=True))
    for rows, shape in made:
        assert lengths[rows].sum() <= shape.tokens and len(rows) <= shape.texts
        assert lengths[rows].max() <= shape.width
    assert sorted(row for rows, _ in made for row in rows) == list(range(len(lengths)))
    used = {shape for _, shape in made}
    assert used <= set(shapes(max(short + long, default=0), 2048, coarse=True))
    assert len(used) == len({shape.width for shape in used})
