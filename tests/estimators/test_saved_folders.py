"""Saved folders that are shared, edited, damaged or sent by a stranger."""

import concurrent.futures
import contextlib
import functools
import gc
import json
import os
import pkgutil
import shutil
import signal
import subprocess
import sys
import types
import uuid

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

from metaprompter_jax import (
    FewShotClassifier,
    InputError,
    Notice,
    load,
    meta_test,
)
from metaprompter_jax.auto import classifier as auto
from metaprompter_jax.cli.main import main
from metaprompter_jax.storage import folders, locations
from tests import tiny

TEXTS, LABELS = tiny.corpus(4, ("sport", "animal", "fruit"))
PLUG_IN = """
import dataclasses, pathlib
from metaprompter_jax import RepVerb
pathlib.Path({marker!r}).touch()
@dataclasses.dataclass(frozen=True)
class X(RepVerb): pass
"""


@pytest.fixture(scope="module")
def fitted(models):
    return FewShotClassifier(**models).fit(TEXTS, LABELS)


def edit(path, change):
    change(manifest := json.loads(path.read_text()))
    path.write_text(json.dumps(manifest))


def assert_same(folder, fitted):
    np.testing.assert_allclose(
        load(folder).predict_proba(TEXTS), fitted.predict_proba(TEXTS), atol=1e-6
    )


@pytest.mark.parametrize("locks", [True, False])
def test_simultaneous_saves_and_loads_always_meet_one_whole_version(tmp_path, monkeypatch, locks):
    if not locks:  # As in a bucket.
        monkeypatch.setattr(folders, "_locked", lambda *_, **__: contextlib.nullcontext(False))

    def save(number):
        folders.save(tmp_path, "classifier", {"number": number}, {"x": np.full(9999, number)})

    def work(turn):
        if turn % 2:
            save(turn % 3)
        with folders.opened(tmp_path, "classifier") as (fields, arrays):
            assert arrays["x"][0] == fields["number"]

    save(0)
    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(300)))
    assert len(list(tmp_path.iterdir())) == 2 or not locks


@pytest.mark.slow
def test_ctrl_c_in_a_garbage_collection_callback_stops_a_fit(
    fitted, models, tmp_path, monkeypatch, request
):
    def interrupt(phase, info):
        gc.callbacks.remove(interrupt)
        signal.raise_signal(signal.SIGINT)

    def report(*arguments, usual=auto.build_report):
        gc.callbacks.append(interrupt)
        gc.collect()
        return usual(*arguments)

    # A job that a shell starts in the background inherits an ignored SIGINT.
    request.addfinalizer(
        functools.partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
    )
    signal.signal(signal.SIGINT, signal.default_int_handler)
    fitted.save(folder := tmp_path / "saved")
    monkeypatch.setattr(auto, "build_report", report)
    data = tiny.write_csv(tmp_path / "a.csv", TEXTS[:8], LABELS[:8])
    flags = [f"--{name}={value}" for name, value in models.items()]
    assert main(["fit", f"--train={data}", f"--output={folder}", *flags]) == 130
    assert_same(folder, fitted)
    loaded = load(folder)
    for call in (loaded.fit, loaded.partial_fit):
        with pytest.raises(KeyboardInterrupt):
            call(TEXTS[:8], ["new"] * 4 + ["newer"] * 4)
    assert loaded.classes_.tolist() == ["animal", "fruit", "sport"]


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """The name of a verbalizer whose import leaves the file `ran`."""
    module = f"plug_in_{uuid.uuid4().hex}"
    (tmp_path / f"{module}.py").write_text(PLUG_IN.format(marker=str(tmp_path / "ran")))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    return f"{module}:X"


def test_a_classifiers_folder_causes_no_import(model, tmp_path, plug_in, capsys):
    fitted = FewShotClassifier(method="repverb", model=model).fit(TEXTS, LABELS)
    fitted.save("saved")
    manifest, data = (
        tmp_path / "saved/classifier.json",
        tiny.write_csv(tmp_path / "a.csv", TEXTS, LABELS),
    )
    edit(manifest, lambda fields: fields["parameters"].update(method=plug_in))
    with pytest.raises(InputError, match="damaged"):
        load("saved")
    fitted.save("saved")
    edit(manifest, lambda fields: fields["recipe"].update(verbalizer=plug_in))
    with pytest.raises(InputError, match="never causes an import"):
        load("saved")
    commands = [[name, "--classifier=saved", f"--input={data}"] for name in ("predict", "evaluate")]
    assert [main(command) for command in commands] == [1, 1]
    assert f"--verbalizer={plug_in}" in capsys.readouterr().err and not os.path.exists("ran")
    assert [main([*command, f"--verbalizer={plug_in}"]) for command in commands] == [0, 0]
    assert_same("saved", fitted)


