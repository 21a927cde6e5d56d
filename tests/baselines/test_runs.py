"""DS, HATT, MLADA and ContrastNet in the one trainer and evaluator."""

import json
import types
from pathlib import Path

import numpy as np
import pytest

from metaprompter_jax import FewShotClassifier, InputError, Notice, Workbench, meta_test, meta_train
from metaprompter_jax.settings.meta_training import take_plan
from metaprompter_jax.training.pools import load_pool
from tests import tiny
from tests.experiments.test_binaries import raw_flags, run

pytestmark = pytest.mark.slow

SHAPE = {"ways": 2, "shots": 2, "queries": 2}
TOPICS = tuple(tiny.TOPICS)
RATES = {
    "ds": {"outer_rate": 0.03},
    "hatt": {"outer_rate": 1e-3},
    "mlada": {"outer_rate": 3e-3},
    "contrastnet": {"model_rate": 3e-3},
}


def noisy(seed, topics=TOPICS[:3]):
    """Each text has two words of its topic, and four of one letter that says nothing of it."""
    rng, (texts, labels) = np.random.default_rng(seed), tiny.corpus(20, topics, seed)
    words = (text.split()[:2] + [rng.choice(list("abcd"))] * 4 for text in texts)
    return [" ".join(rng.permutation(text_words)) for text_words in words], labels


def train(preset, model, folder, **more):
    plan = {"steps": 80, "validate_every": 0, "checkpoint_every": 0, **SHAPE, **RATES[preset]}
    return meta_train(train=noisy(0), model=model, output=folder, preset=preset, **plan | more)


@pytest.mark.parametrize("preset", RATES)
def test_each_learns_resumes_exactly_and_serves_only_meta_test(preset, model, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    train(preset, model, whole)
    # DS learns to trust the words that the training classes lack, so it gets new classes.
    texts = noisy(1, TOPICS[3:] if preset == "ds" else TOPICS[:3])
    trial = {"input": texts, "model": model, "tasks": 30, **SHAPE}
    with pytest.warns(Notice, match="scored untrained"):
        before = meta_test(preset=preset, **trial)
    after = meta_test(pool=whole, **trial)
    assert after.settings["preset"] == preset and not {"template", "mix"} & set(after.settings)
    assert after.accuracy > max(0.75, before.accuracy + 0.15)

    stop = types.SimpleNamespace(is_set=iter([False, False, True]).__next__)
    assert train(preset, model, broken, stop=stop).steps == 3
    assert train(preset, model, broken).finished
    tiny.assert_same_weights(load_pool(broken).pool, load_pool(whole).pool)

    with pytest.raises(InputError, match="only meta-test takes"):
        FewShotClassifier(pool=whole).fit(*noisy(1))
    if preset == "hatt":
        with pytest.raises(InputError, match="Give shots=2"):
            meta_test(pool=whole, **trial | {"shots": 1})


# MLADA's weights are over 1 MB even on the tiny model, which is too large to keep.
@pytest.mark.parametrize("preset", ["ds", "hatt", "contrastnet"])
def test_a_stored_run_of_format_2_scores_as_it_did(preset, model):
    """Written on the tiny model. They must never be regenerated."""
    stored = Path(__file__).parents[1] / "estimators/format_2/baselines"
    result = meta_test(pool=stored / preset, input=noisy(1, TOPICS), model=model, tasks=12, **SHAPE)
    assert result.task_accuracies == json.loads((stored / "expected.json").read_bytes())[preset]


def test_dss_counts_are_not_trained(model):
    bench = Workbench(noisy(0), model, preset="ds", weight_decay=0.5, **SHAPE)
    bench.stepper(1, bench.tasks())
    counts = bench.stepper.trainable.counts
    assert counts[tiny.VOCABULARY.index("[CLS]")] == 60 and counts.sum() == 60 * 8


def test_mlada_with_no_other_classes_has_only_the_queries_loss(model):
    pairs = [(text, "card") for text in tiny.corpus(4, TOPICS[:2])[0]]
    with pytest.warns(Notice, match="discriminator goes unused"):
        bench = Workbench((pairs, list("aaaabbbb")), model, preset="mlada", **SHAPE)
    assert 0 < bench.stepper(1, bench.tasks()).loss < np.log(2)


@pytest.mark.parametrize(
    "given", [{"template": "{text} {mask}"}, {"mix": 0.5}, {"label_words": {"sport": ["golf"]}}]
)
def test_settings_of_a_prompt_are_refused(given, model):
    with pytest.raises(InputError, match=f"takes no .?{next(iter(given))}"):
        meta_test(input=noisy(0), model=model, preset="ds", **SHAPE, **given)


@pytest.mark.parametrize(
    ("preset", "unused"),
    [("contrastnet", "outer"), ("finetune", "outer"), ("ds", "model"), ("metaprompting", None)],
)
def test_a_rate_that_would_change_nothing_is_pointed_out(preset, unused, recwarn):
    take_plan({"preset": preset, "outer_rate": 0.1, "model_rate": 0.1})
    named = [str(notice.message).partition("no use for ")[2][:5] for notice in recwarn]
    assert named == [unused] * bool(unused)


def test_table2_records_a_cell_with_its_budget(model, tmp_path, capsys):
    output = tmp_path / "out.json"
    flags = [*raw_flags(tmp_path, model), f"--output={output}", "--datasets=liu54", "--shots=1"]
    short = ["--systems=HATT", "--steps=2", "--tasks=2", '--change={"valid_tasks": 1}']
    table = run("metaprompter.table2", *flags, *short)
    [record] = json.loads(output.read_text())
    assert record["cell"]["settings"]["shots"] == 1 and record["best_step"] == 2
    [row] = [line for line in table.splitlines() if line.startswith("| HATT | 1 |")]
    assert f"| {100 * record['accuracy']:.2f} ± " in row and "2 tasks, 100 texts a class" in row
    # Two directions of 100 gates, each with 2 inputs, 25 states and a bias; then 51, and 2.
    assert f"| DS | 1 | {(200 * 28 + 53) / 1e6:.3f} | not run |" in table
    assert row in run("metaprompter.table2", *flags, *short, "--center=none", "--norun")
    full = run("metaprompter.table2", *flags, "--full_size", "--norun")
    assert "| not run | hatt | — | — | 0 | 300 | 60,000 tasks, all texts a class |" in full
    assert "give --preset=paper" in capsys.readouterr().err
