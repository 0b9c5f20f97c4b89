"""The commands that make would run. The vendors' wheel indexes are never contacted."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from bench.jobs.catalog import JOBS

ROOT = Path(__file__).parents[1]
MAKE = shutil.which("make")
pytestmark = pytest.mark.skipif(not MAKE, reason="make is not installed")


@pytest.fixture
def make(tmp_path):
    """make in a fresh checkout, on a machine that has only the named vendors' tools."""

    def make(*arguments, tools=()):
        for name in tools:
            (path / name).touch(0o755)
        command = [MAKE, "-f", ROOT / "Makefile", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env={"PATH": str(path)}, capture_output=True, text=True)
        return done.stdout + done.stderr

    path = tmp_path / "path"
    path.mkdir()
    for name in ("tr", "grep", "sed", "expand", "echo"):
        (path / name).symlink_to(shutil.which(name))
    (tmp_path / "loaders").symlink_to(ROOT / "loaders")
    (tmp_path / "pyproject.toml").touch()
    return make


@pytest.mark.parametrize(
    "device, tools, folder, kind",
    [
        ("auto", [], ".venv", "cpu"),
        ("auto", ["nvidia-smi"], ".venv", "cpu"),
        ("cuda:1", [], ".venv", "cuda"),
        ("XPU:1", [], ".venv-xpu", "xpu"),
        ("auto", ["xpu-smi"], ".venv-xpu", "xpu"),
        ("npu", [], ".venv-npu", "npu"),
        ("auto", ["npu-smi"], ".venv-npu", "npu"),
    ],
)
def test_each_device_gets_its_torch_first_in_its_own_environment(make, device, tools, folder, kind):
    commands = make("-n", "bench", f"DEVICE={device}", tools=tools)
    steps = [f"bench.install {folder} {kind}\n", f'{folder} {kind} -e ".[', f"{folder}/bin/loaderbench run"]
    assert sorted(steps, key=commands.index) == steps


def test_the_image_asks_for_the_library_that_nvjpegs_hardware_decoder_needs():
    assert "\nENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video\n" in (ROOT / "Dockerfile").read_text()


def test_an_unknown_device_is_refused_before_anything_is_installed(make):
    [line] = make("-n", "bench", "DEVICE=gpu").splitlines()
    assert 'DEVICE must be auto, cpu, cuda, xpu or npu, not "gpu"' in line


@pytest.mark.parametrize("folder", ["", "my env"])
def test_an_environment_that_make_cannot_name_is_refused_before_anything_is_installed(make, folder):
    [line] = make("-n", "bench", f"VENV={folder}").splitlines()
    assert f'VENV must name a folder, without spaces, not "{folder}"' in line


@pytest.mark.parametrize("folder", ["my photos", 'it\'s "here"; echo no', "$(shell echo no) $HOME `echo no` #1 *"])
def test_data_reaches_the_command_as_text(make, tmp_path, folder):
    command = tmp_path / ".venv/bin/loaderbench"
    command.parent.mkdir(parents=True)
    command.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    command.chmod(0o755)
    arguments = make("-s", "-o", ".venv/.bench", "bench", f"DATA={folder}", "ARGS=--repeats 2").splitlines()
    run, jobs = arguments[: arguments.index("jobs")], arguments[arguments.index("jobs") :]
    assert run[:7] == ["run", "--device", "auto", "--encoder", "yolov8n", "--data", folder]
    assert run[7:] == ["--seconds", "0.5", "--repeats", "2"]
    assert jobs[-2:] == ["--data", folder]


def test_bench_times_jobs_that_exist_and_need_only_what_it_installs(make):
    names = re.search(r"loaderbench jobs (.*?) --", make("-n", "bench"))[1].split()
    assert {package for name in names for package in JOBS[name].needs} <= {"timm", "cv2"}
    assert "loaderbench jobs" not in make("-n", "bench", "JOBS=")


@pytest.mark.parametrize(
    "target, steps",
    [
        ("asan", ["bash tests/asan.sh .venv/bin/python"]),
        ("wheel", ["venv .venv-wheel", "-m build", "auditwheel repair"]),
        (
            "installed",
            ["auditwheel repair", "check.sh .venv/bin/python dist/", "check.sh .venv-newest/", "git+file://"],
        ),
        (
            "matrix",
            [
                "python3.10 -m venv",
                ".venv-oldest/bin/python -m pytest",
                "python3.12 -m venv",
                "--upgrade",
                ".venv-middle/bin/python -m pytest",
                ".venv-newest/bin/python -m pytest",
            ],
        ),
        ("accelerator", ["LOADERBENCH_DEVICE=", "-m accelerator", "loaderbench run"]),
        ("ipex", ["venv .venv-ipex", "torch==2.8.0 intel-extension-for-pytorch==2.8.0", "test_ipex.py"]),
        ("pillow-simd", ["--yes pillow", "--no-deps pillow-simd", "tests/loaders", ".venv-simd/bin/loaderbench run"]),
    ],
)
def test_each_target_is_listed_and_runs_its_steps_in_order(make, target, steps):
    assert sorted(steps, key=make("-n", target).index) == steps
    assert f"\n{target} " in make("help")


def test_the_oldest_environment_has_the_oldest_versions_that_are_declared(make, tmp_path):
    declared = shutil.copy(ROOT / "pyproject.toml", tmp_path)
    text, commands = Path(declared).read_text(), make("-n", "matrix-oldest")
    pins = dict(re.findall(r"(\w+)==([\d.]+)", commands))
    assert {"torch", "torchvision", "numpy", "pillow"} <= set(pins)
    assert all(f'"{name}>={version}"' in text for name, version in pins.items())
    assert 'requires-python = ">={}"'.format(re.search(r"python([\d.]+) -m venv", commands)[1]) in text