def test_a_pools_folder_causes_no_import(models, pool_folder, tmp_path, plug_in):
    FewShotClassifier(pool=pool_folder, **models).fit(TEXTS, LABELS).save("saved")
    pool = shutil.copytree(pool_folder, tmp_path / "pool")
    edit(pool / "pool.json", lambda fields: fields["recipe"].update(verbalizer=plug_in))
    edit(
        tmp_path / "saved/classifier.json",
        lambda fields: dict(fields["recipe"]["sources"])["pool"].update(verbalizer=plug_in),
    )
    for call in (
        lambda: load("saved"),
        lambda: meta_test(pool=pool, input=tiny.corpus(20)),
        lambda: FewShotClassifier(pool=pool, **models).fit(TEXTS, LABELS),
        lambda: FewShotClassifier(pool=pool, method="metaprompter").fit(TEXTS, LABELS),
    ):
        with pytest.raises(InputError, match="never causes an import"):
            call()
    assert not os.path.exists("ran")
    assert load("saved", verbalizer=plug_in).score(TEXTS, LABELS) == 1


def test_a_folder_cannot_make_a_lazy_package_import(model, tmp_path, plug_in, monkeypatch):
    lazy = types.ModuleType("lazy")
    lazy.__getattr__ = lambda name: pkgutil.resolve_name(plug_in)
    FewShotClassifier(method="repverb", model=model).fit(TEXTS, LABELS).save("saved")
    edit(tmp_path / "saved/classifier.json", lambda x: x["recipe"].update(verbalizer="lazy:X"))
    monkeypatch.setitem(sys.modules, "lazy", lazy)
    with pytest.raises(InputError, match="never causes an import"):
        load("saved")
    assert not os.path.exists("ran")


@pytest.mark.parametrize("field", ["arrays", "model_folder", "sentence_model_folder"])
@pytest.mark.parametrize("absolute", [False, True])
def test_a_manifest_cannot_point_outside_its_folder(fitted, tmp_path, field, absolute):
    fitted.save(folder := tmp_path / "saved", include_models=True)
    name = json.loads((folder / "classifier.json").read_text())[field]
    outside = shutil.move(folder / name, tmp_path / name)
    edit(
        folder / "classifier.json",
        lambda manifest: manifest.update({field: str(outside) if absolute else f"../{name}"}),
    )
    with pytest.raises(InputError, match="no part of a saved classifier"):
        load(folder)
    fitted.save(folder)
    assert os.path.exists(outside)


def test_a_save_follows_no_link_out_of_the_folder(fitted, tmp_path):
    fitted.save(store := tmp_path / "store", include_models=True)
    before = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    (folder := tmp_path / "linked").mkdir()
    for path in store.iterdir():
        (folder / path.name).symlink_to(path)
    load(folder).partial_fit(["iron tin"], ["metal"]).save(folder)
    assert "metal" in load(folder).classes_
    assert {path: path.read_bytes() for path in before} == before


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("vocab.txt", cut),
        ("model.safetensors", cut),
        ("1_Pooling/config.json", os.remove),
        ("added_tokens.json", lambda path: path.write_text('{"cat dog": 1}')),
    ],
)
@pytest.mark.parametrize("from_the_copy", [False, True])
def test_a_damaged_copy_is_named_and_a_save_mends_it(fitted, tmp_path, file, damage, from_the_copy):
    fitted.save(tmp_path, include_models=True)
    mender = load(tmp_path) if from_the_copy else fitted
    copy = json.loads((tmp_path / "classifier.json").read_text())["sentence_model_folder"]
    damage(tmp_path / copy / file)
    with pytest.raises(InputError, match=f"{copy}/{file}"):
        load(tmp_path)
    mender.save(tmp_path, include_models=True)
    assert_same(tmp_path, fitted)


def test_a_save_without_models_removes_the_copies_and_names_the_originals(fitted, tmp_path):
    fitted.save(tmp_path, include_models=True)
    (cloned := clone(load(tmp_path)).fit(TEXTS, LABELS)).save(tmp_path)
    cloned.fit(TEXTS, LABELS)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".safetensors"]
    assert load(tmp_path).get_params() == fitted.get_params()
    assert_same(tmp_path, fitted)


@pytest.mark.parametrize(
    "again", [lambda loaded: loaded, lambda loaded: clone(loaded).fit(TEXTS, LABELS)]
)
def test_the_only_copy_of_a_model_is_not_removed(tmp_path, again):
    model = tiny.write_model(tmp_path / "model")
    fitted = FewShotClassifier(method="repverb", model=model).fit(TEXTS, LABELS)
    fitted.save(folder := tmp_path / "saved", include_models=True)
    shutil.rmtree(model)
    with pytest.warns(Notice, match="the original is gone"):
        again(load(folder)).save(folder)
    assert_same(folder, fitted)


