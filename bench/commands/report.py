"""`loaderbench report`: rebuild a run's reports."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer


def report(
    run: Annotated[Path, typer.Argument(help="A run's folder, or its results.json.")],
    out: Annotated[Path | None, typer.Option(help="The folder for the reports.", show_default="the run's")] = None,
) -> None:
    """Rebuild the Markdown, HTML, CSV and xlsx reports from results.json or jobs.json."""
    from .. import reports
    from ..jobs import report as on_jobs
    from ..jobs.schema import FILE_NAME as JOBS
    from ..jobs.schema import JobResults
    from ..results.schema import FILE_NAME, Results

    own = run if run.is_dir() else run.parent
    is_of_jobs = run.name.startswith("jobs") if run != own else (own / JOBS).exists() and not (own / FILE_NAME).exists()
    results = JobResults.load(own / JOBS if run == own else run) if is_of_jobs else Results.load(run)
    folder = out or own
    reports.check_folder(folder)
    if not folder.samefile(own):  # the reports there may be another run's, or the user's own
        reports.keep_reports(folder)
    if isinstance(results, JobResults):
        on_jobs.write(results, folder)
        reports.show_document(on_jobs.document(results))
    else:
        reports.rebuild(results, folder)
        reports.show(results)
    print(f"Saved in {folder}: open {reports.PAGE} in a browser.")
