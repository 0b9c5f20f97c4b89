"""A Document as Markdown. Its charts are files beside it."""

from __future__ import annotations

import re

from .document import Document, Table, printable


def markdown(document: Document) -> str:
    blocks = [f"# {_text(document.title)}", _text(document.summary), table(document.table)]
    if document.verdict:
        blocks += ["## Verdict", bullets(document.verdict)]
    if document.code:
        blocks.append("\n".join(["```python", *(f"{printable(line).lstrip('`')}" for line in document.code), "```"]))
    if document.notes:
        blocks += ["## Notes", bullets(document.notes)]
    blocks += [f"![{name}]({name}.svg)" for name in document.charts]
    for detail in document.details:
        blocks += [f"## {_text(detail.title)}", table(detail)]
    if document.facts:
        blocks += ["## Set-up", bullets([f"{name}: {value}" for name, value in document.facts.items()])]
    return "\n\n".join(blocks) + "\n"


def table(table: Table) -> str:
    rows = [
        [f"**{_text(cell)}**" if at == table.best else _text(cell) for cell in row] for at, row in enumerate(table.rows)
    ]
    lines = [list(map(_text, table.header)), ["---", *["---:"] * (len(table.header) - 1)], *rows]
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"{grid}\n\n{_text(table.caption)}" if table.caption else grid


def bullets(lines: list[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]|^[#+-]", r"\\\g<0>", printable(text))
