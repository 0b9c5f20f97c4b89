"""A broken install, or a missing device, ends a command in one line."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import bench
from loaders import devices


def only_line(folder, *arguments):
    path = os.pathsep.join([str(folder), str(Path(bench.__file__).parents[1])])
    command = [sys.executable, "-m", "bench", *arguments]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    return line


@pytest.mark.parametrize("command", [["run"], ["train"], ["tune"], ["experiment", "any.yml"]])
def test_a_torchvision_that_does_not_match_its_torch_is_named(tmp_path, command):
    if command != ["tune"]:  # whose server of row processes gets as far as torchvision only with the real torch
        (tmp_path / "torch.py").touch()
    (tmp_path / "torchvision.py").write_text("raise RuntimeError('operator torchvision::nms does not exist')")
    line = only_line(tmp_path, *command)
    assert "torchvision::nms does not exist). Found torch 2." in line and "in one pip command" in line


def test_a_torch_npu_that_breaks_the_import_of_torch_is_named(tmp_path):
    (tmp_path / "torch_npu.py").write_text("raise ImportError('libhccl.so: cannot open shared object file')")
    (about := tmp_path / "torch_npu-2.9.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: torch_npu\nVersion: 2.9.0\n")
    (about / "entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:_autoload\n")
    line = only_line(tmp_path, "run", "--device", "npu")
    assert "libhccl.so" in line and "torch_npu 2.9.0" in line and "set_env.sh" in line


def test_a_missing_device_is_reported_with_the_build_of_torch(monkeypatch):
    monkeypatch.setattr(devices, "count", lambda kind: 0)
    with pytest.raises(ValueError, match="It needs Intel's GPU driver") as raised:
        devices.resolve("xpu")
    assert f"torch {torch.__version__} finds none" in str(raised.value)
