"""Streams the rows of a Parquet file, in and out."""

import contextlib
import itertools
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from metaprompter_jax.data.examples import as_string
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.tables import limits
from metaprompter_jax.tables.fields import Keys, leaves
from metaprompter_jax.tables.formats import File, RawRow

_ROWS_AT_ONCE = 256
_ROWS_IN_A_GROUP = 8192
_MISFITS = (pa.ArrowException, ValueError, TypeError, OverflowError)


def parquet_rows(file: File) -> Iterator[RawRow]:
    with _opened(file) as opened:
        yield "the header", opened.schema_arrow.names
        numbers = itertools.count(1)
        for batch in opened.iter_batches(_ROWS_AT_ONCE):
            for cells in zip(*map(_values, batch.columns), strict=True):
                yield f"row {next(numbers)}", cells


def parquet_fields(file: File) -> list[Keys]:
    """Lists the fields, after checking the size that the rows unpack to."""
    with _opened(file) as opened:
        groups = [*map(opened.metadata.row_group, range(opened.num_row_groups))]
        fields = list(leaves(_example(pa.struct(list(opened.schema_arrow))), file.source))
    advice, total = "Write smaller row groups.", 0
    max_total = max(limits.MAX_UNPACKED_BYTES, limits.MAX_RATIO * file.size)
    for number, group in enumerate(groups):
        limits.check_unpacked(file.source, group.total_byte_size, file.size, advice)
        # The stated size counts a repeated text once. Read as dictionaries, repeats cost nothing.
        encodings = [str(group.column(i).encodings) for i in range(group.num_columns)]
        packed = [i for i, names in enumerate(encodings) if "DICTIONARY" in names]
        rows = _ROWS_AT_ONCE if "DELTA_BYTE_ARRAY" in str(encodings) else _ROWS_IN_A_GROUP
        with _opened(file, read_dictionary=packed) as opened:
            batches = opened.iter_batches(rows, [number])
            size = 0
            for size in itertools.accumulate(sum(map(_size, part.columns)) for part in batches):
                limits.check_unpacked(file.source, size, file.size, advice)
        if (total := total + size) > max_total:
            raise limits.past_limit(file.source, max_total, "unpacked bytes", "Split it.")
    return fields


def extend_parquet(
    path: Path, names: Sequence[str], rows: Iterable[Sequence[Any]], like: Sequence[Any], file: File
) -> None:
    """Copies a file's columns as they are, and adds each row's last cells, typed as `like`."""

    added_types = [pa.scalar(cell).type for cell in like]
    remaining = iter(rows)

    def batches() -> Iterator[pa.RecordBatch | pa.Table]:
        with _opened(file) as opened:
            yield opened.schema_arrow.empty_table()  # It gives the writer its schema.
            yield from opened.iter_batches(_ROWS_IN_A_GROUP)

    def extended(batch: pa.RecordBatch | pa.Table) -> pa.Table:
        cells = [row[-len(like) :] for row in itertools.islice(remaining, len(batch))]
        added = [pa.array([row[i] for row in cells], dtype) for i, dtype in enumerate(added_types)]
        return pa.table([*batch.columns, *added], names)

    tables = map(extended, batches())
    with pq.ParquetWriter(path, next(tables).schema) as writer:
        for table in tables:
            writer.write_table(table)
    next(remaining, None)  # Lets what makes the rows finish, and give its notices.


