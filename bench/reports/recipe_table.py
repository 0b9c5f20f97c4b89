"""One Markdown table from several runs with a recipe each: `python -m bench.reports.recipe_table FOLDER...`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from ..results import busy
from ..results.schema import Results, Row
from . import markdown, standings, tables
from .caveats import alerts, other_recipes
from .document import MISSING, Table


def text(runs: Sequence[Results]) -> str:
    """A line for each run and a column for each loader, then all that a reader must know of them."""
    names = list(dict.fromkeys(standings.name(row) for results in runs for row in results.rows))
    lines, notes = [], []
    for results in runs:
        recipe = results.recipe.name if results.recipe else "none"
        cells = {standings.name(row): _cell(results, row) for row in results.rows}
        lines.append([recipe, *(cells.get(name, MISSING) for name in names)])
        said = [busy.of_run(results), *alerts(results), *other_recipes(results)]
        notes += [f"{recipe}: {sentence}" for sentence in said if sentence]
    bases = {standings.name(base) for each in runs for row in each.rows if (base := standings.reference(each, row))}
    caption = (
        f"Images a second, ± half the range of the rounds, and the gain over {' or '.join(sorted(bases))}. "
        "~ marks a gain within the noise."
    )
    return "\n\n".join([markdown.table(Table("", ["Recipe", *names], lines, caption)), markdown.bullets(notes)]).strip()


def _cell(results: Results, row: Row) -> str:
    gain = tables.times(standings.gain(results, row, fed=False))
    mark = f" {standings.NOT_EQUIVALENT}" * (row.equivalent is False)
    return tables.speed(row.alone, row) + f" ({gain})" * bool(row.alone) + mark


if __name__ == "__main__":
    print(text([Results.load(Path(folder)) for folder in sys.argv[1:]]))
