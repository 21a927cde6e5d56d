import jax
import numpy as np
import pytest
from scipy.special import erf, softmax

from metaprompter_jax.features.forward import mask_features
from metaprompter_jax.features.presets import fast
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.models.backbone import load_backbone
from metaprompter_jax.runtime.template import Template
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.training.pools import build_preset
from tests import tiny

TEXTS = ["cat red " * n for n in (3, 1, 5, 2, 4)]


def tokenize(backbone, texts=TEXTS):
    return [backbone.tokenizer.encode(text, Template("{text} is {mask}."), 50) for text in texts]


def random_pool(length, hidden=tiny.HIDDEN):
    rng = np.random.default_rng(0)
    shapes = ((3, hidden), (3, length, hidden))
    return PromptPool(*(rng.standard_normal(shape, np.float32) for shape in shapes))


def both_routes(backbone, depth, pool):
    """Features as a classifier gets them, and as MAML does through the half-precision cache."""
    preset = build_preset(backbone, Recipe(preset="fast", depth=depth))
    [batch] = jax.tree.map(lambda x: x[0], preset.batches([tokenize(backbone)], rows=[0]))
    stored = jax.jit(fast.cached_features)(pool, backbone.encoder, batch, None)
    return preset.encode(pool, tokenize(backbone)), stored


@pytest.mark.parametrize(
    ("name", "depth"),
    [
        (None, 1),
        (None, 2),
        pytest.param("FacebookAI/roberta-base", 4, marks=pytest.mark.real_models),
    ],
)
def test_with_no_prompt_the_cached_path_gives_the_full_models_feature(backbone, name, depth):
    backbone = load_backbone(name) if name else backbone
    expected = mask_features(backbone.encoder, tokenize(backbone))
    direct, stored = both_routes(backbone, depth, random_pool(0, backbone.encoder.config.hidden))
    np.testing.assert_allclose(direct, expected, atol=2e-5)
    np.testing.assert_allclose(stored, expected, atol=3e-3)


def by_the_definition(text, pool, depth):
    """The whole sequence in NumPy, with the prompt hidden from all but the mask and itself."""
    weights = {name.removeprefix("bert."): value for name, value in tiny.weights().items()}

    def dense(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    def layer(index, x, sees=True):
        name = f"encoder.layer.{index}"
        q, k, v = (
            dense(f"{name}.attention.self.{part}", x).reshape(len(x), 2, -1).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        mixed = softmax(np.where(sees, q @ k.swapaxes(1, 2) / 4, -np.inf), -1) @ v
        attended = dense(f"{name}.attention.output.dense", mixed.swapaxes(0, 1).reshape(x.shape))
        x = norm(f"{name}.attention.output", x + attended)
        up = dense(f"{name}.intermediate.dense", x)
        return norm(
            f"{name}.output", x + dense(f"{name}.output.dense", up * (1 + erf(up / 2**0.5)) / 2)
        )

    n = len(text.ids)
    tables = {"word": text.ids, "position": np.arange(n), "token_type": 0}
    x = sum(weights[f"embeddings.{t}_embeddings.weight"][rows] for t, rows in tables.items())
    states = [norm("embeddings", x)]
    for index in range(tiny.LAYERS):
        states.append(layer(index, states[-1]))
    shares = softmax(pool.keys @ states[-1][text.mask_at] / np.sqrt(tiny.HIDDEN))
    first = tiny.LAYERS - depth
    before = f"encoder.layer.{first - 1}.output" if first else "embeddings"
    prompt = norm(before, np.tensordot(shares, pool.values, 1))
    x = np.vstack([states[first], states[first][text.mask_at], prompt])
    sees = np.ones((len(x), len(x)), bool)
    sees[:n, n:] = sees[n:, text.mask_at] = False
    for index in range(first, tiny.LAYERS):
        x = layer(index, x, sees)
    return x[n]


@pytest.mark.parametrize("depth", [1, 2])
def test_a_prompt_acts_as_defined(backbone, depth):
    pool = random_pool(3)
    expected = np.array([by_the_definition(text, pool, depth) for text in tokenize(backbone)])
    assert np.abs(expected - mask_features(backbone.encoder, tokenize(backbone))).max() > 0.1
    direct, stored = both_routes(backbone, depth, pool)
    np.testing.assert_allclose(direct, expected, atol=2e-5)
    np.testing.assert_allclose(stored, expected, atol=3e-3)


@pytest.mark.slow
def test_micro_batches_change_neither_features_nor_gradients(backbone, monkeypatch):
    preset = build_preset(backbone, Recipe(preset="fast", depth=2))
    [batch] = jax.tree.map(lambda x: x[0], preset.batches([tokenize(backbone)], rows=[0]))

    def run():
        def first_columns(pool):
            return fast.cached_features(pool, backbone.encoder, batch, jax.random.key(0))[:, 0]

        return jax.jit(lambda p: (first_columns(p), jax.grad(lambda p: first_columns(p).sum())(p)))(
            random_pool(3)
        )

    whole = run()
    monkeypatch.setattr(fast, "_texts_that_fit", lambda *_: 4)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), whole, run())


def test_other_weights_or_another_depth_never_meet_an_old_entry(backbone, tmp_path):
    other = load_backbone(tiny.write_model(tmp_path, tiny.weights(seed=1)))
    for model, depth in ((backbone, 2), (other, 2), (other, 1)):
        [batch] = build_preset(model, Recipe(preset="fast", depth=depth)).batches(
            [tokenize(model)], rows=[0]
        )
        assert batch.kept.tokens.shape[3] == depth
        np.testing.assert_allclose(
            batch.queries[0], mask_features(model.encoder, tokenize(model)), atol=1e-5
        )
