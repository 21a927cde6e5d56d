import pickle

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


def test_a_prompt_can_be_turned_off_and_is_reloaded_only_when_asked_for(tmp_path):
    plain = load_sentence_model(tiny.write_modules(tiny.write_model(tmp_path / "plain")))
    folder = tiny.write_model(tmp_path / "prompted")
    on = load_sentence_model(tiny.write_modules(folder, prompt="topic is ", include_prompt=False))
    assert on.prompt == "topic is " and on.id.weights_sha256 == plain.id.weights_sha256

    def embedding(model):
        return model.network.embed(pack([model.tokenizer.plain("cat dog", 9)], Shape(16, 1, 16)))

    off = load_sentence_model(folder, prompts=False)
    np.testing.assert_allclose(embedding(off), embedding(plain), atol=1e-6)
    assert not np.allclose(embedding(on), embedding(plain), atol=1e-3)
    assert reload_sentence_model(on.id) is off and reload_sentence_model(on.id, prompts=True) is on
    assert pickle.loads(pickle.dumps((on, off))) == (on, off)


def test_the_prompt_is_never_cut_and_does_not_count_as_text(tmp_path):
    model = load_sentence_model(tiny.write_modules(tiny.write_model(tmp_path), prompt="topic is "))
    tokens = model.tokenizer.plain("cat dog horse", 2)
    words = [tiny.VOCABULARY[token] for token in tokens.ids]
    assert (words, tokens.cut_to) == (["[CLS]", "topic", "is", "cat", "dog", "[SEP]"], 2)
    tiny.write_modules(tmp_path, prompt="topic " * tiny.POSITIONS)
    with pytest.raises(InputError, match="prompt leaves no room"):
        load_sentence_model(tmp_path)
    tiny.write_modules(tmp_path, prompt=3)
    with pytest.raises(InputError, match="default prompt 'own', but does not give it"):
        load_sentence_model(tmp_path)


def test_a_dense_module_is_part_of_the_identity_and_of_the_files(tmp_path):
    dense = {"out_features": 8}
    stacks = [[], [dense], ["Normalize", dense], [dense | {"bias": False}]]
    loaded = [
        load_sentence_model(tiny.write_modules(tiny.write_model(tmp_path / str(index)), *stack))
        for index, stack in enumerate(stacks)
    ]
    assert len({model.id.weights_sha256 for model in loaded}) == len(stacks)
    assert {"2_Dense/config.json", "2_Dense/model.safetensors"} < set(loaded[1].files)
    (tmp_path / "1/2_Dense/model.safetensors").rename(tmp_path / "1/2_Dense/pytorch_model.bin")
    with pytest.raises(InputError, match=r"2_Dense/model\.safetensors.*SentenceTransformer"):
        load_sentence_model(tmp_path / "1")


@pytest.mark.parametrize(
    ("settings", "size", "message"),
    [
        ({"activation_function": "own.Tanh"}, tiny.HIDDEN, "own.Tanh.*Supported"),
        ({"use_residual": True}, tiny.HIDDEN, "residual"),
        ({"module_input_name": "token_embeddings"}, tiny.HIDDEN, "sentence embedding"),
        ({}, 5, r"shapes.*\(8, 32\)"),
    ],
)
def test_a_dense_module_that_cannot_be_followed_is_refused(tmp_path, settings, size, message):
    tiny.write_modules(tiny.write_model(tmp_path), {"out_features": 8} | settings, size=size)
    with pytest.raises(InputError, match=message):
        load_sentence_model(tmp_path)
