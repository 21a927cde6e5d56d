import hashlib
import http.server
import os
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest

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


def test_a_cached_model_needs_no_network(monkeypatch):
    first = load_backbone().id
    assert len(first.commit) == 40
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    monkeypatch.setattr(socket.socket, "send", lambda *_: pytest.fail("used the network"))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("asked"))
    assert reload_backbone(first).id == first


def test_a_mirror_that_answers_a_bare_404_for_absent_files(model, tmp_path):
    class Mirror(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path = model / self.path.rpartition("/")[2]
            data = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if data else 404)
            self.send_header("Content-Length", str(len(data)))
            if data:
                self.send_header("ETag", hashlib.sha1(data).hexdigest())
                self.send_header("X-Repo-Commit", "a" * 40)
            self.end_headers()
            self.wfile.write(data if self.command == "GET" else b"")

        do_HEAD = do_GET

    code = "from metaprompter_jax.models.hub import locate; print(locate('some/model')[1])"
    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, "-c", code], env=os.environ | hub, capture_output=True, text=True
        )
        server.shutdown()
    assert done.stdout.strip() == "a" * 40, done.stderr
