import numpy as np
import pytest
import scipy.spatial
import scipy.stats
from sklearn.linear_model import LogisticRegression

from metaprompter_jax import FewShotClassifier, InputError
from metaprompter_jax.features.forward import mask_features
from metaprompter_jax.methods.similarity import MEASURES
from metaprompter_jax.runtime.template import Template
from tests import tiny

TEMPLATE = "{text} is {mask}"
TEXTS, LABELS = tiny.corpus(12, ("sport", "animal", "fruit"))
# Some wrong labels, so that the classes overlap and the regression has one optimum.
NOISY = [LABELS[(n + 12 * (n % 12 // 5)) % 36] if n % 2 else y for n, y in enumerate(LABELS)]


@pytest.mark.parametrize("measure", MEASURES)
def test_it_is_the_papers_recipe_written_with_scipy(model, backbone, measure):
    tokens = [backbone.tokenizer.encode(text, Template(TEMPLATE), 99) for text in TEXTS]
    features = mask_features(backbone.encoder, tokens).astype(float)
    if measure == "pruned_cosine":
        features[:, np.abs(features).mean(axis=0).argmax()] = 0
    centroids = np.stack([features[np.array(NOISY) == y].mean(axis=0) for y in sorted({*NOISY})])
    scores = 1 - scipy.spatial.distance.cdist(features, centroids, "cosine")
    if measure == "spearman":
        scores = scipy.stats.spearmanr(features, centroids, axis=1).statistic[:36, 36:]
    expected = LogisticRegression(C=np.inf, solver="newton-cg").fit(scores, NOISY)

    ours = FewShotClassifier(
        method="similarity", similarity=measure, model=model, template=TEMPLATE
    )
    probabilities = ours.fit(TEXTS, NOISY).predict_proba(TEXTS)
    np.testing.assert_allclose(probabilities, expected.predict_proba(scores), atol=2e-3)


@pytest.mark.filterwarnings("error")
def test_separable_pairs_fit_quietly_and_round_trip(model, tmp_path):
    pairs = list(zip(TEXTS, TEXTS, strict=True))[:13]
    fitted = FewShotClassifier(method="similarity", similarity="pruned_cosine", model=model).fit(
        pairs, LABELS[:13]
    )
    assert fitted.method_ == "similarity" and fitted.predict(pairs).tolist() == LABELS[:13]
    fitted.save(tmp_path)
    loaded = FewShotClassifier.load(tmp_path)
    np.testing.assert_allclose(loaded.predict_proba(pairs), fitted.predict_proba(pairs), atol=1e-6)
    assert loaded.predict_proba([]).shape == (0, 2)
    with pytest.raises(InputError, match="takes pairs"):
        loaded.predict(TEXTS)


@pytest.mark.real_models
def test_gpt2_serves_this_method_alone():
    texts = ["A wonderful film.", "I loved it.", "A dreadful film.", "I hated it."]
    options = {"model": "openai-community/gpt2", "template": "{text} It was {mask}"}
    fitted = FewShotClassifier(method="similarity", similarity="spearman", **options)
    assert fitted.fit(texts, [1, 1, 0, 0]).predict(texts).tolist() == [1, 1, 0, 0]
    for method in ("repverb", "metaprompter"):
        with pytest.raises(InputError, match=r"GPT-2.*method='similarity'"):
            FewShotClassifier(method=method, **options).fit(texts, ["good", "good", "bad", "bad"])
