"""TFDS builders, data sources and several datasets at once, as a run's data."""

import json
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from hypothesis import given
from hypothesis import strategies as st
from tensorboardX.record_writer import RecordWriter

from metaprompter_jax import InputError, Notice, Workbench, meta_test, meta_train
from metaprompter_jax.data.episodes import Sampler, hold_out
from metaprompter_jax.data.examples import Examples, combined
from metaprompter_jax.settings.meta_training import Sampling
from metaprompter_jax.training.inspection import inspect_pool
from metaprompter_jax.training.splits import read_data, read_dataset
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")

TEXTS, LABELS = tiny.corpus()
OTHERS = tiny.corpus(seed=1)
NAMES = sorted(set(LABELS), reverse=True)


class Topics(tfds.core.GeneratorBasedBuilder):
    """Has the same classes in each split, as most of TFDS does, and one withheld label."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"id": tfds.features.Text(), "body": tfds.features.Text(), "stars": np.int32}
        features["topic"] = tfds.features.ClassLabel(names=NAMES)
        return self.dataset_info_from_configs(
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("body", "topic"),
            disable_shuffling=True,
        )

    def _split_generators(self, _):
        withheld = [*OTHERS[0], "café"], [*OTHERS[1], -1]
        return {
            "train": self._generate_examples(TEXTS, LABELS),
            "test": self._generate_examples(*withheld),
        }

    def _generate_examples(self, texts, labels):
        for row, (text, label) in enumerate(zip(texts, labels, strict=True)):
            yield row, {"id": f"é{row}", "body": text, "stars": row % 2, "topic": label}


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("tfds")


@pytest.fixture(scope="module")
def builder(data_dir):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("socket.socket.connect", "socket.getaddrinfo"):
            patch.setattr(name, lambda *_, **__: pytest.fail("TFDS used the network."))
        builder = Topics(data_dir=data_dir)
        assert read_data(builder, {}, split="train") == Examples(TEXTS, LABELS)
        assert len(read_dataset("tfds:topics", data_dir, {})) == 3
    assert "tensorflow" not in sys.modules
    return builder


def test_features_are_found_by_type_or_named(builder):
    with pytest.warns(Notice, match="Left out 1 of"):
        assert read_data(builder, {}) == Examples(*OTHERS)
    source = builder.as_data_source("train")
    assert read_data(source, {}) == Examples(TEXTS, LABELS)
    named = read_data(source, {"text_column": ["id", "body"], "label_column": "stars"})
    assert named.texts[1] == f"é1\n{TEXTS[1]}" and named.labels[:3] == [0, 1, 0]
    rows = [{"text": "é".encode(), "text_pair": b"b", "kind": b"x"}]
    assert read_data(rows, {}) == Examples([("é", "b")], ["x"])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([{"a": "x", "b": "y", "label": 1}], {}, "Choose with --text_column"),
        ([{"text": "x", "a": 0, "b": 1}], {}, "Choose with --label_column"),
        ([{"text": "x", "label": 1}], {"text_column": "body"}, "no feature 'body'"),
        ([{"text": b"x", "label": 1}, {"text": b"\xff", "label": 1}], {}, "Row 1 is not UTF-8"),
        ([{"text": " ", "label": 1}], {}, "no texts"),
        ({"train": OTHERS, "dev": OTHERS}, {}, "no test split"),
        ([OTHERS, ([("a", "b")], ["x"])], {}, "pairs cannot go with"),
        ("json:absent", {}, "cannot be imported"),
    ],
)
def test_bad_data_is_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        read_data(data, options)


def test_tfrecord_files_are_read_without_tensorflow(builder, data_dir, tmp_path):
    (folder := tmp_path / "topics/1.0.0").mkdir(parents=True)
    for path in (data_dir / "topics/1.0.0").iterdir():
        if "array_record" not in path.name:
            (folder / path.name).write_text(path.read_text().replace("array_record", "tfrecord"))
    for split in ("train", "test"):
        writer = RecordWriter(str(path := folder / f"topics-{split}.tfrecord-00000-of-00001"))
        source = builder.as_data_source(split).data_source
        for row in range(len(source)):
            writer.write(source[row])
        writer.close()
    assert read_dataset("tfds:topics", tmp_path, {}) == read_dataset(builder, None, {})
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="cut short"):
        read_dataset("tfds:topics", tmp_path, {})
    with pytest.raises(InputError, match="TFDS cannot open 'absent'"):
        read_dataset("tfds:absent", tmp_path, {})


def test_a_dataset_of_ones_own_has_splits_that_share_no_class(builder, tmp_path):
    splits = read_dataset(builder, None, {})
    assert sorted(label for split in splits.values() for label in split.classes) == NAMES[::-1]
    file = tiny.write_csv(tmp_path / "all.csv", TEXTS + OTHERS[0], LABELS + OTHERS[1])
    assert read_dataset(str(file), None, {}) == splits
    apart = {"train": tiny.corpus(4, NAMES[:2]), "test": tiny.corpus(4, NAMES[2:])}
    assert read_dataset(apart, None, {}) == {name: Examples(*apart[name]) for name in apart}
    with pytest.raises(InputError, match="no valid split"):
        meta_test(dataset=apart, split="valid")


def test_no_dataset_trains_on_what_another_tests_on(raw_dir):
    splits = read_dataset("hwu64,liu54", raw_dir, {})
    for ours, theirs in ((0, 1), (1, 0)):
        trained, tested = splits["train"].datasets[ours], splits["test"].datasets[theirs]
        assert len(trained.classes) >= 5 and not set(trained.texts) & set(tested.texts)
    assert splits["test"].datasets[0] == read_dataset("hwu64", raw_dir, {})["test"]


@given(st.integers(0, 1000), st.integers(0, 2**32 - 1))
def test_datasets_take_turns_with_the_tasks_that_each_gives_alone(index, seed):
    parts = [
        Examples(TEXTS, LABELS),
        Examples(*OTHERS),
        Examples(TEXTS, [*map(NAMES.index, LABELS)]),
    ]
    sampling = Sampling(ways=3, shots=2, queries=2, seed=seed)
    together, alone = Sampler(combined(parts), sampling), Sampler(parts[index % 3], sampling)
    episode = together[index]
    assert together.fingerprint([episode]) == alone.fingerprint([alone[index // 3]])
    assert set(episode.classes // len(NAMES)) == {index % 3}
    for held, part in zip(hold_out(combined(parts), sampling)[1].datasets, parts, strict=True):
        assert held == hold_out(part, sampling)[1]


def test_a_run_takes_several_sources_whose_classes_have_the_same_names(builder, small, tmp_path):
    file = tiny.write_csv(tmp_path / "more.csv", *OTHERS)
    run = tmp_path / "run"
    meta_train(train=[builder, file], output=run, steps=2, validate_every=0, **small)
    assert (
        json.loads((run / "pool.json").read_text())["training"]["data"] == "topics/1.0.0,more.csv"
    )
    task = {"pool": run, "ways": 3, "shots": 2, "queries": 2}
    both = meta_test(input=[(TEXTS, LABELS), builder], tasks=4, **task)
    assert both.task_accuracies[1::2] == meta_test(input=file, tasks=2, **task).task_accuracies
    assert both.settings["mix"] < 1  # Names that come twice are not taken for codes.
    usage = inspect_pool(run, [builder, file])
    np.testing.assert_allclose(*np.split(usage.attention, 2), atol=1e-5)
    assert Workbench(builder, **small).sampler.examples == Examples(TEXTS, LABELS)
