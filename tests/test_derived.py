import os
import time

import numpy as np
import pytest

from metaprompter_jax import InputError
from metaprompter_jax.models import backbone, settings, weights
from metaprompter_jax.storage import derived, folders
from tests import tiny


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty one, which trusts even a file that was written just now."""
    monkeypatch.setenv("METAPROMPTER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(derived, "SETTLING_SECONDS", 0)
    return tmp_path / "cache" / "derived"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").write_text("one")
    return tmp_path / "file"


def damage_quietly(path):
    """Changes the last byte, but neither the size, the inode nor the mtime."""
    before, content = path.stat(), path.read_bytes()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        time.sleep(0.01)
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_result_is_kept_for_its_purpose_until_the_file_changes(cache, file):
    assert derived.derived("text", [file], file.read_text) == "one"
    assert derived.derived("text", [file], pytest.fail) == "one"
    assert derived.derived("size", [file], lambda: 3) == 3
    damage_quietly(file)
    assert derived.derived("text", [file], file.read_text) == "ond"


def test_nothing_is_kept_of_a_file_that_is_new_or_changes_meanwhile(cache, file, monkeypatch):
    derived.derived("text", [file], lambda: damage_quietly(file))
    monkeypatch.setattr(derived, "SETTLING_SECONDS", 60)
    derived.derived("text", [file], file.read_text)
    assert not cache.exists()


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-2] + b'x"'])
def test_a_damaged_entry_is_replaced(cache, file, damage):
    derived.derived("text", [file], file.read_text)
    [entry] = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert derived.derived("text", [file], file.read_text) == "one"
    assert derived.derived("text", [file], pytest.fail) == "one"


def test_a_cache_that_cannot_be_written_is_done_without(cache, file):
    cache.parent.touch()
    assert derived.derived("text", [file], file.read_text) == "one"


def test_an_unchanged_model_needs_neither_transformers_nor_a_hash(cache, tmp_path, monkeypatch):
    first = backbone.load_backbone(tiny.write_model(tmp_path / "model"))
    backbone._load.cache_clear()
    monkeypatch.setattr(settings, "_ask_transformers", lambda _: pytest.fail("asked"))
    monkeypatch.setattr(weights, "_sha256", lambda _: pytest.fail("hashed"))
    again = backbone.reload_backbone(first.id)
    assert again.id == first.id and again.network.config == first.network.config
    assert np.array_equal(*(x.tokenizer.cloze("Cat [SEP]", ".").ids for x in (first, again)))


@pytest.mark.parametrize(
    ("name", "message"), [("model.safetensors", "cannot be used"), ("vocab.txt", "vocabulary")]
)
def test_a_remembered_model_is_refused_once_damaged(cache, tmp_path, name, message):
    first = backbone.load_backbone(tiny.write_model(tmp_path / "model"))
    path = first.folder / name
    path.write_bytes(path.read_bytes().rstrip(b"\n"))
    backbone.reload_backbone(first.id)
    damage_quietly(path)
    with pytest.raises(InputError, match=message):
        backbone.reload_backbone(first.id)


def test_remembered_arrays_are_refused_once_damaged(cache, tmp_path):
    folders.save(tmp_path / "pool", "pool", {}, {"keys": np.ones(3)})
    with folders.opened(tmp_path / "pool", "pool"):
        damage_quietly(next((tmp_path / "pool").glob("*.safetensors")))
    with pytest.raises(InputError, match="damaged"), folders.opened(tmp_path / "pool", "pool"):
        pass
