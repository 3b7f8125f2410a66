"""The one look that all tables share."""

import json
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from partita.support.json_values import finite
from partita.viewer.words import count

__all__ = ["count", "json_text", "milliseconds", "print_table"]


def print_table(
    console: Console, title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """A column whose name starts with ">" holds numbers. A table with no rows is left out."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim")
    for name in columns:
        table.add_column(name.lstrip(">"), justify="right" if name[0] == ">" else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    if table.row_count:
        console.print(f"\n{title}", style="bold")
        console.print(table)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3f}"


def json_text(content: object) -> str:
    """Strict JSON, in which NaN and infinity are null."""
    return json.dumps(finite(content), indent=2)
