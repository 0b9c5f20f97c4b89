"""`loaderbench jobs`: time unedited jobs with torch's DataLoader and with ours."""

from __future__ import annotations

import tempfile
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated

import typer

MOST_IMAGES = 240
BUSY_CORES = 0.2


def jobs(
    names: Annotated[
        list[str] | None, typer.Argument(help="The jobs to run.", metavar="[NAME]...", show_default="all")
    ] = None,
    data: Annotated[str | None, typer.Option(help="Your images.", show_default="built-in, synthetic ones")] = None,
    num_workers: Annotated[int, typer.Option(min=0, max=256, help="The workers of each loader.")] = 2,
    repeats: Annotated[int, typer.Option(min=1, help="The rounds of each job.")] = 5,
    length: Annotated[float, typer.Option(min=0.001, max=100, help="Makes each epoch so many times as long.")] = 1,
    out: Annotated[Path | None, typer.Option(help="The reports' folder.", show_default="results/runs/TIME")] = None,
) -> None:
    """Run jobs in the manner of well-known code bases with torch's loader and ours, and compare speed and batches."""
    from ..jobs import catalog
    from ..output.addresses import refuse_as_output

    chosen = catalog.chosen(names or [])
    refuse_as_output(out or "")

    import torch
    from rich.console import Console

    from .. import reports
    from ..jobs import report, timing
    from ..jobs.schema import FILE_NAME, JobResults
    from ..measure import choose_images
    from ..output import earlier
    from ..output.progress import Progress
    from ..reports.folder import new_folder
    from ..system import machine
    from ..system.outside_load import OutsideLoad

    if out:
        reports.check_folder(out)
    sample = choose_images.choose(*choose_images.find(data), most=MOST_IMAGES, seconds=0)
    results = JobResults(
        started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        machine=machine.describe(torch.device("cpu")),
        data=sample.data,
        num_workers=num_workers,
        notes=sample.notes,
    )
    folder = out or new_folder()
    if not earlier.keep(folder / FILE_NAME):
        reports.keep_reports(folder)
    load = OutsideLoad()
    try:
        with tempfile.TemporaryDirectory() as copies, Progress(Console(stderr=True)).shown() as progress:
            paths = timing.as_files(sample.paths, Path(copies))
            for name in progress.over("Timing the jobs", chosen):
                results.outcomes.append(timing.measure(name, paths, workers=num_workers, rounds=repeats, length=length))
                results.save(folder)
    except KeyboardInterrupt:
        results.notes.append(f"It was interrupted after {len(results.outcomes)} of {len(chosen)} jobs.")
    if (others := load.cores()[0]) > BUSY_CORES * results.machine.usable_cpus:
        results.notes.append(f"Other programs kept {others:.1f} cores busy, so the figures are unsure.")
    results.save(folder)
    report.write(results, folder)
    reports.show_document(report.document(results))
    print(f"Saved in {folder}: open {reports.PAGE} in a browser.")
    if len(results.outcomes) < len(chosen):
        raise typer.Exit(130)
    if any(each.error or each.same_batches is False for each in results.outcomes):
        raise typer.Exit(1)
