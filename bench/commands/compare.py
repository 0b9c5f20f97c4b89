"""`loaderbench compare`: two runs side by side."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

SLOWER, CANNOT_TELL = 1, 3  # exit statuses; 2 is a usage error


def compare(
    a: Annotated[Path, typer.Argument(help="The earlier run's folder, or its results.json.")],
    b: Annotated[Path, typer.Argument(help="The run to judge.")],
    fail_slower: Annotated[
        float | None,
        typer.Option(help="Exit with 1 if a row of B is this many percent slower, failed or is missing; 3 if unsure."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for comparison.md and comparison.html.")] = None,
) -> None:
    """Set two runs side by side, and optionally fail on a regression."""
    from .. import reports
    from ..output import earlier
    from ..reports import comparison
    from ..results.schema import Results

    if fail_slower is not None and not 0 <= fail_slower < 100:
        raise ValueError(f"--fail-slower must be a percentage from 0 to under 100, not {fail_slower:g}.")
    first, second = Results.load(a), Results.load(b)
    document = comparison.document(first, second)
    status = 0
    if fail_slower is not None:
        regressions = list(comparison.regressions(first, second, fail_slower / 100))
        doubts = list(comparison.doubts(first, second, fail_slower / 100))
        document.verdict = regressions + doubts or [f"No row of B is clearly more than {fail_slower:g}% slower."]
        status = SLOWER if regressions else CANNOT_TELL if doubts else 0
    if out:
        reports.check_folder(out)
        earlier.keep(out / "comparison.md", out / "comparison.html")
        reports.write_document(document, out, "comparison")
    reports.show_document(document)
    raise typer.Exit(status)
