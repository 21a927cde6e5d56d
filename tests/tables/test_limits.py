import gzip
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from metaprompter_jax import InputError
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.tables.reader import open_table
from metaprompter_jax.tables.writers import write_table
from tests.tables.reading import table, written


@pytest.mark.parametrize("depth", [101, 600, 5000])
@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.txt"])
@pytest.mark.parametrize(("start", "end"), [("[", "]"), ('{"a":', "}"), ('[{"a":', "}]")])
def test_deep_nesting_is_refused(tmp_path, name, depth, start, end):
    path = written(tmp_path, name, start * (depth + 1) + "1" + end * (depth + 1))
    with pytest.raises(InputError, match="100 levels of nesting"):
        table(path)


def test_a_small_file_may_not_unpack_to_a_vast_one(tmp_path):
    path = written(tmp_path, "a.csv.gz", gzip.compress(b"a,b\n" * 2**20) * 30)
    with pytest.raises(InputError, match="100,000,000 unpacked bytes"):
        table(path)


@pytest.mark.parametrize(
    ("nest", "group_rows"),
    [
        (lambda texts: texts, None),
        (lambda texts: pa.StructArray.from_arrays([texts], ["body"]), None),
        (lambda texts: pa.ListArray.from_arrays([0, len(texts)], texts), None),
        (lambda texts: texts, 100),
    ],
)
def test_parquet_may_not_repeat_a_text_into_a_vast_table(tmp_path, nest, group_rows):
    texts = pa.DictionaryArray.from_arrays([0] * 20_000, ["a " * 450_000])
    options = {"compression": "zstd", "store_schema": False, "row_group_size": group_rows}
    pq.write_table(pa.table({"text": nest(texts)}), tmp_path / "a.parquet", **options)
    with pytest.raises(InputError, match="00,000,000 unpacked bytes"):
        table(tmp_path / "a.parquet")


@pytest.mark.parametrize("kind", [pa.large_string(), pa.binary()])
@pytest.mark.parametrize("encoding", [None, "DELTA_BYTE_ARRAY"])
def test_repeats_count_whatever_their_type_or_encoding(tmp_path, kind, encoding):
    texts = pa.chunked_array([pa.array(["a" * 100_000] * 10, kind)] * 110)
    options = {"compression": "zstd", "use_dictionary": not encoding, "column_encoding": encoding}
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", **options)
    with pytest.raises(InputError, match="100,000,000 unpacked bytes"):
        table(tmp_path / "a.parquet")


def test_too_many_columns(tmp_path):
    with pytest.raises(InputError, match="line 1 passes the limit of 16,384 columns"):
        table(written(tmp_path, "a.csv", "a," * 20_000), separator=",")


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.txt"])
def test_rows_stream_from_input_to_output(tmp_path, name):
    line = '{"text": "%s"}\n' if name == "a.jsonl" else "%s\n"
    path = written(tmp_path, name, line % "text" + line % ("a" * 5000) * 2000)
    tracemalloc.start()
    try:
        with open_table(path, FileFormat()) as rows:
            write_table(tmp_path / "out.json", rows.header.names, (cells for _, cells in rows))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (tmp_path / "out.json").stat().st_size > 10**7 > 4 * peak
