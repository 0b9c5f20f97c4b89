"""Every command in the manual runs, on the sample files and on the files that its page shows.

They run as they stand, but for the options that make them short. A make target is only planned, since the targets are
what runs the tests, and `make installed` runs pip.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from . import sample_files
from .pages import DOCS, PAGES, README, ROOT, blocks_in, files_in, name_of, text_of

SHORTER = {
    "loaderbench run": "--repeats 1 --seconds 0.05 --batch-size 2 --num-workers 1",
    "loaderbench jobs": "--repeats 1 --length 0.01",
    "loaderbench tune": "--budget 5s --batch-size 2 --loaders threads",
    "loaderbench train": "--epochs 1 --size 64 --batch-size 2 --num-workers 1",
}
REPLACED = {
    "--weights pretrained": "--seeded",  # nothing is downloaded
    "torchrun": "torchrun --standalone --local-addr 127.0.0.1",
    "profile --steps": "profile --no-advice --steps",
    "pytest": "pytest --collect-only",
    "make ": "make --dry-run ",
    "images: 1000": "images: 20",
    "size: 96": "size: 64",
    "num_samples: 3": "num_samples: 1",
    "epochs: 10": "epochs: 1",
}


def replaced(text):
    for old, new in REPLACED.items():
        text = text.replace(old, new)
    return text


def commands_in(page):
    lines = (line for block in blocks_in(page, "sh") for line in block.splitlines())
    return [shlex.join(words) for line in lines if (words := shlex.split(line, comments=True))]


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", list(filter(commands_in, PAGES)), ids=name_of)
def test_the_commands_run(page, tmp_path):
    sample_files.write(tmp_path)
    for name, content in (files_in(README) | files_in(page)).items():
        (tmp_path / name).write_text(replaced(content))
    variables = os.environ | {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "LOADERBENCH_CACHE": str(tmp_path / "user-cache"),
        "LOADERBENCH_DATASETS": str(tmp_path / "built-in"),
        "HF_HUB_OFFLINE": "1",
    }
    if "loaderbench cache cache/" in text_of(page):
        sample_files.fill_cache(tmp_path)
    for command in commands_in(page):
        if command in ("pip install .", ".ci/run"):
            continue
        shorter = next((options for start, options in SHORTER.items() if command.startswith(start)), "")
        folder = ROOT if command.startswith(("make ", "pytest ")) else tmp_path
        words = shlex.split(f"{replaced(command)} {shorter}")
        done = subprocess.run(words, cwd=folder, env=variables, capture_output=True, text=True)
        # The machine that runs the tests may have a problem of its own, such as a small /dev/shm.
        assert done.returncode == 0 or (words[1] == "doctor" and "problem" in done.stdout), (command, done.stderr)
        if "-m loaders" in command:
            assert ("Loading was sped up for all of the images" in done.stderr) == ("--quiet" not in command)
        if "two_ranks.py" in command:
            assert re.search(r"epoch 1: \d of 2 right", done.stdout)


@pytest.mark.parametrize("page", [README, *DOCS], ids=name_of)
def test_a_page_runs_each_file_that_it_shows_and_has_no_other_kind_of_example(page):
    commands = " ".join(commands_in(page))
    assert all(Path(name).stem in commands for name in files_in(page))
    assert set(re.findall(r"^```(\w+)", text_of(page), re.MULTILINE)) <= {"sh", "python", "yaml"}
    assert set(blocks_in(page, "yaml")) <= set(files_in(page).values())
