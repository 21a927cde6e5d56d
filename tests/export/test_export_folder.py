"""The exported folder: it runs on its own, and writing it harms nothing."""

import hashlib
import importlib.metadata
import json
import os
import re
import runpy
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
from packaging.requirements import Requirement

from metaprompter_jax import FewShotClassifier, InputError, load
from metaprompter_jax.auto.sources.sentences import SentenceSource
from metaprompter_jax.cli.main import main
from metaprompter_jax.deploy.runtime import Classifier
from metaprompter_jax.export import networks
from metaprompter_jax.runtime import graphs
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.errors.Notice")

STORED = Path(__file__).parents[1] / "estimators/format_1"
TEXTS, LABELS = tiny.corpus(6, ("sport", "animal", "fruit"))
NEW = ["golf polo", "<p>cat <b>dog</b></p>\n> apple", "plum " * 200]
ONLY_THREE_PACKAGES = """
import importlib.util, json, runpy, sys

INSTALLED = {"numpy", "onnxruntime", "tokenizers", *sys.stdlib_module_names}

class Absent:
    def find_spec(self, name, *_):
        if name.partition(".")[0] not in INSTALLED and not name.startswith("metaprompter_runtime"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
folder, texts = sys.argv[1], json.loads(sys.argv[2])
spec = importlib.util.spec_from_file_location("any_name", f"{folder}/predict.py")
spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
print(json.dumps(module.Classifier(folder).predict_proba(texts).tolist()))
sys.argv = ["predict.py", "--top_k=1"]
runpy.run_path(f"{folder}/predict.py", run_name="__main__")
"""
WITH_ONLY = """
import runpy, sys

_, absent, *sys.argv = sys.argv
sys.modules |= dict.fromkeys(absent.split())
sys.path.insert(0, "")
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture(scope="module")
def classifier(models):
    return FewShotClassifier(**models | {"model": "none"}, clean=True).fit(TEXTS, LABELS)


@pytest.fixture(scope="module")
def export(classifier, tmp_path_factory):
    """The classifier's export. A test that changes it takes a copy."""
    classifier.export(folder := tmp_path_factory.mktemp("export"))
    return folder


@pytest.fixture(scope="module")
def other_export(models, tmp_path_factory):
    """The export of a classifier that has a source more."""
    load(STORED / "auto", **models).export(folder := tmp_path_factory.mktemp("other"))
    return folder


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_it_runs_elsewhere_with_only_three_packages(classifier, tmp_path):
    report = classifier.export(tmp_path / "export")
    assert report["agreement"] == 1 and report["max_difference"] < 1e-4
    folder = (tmp_path / "export").rename(tmp_path / "moved")
    for name in ("tokenizer.json", "README.md", "Dockerfile"):
        assert (folder / name).is_file()
    arguments = "-I", "-c", ONLY_THREE_PACKAGES, folder, json.dumps(NEW)
    printed = python(*arguments, input="golf\n\ncat dog\n")
    probabilities, *rows = map(json.loads, printed.splitlines())
    np.testing.assert_allclose(probabilities, classifier.predict_proba(NEW), atol=1e-4)
    assert [row["prediction"] for row in rows] == ["sport", None, "animal"]
    assert json.loads(python(folder / "predict.py", "golf polo"))["prediction"] == "sport"


def installed_by(requirements):
    """Names the distributions that pip would install for these lines."""
    names = set()
    for needed in map(Requirement, requirements):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            distribution = importlib.metadata.distribution(needed.name)
            assert needed.specifier.contains(distribution.version)
            names |= {distribution.name, *installed_by(distribution.requires or [])}
    return names


