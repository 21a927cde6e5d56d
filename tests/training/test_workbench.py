import json

import numpy as np
import pytest

from metaprompter_jax import InputError, Workbench, meta_train
from metaprompter_jax.training.pools import load_pool
from tests import tiny

TEXTS, NAMES = tiny.corpus(12)


@pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")
@pytest.mark.parametrize(
    ("labels", "settings"),
    [
        (NAMES, {"class_texts": 5, "label_words": {"animal": ["cat"], "metal": ["rain"]}}),
        ([sorted(tiny.TOPICS).index(name) for name in NAMES], {}),
    ],
)
def test_its_steps_are_those_of_meta_train(small, tmp_path, labels, settings):
    settings = small | settings | {"steps": 3, "validate_every": 0}
    meta_train(train=(TEXTS, labels), output=tmp_path, **settings)
    logged = [
        json.loads(row)["loss"] for row in (tmp_path / "metrics.jsonl").read_text().splitlines()
    ]
    bench = Workbench((TEXTS, labels), **settings)
    np.testing.assert_allclose(
        [bench.stepper(n, bench.tasks(n)).loss for n in (1, 2, 3)], logged, 1e-4
    )


def test_it_refuses_what_meta_train_refuses(small):
    with pytest.raises(InputError, match="round away"):
        Workbench((TEXTS, NAMES), preset="finetune", dtype="bfloat16", **small)


@pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")
def test_it_opens_a_saved_run_with_its_settings(pool_folder):
    apart = {"train": (TEXTS, NAMES), "test": (["x"], ["another"])}
    bench, saved = Workbench(dataset=apart, pool=pool_folder, queries=3), load_pool(pool_folder)
    np.testing.assert_array_equal(bench.stepper.trainable.values, saved.pool.values)
    assert bench.recipe == saved.recipe and bench.schedule.outer_rate == 0.02
    assert bench.tasks().query.targets.shape == (1, 3 * 3, 3)
    with pytest.raises(InputError, match="trained with prompts=8"):
        Workbench(dataset=apart, pool=pool_folder, prompts=2)
