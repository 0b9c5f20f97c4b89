"""A Document in the terminal."""

from __future__ import annotations

import sys

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from .document import Document, Table, printable

PIPED_WIDTH = 120


def show_document(document: Document) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else PIPED_WIDTH)

    def text(words: str, style: str = "") -> Text:
        return Text(printable(words).encode(console.encoding, "replace").decode(console.encoding), style)

    def grid(table: Table) -> RichTable:
        drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=console.width < 100)
        for at, name in enumerate(table.header):
            # Headings give way first, so that no figure is cut short.
            least = max(len(word) for word in [*name.split(), *(row[at] for row in table.rows)])
            width = None if console.width >= PIPED_WIDTH or not at else least
            drawn.add_column(text(name), justify="right" if at else "left", width=width, overflow="fold")
        for at, row in enumerate(table.rows):
            drawn.add_row(*map(text, row), style="bold green" if at == table.best else "")
        return drawn

    console.print(text(document.title, "bold"), text(document.summary), sep="\n", soft_wrap=not sys.stdout.isatty())
    console.print(grid(document.table) if document.table.rows else "")
    code = [text(f"    {line}", "cyan") for line in document.code]
    blocks = [
        [text(document.table.caption, "dim")],
        [text(line) for line in document.verdict],
        code,
        [text(f"- {note}", "yellow") for note in document.notes],
    ]
    for block in blocks:
        if any(block):  # a line of code, or one in a log, stays whole
            console.print(*block, "", sep="\n", soft_wrap=block is code or not sys.stdout.isatty())
