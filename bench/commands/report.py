"""`loaderbench report`: rebuild a run's reports."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer


def report(
    run: Annotated[Path, typer.Argument(help="A run's folder, or its results.json.")],
    out: Annotated[Path | None, typer.Option(help="The folder for the reports.", show_default="the run's")] = None,
) -> None:
    """Rebuild the Markdown, HTML, CSV and xlsx reports from results.json."""
    from .. import reports
    from ..results.schema import Results

    results = Results.load(run)
    own = run if run.is_dir() else run.parent
    folder = out or own
    reports.check_folder(folder)
    if not folder.samefile(own):  # the reports there may be another run's, or the user's own
        reports.keep_reports(folder)
    reports.rebuild(results, folder)
    reports.show(results)
    print(f"Saved in {folder}: open {reports.PAGE} in a browser.")
