"""The README's own example and its sample of `profile`, each in processes of its own, on 960 links to the photos."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median

import pytest

from ..manual.pages import README, files_in

IMAGES, ROUNDS = 960, 5

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


@pytest.fixture
def run_python(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    for number in range(IMAGES):
        link = tmp_path / "photos" / str(number % 2) / f"{number}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.abspath(photos[number % len(photos)]))

    def run(*words):
        return subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True, text=True, check=True)

    return run


def test_the_example(benchmark, run_python, tmp_path):
    """A run's speed is the median of its epochs, of which the first starts the workers."""
    (tmp_path / "train.py").write_text(files_in(README)["train.py"])

    def speed(*options):
        done = run_python(*options, "train.py")
        benchmark.extra_info["printed"] = done.stderr or benchmark.extra_info.get("printed")
        return median(float(line.split()[0]) for line in done.stdout.splitlines())

    def one_round(number):
        found = {way: speed(*way) for way in [(), ("-m", "loaders")][:: (-1) ** number]}
        return found[()], found["-m", "loaders"]

    rounds = benchmark.pedantic(lambda: [one_round(number) for number in range(ROUNDS)])
    ratios = [ours / theirs for theirs, ours in rounds]
    benchmark.extra_info.update(
        zip(("torch's img/s", "our img/s"), map(median, zip(*rounds, strict=True)), strict=True)
    )
    benchmark.extra_info |= {"ratio": median(ratios), "rounds": f"{min(ratios):.2f} to {max(ratios):.2f}"}


def test_the_sample_of_profile(benchmark, run_python, tmp_path):
    (tmp_path / "train.py").write_text(Path(__file__).with_name("jobs").joinpath("timm_loop.py").read_text())
    command = "-m", "bench", "profile", "--out", "profile", "--", "python", "train.py", "photos", "0.03"
    benchmark.extra_info["printed"] = benchmark.pedantic(run_python, command).stderr
    assert "python -m loaders" in benchmark.extra_info["printed"]