def test_the_images_command_serves_with_the_exports_requirements_alone(export):
    present = installed_by(re.findall(r"(?m)^\w.*", (export / "requirements.txt").read_text()))
    modules = importlib.metadata.packages_distributions()
    absent = {name for name, owners in modules.items() if present.isdisjoint(owners)}
    assert {"jax", "scipy", "onnx"} < absent
    [entry] = re.findall(r"ENTRYPOINT (.*)", (export / "Dockerfile").read_text())
    # As `docker run` does, this puts its own flags last.
    _, *arguments = *json.loads(entry), "--host=127.0.0.1", "--port=0", "--allow_host=router"
    blocked = " ".join({*absent, "metaprompter_jax"} - sys.stdlib_module_names)
    command, pipe = [sys.executable, "-IB", "-c", WITH_ONLY, blocked, *arguments], subprocess.PIPE
    with subprocess.Popen(command, cwd=export, stdout=pipe, stderr=pipe, text=True) as server:
        try:
            address = server.stdout.readline().removeprefix("Listening on ").strip()
            assert server.stdout.readline() == "Ready.\n", server.stderr.read()
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                answer = client.post("/predict", json={"texts": ["golf polo"]}).json()
                health = client.get("/health", headers={"Host": "router"}).json()
                assert client.get("/health", headers={"Host": "site.example"}).status_code == 403
                assert 'predictions_total{label="sport"} 1' in client.get("/metrics").text
        finally:
            server.terminate()
        assert (server.wait(60), server.stderr.read()) == (0, "")
    digest = hashlib.sha256((export / "export.json").read_bytes()).hexdigest()
    assert answer["model"] == health["model"] == digest[:12]
    assert health["classes"] == ["animal", "fruit", "sport"]
    assert answer["predictions"][0]["prediction"] == "sport"


def test_predict_answers_a_line_before_the_next_one_comes(export):
    command, pipe = [sys.executable, export / "predict.py"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as process:
        for sent, label in ((b"golf polo\ncat", "sport"), (b" dog\r\n", "animal"), (b" \n", None)):
            process.stdin.write(sent)
            assert select.select([process.stdout], [], [], 60)[0]
            assert json.loads(process.stdout.readline())["prediction"] == label


def test_two_exports_run_side_by_side_and_their_files_do_not_mix(export, models, tmp_path):
    first, second = export, tmp_path / "second"
    renamed = [f"z{label}" for label in LABELS[::-1]]
    FewShotClassifier(**models | {"model": "none"}).fit(TEXTS, renamed).export(second)
    both = [runpy.run_path(str(folder / "predict.py"))["Classifier"] for folder in (first, second)]
    assert [kind().predict(["golf polo"])[0] for kind in both] == ["sport", "zfruit"]
    for name in ("head.onnx", "lexical.npz", "sentence.npz"):
        mixed = shutil.copytree(first, tmp_path / name)
        shutil.copy(second / name, mixed)
        with pytest.raises(InputError, match=f"{name} has changed, or is another export's"):
            Classifier(mixed)


@pytest.mark.parametrize("moved", [0, 1, 4])
def test_a_signal_amid_the_move_leaves_a_whole_export(
    classifier, other_export, tmp_path, monkeypatch, moved
):
    shutil.copytree(other_export, tmp_path, dirs_exist_ok=True)
    calls, replace = [], Path.replace

    def interrupted(path, target):
        calls.append(path)
        if len(calls) == moved + 1:
            signal.raise_signal(signal.SIGTERM)
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(SystemExit):
        classifier.export(tmp_path)
    ours = Classifier(tmp_path).predict_proba(NEW)
    np.testing.assert_allclose(ours, classifier.predict_proba(NEW), atol=1e-4)


def test_telemetry_is_off_before_onnxruntime_is_imported(export):
    code = """
import os, sys

class Watcher:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)

sys.meta_path.insert(0, Watcher())
del os.environ["ORT_DISABLE_TELEMETRY"]
"""
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    for module in (
        "predict",
        "metaprompter_jax.deploy.runtime",
        "metaprompter_jax.export.networks",
    ):
        assert python("-c", f"{code}import {module}", cwd=export, env=env) == "1\n"


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, 0),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0),
    ],
)
def test_a_quota_limits_the_threads(tmp_path, monkeypatch, files, threads):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(graphs, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert graphs.default_threads() == threads


def test_the_runtime_imports_no_jax():
    code = "import sys, metaprompter_jax.deploy.runtime; print(*sys.modules)"
    loaded = python("-c", code, cwd=Path(__file__).parents[2]).split()
    assert not {"jax", "sklearn", "scipy", "onnx", "transformers"} & set(loaded)


def test_the_command(classifier, tmp_path, capsys):
    classifier.save(saved := tmp_path / "saved")
    before, flags = contents(saved), ["export", f"--classifier={saved}"]
    assert main([*flags, f"--output={tmp_path / 'a/b'}", "--int8"]) == 0
    assert "of the answers are the same" in capsys.readouterr().out
    assert Classifier(tmp_path / "a/b").predict(["golf polo"]).tolist() == ["sport"]
    for output in (saved, Path(classifier.sentence_model) / "export"):
        assert main([*flags, f"--output={output}"]) == 1
    assert contents(saved) == before


@pytest.mark.parametrize("name", ["README.md", "export.json", "classifier.json"])
def test_a_folder_that_is_not_an_export_is_left_alone(classifier, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    for target in (tmp_path, tmp_path / name):
        with pytest.raises(InputError):
            classifier.export(target)
    assert contents(tmp_path) == {tmp_path / name: b'{"mine": 1}'}


def test_an_earlier_export_is_replaced_but_the_users_files_stay(classifier, other_export, tmp_path):
    shutil.copytree(other_export, tmp_path, dirs_exist_ok=True)
    assert (tmp_path / "mask.onnx").exists()
    (tmp_path / "notes.txt").write_text("mine")
    classifier.export(tmp_path)
    files = json.loads((tmp_path / "export.json").read_text())["files"]
    written = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")}
    assert written == {*files, "export.json", "notes.txt"} - {"Dockerfile"}
    assert "mask.onnx" not in files
    assert Classifier(tmp_path).classes_.tolist() == classifier.classes_.tolist()


@pytest.mark.parametrize("int8", [False, True])
def test_one_that_disagrees_is_refused_and_changes_nothing(
    classifier, export, tmp_path, monkeypatch, int8
):
    shutil.copytree(export, tmp_path / "earlier")
    before, array = contents(tmp_path), networks.as_array
    monkeypatch.setattr(networks, "as_array", lambda x: array(x)[::-1])
    for target in ("earlier", "new/deep"):
        with pytest.raises(InputError, match="disagrees"):
            classifier.export(tmp_path / target, int8)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "named"), [("auto_with_pool", "pool"), ("warp", "warp"), ("wic", "Word-in-Context")]
)
def test_other_classifiers_are_refused_by_name(models, tmp_path, name, named):
    places = models if name.startswith("auto") else {"model": models["model"]}
    with pytest.raises(InputError, match=f"{named}.* cannot be exported"):
        load(STORED / name, **places).export(tmp_path / "export")
    assert not contents(tmp_path)


