"""A pool that is made with the user's attention, inner update and optimiser."""

import json
import os
import shutil
import threading

import jax
import numpy as np
import optax
import pytest

from metaprompter_jax import FewShotClassifier, InputError, RepVerb, load, meta_test, meta_train
from metaprompter_jax.cli.main import main
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.features.forward import mask_features
from metaprompter_jax.features.tasks import tokenize
from metaprompter_jax.methods import maml
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.settings.meta_training import Recipe, Schedule
from metaprompter_jax.text.labels import label_pieces
from metaprompter_jax.training import adaptation
from metaprompter_jax.training.inspection import inspect_pool
from metaprompter_jax.training.optimizers import fingerprint, start_optimizer
from metaprompter_jax.training.pools import build_preset, load_pool
from tests import tiny
from tests.parts import Cosine, MetaSgd

DATA = tiny.corpus()
PARTS = {
    "attention": Cosine(power=1.5),
    "inner_update": MetaSgd(gain=3.0),
    "verbalizer": RepVerb(scale=20),
    "optimizer": optax.sgd(0.1, momentum=0.9),
}


@pytest.fixture(scope="module")
def run(small):
    plan = {"steps": 3, "inner_steps": 1, "valid_inner_steps": 2, "valid_tasks": 4}
    return small | PARTS | plan | {"train": DATA, "valid": DATA, "dropout": False}


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    with pytest.warns(UserWarning):
        meta_train(output=(output := tmp_path_factory.mktemp("parts")), **run)
    return output


def test_the_parts_parameters_start_from_the_queries_and_are_learned(folder, backbone):
    saved = load_pool(folder)
    queries = mask_features(backbone.encoder, tokenize(backbone.tokenizer, saved.recipe, DATA[0]))
    params = saved.pool.attention_params
    np.testing.assert_allclose(params["mean"], queries.mean(axis=0), atol=0.02)
    assert params["scale"].shape == () and params["scale"] != 2
    assert np.any(saved.pool.update_params["values"] != 1)
    assert json.loads(saved.recipe.verbalizer_settings)["scale"] == 20


def test_the_logs_and_the_inspection_use_the_pools_attention(folder):
    rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert len(rows) == 3 and all(1 < row["attention_perplexity"] <= 2 for row in rows)
    one_text_a_topic = inspect_pool(folder, (DATA[0][:3], ["cat", "dog", "golf"]))
    assert np.count_nonzero(one_text_a_topic.attention, axis=1).tolist() == [2, 2, 2]


@pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")
def test_it_resumes_by_names_what_objects_began(run, folder, tmp_path):
    (stop := threading.Event()).set()
    assert meta_train(output=tmp_path, stop=stop, **run).steps == 1
    names = {"attention": "tests.parts:Cosine", "attention_settings": {"power": 1.5}}
    meta_train(output=tmp_path, **run | names | {"optimizer": optax.sgd(0.1, momentum=0.9)})
    tiny.assert_same_weights(load_pool(tmp_path).pool, load_pool(folder).pool)


@pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"attention": Cosine(1.5, top=3)}, "attention_settings was"),
        ({"inner_update": None}, "inner_update was"),
        ({"optimizer": None}, "optimizer was"),
        ({"optimizer": optax.sgd(0.1, momentum=0.8)}, "the optimizer changed"),
        ({"optimizer": 0.1}, "must be an Optax optimiser"),
        ({"optimizer": "optax:sgd"}, "learning_rate"),
        ({"optimizer": optax.polyak_sgd()}, "gradients and weights alone"),
        ({"outer_rate": 0.1}, "cannot go with another optimizer"),
        ({"attention": Cosine}, "an instance of Attention"),
        ({"attention": "tests.parts:MetaSgd"}, "not a subclass of Attention"),
        ({"attention_settings": {"top": 1}}, "goes with a name"),
        ({"preset": Cosine}, "not a subclass of Preset"),
        ({"preset": "finetune"}, "has no pool"),
    ],
)
def test_other_and_wrong_parts_are_refused(run, folder, change, cause):
    with pytest.raises(InputError, match=cause):
        meta_train(output=folder, **run | change)


@pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")
def test_flags_make_the_same_pool(run, folder, tmp_path):
    data = tiny.write_csv(tmp_path / "data.csv", *DATA)
    flags = {name: value for name, value in run.items() if name not in PARTS} | {
        "train": data,
        "valid": data,
        "output": tmp_path / "pool",
        "attention": "tests.parts:Cosine",
        "attention_settings": '{"power": 1.5}',
        "inner_update": "tests.parts:MetaSgd",
        "inner_update_settings": '{"gain": 3}',
        "verbalizer_settings": '{"scale": 20}',
        "optimizer": "optax:sgd",
        "optimizer_settings": '{"learning_rate": 0.1, "momentum": 0.9}',
    }
    assert main(["meta-train", *(f"--{name}={value}" for name, value in flags.items())]) == 0
    tiny.assert_same_weights(load_pool(tmp_path / "pool").pool, load_pool(folder).pool)


