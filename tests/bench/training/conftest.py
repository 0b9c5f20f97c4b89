import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from bench.integrations import ultralytics
from bench.training import learner

# Far smaller than any real YOLO, so that it trains in seconds.
LAYOUT = {
    "nc": 2,
    "backbone": [[-1, 1, "Conv", [width, 3, stride]] for width, stride in ((16, 2), (32, 2), (32, 2), (32, 1))],
    "head": [[[3], 1, "Detect", ["nc"]]],
}


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A checkpoint with random weights."""
    folder = tmp_path_factory.mktemp("tiny")
    (folder / "tiny.yaml").write_text(json.dumps(LAYOUT))
    tasks = ultralytics.load("nn.tasks")
    with ultralytics.contained():
        torch.manual_seed(0)
        learner.save(tasks.DetectionModel(str(folder / "tiny.yaml"), verbose=False), folder / "tiny.pt", 64)
    return folder / "tiny.pt"


@pytest.fixture
def data(tmp_path):
    """The yaml of 9 training and 3 validation images. Each has one box, and its class is its number's parity."""
    root, random = tmp_path / "data", np.random.default_rng(0)
    for number in range(12):
        split = "train" if number < 9 else "val"
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 255, (48, 64, 3), np.uint8)).save(root / f"images/{split}/{number}.jpg")
        (root / f"labels/{split}/{number}.txt").write_text(f"{number % 2} 0.5 0.5 0.3 0.3")
    (root / "data.yaml").write_text("path: .\ntrain: images/train\nval: images/val\nnames: [even, odd]\n")
    return root / "data.yaml"


@pytest.fixture
def torchrun(monkeypatch):
    """Starts torchrun with some arguments. Whatever it has started ends with the test."""
    started = []
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")  # nodes share these cores, and spinning would starve the other

    def start(*arguments, imported="torch"):
        environment = {**os.environ, "PYTHONPATH": str(Path(learner.__file__).parents[2])}
        program = f"import {imported}, torch.distributed.run; torch.distributed.run.main()"
        command = [sys.executable, "-c", program, *map(str, arguments)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(command, env=environment, **options))
        return started[-1]

    yield start
    for launcher in started:
        if launcher.poll() is None:
            for process in [*psutil.Process(launcher.pid).children(recursive=True), launcher]:
                with suppress(psutil.Error):
                    process.kill()
            launcher.communicate()
