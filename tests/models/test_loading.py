import json
import socket

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from metaprompter_jax import InputError
from metaprompter_jax.models.backbone import load_backbone, reload_backbone
from metaprompter_jax.models.sentence_model import load_sentence_model
from tests import tiny

QUERY = "bert.encoder.layer.1.attention.self.query.weight"


def copy_of(model, folder):
    for file in model.files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes((model.folder / file).read_bytes())
    return folder


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop(QUERY), "lacks the weights 'encoder.layer.1.attention.self.query.weight'"),
        (lambda t: t.update(extra=t[QUERY]), "unexpected weights 'extra'"),
        (lambda t: t.update({QUERY: t[QUERY][:5]}), r"query.weight has shape \(5, 32\)"),
        (lambda t: t.update({"cls.predictions.decoder.weight": t[QUERY]}), "should equal"),
        (lambda t: [t.pop(k) for k in list(t) if "cls." in k], "no masked-word head.*RoBERTa"),
    ],
)
def test_wrong_weights_are_refused(tmp_path, change, message):
    tensors = tiny.weights()
    change(tensors)
    with pytest.raises(InputError, match=message):
        load_backbone(tiny.write_model(tmp_path, tensors))


def test_old_names_tied_copies_and_the_pooler_give_the_same_model(tmp_path, backbone):
    tensors = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in tiny.weights().items()
    }
    tensors["cls.predictions.decoder.weight"] = tensors["bert.embeddings.word_embeddings.weight"]
    tensors["bert.pooler.dense.bias"] = np.zeros(32, np.float32)
    moved = reload_backbone(backbone.id, tiny.write_model(tmp_path, tensors))
    assert moved.id.weights_sha256 == backbone.id.weights_sha256


def test_other_weights_are_refused_by_both_names(tmp_path, backbone, model):
    with pytest.raises(InputError, match=f"{model.name}.*{tmp_path.name}"):
        reload_backbone(backbone.id, tiny.write_model(tmp_path, tiny.weights(seed=1)))