def test_optimisers_are_told_apart_by_what_they_do():
    pool = PromptPool(np.ones((3, 4)), np.ones((3, 1, 4)))
    optimizers = [
        optax.sgd(0.1),
        optax.sgd(0.11),
        optax.sgd(optax.piecewise_constant_schedule(0.1, {90: 0.1})),
        optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.1)),
        optax.adamw(0.1, weight_decay=0.01),
        optax.adamw(0.1, weight_decay=0.1),
    ]
    assert len({fingerprint(optimizer, pool, 100) for optimizer in optimizers}) == len(optimizers)


def test_another_optimiser_leaves_a_baselines_constants_alone(backbone):
    recipe = Recipe(preset="ds", prompt_length=0, inner_steps=0)
    preset, schedule = build_preset(backbone, recipe), Schedule(optimizer=optax.sgd(1.0))
    model = preset.rates(schedule)._make([{"weight": np.ones(2)}, np.ones(2)])
    optimizer, state = start_optimizer(preset, schedule, model)
    updates, _ = optimizer.update(model, state, model)
    assert updates.weights["weight"].tolist() == [-1, -1] and not updates.counts.any()


def test_it_is_tested_with_the_inner_steps_of_its_validation(folder, small):
    tasks = small | {"inner_steps": None, "input": DATA, "tasks": 4}
    result = meta_test(pool=folder, **tasks)
    assert (result.settings["inner_steps"], result.settings["pool"]["inner_steps"]) == (2, 1)
    for change in ({"attention": Cosine()}, {"inner_update": "sgd"}):
        with pytest.raises(InputError, match="The pool was trained with"):
            meta_test(pool=folder, **tasks, **change)


@pytest.mark.parametrize("method", ["metaprompter", "auto"])
def test_a_classifier_runs_the_pools_inner_loop(folder, models, backbone, method, tmp_path):
    classifier = FewShotClassifier(method=method, pool=folder)
    if method == "auto":
        classifier.set_params(**models)
    classifier.fit(*DATA).save(tmp_path)
    loaded = load(tmp_path)
    np.testing.assert_allclose(*(c.predict_proba(DATA[0]) for c in (loaded, classifier)), atol=1e-6)

    saved = load_pool(folder)
    preset, examples = build_preset(backbone, saved.recipe), Examples(*DATA)
    support = adaptation.with_names(examples, saved.recipe, None)
    tokens = tokenize(backbone.tokenizer, saved.recipe, support.texts)
    pieces = label_pieces(backbone.tokenizer, examples.classes)
    task = adaptation._support_task(preset, tokens, support.class_ids, pieces)
    expected, gradient = saved.pool, jax.jit(jax.grad(maml.support_loss, argnums=1))
    for _ in range(2):
        grads, rates = (
            gradient(preset.learner, expected, backbone.encoder, task, None),
            expected[-1],
        )
        stepped = {
            x: old - 3 * rates[x] * grads.adaptable[x] for x, old in expected.adaptable.items()
        }
        expected = expected._replace(**stepped)
    fitted = loaded._fitted if method == "metaprompter" else loaded._fitted.sources["pool"]
    tiny.assert_same_weights(fitted.pool, expected)
    assert np.abs(expected.values - saved.pool.values).max() > 1e-3


@pytest.mark.parametrize("part", ["attention", "inner_update", "preset"])
def test_a_folder_imports_no_part_unless_it_is_named(folder, part, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / f"their_{part}.py").write_text(
        "from tests.parts import Cosine as attention, MetaSgd as inner_update\n"
        "from metaprompter_jax.features.presets.fast import Fast as preset\n"
        "open('ran', 'w').close()"
    )
    FewShotClassifier(method="metaprompter", pool=folder).fit(*DATA).save("classifier")
    shutil.copytree(folder, "pool")
    for manifest in (tmp_path / "pool/pool.json", tmp_path / "classifier/classifier.json"):
        fields = json.loads(manifest.read_text())
        fields["recipe"][part] = name = f"their_{part}:{part}"
        manifest.write_text(json.dumps(fields))
    for call in (
        lambda: load("classifier"),
        lambda: meta_test(pool="pool", input=DATA),
        lambda: FewShotClassifier(method="metaprompter", pool="pool").fit(*DATA),
    ):
        with pytest.raises(InputError, match=f"never causes an import.*--part={name}"):
            call()
    assert not os.path.exists("ran")
    data = tiny.write_csv(tmp_path / "data.csv", *DATA)
    assert main(["evaluate", "--classifier=classifier", f"--input={data}", f"--part={name}"]) == 0
