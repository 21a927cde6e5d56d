import collections
import hashlib
import sys
import zipfile

import pytest

from metaprompter_jax import InputError
from metaprompter_jax.data.similarity_sets import (
    DOWNLOADS,
    Download,
    load_sick,
    load_sst2,
    load_wic,
)
from tests import tiny


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    return tiny.write_similarity_sets(tmp_path_factory.mktemp("raw"))


def test_token_positions_become_spans_in_ordinary_text(made_up):
    test = load_wic(raw_dir=made_up)["test"]
    assert test.labels[:2] == ["same", "different"]
    row = test.inputs[0]
    assert row["sentence1"].startswith("it's card, ") and (row["start1"], row["end1"]) == (5, 9)


def test_balanced_sick_keeps_each_classs_first_test_rows(made_up):
    standard, balanced = (load_sick(form, made_up) for form in (False, True))
    assert balanced["train"] == standard["train"]
    # The made-up file repeats contradiction, entailment, neutral, neutral.
    assert balanced["test"].inputs == [
        row for n, row in enumerate(standard["test"].inputs) if n % 4 < 2 or n < 32
    ]


def test_a_broken_or_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="raw_dir has no sst2/stsa_binary_train"):
        load_sst2(tmp_path)
    tiny.write_similarity_sets(tmp_path)
    (tmp_path / "sst2/stsa_binary_dev.txt").write_text("0 fine\nsentence\tlabel\n")
    with pytest.raises(InputError, match=r"stsa_binary_dev\.txt, line 2"):
        load_sst2(tmp_path)
    (tmp_path / "wic/dev/dev.gold.txt").write_text("T\n")
    with pytest.raises(InputError, match="64 rows but 1 labels"):
        load_wic(raw_dir=tmp_path)


def test_an_archive_is_checked_and_kept(made_up, tmp_path, served, monkeypatch):
    path = tmp_path / "WiC.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("train.jsonl", "val.jsonl"):
            archive.write(made_up / "wic/superglue" / name, f"WiC/{name}")
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setitem(DOWNLOADS, "wic/superglue/", Download(f"{served}/WiC.zip", digest[::-1]))
    with pytest.raises(InputError, match="SHA-256"):
        load_wic("superglue")
    monkeypatch.setitem(DOWNLOADS, "wic/superglue/", Download(f"{served}/WiC.zip", digest))
    assert load_wic("superglue") == load_wic("superglue", made_up)
    path.unlink()
    assert load_wic("superglue") == load_wic("superglue", made_up)


def test_the_real_files(raw_dir):
    def sizes(splits):
        return [len(split.labels) for split in splits.values()]

    wic, superglue = load_wic(raw_dir=raw_dir), load_wic("superglue", raw_dir)
    assert (sizes(wic), sizes(superglue)) == ([5428, 638, 1400], [5428, 638])
    assert sizes(load_sst2(raw_dir)) == [6920, 872, 1821]
    assert sizes(load_sick(raw_dir=raw_dir)) == [4500, 500, 4927]
    assert set(collections.Counter(load_sick(True, raw_dir)["test"].labels).values()) == {720}
    for file, source in DOWNLOADS.items():
        if not file.endswith("/"):
            assert hashlib.sha256((raw_dir / file).read_bytes()).hexdigest() == source.sha256
    # SuperGLUE has the same rows as ordinary text, which checks our rejoining and our spans.
    assert sum(row in superglue["valid"].inputs for row in wic["valid"].inputs) > 0.95 * 638


@pytest.mark.skipif(sys.platform != "linux", reason="array_record installs only on Linux")
@pytest.mark.parametrize(
    ("name", "config", "load"),
    [
        ("Wic", "v1.0", lambda folder: load_wic("v1.0", folder)),
        ("Wic", "superglue", lambda folder: load_wic("superglue", folder)),
        ("Sst2", None, load_sst2),
        ("Sick", "standard", lambda folder: load_sick(False, folder)),
        ("Sick", "balanced", lambda folder: load_sick(True, folder)),
    ],
)
def test_tfds_gives_the_same_rows(name, config, load, made_up, tmp_path):
    from metaprompter_jax.data import builders

    builder = getattr(builders, name)(config=config, raw_dir=made_up, data_dir=tmp_path)
    builder.download_and_prepare()
    names = builder.info.features["label"].names
    for split, (inputs, labels) in load(made_up).items():
        rows = [
            {
                key: value.decode() if isinstance(value, bytes) else value
                for key, value in row.items()
            }
            for row in builder.as_data_source(split)
        ]
        assert [names[row.pop("label")] for row in rows] == labels
        if name != "Wic":
            rows = [
                (row["text"], row["text_pair"]) if name == "Sick" else row["text"] for row in rows
            ]
        assert rows == inputs
    assert "tensorflow" not in sys.modules
