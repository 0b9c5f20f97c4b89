"""The real make and pip, with tiny stand-ins for torch on indexes in local folders. Nothing reaches a network."""

import os
import shutil
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from bench.install.environment import Request
from bench.install.torch_build import Installed

ROOT = Path(__file__).parents[3]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(300),
    pytest.mark.skipif(not shutil.which("make"), reason="make is not installed"),
]

TORCH = "import types\nversion = types.SimpleNamespace(cuda={cuda}, xpu={xpu})\nlabel = {label!r}"
TORCHVISION = "import torch\nassert torch.label == {label!r}, 'operator torchvision::nms does not exist'"


def publish(index, name, version, code="", requires=None):
    folder, module = index / name, name.replace("-", "_")
    folder.mkdir(parents=True, exist_ok=True)
    about = f"{module}-{version}.dist-info"
    files = {
        f"{module}/__init__.py": code,
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + (f"Requires-Dist: {requires}\n" if requires else ""),
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{module}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    (folder / "index.html").write_text("".join(f'<a href="{w.name}">{w.name}</a>' for w in folder.glob("*.whl")))


def publish_torch(index, version, *, with_torchvision=True):
    """A version without a label is a CUDA build, as on PyPI."""
    release, _, label = version.partition("+")
    publish(index, "torch", version, TORCH.format(cuda=label == "", xpu=label == "xpu", label=label))
    if with_torchvision:
        publish(index, "torchvision", f"0{version[1:]}", TORCHVISION.format(label=label), f"torch=={release}")
    return f"TORCH_INDEX={index.as_uri()}"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """An interpreter with no torch."""
    folder = tmp_path_factory.mktemp("python")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin/python"


@pytest.fixture
def make(tmp_path, python):
    """Gives what make said, less its own last line. pip is configured with an index whose torch is newer than any."""

    def make(*arguments):
        command = ["make", "-s", "-f", ROOT / "Makefile", "torch", f"PYTHON={python}", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        said = [line for line in done.stderr.splitlines() if not line.startswith("make: ***")]
        assert len(said) == bool(done.returncode), done.stderr
        return "".join(said)

    usual = tmp_path / "usual"
    publish_torch(usual, "2.9.0")
    publish_torch(usual, "2.99.0")
    (tmp_path / "pip.conf").write_text(f"[global]\nextra-index-url = {usual.as_uri()}\nretries = 0\n")
    (tmp_path / "bench").symlink_to(ROOT / "bench")
    variables = {
        "PATH": os.environ["PATH"],
        "TMPDIR": str(tmp_path),
        "PIP_CONFIG_FILE": str(tmp_path / "pip.conf"),
        "PIP_INDEX_URL": usual.as_uri(),
        "PIP_FIND_LINKS": " ",
        "PIP_CONSTRAINT": " ",
        "PIP_NO_CACHE_DIR": "1",
    }
    make.variables = variables
    return make


def packages(environment):
    return {path.stem for path in environment.glob("lib/*/site-packages/*.dist-info")}


def test_an_index_that_cannot_be_reached_leaves_nothing_and_the_next_try_gets_the_xpu_build(make, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}/xpu"
        line = make("DEVICE=xpu", f"TORCH_INDEX=http://me:secret@{address}")
    assert f"http://{address} cannot be reached" in line and "XPU builds" in line and "Set TORCH_INDEX" in line
    assert not (tmp_path / ".venv-xpu").exists()
    index = publish_torch(tmp_path / "xpu", "2.9.0+xpu")
    assert make("DEVICE=xpu", index) == ""
    assert packages(tmp_path / ".venv-xpu") >= {"torch-2.9.0+xpu", "torchvision-0.9.0+xpu"}
    shutil.rmtree(tmp_path / "xpu")
    assert make("DEVICE=xpu", index) == ""

    publish(tmp_path / "usual", "greedy", "1", requires="torch>2.9.1")
    command = [tmp_path / ".venv-xpu/bin/python", "-m", "bench.install", ".venv-xpu", "xpu", "greedy"]
    done = subprocess.run(command, cwd=tmp_path, env=make.variables, capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert done.returncode and "could not install greedy" in line and "torch 2.9.0+xpu is kept" in line
    assert packages(tmp_path / ".venv-xpu") >= {"torch-2.9.0+xpu", "torchvision-0.9.0+xpu"}


def test_a_wrong_build_in_the_users_folder_is_named_and_then_replaced_but_nothing_is_deleted(make, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").touch()
    asked = ["DEVICE=xpu", "VENV=mine"]
    assert "has torch 2.99.0, but no XPU build" in make(*asked, f"TORCH_INDEX={(tmp_path / 'usual').as_uri()}")
    line = make(*asked, publish_torch(tmp_path / "xpu", "2.9.0+xpu", with_torchvision=False))
    assert "torch 2.9.0+xpu with torchvision 0.9.0, which cannot be imported (operator torchvision::nms" in line
    assert make(*asked, publish_torch(tmp_path / "xpu", "2.9.0+xpu")) == ""
    assert (tmp_path / "mine/notes.txt").exists() and "torchvision-0.9.0" not in packages(tmp_path / "mine")


def test_cuda_refuses_the_cpu_build_and_leaves_it_working(make, tmp_path):
    assert make("DEVICE=cpu", publish_torch(tmp_path / "cpu", "2.9.0+cpu")) == ""
    line = make("DEVICE=cuda")
    assert "Found torch 2.9.0+cpu, built for CPU. DEVICE=cuda needs a CUDA build" in line and "VENV" in line
    assert make("DEVICE=cpu") == "" and "torch-2.9.0+cpu" in packages(tmp_path / ".venv")


def test_a_working_torch_gives_way_only_to_one_that_works_and_other_packages_stay(make, tmp_path):
    publish(tmp_path / "usual", "numpy", "1")
    publish(tmp_path / "usual", "torchvision", "0.99.0", TORCHVISION.format(label=""), "numpy")
    assert make("DEVICE=cuda") == ""
    before, files = packages(tmp_path / ".venv"), set((tmp_path / ".venv").iterdir())
    index = publish_torch(tmp_path / "cpu", "2.100.0+cpu")
    publish(tmp_path / "cpu", "torchvision", "0.100.0+cpu", TORCHVISION.format(label="cpu"), "numpy")
    publish(tmp_path / "usual", "numpy", "2")
    line = make("DEVICE=cuda", index)
    assert "Found torch 2.100.0+cpu, built for CPU" in line and "VENV" in line
    assert (packages(tmp_path / ".venv"), set((tmp_path / ".venv").iterdir())) == (before, files)
    assert make("DEVICE=cpu", index) == ""
    assert packages(tmp_path / ".venv") - before == {"torch-2.100.0+cpu", "torchvision-0.100.0+cpu"}


def test_an_environment_without_pip_is_not_blamed_on_the_index(make, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "mine"], check=True)
    assert "has no pip" in make("DEVICE=xpu", "VENV=mine", publish_torch(tmp_path / "xpu", "2.9.0+xpu"))


def test_npu_gets_exactly_the_release_asked_for_and_what_cann_imports(make, tmp_path):
    index = publish_torch(tmp_path / "cpu", "2.9.0+cpu")
    for version in ("2.9.0", "2.9.0.post2", "2.9.0.post6"):
        publish(tmp_path / "usual", "torch-npu", version, "raise OSError('no driver')", "torch==2.9.0")
    for name in ("attrs", "decorator", "scipy"):
        publish(tmp_path / "usual", name, "1")
    for version in ("2.9.0", "2.9.0.post2"):
        assert make("DEVICE=npu", index, f"NPU_TORCH={version}") == ""
        wanted = {"torch-2.9.0+cpu", f"torch_npu-{version}", "attrs-1", "decorator-1", "scipy-1"}
        assert packages(tmp_path / ".venv-npu") >= wanted
    assert "not the 2.8.0 that NPU_TORCH asks for" in make("DEVICE=npu", index, "NPU_TORCH=2.8.0")
    publish_torch(tmp_path / "cpu", "2.8.0+cpu")
    assert "could not install torch-npu==2.8.0" in make("DEVICE=npu", index, "NPU_TORCH=2.8.0")
    assert packages(tmp_path / ".venv-npu") >= wanted


def test_an_interpreters_own_torch_is_kept(make, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "image"], check=True)
    index = publish_torch(tmp_path / "xpu", "2.9.0+xpu")
    for wheel in (tmp_path / "xpu").glob("*/*.whl"):
        shutil.unpack_archive(wheel, next(tmp_path.glob("image/lib/*/site-packages")), "zip")
    assert make("DEVICE=xpu", index, "PYTHON=image/bin/python") == ""
    assert not any(name.startswith("torch") for name in packages(tmp_path / ".venv-xpu"))


@pytest.mark.parametrize(
    ("found", "problem"),
    [
        (Installed("2.9.0", "0.24.0", "2.9.0", "cuda", None), "torch 2.9.0, built for CUDA"),
        (Installed("2.9.0+cpu", "0.24.0", "2.8.0", "cpu", None), "torch 2.9.0+cpu with torch-npu 2.8.0"),
        (Installed("2.9.0"), "torch 2.9.0, which cannot be imported (it ended the process)"),
        (Installed("2.9.0", "0.24.0", "2.9.0.post2", "cpu", None), None),
    ],
)
def test_npu_needs_the_cpu_build_of_its_own_release(found, problem):
    assert found.problem("npu") == problem


def test_a_release_of_torch_npu_must_be_exact():
    with pytest.raises(ValueError, match="NPU_TORCH must be a release such as"):
        Request("npu", npu_torch="2.9.*")
