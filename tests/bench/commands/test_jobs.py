"""`loaderbench jobs`. Its times are never judged here."""

import json

import pytest
from typer.testing import CliRunner

import loaders
from bench import synthetic
from bench.cli import app
from bench.jobs import catalog, timing


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return synthetic.ensure(8, tmp_path_factory.mktemp("jobs")).images


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False, env={"COLUMNS": "200"})


@pytest.mark.slow
@pytest.mark.parametrize("name", catalog.JOBS)
def test_each_job_gives_torchs_batches(images, name):
    paths = sorted(map(str, images.rglob("*.jpg")))
    outcome = timing.measure(name, paths, workers=1, rounds=1, length=12 / catalog.JOBS[name].samples)
    if outcome.missing:
        pytest.skip(f"it needs {outcome.missing}")
    assert (outcome.error, outcome.same_batches) == (None, True)
    assert name == "text" or "saw no work for our C" not in outcome.explanation


def test_it_writes_reports_that_can_be_rebuilt(images, tmp_path):
    options = "--data", images, "--num-workers=0", "--repeats=2", "--length=0.01", "--out", tmp_path / "out"
    result = command("jobs", "Tutorial", "dit", *options)
    assert result.exit_code == 0 and "the geometric mean of 2 jobs" in result.output
    saved = json.loads((tmp_path / "out/jobs.json").read_text())
    assert [(each["name"], len(each["our_seconds"])) for each in saved["outcomes"]] == [("tutorial", 2), ("dit", 2)]
    assert command("report", tmp_path / "out", "--out", tmp_path / "again").exit_code == 0
    assert (tmp_path / "again/report.md").read_text() == (tmp_path / "out/report.md").read_text()
    assert {"jobs.svg", "report.html", "report.csv", "report.xlsx"} < {
        each.name for each in (tmp_path / "out").iterdir()
    }


def test_other_batches_are_a_failure_and_get_no_ratio(images, tmp_path, monkeypatch):
    class Wrong(loaders.DataLoader):
        def __iter__(self):
            return ([pixels.nextafter(pixels + 1), labels] for pixels, labels in super().__iter__())

    monkeypatch.setattr(loaders, "DataLoader", Wrong)
    result = command("jobs", "tutorial", "--data", images, "--num-workers=0", "--length=0.01", "--out", tmp_path)
    assert result.exit_code == 1 and "DIFFERENT" in result.output and not (tmp_path / "jobs.svg").exists()


def test_an_unknown_job_is_refused_with_the_names():
    with pytest.raises(ValueError, match=r"no job 'resnet'\. The jobs are tutorial, "):
        command("jobs", "resnet")