@pytest.mark.parametrize(
    ("config", "message"),
    [({"model_type": "t5"}, "Supported: BERT, RoBERTa"), ({"hidden_act": "relu"}, "hidden_act")],
)
def test_other_architectures_are_refused(tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        load_backbone(tiny.write_model(tmp_path, **config))


def test_a_broken_folder_is_named(tmp_path):
    weights = tiny.write_model(tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(InputError, match="safetensors is damaged"):
        load_backbone(tmp_path)
    (tmp_path / "vocab.txt").unlink()
    with pytest.raises(InputError, match="has no tokenizer"):
        load_backbone(tmp_path)
    with pytest.raises(InputError, match="neither a folder nor"):
        load_backbone(tmp_path / "absent")


@pytest.mark.parametrize(
    ("write", "load"),
    [(tiny.write_model, load_backbone), (tiny.write_sentence_model, load_sentence_model)],
)
def test_the_listed_files_make_a_whole_copy(tmp_path, write, load):
    (write(tmp_path / "first") / "README.md").write_text("Not needed.")
    first = load(tmp_path / "first")
    assert "README.md" not in first.files
    assert load(copy_of(first, tmp_path / "copy")).id.weights_sha256 == first.id.weights_sha256


@pytest.mark.real_models
def test_a_cached_model_needs_no_network(monkeypatch):
    first = load_backbone().id
    assert len(first.commit) == 40
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    monkeypatch.setattr(socket.socket, "send", lambda *_: pytest.fail("used the network"))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("asked"))
    assert reload_backbone(first).id == first


def amend(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def test_shards_give_the_same_model_and_are_among_its_files(tmp_path, backbone):
    sharded = load_backbone(tiny.write_shards(tmp_path / "sharded"))
    assert sharded.id.weights_sha256 == backbone.id.weights_sha256
    copy = copy_of(sharded, tmp_path / "copy")
    assert load_backbone(copy).id.weights_sha256 == backbone.id.weights_sha256
    safetensors.numpy.save_file(tiny.weights(), copy / "model-1.safetensors")
    with pytest.raises(InputError, match="repeats the weights"):
        load_backbone(copy)
    (copy / "model-1.safetensors").unlink()
    with pytest.raises(InputError, match=r"has no model-1\.safetensors"):
        load_backbone(copy)


def test_weights_in_bfloat16_are_read_as_float32(tmp_path):
    tensors = {name: tensor.astype(jnp.bfloat16) for name, tensor in tiny.weights().items()}
    kernel = load_backbone(tiny.write_model(tmp_path, tensors)).encoder.layers[1].qkv.kernel[...]
    assert kernel.dtype == np.float32
    np.testing.assert_array_equal(kernel.T[: tiny.HIDDEN], tensors[QUERY].astype(np.float32))


@pytest.mark.parametrize("padding", range(0, 64, 8))
def test_loaded_weights_do_not_follow_their_file(tmp_path, padding):
    """JAX shares memory that happens to be aligned, so the header takes every length."""
    path = tiny.write_model(tmp_path) / "model.safetensors"
    safetensors.numpy.save_file(tiny.weights(), path, {"padding": "x" * padding})
    weights = jax.tree.leaves(load_backbone(tmp_path).network)
    before = [np.array(weight) for weight in weights]
    path.write_bytes(b"\1" * path.stat().st_size)
    assert all(map(np.array_equal, weights, before))


def test_a_pickle_is_not_read_and_the_remedy_is_given(tmp_path):
    (tiny.write_model(tmp_path) / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"pytorch_model\.bin is never read.*save_pretrained"):
        load_backbone(tmp_path)


@pytest.mark.parametrize("name", ["ByT5Tokenizer", "BertJapaneseTokenizer", "PhobertTokenizer"])
def test_a_tokenizer_with_no_fast_version_is_named(tmp_path, name):
    amend(tiny.write_model(tmp_path) / "tokenizer_config.json", tokenizer_class=name)
    with pytest.raises(InputError, match="has no fast version"):
        load_backbone(tmp_path)


def test_a_model_in_the_wrong_role_is_pointed_to_the_right_one(models, tmp_path):
    for encoder in (models["sentence_model"], tiny.write_model(tmp_path, model_type="mpnet")):
        with pytest.raises(InputError, match="--sentence_model"):
            load_backbone(encoder)
    with pytest.raises(InputError, match="--model"):
        load_sentence_model(models["model"])


def test_code_in_the_folder_never_runs(tmp_path, monkeypatch):
    folder, mark = tiny.write_sentence_model(tmp_path / "model"), tmp_path / "ran"
    (folder / "own.py").write_text(f"open({str(mark)!r}, 'w').close()")
    amend(folder / "config.json", auto_map={"AutoConfig": "own.Config"})
    classes = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", "own.Own"]}}
    amend(folder / "tokenizer_config.json", **classes)
    modules = [{"type": "own.Transformer"}, {"type": "own.Pooling"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    # Unless told, transformers may ask whether to run the code.
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    with pytest.raises(InputError):
        load_sentence_model(folder)
    assert not mark.exists()


@pytest.mark.parametrize("path", ["../other", "a/../../other", "..\\other", "{}/other", "C:x", 3])
def test_no_path_leads_out_of_the_folder(tmp_path, path):
    path = path.format(tmp_path) if isinstance(path, str) else path
    folder = tiny.write_shards(tmp_path / "sharded")
    amend(folder / "model.safetensors.index.json", weight_map={QUERY: path})
    with pytest.raises(InputError, match="not inside the model's folder"):
        load_backbone(folder)
    folder = tiny.write_sentence_model(tmp_path / "sentences")
    modules = [{"type": "Transformer", "path": ""}, {"type": "Pooling", "path": path}]
    (folder / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(InputError, match="not inside the model's folder"):
        load_sentence_model(folder)


@pytest.mark.parametrize(
    ("file", "key"),
    [
        ("config.json", "configuration_files"),
        ("tokenizer_config.json", "fast_tokenizer_files"),
        ("tokenizer_config.json", "vocab"),
        ("special_tokens_map.json", "vocab_file"),
    ],
)
def test_a_setting_that_names_another_file_is_refused(tmp_path, file, key):
    amend(tiny.write_model(tmp_path) / file, **{key: "../other.json"})
    with pytest.raises(InputError, match=f"{file} sets {key}"):
        load_backbone(tmp_path)


def test_a_stale_path_in_the_tokenizers_settings_is_set_aside(tmp_path):
    (other := tmp_path / "other.txt").write_text("\n".join(reversed(tiny.VOCABULARY)))
    folder = tiny.write_model(tmp_path / "model")
    amend(folder / "tokenizer_config.json", vocab_file=str(other), tokenizer_file=str(other))
    assert load_backbone(folder).tokenizer.word_pieces("cat") == [tiny.VOCABULARY.index("cat")]


@pytest.mark.parametrize("content", ["", "[1]", "{}", '{"model_type": []}', "[" * 100_000], ids=len)
@pytest.mark.parametrize("file", ["config.json", "modules.json", "1_Pooling/config.json"])
def test_damaged_settings_are_an_input_error(tmp_path, file, content):
    (tiny.write_sentence_model(tmp_path) / file).write_text(content)
    with pytest.raises(InputError, match=tmp_path.name):
        load_sentence_model(tmp_path)
