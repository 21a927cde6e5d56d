import contextlib
import io
import itertools
import json
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from absl import app, flags

from metaprompter_jax import InputError
from metaprompter_jax.data.catalog import find_dataset
from tests import tiny

SHORT = ["--steps=1", '--change={"valid_tasks": 2, "inner_steps": 1}']


def run(module, *arguments):
    """Runs a binary in this process, which spares it the imports, and then forgets its flags."""
    app.define_help_flags()
    known, out = set(flags.FLAGS), io.StringIO()
    try:
        with (
            mock.patch.object(sys, "argv", [module, *arguments]),
            contextlib.redirect_stdout(out),
            pytest.raises(SystemExit) as ended,
        ):
            runpy.run_module(f"experiments.{module}", run_name="__main__", alter_sys=True)
    finally:
        for name in set(flags.FLAGS) - known:
            delattr(flags.FLAGS, name)
        for name in [name for name in sys.modules if name.partition(".")[0] == "experiments"]:
            del sys.modules[name]
    assert not ended.value.code
    return out.getvalue()


def raw_flags(folder, model):
    """Flags for a made-up dataset that has Liu54's classes."""
    ids = [i for split in find_dataset("liu54").splits().values() for i in split.values()]
    texts, _ = tiny.corpus(20 * len(ids) // len(tiny.TOPICS))
    rows = (json.dumps({"raw": text, "label": ids[n // 20]}) for n, text in enumerate(texts))
    (folder / "liu54").mkdir()
    (folder / "liu54/liu54.json").write_text("\n".join(rows))
    return [f"--raw_dir={folder}", f"--model={model}"]


def test_table2_records_its_cells_and_resumes(model, tmp_path, capsys):
    output = tmp_path / "out.json"
    flags = [*raw_flags(tmp_path, model), f"--output={output}", *SHORT, "--tasks=3"]
    first = run("metaprompter.table2", *flags, "--datasets=liu54", "--shots=5")
    [record] = json.loads(output.read_text())
    cell = f"{100 * np.mean(record['task_accuracies']):.2f} ± "
    # 8 keys and 8 values of 3 vectors; and every weight, with a prompt of 8 vectors.
    whole = sum(weight.size for weight in tiny.weights().values()) + 8 * tiny.HIDDEN
    assert f"| MetaPrompter | 5 | {8 * 4 * tiny.HIDDEN / 1e6:.3f} | {cell}" in first
    assert f"| MetaPrompting+WARP | 5 | {whole / 1e6:.3f} | not run | metaprompting |" in first
    assert "| MetaPrompter (quoted) | 5 | 0.06 | 95.47 |" in first
    assert "| fast | support | names | 0 | 3 |" in first
    assert "not measured again" not in capsys.readouterr().err

    rounded = run("metaprompter.variants", *flags, "--dataset=liu54", "--variants=bfloat16")
    _, variant = json.loads(output.read_text())  # Table 2's cell is not run again.
    assert variant["cell"]["settings"]["dtype"] == "bfloat16"
    assert variant["tasks_hash"] == record["tasks_hash"]
    assert f"| {100 * (variant['accuracy'] - record['accuracy']):+.2f} ± " in rounded

    pictures = [*flags, "--dataset=liu54", f"--output={tmp_path / 'pictures'}"]
    run("metaprompter.figures", *pictures)
    assert len(list(tmp_path.glob("pictures/liu54_*.png"))) == 3

    (tmp_path / "liu54/liu54.json").unlink()  # So that any further work would fail.
    capsys.readouterr()
    assert run("metaprompter.table2", *flags, "--datasets=liu54", "--shots=5") == first
    assert "not measured again" in capsys.readouterr().err
    other = run(
        "metaprompter.table2", *flags, "--datasets=liu54,amazon_16of24", "--center=none", "--norun"
    )
    assert other.count("not run") == 36 and "not comparable" in other


def test_table1_scores_every_system_on_the_same_tasks(model, tmp_path):
    output = tmp_path / "out.json"
    flags = [*raw_flags(tmp_path, model), "--datasets=liu54", "--shots=1", "--tasks=3"]
    table = run("metaprompter.table1", *flags, f"--output={output}")
    records = {record["cell"]["system"]: record for record in json.loads(output.read_text())}
    assert len(records) == 5 and len({record["tasks_hash"] for record in records.values()}) == 1
    lead = 100 * (records["RepVerb"]["accuracy"] - records["TF-IDF"]["accuracy"])
    assert f"| 1 | TF-IDF | {lead:+.2f} ± " in table and "| 1 | WARP (quoted) | 58.68 |" in table
    assert "RepVerb(" in run(
        "metaprompter.tune_verbalizers", *flags, f"--output={tmp_path / 'x'}", "--norun"
    )


def test_every_ablation_is_a_valid_recipe(tmp_path):
    assert (
        run("metaprompter.ablations", f"--output={tmp_path / 'out.json'}", "--norun").count(
            "not run"
        )
        == 23
    )


def test_a_classifier_scores_a_task_as_meta_test_does(model, tmp_path):
    flags = [*raw_flags(tmp_path, model), "--dataset=liu54", "--steps=1", "--tasks=3", "--fits=2"]
    result = json.loads(
        run("metaprompter.users_route", *flags, "--copies=2", f"--work_dir={tmp_path / 'work'}")
    )
    tested, fitted = (result[way]["task_accuracies"] for way in ("meta_test", "classifier"))
    # The cache is in half precision, which may turn one of a task's 75 queries.
    np.testing.assert_allclose(fitted, tested[:2], atol=1.01 / 75)
    assert len((tmp_path / "work/train.csv").read_text().splitlines()) == 1 + 2 * 18 * 20


def test_the_benchmark_times_both_presets(model, tmp_path):
    result = json.loads(
        run(
            "benchmarks.step",
            *raw_flags(tmp_path, model),
            "--dataset=liu54",
            "--peers=",
            "--steps=1",
        )
    )
    paper, fast = (result["steps"][preset][0] for preset in ("paper", "fast"))
    # (6 x 30 + 75) texts, forward and backward, with 4 rows each through one whole layer.
    layer = 2 * tiny.HIDDEN * (4 * tiny.HIDDEN + 2 * tiny.INTERMEDIATE)
    assert round(fast["gflop"] * 1e9) == 255 * 2 * 4 * layer < paper["gflop"] * 1e9
    assert str(tmp_path) not in result["command"]


def test_the_studies_of_auto(models, tmp_path):
    flags = [f"--sentence_model={models['sentence_model']}", f"--output={tmp_path / 'out.json'}"]
    pooled = [*raw_flags(tmp_path, models["model"]), "--datasets=liu54", *SHORT, "--tasks=2"]
    assert "not run" not in run("classifier.with_pool", *flags, *pooled)
    assert len({row["tasks_hash"] for row in json.loads((tmp_path / "out.json").read_text())}) == 1


def test_a_recipe_is_learned_and_benchmarked(models, tmp_path):
    flags = [f"--raw_dir={tiny.write_similarity_sets(tmp_path)}", "--draws=1"]
    flags += [f"--{role}={place}" for role, place in models.items()]
    run("classifier.learn_recipe", *flags, "--sets=sst2,sick", "--steps=2", f"--output={tmp_path}")
    held_out = json.loads((tmp_path / "held_out_recipes.json").read_bytes())
    # Only the task of pairs has such a view, so a recipe that has it has seen that task.
    has_pairs = {name: "sentence.difference" in own["priors"] for name, own in held_out.items()}
    assert len(has_pairs) == 4 and all(seen != ("sick" in x) for x, seen in has_pairs.items())

    flags += ["--sets=sst2", f"--output={tmp_path / 'out.json'}"]
    assert "| sst2 | 100.0 | +0.0 | +0.0 |" in run("classifier.benchmark", *flags, "--shots=8")


def test_the_lead_over_setfit_is_paired_over_draws(tmp_path):
    records = [
        {"cell": {"system": system, "set": "sst2", "draw": draw}, "accuracy": x, "fit_seconds": 2}
        for system, each in (("auto", [1, 1, 1]), ("setfit_mpnet", [0.25, 0.5, 0.75]))
        for draw, x in enumerate(each)
    ]
    (tmp_path / "out.json").write_text(json.dumps(records))
    flags = ["--norun", "--sets=sst2", f"--output={tmp_path / 'out.json'}"]
    # By hand, with a table of Student's t: 4.303 x 25 / sqrt(3).
    row = "| sst2 | 100.0 ± 0.0 | 50.0 ± 62.1 | +50.0 ± 62.1 |"
    assert row in run("classifier.versus_setfit", *flags)


def test_the_similarity_binaries(model, tmp_path):
    raw = tiny.write_similarity_sets(tmp_path / "raw")
    flags = [f"--raw_dir={raw}", "--draws=2", f"--output={tmp_path / 'out.json'}"]
    table = run("similarity.table3", *flags, f"--models={model},{tmp_path / 'absent'}")
    cosine, spearman, _ = json.loads((tmp_path / "out.json").read_text())
    assert cosine["rows"] == 64 and min(spearman["right"]) > 40
    assert f"| {model.name} | {100 * np.mean(cosine['right']) / 64:.1f} ± " in table
    assert table.splitlines()[-1].count("not run") == 4

    flags.append(f"--models={model}")
    assert "| Ours, manual template, `cosine` | 100.0 ± 0.0 |" in run("similarity.table2", *flags)
    part = run("similarity.table2", *flags, "--datasets=sick_weighted", "--templates=manual")
    assert "| … the paper (quoted) | 79.8 ± 0.8 |" in part and "autoprompt" not in part
    assert "WiC / SICK" in run("similarity.figure2", *flags)
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
    for binary, missing in (("table1", 3), ("pruned", 6), ("table4", 18), ("notebook", 2)):
        assert run(f"similarity.{binary}", *flags, "--norun").count("not run") == missing


def test_each_kind_of_evidence_is_paired_with_auto(model, tmp_path):
    flags = [f"--raw_dir={tiny.write_similarity_sets(tmp_path)}", f"--models={model}", "--draws=2"]
    run("similarity.evidence", *flags, f"--output={tmp_path / 'out.json'}")
    [record] = json.loads((tmp_path / "out.json").read_text())
    accuracy = record["accuracy"]
    assert len(accuracy) == 8 and accuracy["auto"] > 0.6
    for name, (gain, _) in record["gain"].items():
        assert gain == pytest.approx(accuracy[name] - accuracy["auto"])


def test_the_similarity_benchmark_agrees_with_scipy(model, tmp_path):
    flags = [f"--raw_dir={tiny.write_similarity_sets(tmp_path)}", f"--model={model}"]
    result = json.loads(run("benchmarks.similarity", *flags, "--batches=", "--rounds=1"))
    assert result["pairs"] == 64 and result["spearman"]["largest_gap"] < 1e-5


def test_the_studies_of_routing(models, tmp_path):
    for name, part in itertools.product(("nlupp_hotels", "hint3_curekart"), ("train", "test")):
        texts, tags = tiny.tagged(120, seed=len(part))
        labels = ["|".join(own) for own in tags]
        if name == "hint3_curekart":
            texts, labels = tiny.corpus(40, ["animal", "fruit", *["metal"] * (part == "test")])
            labels = [label.replace("metal", "oos") for label in labels]
        (folder := tmp_path / "suite" / name).mkdir(parents=True, exist_ok=True)
        rows = map(",".join, [("text", "label"), *zip(texts, labels, strict=True)])
        (folder / f"{part}.csv").write_text("\n".join(rows))
    flags = [f"--raw_dir={tmp_path}", f"--output={tmp_path / 'out.json'}", "--draws=1"]
    flags += [f"--{role}={place}" for role, place in models.items()]
    tags = run("classifier.tags", *flags, "--sets=nlupp_hotels", "--systems=auto,logistic")
    assert min(map(float, tags.splitlines()[-1].split("|")[2:4])) > 90
    flags.append("--sets=hint3_curekart")
    assert "| hint3_curekart | 0 | 0 | 100.0 |" in run("classifier.scope", *flags)


def test_the_studies_of_a_pile(models, tmp_path):
    (folder := tmp_path / "suite/subj").mkdir(parents=True)
    for part in ("train", "test"):
        tiny.write_csv(folder / f"{part}.csv", *tiny.corpus(50, ["animal", "fruit"], len(part)))
    flags = [f"--raw_dir={tmp_path}", f"--output={tmp_path / 'out.json'}", "--sets=subj"]
    flags += ["--draws=1", "--model=none", f"--sentence_model={models['sentence_model']}"]
    assert "| subj | 100 | 100.0 | +0.0 |" in run("classifier.pile", *flags)
    assert "| mean | +" in run("classifier.suggestions", *flags)
    assert (tmp_path / "out.png").exists()


def test_a_pool_is_trained_again_once_the_code_has_changed(model, tmp_path, monkeypatch):
    flags = [*raw_flags(tmp_path, model), *SHORT, "--datasets=liu54", "--shots=5", "--tasks=2"]
    flags.append(f"--work_dir={tmp_path / 'pools'}")
    monkeypatch.setattr(
        "metaprompter_jax.meta_train", lambda output, **_: output.mkdir(parents=True)
    )
    monkeypatch.setattr("metaprompter_jax.meta_test", mock.Mock(side_effect=InputError("Enough.")))
    read_bytes, pools = Path.read_bytes, []
    for edit in (b"", b"", b"# Another loss."):
        edited = lambda path, edit=edit: read_bytes(path) + edit * (path.name == "maml.py")  # noqa: E731
        monkeypatch.setattr(Path, "read_bytes", edited)
        with pytest.raises(AssertionError):
            run("metaprompter.table2", *flags, f"--output={tmp_path / 'out.json'}")
        pools.append(len(list((tmp_path / "pools").iterdir())))
    assert pools == [1, 1, 2]
