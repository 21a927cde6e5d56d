import dataclasses
import io
import json
import sys
import tarfile

import pytest

from metaprompter_jax import InputError
from metaprompter_jax.data.catalog import DATASETS
from metaprompter_jax.data.datasets import load_dataset, rows_sha256

SIZES = {
    "20news": (18_828, [8, 5, 7]),
    "amazon": (24_000, [10, 5, 9]),
    "amazon_16of24": (16_000, [5, 5, 6]),
    "huffpost": (36_900, [20, 5, 16]),
    "hwu64": (11_036, [23, 16, 25]),
    "liu54": (25_478, [18, 18, 18]),
    "reuters": (620, [15, 5, 11]),
}


def class_ids(name):
    return {label: i for split in DATASETS[name].splits().values() for label, i in split.items()}


def made_up(name):
    return [(i, f"text {n} of {i} é") for i in sorted(class_ids(name).values()) for n in (9, 10)]


def write_rows(path, rows, key="raw"):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps({key: text, "label": i}) + "\n" for i, text in rows))


def rows_of(splits, name):
    ids = class_ids(name)
    return [(ids[y], x) for s in splits.values() for x, y in zip(s.texts, s.labels, strict=True)]


@pytest.fixture
def publish(served, monkeypatch):
    """Points a dataset at files that are served from `tmp_path`."""

    def point(name, *files):
        urls = tuple(f"{served}/{file}" for file in files)
        changes = {"urls": urls, "rows_sha256": rows_sha256(made_up(name))}
        monkeypatch.setitem(DATASETS, name, dataclasses.replace(DATASETS[name], **changes))

    return point


@pytest.mark.parametrize("name", SIZES)
def test_splits_have_the_published_sizes_and_share_no_class(name):
    assert [len(split) for split in DATASETS[name].splits().values()] == SIZES[name][1]
    assert sorted(class_ids(name).values()) == sorted(set(class_ids(name).values()))
    assert len(class_ids(name)) == sum(SIZES[name][1])


@pytest.mark.parametrize("name", [name for name in SIZES if name != "amazon"])
def test_the_real_files(name, raw_dir):
    rows = rows_of(load_dataset(name, raw_dir), name)
    assert (len(rows), rows_sha256(rows)) == (SIZES[name][0], DATASETS[name].rows_sha256)


def test_the_amazon_subset_never_passes_for_the_whole(tmp_path):
    write_rows(tmp_path / "amazon/amazon_16of24.json", made_up("amazon_16of24"))
    with pytest.raises(InputError, match="has the dataset 'amazon_16of24'"):
        load_dataset("amazon", tmp_path)
    write_rows(tmp_path / "amazon/amazon.json", made_up("amazon_16of24"))
    with pytest.raises(InputError, match="see the ids 6, 11"):
        load_dataset("amazon", tmp_path)


def test_a_download_is_checked_and_kept(tmp_path, publish):
    publish("hwu64", "rows.json")
    with pytest.raises(InputError, match=r"Cannot download.*raw_dir"):
        load_dataset("hwu64")
    write_rows(tmp_path / "rows.json", made_up("hwu64")[1:])
    with pytest.raises(InputError, match="SHA-256"):
        load_dataset("hwu64")
    write_rows(tmp_path / "rows.json", made_up("hwu64"))
    first = load_dataset("hwu64")
    (tmp_path / "rows.json").unlink()
    assert load_dataset("hwu64") == first
    assert sorted(rows_of(first, "hwu64")) == sorted(made_up("hwu64"))


def test_folds_are_merged(tmp_path, publish):
    rows = made_up("amazon_16of24")
    write_rows(tmp_path / "a.json", [(str(i), text) for i, text in rows[10:]], "sentence")
    write_rows(tmp_path / "b.json", [(str(i), text) for i, text in rows[:20]], "sentence")
    publish("amazon_16of24", "a.json", "b.json")
    assert load_dataset("amazon_16of24")["valid"].texts == [text for _, text in rows[:10]]


def test_the_newsgroup_archive_is_read_in_message_order(tmp_path, publish):
    groups = {i: name for name, i in class_ids("20news").items()}
    with tarfile.open(tmp_path / "news.tar.gz", "w:gz") as archive:
        for i, text in reversed(made_up("20news")):
            member = tarfile.TarInfo(f"20news-18828/{groups[i]}/{text.split()[1]}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode("latin-1")))
    publish("20news", "news.tar.gz")
    assert load_dataset("20news")["valid"].texts == [text for _, text in made_up("20news")[:10]]


@pytest.mark.skipif(sys.platform != "linux", reason="array_record installs only on Linux")
@pytest.mark.parametrize("name", SIZES)
def test_tfds_gives_the_same_rows_without_tensorflow(name, tmp_path):
    from metaprompter_jax.data.builders import FewShotText

    write_rows(tmp_path / DATASETS[name].file, made_up(name))
    builder = FewShotText(config=name, raw_dir=tmp_path, data_dir=tmp_path / "tfds")
    builder.download_and_prepare()
    names = builder.info.features["label"].names
    for split, examples in load_dataset(name, tmp_path).items():
        rows = [(r["text"].decode(), names[r["label"]]) for r in builder.as_data_source(split)]
        assert rows == list(zip(examples.texts, examples.labels, strict=True))
    assert "tensorflow" not in sys.modules
