"""Results on standard output."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from metaprompter_jax.escaping import as_json, printable


def print_json(result: dict[str, Any]) -> None:
    print(as_json(result))


def print_table(names: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    table = Table(*(Column(name, overflow="fold") for name in names), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(_cell, row))
    Console().print(table)


def _cell(value: Any) -> Text:
    """Users' text is never markup, and its control characters never reach the terminal."""
    text = f"{value:.3f}" if isinstance(value, float) else str(value)
    return Text(printable(text))
