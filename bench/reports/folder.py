"""A run's folder: results.json, and the reports that are built from it."""

from __future__ import annotations

import itertools
import re
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ..output import earlier, sheets
from ..results.schema import FILE_NAME, Results
from . import run
from .charts import charts
from .document import Document
from .markdown import markdown
from .page import page
from .records import record
from .style import svg
from .terminal import show_document

PAGE = "report.html"
RUNS = Path("results", "runs")


def new_folder() -> Path:
    """Under results/runs, named for the time, and never one that exists."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for number in itertools.count(1):
        folder = RUNS / (stamp if number == 1 else f"{stamp}-{number}")
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


def check_folder(folder: Path) -> None:
    """Refuse, before any work is done, a folder that can't be written."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. Give a folder for the reports.")
    sheets.check_path(folder / "report.csv")


class RunFolder:
    """Where a run is saved, again and again as it goes. Nothing is made or renamed until the first time."""

    def __init__(self, folder: Path | None) -> None:
        self._given = folder

    @cached_property
    def path(self) -> Path:
        """An earlier run's results.json is kept, under a name with its time. So are reports that none could rebuild."""
        folder = self._given or new_folder()
        if not earlier.keep(folder / FILE_NAME):
            keep_reports(folder)
        return folder

    def save(self, results: Results) -> None:
        results.save(self.path)

    def finish(self, results: Results) -> None:
        self.save(results)
        rebuild(results, self.path)


def write(results: Results, folder: Path) -> None:
    RunFolder(folder).finish(results)


def keep_reports(folder: Path) -> None:
    """The Markdown's charts are renamed with it, or it would show those of the next report."""
    kept = earlier.keep(*(folder / f"report.{suffix}" for suffix in ("html", "md", "csv", "xlsx")))
    if (report := kept.get(folder / "report.md")) and not report.is_symlink():
        text = report.read_bytes()
        linked = [folder / name.decode() for name in re.findall(rb"^!\[([\w-]+)\]\(\1\.svg\)", text, re.MULTILINE)]
        for old, new in earlier.keep(*(chart.with_suffix(".svg") for chart in linked)).items():
            report.write_bytes(text := text.replace(f"]({old.name})".encode(), f"]({new.name})".encode()))


def rebuild(results: Results, folder: Path) -> None:
    document = run.document(results)
    document.charts = charts(results)
    write_document(document, folder)
    if records := [record(results, row) for row in results.rows]:
        for name in ("report.csv", "report.xlsx"):
            sheets.write(folder / name, list(records[0]), [list(each.values()) for each in records])


def write_document(document: Document, folder: Path, name: str = "report") -> None:
    """NAME.html, which stands alone, and NAME.md with an SVG file for each chart."""
    folder.mkdir(parents=True, exist_ok=True)
    pictures = {chart: svg(figure) for chart, figure in document.charts.items()}
    for chart, picture in pictures.items():
        (folder / f"{chart}.svg").write_bytes(picture)
    (folder / f"{name}.md").write_text(markdown(document), encoding="utf-8")
    (folder / f"{name}.html").write_text(page(document, pictures), encoding="utf-8")


def show(results: Results) -> None:
    show_document(run.brief(results) if results.task == "run" else run.document(results))
