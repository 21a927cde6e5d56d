"""Streams the rows of a Parquet file, in and out."""

import contextlib
import itertools
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from metaprompter_jax.data.examples import as_string
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.tables import limits
from metaprompter_jax.tables.fields import Keys, leaves
from metaprompter_jax.tables.formats import Row

_ROWS_AT_ONCE = 256
_ROWS_IN_A_GROUP = 8192
_MISFITS = (pa.ArrowException, ValueError, TypeError, OverflowError)


def parquet(path: Path, source: str) -> Iterator[Row]:
    with _opened(path, source) as file:
        yield "the header", file.schema_arrow.names
        numbers = itertools.count(1)
        for batch in file.iter_batches(_ROWS_AT_ONCE):
            for cells in zip(*map(_values, batch.columns), strict=True):
                yield f"row {next(numbers)}", cells


def parquet_fields(path: Path, source: str) -> list[Keys]:
    with _opened(path, source) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        largest = max((group.total_byte_size for group in groups), default=0)
        limits.check_unpacked(source, largest, path.stat().st_size, "Write smaller row groups.")
        return list(leaves(_example(pa.struct(list(file.schema_arrow))), source))


def write_parquet(path: Path, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A column's type must suit all of its cells, so the rows first wait in a temporary file."""
    rest, count = iter(rows), 0
    kinds: list[Any] = [pa.null()] * len(names)
    with tempfile.TemporaryFile(dir=path.parent) as waiting:

        def groups() -> Iterator[list[tuple[Any, ...]]]:
            waiting.seek(0)
            return (pickle.load(waiting) for _ in range(count))

        while group := list(zip(*itertools.islice(rest, _ROWS_IN_A_GROUP), strict=True)):
            kinds, count = list(map(_widened, kinds, group)), count + 1
            pickle.dump(group, waiting)
        for group in groups():
            kinds = list(map(_if_it_holds, kinds, group))
        if mixed := [name for name, kind in zip(names, kinds, strict=True) if kind is None]:
            notify(f"No one Parquet type holds the columns {listed(mixed)}. They are now text.")
        schema = pa.schema(
            (_text(name), kind or pa.string()) for name, kind in zip(names, kinds, strict=True)
        )
        with pq.ParquetWriter(path, schema) as writer:
            for group in groups():
                writer.write_table(pa.table(list(map(_column, kinds, group)), schema=schema))


def _widened(kind: Any, cells: Sequence[Any]) -> Any:
    """None stands for a column that no type holds."""
    with contextlib.suppress(*_MISFITS):
        both = [pa.schema({"": own}) for own in (kind, pa.array(cells).type)]
        return pa.unify_schemas(both, promote_options="permissive").field(0).type
    return None


def _if_it_holds(kind: Any, cells: Sequence[Any]) -> Any:
    """Arrow would round a large whole number among fractions, and cannot write an empty object."""
    with contextlib.suppress(*_MISFITS):
        pq.write_table(pa.table({"": _column(kind, cells)}), pa.MockOutputStream())
        return kind
    return None


def _column(kind: Any, cells: Sequence[Any]) -> Any:
    if kind is None:
        return pa.array([None if cell is None else _text(cell) for cell in cells], pa.string())
    return pa.array(cells, kind)


def _text(cell: Any) -> str:
    return as_string(cell).encode(errors="backslashreplace").decode()


@contextlib.contextmanager
def _opened(path: Path, source: str) -> Iterator[Any]:
    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
            yield file
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
        raise InputError(f"{source} is not a readable Parquet file: {error}") from error


def _example(kind: Any) -> Any:
    """A value with every field that the type has."""
    if pa.types.is_struct(kind):
        return {field.name: _example(field.type) for field in kind}
    is_list = hasattr(kind, "value_field") and not pa.types.is_map(kind)
    return [_example(kind.value_type)] if is_list else ""


def _values(column: Any) -> list[Any]:
    """Python's times end at microseconds. Finer ones become text, so that no digit is lost."""
    column.validate(full=True)
    try:
        return column.cast(_without_nanoseconds(column.type, as_text=False)).to_pylist()
    except pa.ArrowInvalid:
        return column.cast(_without_nanoseconds(column.type, as_text=True)).to_pylist()


def _without_nanoseconds(kind: Any, as_text: bool) -> Any:
    def inner(field: Any) -> Any:
        return field.with_type(_without_nanoseconds(field.type, as_text))

    if "[ns" not in str(kind):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct([inner(field) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(inner(kind.key_field), inner(kind.item_field))
    if hasattr(kind, "value_field"):
        return pa.large_list(inner(kind.value_field))
    if as_text:
        return pa.string()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
