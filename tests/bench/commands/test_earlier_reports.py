"""`report --out` and `compare --out` keep what they find under the names that they write."""

import shutil
from pathlib import Path

from typer.testing import CliRunner

from bench.cli import app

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
