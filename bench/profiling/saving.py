"""After the job: build its profile, measure the advice, and save and show the reports."""

from __future__ import annotations

import json
import signal
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path

from ..output import earlier
from ..output.atomic_write import replacing
from ..reports import show_document
from ..reports.page import page
from ..reports.style import svg
from ..system.signals import handling
from . import advice, job, passes, perfetto, report, summary
from .charts import charts
from .copies import Copies
from .schema import FILE_NAME, Profile

PAGE, TRACE = "profile.html", "trace.json"


def report_on(
    settings: job.Settings, run: job.Run, logs: Path, copies: Copies, folder: Path, signals: list[int]
) -> None:
    """`signals` are those that have come since the job ended, and the list may grow."""
    loaders, faults = passes.read(logs, run.start, run.end)
    loaders.sort(key=lambda each: [each.facts[name] for name in ("file", "line", "loader", "rank")])
    result = summary.summarise(settings, run, loaders, faults)
    try:
        earlier.keep(folder / FILE_NAME, folder / PAGE, folder / TRACE)
        _write(folder / TRACE, json.dumps(perfetto.trace(result, loaders)))
        _write(folder / FILE_NAME, result.model_dump_json(indent=1))
        # A scheduler that sends SIGTERM is about to kill us, but one Ctrl-C only means that the job is to end.
        if settings.advice and not signals and run.signals in ([], [signal.SIGINT]):
            _add_advice(result, loaders, logs, copies)
            _write(folder / FILE_NAME, result.model_dump_json(indent=1))
        _write(folder / PAGE, _page(result))
        saved = f"Saved in {folder}: open {PAGE} in a browser, or {TRACE} in Perfetto."
    except OSError as error:
        saved = f"loaderbench: the profile was not saved in {folder}: {error}"
    with suppress(OSError), redirect_stdout(sys.stderr):  # The job's output is its own. The terminal may have gone.
        print()
        show_document(report.document(result))
        print(saved)


def _add_advice(result: Profile, loaders: list[passes.Watched], logs: Path, copies: Copies) -> None:
    try:
        with handling(signal.default_int_handler):  # type: ignore[arg-type]
            advice.add(result, loaders, logs, copies)
    except KeyboardInterrupt:
        result.notes.append("The measuring of changes was interrupted.")


def _page(result: Profile) -> str:
    return page(report.document(result), {name: svg(chart) for name, chart in charts(result).items()})


def _write(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
