"""Which cases `pytest --benchmark-only` runs, and what it ends on."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def pytest_says(*arguments):
    command = [sys.executable, "-m", "pytest", "--benchmark-only", "-p", "no:cacheprovider", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_only_short_benchmarks_and_named_files_are_chosen():
    listed = pytest_says("--collect-only", "-q", "tests", "tests/benchmarks/test_serial.py")
    files = set(re.findall(r"^tests/(\S+)\.py::", listed, re.MULTILINE))
    assert files == {f"benchmarks/test_{name}" for name in ("first_pass", "harness", "speed", "serial")}


def test_a_run_skips_nothing_and_ends_on_the_loaders_in_images_a_second():
    photos = "tests/compatibility/release-41fe4f8/ramps/images"
    shown = pytest_says("--data", photos, "-k", "test_strategy and (threads or baseline)")
    assert re.search(r"Loader +img/s\n.*\n((threads|baseline) +[\d,]+ *\n){2}\s*=+ 2 passed, \d+ deselected in", shown)
    assert "Name (time in" not in shown
