import contextlib
import io
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from absl import app, flags

from experiments.similarity.paper import TEMPLATES
from metaprompter_jax import InputError, meta_test
from metaprompter_jax.cli.main import main
from metaprompter_jax.data.catalog import find_dataset
from metaprompter_jax.features.cache import source_sha256
from tests import tiny

pytestmark = pytest.mark.slow

SHORT = ["--steps=1", '--change={"valid_tasks": 2, "inner_steps": 1}']
# The tiny models read each of these as [UNK], so only `auto`'s view of letters tells them apart.
GREEK = {"first": "αβγδ", "second": "λμνξ"}


@pytest.fixture(scope="module", autouse=True)
def compiled_code_is_dropped_at_the_end():
    yield
    jax.clear_caches()


def run(module, *arguments):
    """Runs a binary in this process, which spares it the imports, and then forgets its flags."""
    app.define_help_flags()
    known, out = set(flags.FLAGS), io.StringIO()
    try:
        with (
            mock.patch.object(sys, "argv", [module, *arguments]),
            mock.patch.object(jax, "clear_caches"),  # So that cells share what they compile.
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


def run_here(command, **_):
    """Stands in for `subprocess.run` on `python -m metaprompter_jax`, to share compiled code."""
    assert command[:3] == [sys.executable, "-m", "metaprompter_jax"]
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main(command[3:]) == 0
    return subprocess.CompletedProcess(command, returncode=0, stdout=out.getvalue())


def raw_flags(folder, model):
    """Flags for a made-up dataset that has Liu54's classes."""
    ids = [i for split in find_dataset("liu54").splits().values() for i in split.values()]
    texts, _ = tiny.corpus(20 * len(ids) // len(tiny.TOPICS))
    rows = (json.dumps({"raw": text, "label": ids[n // 20]}) for n, text in enumerate(texts))
    (folder / "liu54").mkdir()
    (folder / "liu54/liu54.json").write_text("\n".join(rows))
    return [f"--raw_dir={folder}", f"--model={model}"]


def task_flags(folder, name, train, test, models):
    """Writes a made-up task, as (texts, labels) for each part, and returns the flags to run it."""
    (task := folder / "suite" / name).mkdir(parents=True)
    tiny.write_csv(task / "train.csv", *train)
    tiny.write_csv(task / "test.csv", *test)
    places = [f"--raw_dir={folder}", f"--output={folder / 'out.json'}", f"--sets={name}"]
    return [*places, "--draws=1", "--model=none", f"--sentence_model={models['sentence_model']}"]


def greek_task(seed):
    """Returns texts about the weather, whose class shows only in one Greek word."""
    texts, _ = tiny.corpus(60, ["weather"], seed)
    labels = [*GREEK] * 30
    return [f"{text} {GREEK[label]}" for text, label in zip(texts, labels, strict=True)], labels


def row_of(table, title):
    """Returns the numbers in the first row of a printed table that has this title."""
    line = next(line for line in table.splitlines() if line.startswith(f"| {title} |"))
    return [float(cell) for cell in line.strip("| ").split("|")[1:]]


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
    direct = meta_test(
        dataset="liu54", raw_dir=tmp_path, model=model, preset="frozen", shots=1, tasks=3
    )
    assert records["RepVerb"]["accuracy"] == pytest.approx(direct.accuracy)
    assert records["TF-IDF"]["accuracy"] != pytest.approx(direct.accuracy)
    lead = 100 * (records["RepVerb"]["accuracy"] - records["TF-IDF"]["accuracy"])
    assert f"| 1 | TF-IDF | {lead:+.2f} ± " in table and "| 1 | WARP (quoted) | 58.68 |" in table
    assert "RepVerb(" in run(
        "metaprompter.tune_verbalizers", *flags, f"--output={tmp_path / 'x'}", "--norun"
    )


def test_a_table_takes_files_and_measures_one_again_once_it_has_changed(tmp_path):
    output, files = tmp_path / "out.json", [tmp_path / "a.csv", tmp_path / "b.csv"]
    flags = [f'--datasets={files[0]},"{files[0]},{files[1]}"', "--label_column=kind"]
    flags += ["--systems=TF-IDF", "--shots=1", "--tasks=4", f"--output={output}"]
    for seed, count in ((1, 2), (1, 2), (2, 3)):
        for file, texts in zip(files, (tiny.corpus(50), tiny.corpus(50, seed=seed)), strict=True):
            tiny.write_csv(file, texts[0], [row // 20 for row in range(300)], "text,kind")
        run("metaprompter.table1", *flags)
        assert len(records := json.loads(output.read_text())) == count
    assert records[1]["task_accuracies"][::2] == records[0]["task_accuracies"][:2]


def test_a_sweep_prints_one_table_paired_by_task_and_seed(small, tmp_path):
    train, valid = (
        tiny.write_csv(tmp_path / f"{name}.csv", *tiny.corpus(6, topics))
        for name, topics in (("train", list(tiny.TOPICS)[:3]), ("valid", list(tiny.TOPICS)[3:]))
    )
    settings = small | {"train": train, "valid": valid, "output": tmp_path / "out", "tasks": 8}
    settings |= {"steps": 1, "validate_every": 0, "verbalizer": "label_words"}
    arguments = [f"--{name}={value}" for name, value in settings.items()]
    arguments += ['--vary=template="{text}, topic {mask}"', "--vary=inner_rate=0,300"]
    header, _, base, changed = (
        line[2:-2].split(" | ")
        for line in run("metaprompter.sweep", *arguments, "--seeds=0,1").splitlines()
    )
    assert header[:4] == ["template", "inner_rate", "accuracy, valid classes", "paired gain"]
    assert base[:2] == ["{text}, topic {mask}", "0"] and base[3] == "baseline"
    gains = []
    for seed in (0, 1):
        first, second = (
            meta_test(pool=pool, input=valid, seed=seed, tasks=8, **small).task_accuracies
            for pool in sorted((tmp_path / "out").glob(f"*,seed={seed}"))
        )
        gains.append(100 * np.mean(np.subtract(second, first)))
        assert changed[4 + seed].startswith(f"{100 * np.mean(second):.2f} ({gains[-1]:+.2f} ± ")
    assert any(gains) and changed[3].startswith(f"{np.mean(gains):+.2f} ± ")


def test_a_classifier_scores_a_task_as_meta_test_does(model, tmp_path, monkeypatch):
    monkeypatch.setattr(subprocess, "run", run_here)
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


def test_a_held_out_recipe_has_not_seen_its_tasks(models, tmp_path):
    flags = [f"--raw_dir={tiny.write_similarity_sets(tmp_path)}", "--draws=1"]
    flags += [f"--{role}={place}" for role, place in models.items()]
    run("classifier.learn_recipe", *flags, "--sets=sst2,sick", "--steps=2", f"--output={tmp_path}")
    held_out = json.loads((tmp_path / "held_out_recipes.json").read_bytes())
    # Only the task of pairs has such a view, so a recipe that has it has seen that task.
    assert len(held_out) == 4
    for unseen, recipe in held_out.items():
        assert ("sentence.difference" in recipe["priors"]) != ("sick" in unseen)


def test_the_benchmark_shows_autos_lead_where_only_auto_can_learn(models, tmp_path):
    flags = task_flags(tmp_path, "subj", greek_task(0), greek_task(1), models)
    table = run("classifier.benchmark", *flags, "--shots=8", "--systems=auto,logistic")
    auto, lead_over_logistic = row_of(table, "subj")
    assert auto > 90 and lead_over_logistic > 25


def test_zero_shot_scores_by_the_names(models, tmp_path):
    words = {topic: tiny.TOPICS[topic] for topic in ("sport", "fruit")}
    texts, topics = tiny.corpus(10, words)
    named = (texts, [words[topic] for topic in topics])
    flags = [x for x in task_flags(tmp_path, "subj", named, named, models) if x != "--draws=1"]
    assert row_of(run("classifier.zero_shot", *flags, "--systems=auto"), "mean") == [100]


def test_the_lead_over_setfit_is_paired_over_draws(tmp_path):
    records = [
        {
            "cell": {"system": system, "set": "sst2", "draw": draw},
            "accuracy": score,
            "fit_seconds": 2,
        }
        for system, scores in (("auto", [1, 1, 1]), ("setfit_mpnet", [0.25, 0.5, 0.75]))
        for draw, score in enumerate(scores)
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
    assert (cosine["cell"]["similarity"], spearman["cell"]["similarity"]) == ("cosine", "spearman")
    means = [f"{100 * np.mean(record['right']) / 64:.1f}" for record in (cosine, spearman)]
    assert re.findall(r"\| ([\d.]+) ±", table)[:2] == means and len(set(means)) == 2
    assert table.splitlines()[-1].count("not run") == 4

    flags.append(f"--models={model}")
    table = run("similarity.table2", *flags)
    on_sick = {
        (cell["template"], cell["similarity"]): f"{100 * np.mean(record['right']) / 64:.1f}"
        for record in json.loads((tmp_path / "out.json").read_text())
        if (cell := record["cell"])["dataset"] == "sick"
    }
    rows = re.findall(r"Ours, (\w+) template, `(\w+)` \| (\S+) ± \S+ \| (\S+)", table)
    assert rows[0][:3] == ("manual", "cosine", "100.0") and len(set(on_sick.values())) > 2
    for template, similarity, _, sick in rows:
        assert sick == on_sick[TEMPLATES["sick", template], similarity]
    part = run("similarity.table2", *flags, "--datasets=sick_weighted", "--templates=manual")
    assert "| … the paper (quoted) | 79.8 ± 0.8 |" in part and "autoprompt" not in part
    assert "WiC / SICK" in run("similarity.figure2", *flags)
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
    for binary, missing in (("table1", 3), ("pruned", 6), ("table4", 18), ("notebook", 2)):
        assert run(f"similarity.{binary}", *flags, "--norun").count("not run") == missing


def test_the_similarity_benchmark_agrees_with_scipy(model, tmp_path):
    flags = [f"--raw_dir={tiny.write_similarity_sets(tmp_path)}", f"--model={model}"]
    result = json.loads(run("benchmarks.similarity", *flags, "--batches=", "--rounds=1"))
    assert result["pairs"] == 64 and result["spearman"]["largest_gap"] < 1e-5


def test_the_study_of_tags_shows_autos_lead_where_only_auto_can_learn(models, tmp_path):
    flags = task_flags(tmp_path, "nlupp_hotels", greek_task(0), greek_task(1), models)
    table = run("classifier.tags", *flags, "--systems=auto,logistic")
    auto, logistic, lead = row_of(table, "nlupp_hotels")
    assert auto > 90 and logistic < 70 and lead == pytest.approx(auto - logistic, abs=0.11)


def test_the_study_of_scope_tells_in_scope_from_confidence(models, tmp_path):
    texts, labels = tiny.corpus(20, ["animal", "fruit", "metal"], seed=1)
    # A text between two classes is in scope, though no classifier can be sure of it.
    between = [f"{one} {two}" for one, two in zip(texts[:20], texts[20:40], strict=True)]
    test = between + texts[40:], labels[:20] + ["oos"] * 20
    flags = task_flags(
        tmp_path, "hint3_curekart", tiny.corpus(20, ["animal", "fruit"]), test, models
    )
    *_, in_scope, confidence, _ = row_of(run("classifier.scope", *flags), "hint3_curekart")
    assert in_scope > 90 and confidence < in_scope - 2


def test_the_study_of_a_pile_shows_its_gain_where_one_example_is_too_few(models, tmp_path):
    def noisy(seed):
        texts, labels = tiny.corpus(50, ["animal", "fruit", "sport"], seed)
        noise, _ = tiny.corpus(150, ["weather"], seed + 2)
        pairs = zip(texts, noise, strict=True)
        return [" ".join(text.split()[:3] + more.split()[:3]) for text, more in pairs], labels

    flags = task_flags(tmp_path, "subj", noisy(0), noisy(1), models)
    pile, alone, gain = row_of(run("classifier.pile", *flags, "--shots=1"), "subj")
    assert pile == 150 and alone < 95 and gain > 3


def test_the_study_of_suggestions_shows_their_lead_where_a_class_is_rare(models, tmp_path):
    common, rare = tiny.corpus(200, ["animal"]), tiny.corpus(8, ["fruit"])
    train = common[0] + rare[0], common[1] + rare[1]
    flags = task_flags(tmp_path, "subj", train, tiny.corpus(20, ["animal", "fruit"], 1), models)
    suggested, *_ = row_of(run("classifier.suggestions", *flags), "subj")
    assert suggested > 10 and (tmp_path / "out.png").exists()


def test_the_study_of_estimates_finds_them_close_on_an_easy_task(models, tmp_path):
    train, test = (tiny.corpus(60, ["animal", "fruit"], seed) for seed in range(2))
    flags = task_flags(tmp_path, "subj", train, test, models)
    run("classifier.estimates", *flags, "--labels=16,32")
    fits = json.loads((tmp_path / "out.json").read_text())[0]["suggested, with the pile"]
    assert [abs(fit["estimate"] - fit["accuracy"]) < 0.1 for fit in fits] == [True, True]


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
        source_sha256.cache_clear()  # As in a new process.
        with pytest.raises(AssertionError):
            run("metaprompter.table2", *flags, f"--output={tmp_path / 'out.json'}")
        pools.append(len(list((tmp_path / "pools").iterdir())))
    assert pools == [1, 1, 2]
