"""Names and downloads, against a stand-in for the hub on loopback."""

import hashlib
import http.server
import threading
import urllib.parse
from unittest import mock

import pytest
from huggingface_hub import constants, hf_hub_download

from metaprompter_jax import InputError
from metaprompter_jax.errors import Notice
from metaprompter_jax.models.backbone import load_backbone, reload_backbone
from metaprompter_jax.models.hub import HubError, Repository, full_name
from metaprompter_jax.models.sentence_model import load_sentence_model
from tests import tiny


def commit_of(folder):
    return hashlib.sha1(str(folder).encode()).hexdigest()


class Hub(http.server.BaseHTTPRequestHandler):
    """Answers as the hub does. `server.models` gives a folder for each name and revision."""

    def do_GET(self):
        self.server.asked.append(self.path)
        name, _, rest = self.path[1:].partition("/resolve/")
        revision, _, file = rest.partition("/")
        if name == "owner/gated":
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        if name not in self.server.models:
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        revisions = self.server.models[name]
        revisions = revisions | {commit_of(folder): folder for folder in revisions.values()}
        if not (folder := revisions.get(urllib.parse.unquote(revision))):
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": commit_of(folder)}
        if not (folder / file).is_file():
            absent = headers | {"X-Error-Code": "EntryNotFound"}
            return self.answer(404, {} if self.server.is_mirror else absent)
        data = (folder / file).read_bytes()
        headers |= {"ETag": hashlib.sha1(data).hexdigest(), "Content-Length": len(data)}
        self.answer(200, headers, b"" if file == self.server.drops else data)

    do_HEAD = do_GET

    def answer(self, status, headers, data=b""):
        self.send_response(status)
        for key, value in ({"Content-Length": 0} | headers).items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(model, tmp_path, monkeypatch):
    """The cache is empty, and retries do not wait."""
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.models = {"owner/tiny": {"main": model}}
        server.asked, server.drops, server.is_mirror = [], None, False
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-multilingual-cased",
        "google-bert/bert-large-uncased-whole-word-masking",
        "FacebookAI/xlm-roberta-base",
        "distilbert/distilroberta-base",
        "distilbert/distilbert-base-uncased",
        "openai-community/gpt2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/bert-base-nli-mean-tokens",
        "sentence-transformers/distilbert-base-nli-stsb-mean-tokens",
    ],
)
def test_a_short_name_gains_its_owner(name):
    assert full_name(name.partition("/")[2]) == full_name(name) == name


def test_short_names_share_the_cache_and_the_loaded_model(hub, model, tmp_path):
    hub.models["FacebookAI/roberta-base"] = {"main": model}
    hub.models["sentence-transformers/mini"] = {"main": tiny.write_sentence_model(tmp_path / "m")}
    first = load_backbone("FacebookAI/roberta-base"), load_sentence_model("mini")
    hub.asked.clear()
    assert load_backbone("roberta-base") is first[0]
    assert load_sentence_model("sentence-transformers/mini") is first[1]
    assert not hub.asked


def test_a_legacy_name_that_was_cached_as_written_is_found(hub, tmp_path):
    (tiny.write_model(folder := tmp_path / "old") / "tokenizer_config.json").write_text("{}")
    hub.models["roberta-base"] = {"main": folder}
    for path in folder.iterdir():
        hf_hub_download("roberta-base", path.name)
    hub.asked.clear()
    assert load_backbone("roberta-base").id.commit == commit_of(folder) and not hub.asked


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/3"])
def test_a_revision_is_loaded_and_recorded_by_its_commit(hub, backbone, tmp_path, revision):
    other = tiny.write_model(tmp_path / "other", tiny.weights(seed=1))
    hub.models["owner/tiny"][revision] = other
    identity = load_backbone(f"owner/tiny@{revision}").id
    assert (identity.name, identity.commit) == ("owner/tiny", commit_of(other))
    assert identity.weights_sha256 == load_backbone(other).id.weights_sha256
    assert load_backbone("owner/tiny").id.weights_sha256 == backbone.id.weights_sha256
    assert reload_backbone(identity).id == identity


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("owner/gated", "is gated.*Ask for access.*HF_TOKEN"),
        ("owner/tyni", "Check the spelling.*private.*hf auth login"),
        ("owner/tiny@v9", "no revision 'v9'.*a branch, a tag or a commit"),
        ("owner/tiny@../x", "OWNER/NAME@REVISION"),
    ],
)
def test_a_refusal_gives_its_cause_and_remedy(hub, name, message):
    with pytest.raises(InputError, match=message):
        load_backbone(name)


def test_a_dropped_download_says_so_and_the_next_try_finishes_it(hub, backbone, tmp_path):
    hub.models["owner/tiny"]["main"] = tiny.write_shards(tmp_path / "sharded")
    hub.drops = "model-1.safetensors"
    with pytest.raises(InputError, match=r"transfer of model-1\.safetensors failed.*try again"):
        load_backbone("owner/tiny")
    hub.drops, hub.asked = None, []
    assert load_backbone("owner/tiny").id.weights_sha256 == backbone.id.weights_sha256
    assert not any("model-0" in path for path in hub.asked)


def test_offline_mode_and_a_cache_that_cannot_be_written_are_named(hub, tmp_path, monkeypatch):
    (tmp_path / "cache").touch()
    with pytest.raises(InputError, match=r"cannot be written to.*HF_HOME"):
        load_backbone("owner/tiny")
    (tmp_path / "cache").unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
        load_backbone("owner/tiny")


def test_what_cannot_be_used_is_not_downloaded(hub, tmp_path):
    pickled = tiny.write_model(tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    hub.models["owner/pickled"] = {"main": pickled}
    hub.models["owner/t5"] = {"main": tiny.write_model(tmp_path / "t5", model_type="t5")}
    with pytest.raises(InputError, match="Supported"):
        load_backbone("owner/t5")
    assert all(path.endswith("/config.json") for path in hub.asked)
    with pytest.raises(InputError, match=r"convert it.*refs/pr"):
        load_backbone("owner/pickled")
    assert not any(path.endswith(".bin") for path in hub.asked)


def test_a_mirror_that_answers_a_bare_404_for_absent_files_is_asked_once(hub, tmp_path):
    hub.is_mirror = True
    hub.models["owner/tiny"]["main"] = folder = tiny.write_sentence_model(tmp_path / "model")
    assert load_sentence_model("owner/tiny").id.commit == commit_of(folder)
    hub.asked.clear()
    assert load_sentence_model("owner/tiny").prompt == "" and not hub.asked


def test_a_model_that_was_cached_without_its_prompts_gains_them(hub, tmp_path, monkeypatch):
    folder = tiny.write_model(tmp_path / "model")
    hub.models["owner/tiny"]["main"] = tiny.write_modules(folder, {"out_features": 8}, prompt="is ")
    (load_sentence_model("owner/tiny").folder / "config_sentence_transformers.json").unlink()
    hub.asked.clear()
    assert load_sentence_model("owner/tiny", prompts=False).prompt == "" and not hub.asked
    with monkeypatch.context() as down, pytest.raises(HubError, match="Timed out"):
        down.setattr(Repository, "download", mock.Mock(side_effect=HubError("Timed out.")))
        load_sentence_model("owner/tiny")
    with monkeypatch.context() as offline, pytest.warns(Notice, match="no prompt"):
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        assert load_sentence_model("owner/tiny").prompt == ""
    assert load_sentence_model("owner/tiny").prompt == "is "
