import json

import fsspec
import jax
import numpy as np
import pytest
from etils.epath import backend

from metaprompter_jax import InputError, meta_test
from metaprompter_jax.features.forward import mask_features
from metaprompter_jax.settings import Cluster
from metaprompter_jax.training.checkpoints import claimed
from metaprompter_jax.training.logs import Logs
from metaprompter_jax.training.pools import load_pool, save_pool
from tests import tiny


@pytest.fixture
def bucket(monkeypatch):
    """`gs://` paths lead to memory."""

    class Bucket(fsspec.get_filesystem_class("memory")):
        store, pseudo_dirs = {}, [""]

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(str(path).removeprefix("gs://"))

    files = Bucket(skip_instance_cache=True)
    monkeypatch.setattr(type(backend.fsspec_backend), "fs", lambda self, path: files)
    monkeypatch.setenv("EPATH_USE_TF", "0")
    return files


def test_a_pool_and_its_logs_go_to_a_bucket(bucket, pool_folder):
    saved, place = load_pool(pool_folder), "gs://bucket/run"
    with claimed(place), Logs(place, [{"step": 1, "loss": 2.0}]) as logs:
        logs.publish()
        logs.add({"step": 2, "loss": 1.0})
        save_pool(place, saved)
    jax.tree.map(np.testing.assert_array_equal, load_pool(place).pool, saved.pool)
    rows = bucket.cat(f"{place}/metrics.jsonl").splitlines()
    assert [json.loads(row)["step"] for row in rows] == [1, 2]
    assert len(bucket.ls(f"{place}/tensorboard")) == 1


def test_bfloat16_rounds_the_layers_products_and_nothing_else(backbone):
    half = backbone.in_dtype("bfloat16")
    kinds = [leaf.dtype.name for leaf in jax.tree.leaves(half.encoder)]
    assert kinds.count("bfloat16") == 6 * tiny.LAYERS and half.fingerprint != backbone.fingerprint
    tokens = [backbone.tokenizer.cloze(text, ".") for text in ("cat dog", "iron gold tin rain")]
    exact, rounded = (mask_features(own.encoder, tokens) for own in (backbone, half))
    assert 1e-4 < np.abs(rounded - exact).max() < 0.05


def test_bfloat16_scores_tasks_alike(small, pool_folder):
    shared = {"input": tiny.corpus(), "tasks": 8, **small}
    exact, rounded = (
        meta_test(pool=pool_folder, dtype=x, **shared) for x in ("float32", "bfloat16")
    )
    assert rounded.accuracy == pytest.approx(exact.accuracy, abs=0.03)
    with pytest.raises(InputError, match="round away"):
        meta_test(preset="finetune", dtype="bfloat16", **shared)


@pytest.mark.parametrize(
    "given", [{"num_processes": 2}, {"process_id": 1}, {"coordinator": "127.0.0.1"}]
)
def test_half_a_cluster_is_refused(given):
    with pytest.raises(InputError, match=r"coordinator|process_id"):
        Cluster(**given)
