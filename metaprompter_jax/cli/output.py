"""Results on standard output."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from metaprompter_jax.escaping import as_json, printable

# A column narrower than this, such as that of the labels, is not wrapped.
_WIDEST_WHOLE = 28


def print_json(result: dict[str, Any]) -> None:
    print(as_json(result))


def print_table(names: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Prints a table whose widest column alone gives way to a narrow terminal."""
    cells = [list(map(_cell, row)) for row in rows]
    widths = [max((row[i].cell_len for row in cells), default=0) for i in range(len(names))]
    table = Table(box=box.SIMPLE_HEAD)
    for name, width in zip(names, widths, strict=True):
        table.add_column(name, overflow="fold", no_wrap=width < min(max(widths), _WIDEST_WHOLE))
    for row in cells:
        table.add_row(*row)
    Console().print(table)


def _cell(value: Any) -> Text:
    """Returns a value as plain text, with no markup or control character left to act."""
    text = f"{value:.3f}" if isinstance(value, float) else "" if value is None else str(value)
    return Text(printable(text))
