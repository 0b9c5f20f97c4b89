import json
import shutil
import sys
from types import SimpleNamespace

import pytest
import torch
from typer.testing import CliRunner

from bench import telemetry
from bench.cli import app
from bench.doctor import as_text, devices, examine, host
from bench.integrations import ipex
from loaders import internals, native
from loaders.pipeline.renderer import Renderer


def named(findings):
    findings = list(findings)
    assert all(finding.fix for finding in findings if finding.state != "ok")
    return {finding.name: finding for finding in findings}


@pytest.fixture
def bare(monkeypatch):
    """A machine with no accelerator, whose power can't be read."""
    monkeypatch.setattr(telemetry, "probe", lambda device: {"utilisation": None, "watts": "only root may read RAPL"})
    monkeypatch.setattr(internals.devices, "count", lambda kind: 0)
    monkeypatch.setattr(devices, "SOURCES", {kind: SimpleNamespace(present=lambda: False) for kind in devices.VENDORS})


def test_the_json_describes_this_machine_and_the_status_follows_it():
    result = CliRunner().invoke(app, ["doctor", "--json"])
    report = json.loads(result.stdout)
    found = {finding["name"]: finding for finding in report["findings"]}
    assert report["format"] == 1 and found["torch"]["detail"] == torch.__version__
    assert {"cores", "resize kernel", "IPEX", "HEIC", "cpu utilisation"} <= set(found)
    assert found["cpu optimizer"]["state"] == found["cpu threads"]["state"] == "ok"
    assert result.exit_code == any(finding["state"] == "problem" for finding in found.values())


def test_absent_accelerators_and_telemetry_are_notes(bare):
    found = named(devices.devices())
    assert [found[name].state for name in ("cuda", "xpu", "npu", "cpu watts")] == ["note"] * 4
    assert "RAPL" in found["cpu watts"].detail and "torch_npu" in found["npu"].detail
    assert as_text(list(found.values())).endswith("No problems found.")


def test_a_gpu_that_torch_cannot_use_is_a_problem(bare):
    devices.SOURCES["xpu"].present = lambda: True
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 1
    assert "PROBLEM  xpu" in result.stdout and "Fix: It needs Intel's GPU driver" in result.stdout


def test_the_fix_for_an_unseen_nvidia_gpu_names_a_driver_that_is_too_old(bare):
    devices.SOURCES["cuda"].present = lambda: True
    finding = named(devices.devices())["cuda"]
    assert finding.state == "problem" and "no newer than the one that nvidia-smi shows" in finding.fix


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a device that does not work")
def test_a_device_that_is_listed_but_fails_is_described_and_the_checks_go_on(bare, monkeypatch):
    card = SimpleNamespace(name="Stand-in", total_memory=8 << 30, multi_processor_count=46)
    monkeypatch.setattr(internals.devices, "count", lambda kind: kind == "cuda")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    found = named(devices.devices())
    assert found["cuda:0"].detail == "Stand-in, 8.0 GiB, multi_processor_count 46"
    assert [found[f"cuda:0 {check}"].state for check in ("optimizer", "threads", "nvjpeg")] == ["problem"] * 3
    assert "npu" in found


def test_an_optimizer_that_does_nothing_and_wrong_pixels_are_caught(bare, monkeypatch):
    monkeypatch.setattr(torch.optim.SGD, "step", lambda self: None)
    monkeypatch.setattr(Renderer, "fill", lambda self, items, draws, outputs, progress: outputs[0].fill(0) or {})
    found = named(devices.devices())
    assert found["cpu optimizer"].detail == "one step of SGD gave 1, and 0.5 is right"
    assert found["cpu optimizer"].state == found["cpu threads"].state == "problem"


def test_a_torch_that_cannot_be_imported_is_reported_with_its_cause(monkeypatch, tmp_path):
    (tmp_path / "torch.py").write_text("raise RuntimeError('Failed to load the backend') from OSError('libhccl.so')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch")
    [finding] = examine()
    assert finding.state == "problem" and "libhccl.so" in finding.detail and "set_env.sh" in finding.fix


def test_a_mismatched_ipex_is_a_problem(monkeypatch):
    monkeypatch.setattr(ipex.metadata, "version", {ipex.DISTRIBUTION: "2.8.0", "torch": "2.9.1"}.get)
    [finding] = devices.extension()
    assert finding.state == "problem" and "needs torch 2.8, and this is torch 2.9.1" in finding.detail


@pytest.mark.skipif(ipex.unusable_reason() is not None, reason="IPEX can't be used here")
def test_real_ipex_takes_a_step():
    [finding] = devices.extension()
    assert finding.state == "ok" and "Optimised with IPEX" in finding.detail


def test_dockers_default_shared_memory_and_a_missing_kernel_are_problems(monkeypatch, tmp_path):
    monkeypatch.setattr(host, "SHARED", tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=64 << 20))
    monkeypatch.setattr(native, "kernel", None)
    found = named([*host.shared_memory(), *host.decoders()])
    assert found["shared memory"].state == found["resize kernel"].state == "problem"
    assert "--shm-size" in found["shared memory"].fix and "compiler" in found["resize kernel"].fix


def test_the_instruction_set_in_use_is_shown_and_a_slower_one_is_a_note():
    usual, offered = native.instructions(), native.kernel.instruction_sets()
    try:
        for name in offered:
            native.kernel.use(name)
            finding = named(host.decoders())["instruction set"]
            assert finding.detail.startswith(f"{name},")
            assert finding.fix == (None if name == offered[0] else "Unset LOADERBENCH_INSTRUCTIONS.")
    finally:
        native.kernel.use(usual)
