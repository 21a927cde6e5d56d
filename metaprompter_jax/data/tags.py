"""Several labels for a text: the forms that users give them in, and get them back in."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from metaprompter_jax.data.examples import Label, as_labels
from metaprompter_jax.errors import InputError, check_choice
from metaprompter_jax.runtime.texts import as_list, column_count

_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_SEVERAL = (*_COLLECTIONS.values(), np.ndarray)


@dataclasses.dataclass(frozen=True)
class TagForm:
    """The container that a user gave tags in."""

    kind: str = "list"
    columns: Sequence[Label] = ()
    """A data frame's columns, in their order."""

    def __post_init__(self) -> None:
        check_choice("The form of tags", self.kind, [*_COLLECTIONS, "matrix", "sparse", "frame"])

    @property
    def is_table(self) -> bool:
        return self.kind not in _COLLECTIONS

    def __call__(self, tags: list[list[Label]], classes: list[Label], texts: Any) -> Any:
        """Puts predicted tags in this form. A data frame takes the index of `texts`, if any."""
        if self.kind in _COLLECTIONS:
            return list(map(_COLLECTIONS[self.kind], tags))
        matrix = indicators(tags, classes).astype(int)
        if self.kind == "frame":
            import pandas

            index = texts.index if hasattr(texts, "iloc") else None
            return pandas.DataFrame(matrix.toarray(), index=index, columns=classes)
        return matrix if self.kind == "sparse" else matrix.toarray()


class GivenTags(NamedTuple):
    rows: list[tuple[Label, ...]]
    """Each text's tags, sorted."""
    classes: list[Label]
    """All tags, sorted. Of a table, they are its columns in their order, even an unused one."""
    form: TagForm


def or_other(tags: Sequence[Any], other: Label | None) -> list[Any]:
    """Gives each text that has no tag the label for "none of these", if there is one."""
    return [row if row or other is None else (other,) for row in tags]


def indicators(tags: Sequence[Sequence[Any]], classes: Sequence[Any]) -> scipy.sparse.csr_array:
    """Makes a matrix of (texts, classes). Tags that are not among the classes are left out."""
    index = {label: column for column, label in enumerate(classes)}
    rows = [[index[tag] for tag in row if tag in index] for row in tags]
    columns = np.array([column for row in rows for column in row], int)
    starts = np.cumsum([0, *map(len, rows)])
    return scipy.sparse.csr_array((np.ones(len(columns)), columns, starts), (len(rows), len(index)))


def as_tags(labels: Any, count: int, earlier: TagForm | None = None) -> GivenTags | None:
    """Reads tags in any form. Gives None if each text has one label, unless `earlier` had tags."""
    if scipy.sparse.issparse(labels):
        return _of_matrix(labels, count, TagForm("sparse"))
    if column_count(labels) > 1:
        if hasattr(labels, "columns"):
            names = as_labels(list(labels.columns), labels.shape[1])
            return _of_matrix(labels.to_numpy(), count, TagForm("frame", names))
        if labels.dtype.kind in "biuf":
            return _of_matrix(np.asarray(labels), count, TagForm("matrix"))
    if labels is None:
        return None
    is_column = column_count(labels) == 1
    rows = list(np.asarray(labels, dtype=object)[:, 0]) if is_column else as_list(labels, "labels")
    are_several = [isinstance(row, _SEVERAL) for row in rows]
    if not any(are_several):
        if earlier is None:
            return None
        rows = [[row] for row in rows]
    elif not all(are_several):
        row = are_several.index(False)
        raise InputError(
            f"labels[{row}] is {rows[row]!r:.40}, but other texts have lists of tags. Give every "
            "text a list, which may be empty."
        )
    if _is_matrix(rows) and not (earlier and earlier.kind in _COLLECTIONS):
        return _of_matrix(np.array(rows), count, TagForm("matrix"))
    if len(rows) != count:
        raise InputError(f"There are {count} texts but {len(rows)} lists of tags.")
    row_numbers = [number for number, row in enumerate(rows) for _ in row]
    all_tags = as_labels([tag for row in rows for tag in row], len(row_numbers), row_numbers)
    remaining, kind = iter(all_tags), type(rows[0]).__name__ if rows else "list"
    tags = [tuple(sorted({next(remaining) for _ in row})) for row in rows]
    return GivenTags(tags, sorted(set(all_tags)), TagForm(kind if kind in _COLLECTIONS else "list"))


def _is_matrix(rows: list[Any]) -> bool:
    """Recognises a matrix as scikit-learn does: rows of one length that have only 0 and 1."""
    return (
        len({len(row) for row in rows}) == 1
        and len(rows[0]) > 1
        and not any(isinstance(row, set | frozenset) for row in rows)
        and all(_is_flag(cell) for row in rows for cell in row)
    )


def _is_flag(cell: object) -> bool:
    return isinstance(cell, int | float | np.number | np.bool_) and cell in (0, 1)


def _of_matrix(matrix: Any, count: int, form: TagForm) -> GivenTags:
    if matrix.shape[0] != count:
        raise InputError(f"There are {count} texts but {matrix.shape[0]} rows of tags.")
    cells = matrix.tocoo().data if form.kind == "sparse" else matrix.ravel()
    values = cells if cells.dtype == object else np.unique(cells)
    if odd := [value for value in values if not _is_flag(value)]:
        raise InputError(
            f"A table of tags holds only 0 and 1, in a column for each tag, but this has "
            f"{odd[0]!s:.40}. For tags by name or number, give each text a list."
        )
    names = list(form.columns) or as_labels(range(matrix.shape[1]), matrix.shape[1])
    if len(set(names)) < len(names):
        raise InputError("Two columns of the tags have the same name.")
    marked = scipy.sparse.csr_array(matrix.astype(bool))
    marked.eliminate_zeros()
    rows = np.split(marked.indices, marked.indptr[1:-1]) if count else []
    return GivenTags([tuple(sorted(names[column] for column in row)) for row in rows], names, form)
