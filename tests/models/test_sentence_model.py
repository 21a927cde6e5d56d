import numpy as np
import pytest

from metaprompter_jax import InputError
from metaprompter_jax.models.sentence_model import load_sentence_model, reload_sentence_model
from metaprompter_jax.text.packing import Shape, pack
from tests import tiny


def test_each_declared_pooling_ignores_padding(tmp_path):
    modes = ["mean", "cls", "max", "mean_sqrt_len_tokens"]
    model = load_sentence_model(tiny.write_sentence_model(tmp_path, modes))
    packed = pack([model.tokenizer.plain(x, 9) for x in ("cat dog", "tin " * 7)], Shape(16, 3, 16))
    states = np.asarray(model.network.transformer(packed))[:4]
    expected = np.concatenate([states.mean(0), states[0], states.max(0), states.sum(0) / 2])
    np.testing.assert_allclose(model.network.embed(packed)[0], expected, atol=1e-5)


def test_the_declared_length_holds(tmp_path):
    model = load_sentence_model(tiny.write_sentence_model(tmp_path, max_seq_length=6))
    tokens = model.tokenizer.plain("cat [SEP] dog " * 9, 128)
    assert (len(tokens.ids), tokens.cut_to, tokens.ids.tolist().count(3)) == (6, 4, 1)


@pytest.mark.parametrize(
    ("declared", "cause"),
    [({"pooling": "lasttoken"}, "lasttoken"), ({"modules": ["Transformer", "Dense"]}, "Dense")],
)
def test_what_is_not_supported_is_named(tmp_path, declared, cause):
    with pytest.raises(InputError, match=f"{cause}.*Supported"):
        load_sentence_model(tiny.write_sentence_model(tmp_path, **declared))


def test_a_plain_model_and_another_pooling_are_refused(models, tmp_path):
    with pytest.raises(InputError, match=r"modules\.json.*sentence-transformers"):
        load_sentence_model(models["model"])
    recorded = load_sentence_model(models["sentence_model"]).id
    with pytest.raises(InputError, match="cannot be used with"):
        reload_sentence_model(recorded, tiny.write_sentence_model(tmp_path, "cls"))