def test_other_families_and_sources_are_refused_by_name(classifier, tmp_path, monkeypatch):
    modern = tiny.write_modules(tiny.write_modernbert(tmp_path / "modern"))
    zero_shot = FewShotClassifier.from_labels(
        ["sport", "fruit"], sentence_model=modern, model="none"
    )
    with pytest.raises(InputError, match="ModernBERT cannot be exported"):
        zero_shot.export(tmp_path / "export")
    monkeypatch.delattr(SentenceSource, "exported")
    with pytest.raises(InputError, match=r"sentence source \(SentenceSource\) cannot be exported"):
        classifier.export(tmp_path / "export")


def test_bad_input_and_damage_get_clear_errors(classifier, export, tmp_path):
    with pytest.raises(InputError, match="is not an export"):
        Classifier(tmp_path)
    shutil.copytree(export, tmp_path, dirs_exist_ok=True)
    for texts, message in (("cat", "not one string"), ([None], "not a string")):
        with pytest.raises(InputError, match=message):
            Classifier(tmp_path).predict(texts)
    (tmp_path / "sentence.onnx").write_bytes(b"cut short")
    with pytest.raises(InputError, match="is damaged"):
        Classifier(tmp_path)
    (tmp_path / "export.json").write_text('{"kind": "export", "format_version": 99}')
    for use in (Classifier, classifier.export):
        with pytest.raises(InputError, match="format version 99"):
            use(tmp_path)