def test_a_vocabulary_that_has_changed_is_refused(tmp_path):
    model = tiny.write_sentence_model(tmp_path / "model")
    FewShotClassifier(model="none", sentence_model=model).fit(TEXTS, LABELS).save(
        tmp_path / "saved"
    )
    cut(model / "vocab.txt")
    with pytest.raises(InputError, match=f"vocabulary in {model}"):
        load(tmp_path / "saved")


def test_a_cut_manifest_is_saved_over_but_a_users_own_file_is_not(fitted, tmp_path):
    fitted.save(tmp_path)
    cut(tmp_path / "classifier.json")
    fitted.save(tmp_path)
    assert_same(tmp_path, fitted)
    next(tmp_path.glob("*.safetensors")).unlink()
    (tmp_path / "classifier.json").write_text('{"mine": 1}')
    with pytest.raises(InputError, match="not a saved classifier"):
        fitted.save(tmp_path)


def test_a_dropped_model_need_not_be_there_to_save(models, tmp_path):
    model, (texts, labels) = (
        tiny.write_model(tmp_path / "model"),
        tiny.corpus(40, ("sport", "fruit")),
    )
    fitted = FewShotClassifier(**models | {"model": model}).fit(
        [f"{x} " * 8 for x in texts], labels
    )
    assert not fitted.report_["model_is_used"]
    fitted.save(tmp_path / "first")
    shutil.rmtree(model)
    load(tmp_path / "first").save(tmp_path / "second")
    assert_same(tmp_path / "second", fitted)


@pytest.mark.parametrize("method", ["auto", "repverb", "similarity"])
def test_numpy_arguments_are_saved(models, tmp_path, method):
    chosen = models if method == "auto" else {"model": models["model"]}
    numpy = {"max_length": np.int64(9), "seed": np.uint8(1), "method": np.str_(method)}
    words = {np.str_("sport"): np.array(["golf"])} if method == "auto" else None
    fitted = FewShotClassifier(label_words=words, **numpy, **chosen).fit(TEXTS, np.array(LABELS))
    fitted.save(tmp_path)
    assert load(tmp_path).max_length == 9
    assert_same(tmp_path, fitted)


def test_an_argument_that_is_no_path_is_named(fitted, tmp_path):
    fitted.save(tmp_path)
    for name in ("model", "sentence_model", "folder"):
        with pytest.raises(InputError, match=f"^{name} must be a name or a path, not 123"):
            load(**{"folder": tmp_path, name: 123})
    with pytest.raises(InputError, match=r"^pool must be"):
        FewShotClassifier(pool=123).fit(TEXTS, LABELS)


def places(value, path=()):
    parts = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    return [path] * bool(path) + [
        place for key, part in list(parts)[:12] for place in places(part, (*path, key))
    ]


@pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")
@given(data=st.data(), value=st.sampled_from([None, 0, -1, [], {}, [1], 1.5, True, ...]))
def test_a_damaged_manifest_is_refused_or_still_works(fitted, tmp_path_factory, data, value):
    def damage(manifest):
        *parents, last = data.draw(st.sampled_from(places(manifest)))
        for key in parents:
            manifest = manifest[key]
        manifest.pop(last) if value is ... else manifest.__setitem__(last, value)

    fitted.save(folder := tmp_path_factory.mktemp("damaged"))
    edit(folder / "classifier.json", damage)
    try:
        loaded = load(folder)
    except InputError as error:
        assert str(error)
    else:
        assert set(loaded.predict(TEXTS)) <= set(LABELS)


def test_a_compiled_function_that_was_cut_short_is_replaced(tmp_path):
    job = """
import sys, jax
from metaprompter_jax.cli.main import run_plainly
from metaprompter_jax.storage import locations
locations.enable_compilation_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
sys.exit(run_plainly(lambda: print(jax.jit(lambda x: x + 1)(1))))
"""
    plain = {
        name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"
    }

    def run():
        env = plain | {"METAPROMPTER_CACHE": str(tmp_path)}
        done = subprocess.run([sys.executable, "-c", job], env=env, capture_output=True, text=True)
        assert done.stdout == "2\n" and "compilation cache" not in done.stderr

    run()
    [entry] = (tmp_path / "compiled").iterdir()
    size = entry.stat().st_size
    os.truncate(entry, 20)
    run()
    assert entry.stat().st_size > size / 2


def test_a_cache_is_trimmed_from_its_oldest_files(tmp_path):
    for age in range(5):
        (tmp_path / str(age)).write_bytes(bytes(10))
        os.utime(tmp_path / str(age), (100 - age, 100 - age))
    assert locations.trim(tmp_path, 25) == 20
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1"]
