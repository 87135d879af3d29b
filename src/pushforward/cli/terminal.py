"""What the commands print, and their exit codes."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

# Typer adds 2 for a wrong use of the options.
REFUSED, BAD_ROWS, INTERRUPTED = 1, 3, 130

_GAP = 2


def tell(message: str, cause: BaseException | None = None) -> None:
    """Print one line on standard error: the message, and any notes on its cause."""
    print(printable(" ".join([message, *getattr(cause, "__notes__", [])])), file=sys.stderr)


def printable(text: str) -> str:
    """The text without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print rows under a header. Columns that do not fit follow below, beside the first one again."""
    console = Console()
    columns = [[printable(cell) for cell in column] for column in zip(header, *rows, strict=True)]
    key_width, *widths = (max(map(cell_len, column)) + _GAP for column in columns)
    groups: list[list[list[str]]] = []
    room = 0
    for column, width in zip(columns[1:], widths, strict=True):
        if width > room:
            groups.append([columns[0]])
            room = console.width - key_width
        groups[-1].append(column)
        room -= width
    for position, group in enumerate(groups):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
        for name, *cells in group:
            numeric = all(cell[:1] in "+-0123456789" for cell in cells)
            table.add_column(Text(name), justify="right" if numeric else "left", overflow="fold")
        for row in zip(*(column[1:] for column in group), strict=True):
            table.add_row(*map(Text, row))
        console.print(*[""] * (position > 0), table)
