import json

import numpy as np
import pytest

from metaprompter_jax import InputError, Workbench, meta_train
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
