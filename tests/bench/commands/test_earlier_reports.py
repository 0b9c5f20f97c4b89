"""`run`, `report` and `compare` with `--out` keep what they find under the names that they write."""

import re
import shutil
from pathlib import Path

from typer.testing import CliRunner

from bench import reports
from bench.cli import app
from bench.results.schema import Results

RESULTS = Path(__file__).parents[1] / "reports/results-format-1.json"


def run(*arguments):
    assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0


def test_compare_keeps_an_earlier_comparison(tmp_path):
    (tmp_path / "comparison.md").write_text("earlier")
    run("compare", RESULTS, RESULTS, "--out", tmp_path)
    assert [path.read_text() for path in tmp_path.glob("comparison-*")] == ["earlier"]


def test_report_keeps_another_folders_reports_and_replaces_the_runs_own(tmp_path):
    (tmp_path / "report.md").write_text("earlier")
    run("report", RESULTS, "--out", tmp_path)
    shutil.copy(RESULTS, tmp_path / "results.json")
    run("report", tmp_path)
    assert [path.read_text() for path in tmp_path.glob("report-*")] == ["earlier"]


def test_a_kept_report_still_shows_its_own_charts(tmp_path):
    run("report", RESULTS, "--out", tmp_path)
    (tmp_path / "throughput.svg").write_text("earlier")
    run("report", RESULTS, "--out", tmp_path)
    [kept] = tmp_path.glob("report-*.md")
    [chart] = re.findall(r"\((throughput.*\.svg)\)", kept.read_text())
    assert (tmp_path / chart).read_text() == "earlier"


def test_a_run_keeps_the_reports_that_no_results_could_rebuild(tmp_path):
    (tmp_path / "report.html").write_text("tune's")
    for _ in range(2):
        reports.write(Results.load(RESULTS), tmp_path)
    assert [path.read_text() for path in tmp_path.glob("report-*")] == ["tune's"]