def write_parquet(
    path: Path, names: Sequence[str], rows: Iterable[Sequence[Any]], like: Sequence[Any]
) -> None:
    """Writes rows whose last cells are typed as `like`. The other types must suit every row."""
    remaining, group_count = iter(rows), 0
    dtypes = [pa.null()] * (len(names) - len(like)) + [pa.scalar(cell).type for cell in like]
    with tempfile.TemporaryFile(dir=path.parent) as spool:

        def groups() -> Iterator[list[tuple[Any, ...]]]:
            spool.seek(0)
            return (pickle.load(spool) for _ in range(group_count))

        while group := list(zip(*itertools.islice(remaining, _ROWS_IN_A_GROUP), strict=True)):
            dtypes, group_count = list(map(_widened, dtypes, group)), group_count + 1
            pickle.dump(group, spool)
        dtypes = [pa.string() if dtype == pa.null() else dtype for dtype in dtypes]
        for group in groups():
            dtypes = list(map(_if_it_holds, dtypes, group))
        if mixed := [name for name, dtype in zip(names, dtypes, strict=True) if dtype is None]:
            notify(f"No one Parquet type holds the columns {listed(mixed)}. They are now text.")
        schema = pa.schema(
            (_text(name), dtype or pa.string()) for name, dtype in zip(names, dtypes, strict=True)
        )
        with pq.ParquetWriter(path, schema) as writer:
            for group in groups():
                writer.write_table(pa.table(list(map(_column, dtypes, group)), schema=schema))


def _widened(dtype: pa.DataType | None, cells: Sequence[Any]) -> pa.DataType | None:
    """Gives a type that holds these cells too, or None if there is none."""
    with contextlib.suppress(*_MISFITS):
        both = [pa.schema({"": either}) for either in (dtype, pa.array(cells).type)]
        return pa.unify_schemas(both, promote_options="permissive").field(0).type
    return None


def _if_it_holds(dtype: pa.DataType | None, cells: Sequence[Any]) -> pa.DataType | None:
    """Gives the type if the cells can be written in it. {} and vast integers may not be."""
    with contextlib.suppress(*_MISFITS):
        pq.write_table(pa.table({"": _column(dtype, cells)}), pa.MockOutputStream())
        return dtype
    return None


def _column(dtype: pa.DataType | None, cells: Sequence[Any]) -> pa.Array:
    if dtype is None:
        return pa.array([None if cell is None else _text(cell) for cell in cells], pa.string())
    return pa.array(cells, dtype)


def _text(cell: Any) -> str:
    return as_string(cell).encode(errors="backslashreplace").decode()


@contextlib.contextmanager
def _opened(file: File, **options: Any) -> Iterator[pq.ParquetFile]:
    try:
        with file.open() as stream:
            yield pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**20, **options)
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
        raise InputError(f"{file.source} is not a readable Parquet file: {error}") from error


def _size(column: pa.Array) -> int:
    """Counts a column's bytes once each repeat is written out."""
    if pa.types.is_dictionary(column.type) and re.search("string|binary", str(column.type)):
        return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
    if pa.types.is_struct(column.type):
        return sum(map(_size, column.flatten()))
    return _size(column.values) if hasattr(column, "values") else column.nbytes


def _example(dtype: pa.DataType) -> Any:
    """Makes a value with every field that the type has."""
    if pa.types.is_struct(dtype):
        return {field.name: _example(field.type) for field in dtype}
    is_list = hasattr(dtype, "value_field") and not pa.types.is_map(dtype)
    return [_example(dtype.value_type)] if is_list else "" if "string" in str(dtype) else 0


def _values(column: pa.Array) -> list[Any]:
    """Converts a column. Times finer than Python's microseconds become text, and lose no digit."""
    column.validate(full=True)
    try:
        return column.cast(_without_nanoseconds(column.type, as_text=False)).to_pylist()
    except pa.ArrowInvalid:
        return column.cast(_without_nanoseconds(column.type, as_text=True)).to_pylist()


def _without_nanoseconds(dtype: pa.DataType, as_text: bool) -> pa.DataType:
    def inner(field: pa.Field) -> pa.Field:
        return field.with_type(_without_nanoseconds(field.type, as_text))

    if "[ns" not in str(dtype):
        return dtype
    if pa.types.is_struct(dtype):
        return pa.struct([inner(field) for field in dtype])
    if pa.types.is_map(dtype):
        return pa.map_(inner(dtype.key_field), inner(dtype.item_field))
    if hasattr(dtype, "value_field"):
        return pa.large_list(inner(dtype.value_field))
    if as_text:
        return pa.string()
    if pa.types.is_timestamp(dtype):
        return pa.timestamp("us", dtype.tz)
    return pa.duration("us") if pa.types.is_duration(dtype) else pa.time64("us")
