"""Checks of each device: that torch sees it, and that it trains, takes batches and reports its load."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import loaders
from loaders import internals
from loaders.internals import VENDORS

from .. import telemetry
from ..integrations import ipex
from ..system import nvidia_decoder
from ..telemetry.sampler import VENDORS as SOURCES
from .finding import Finding, cause

CPU = torch.device("cpu")


def devices() -> Iterator[Finding]:
    yield from _device(CPU, "a working install of torch and loaderbench")
    for kind, vendor in VENDORS.items():
        fix = f"It needs {vendor.needs}."
        try:
            present = internals.devices.count(kind)
        except (ImportError, RuntimeError) as error:
            yield Finding(kind, "problem", cause(error.__cause__ or error), fix)
            continue
        plugin = f"; {vendor.plugin} is {'' if hasattr(torch, kind) else 'not '}installed" if vendor.plugin else ""
        if not present and SOURCES[kind].present():
            detail = f"the vendor's tools are here, but torch {torch.__version__} finds no device{plugin}"
            yield Finding(kind, "problem", detail, fix)
        elif not present:
            yield Finding(kind, "note", f"no device{plugin}", fix)
        for index in range(present):
            device = torch.device(kind, index)
            yield _attempt(str(device), partial(_properties, device), fix)
            yield from _device(device, vendor.needs)


def extension() -> Iterator[Finding]:
    try:
        kind = "xpu" if "xpu" in metadata.version(ipex.DISTRIBUTION) and internals.devices.count("xpu") else "cpu"
    except metadata.PackageNotFoundError:
        yield Finding("IPEX", "note", "not installed; only --ipex needs it", "pip install '.[ipex]', with torch 2.8")
        return
    fix = f"Install the torch of IPEX's minor version, or pip uninstall {ipex.DISTRIBUTION}."
    yield _attempt("IPEX", partial(_step, torch.device(kind), with_ipex=True), fix)


def _device(device: torch.device, needs: str) -> Iterator[Finding]:
    fix = f"Check that no other job holds the device. It needs {needs}." if device != CPU else f"It needs {needs}."
    yield _attempt(f"{device} optimizer", partial(_step, device), fix)
    yield _attempt(f"{device} threads", partial(_load, "threads", device), fix)
    if device.type == "cuda":
        fix = "Install the CUDA build of torchvision that matches torch, or use threads."
        yield _attempt(f"{device} nvjpeg", partial(_load, "nvjpeg", device), fix)
        with suppress(Exception):  # a card that can't be described has been reported
            if nvidia_decoder.is_out_of_reach(device):
                yield Finding(f"{device} JPEG hardware", "problem", nvidia_decoder.CAUSE, nvidia_decoder.FIX)
    if not device.index:  # a vendor's tool may take seconds for each device, and fails alike for all
        for metric, reason in telemetry.probe(str(device)).items():
            if reason is None:
                yield Finding(f"{device} {metric}", "ok", "can be read")
            else:
                yield Finding(f"{device} {metric}", "note", reason, "See the end of docs/measure/telemetry.md.")


def _attempt(name: str, check: Callable[[], str], fix: str) -> Finding:
    try:
        return Finding(name, "ok", check())
    except Exception as error:  # drivers raise anything
        return Finding(name, "problem", cause(error), fix)


def _properties(device: torch.device) -> str:
    module = torch.get_device_module(device)
    found = module.get_device_properties(device)
    facts = [found.name, f"{found.total_memory / 2**30:.1f} GiB"]
    for name in ("major", "minor", "multi_processor_count", "max_compute_units", "driver_version", "cube_core_num"):
        if value := getattr(found, name, None):
            facts.append(f"{name} {value}")
    return ", ".join(facts)


def _step(device: torch.device, *, with_ipex: bool = False) -> str:
    """One step of SGD whose answer is known: each gradient is 1, so the weights and the output are halved."""
    model: torch.nn.Module = torch.nn.Sequential(torch.nn.Conv2d(4, 1, 2, bias=False)).to(device)
    torch.nn.init.constant_(next(model.parameters()), 1 / 16)
    optimizer: torch.optim.Optimizer = torch.optim.SGD(model.parameters(), lr=1 / 32)
    note = ""
    if with_ipex:
        result = ipex.optimize(model, optimizer)
        if not (result.used and result.optimizer):
            raise RuntimeError(result.note)
        model, optimizer, note = result.model, result.optimizer, f" on {device}. {result.note}"
    ones = torch.ones(1, 4, 2, 2, device=device)
    model(ones).sum().backward()
    optimizer.step()
    if not abs((output := model(ones).item()) - 0.5) < 0.01:
        raise RuntimeError(f"one step of SGD gave {output:g}, and 0.5 is right")
    return f"one step of SGD is right{note}"


def _load(name: str, device: torch.device) -> str:
    def image(name: str, device: torch.device) -> torch.Tensor:
        with loaders.create(name, data, num_workers=1, device=device, shard="none") as loader:
            return next(iter(loader)).images.cpu()

    with tempfile.TemporaryDirectory() as folder:
        colours = np.random.default_rng(0).integers(32, 224, (6, 8, 3), np.uint8)
        Image.fromarray(colours).resize((320, 240)).save(Path(folder, "picture.jpg"))
        data = loaders.ImageDataset(folder, loaders.Preprocess(64))
        distance = 255 * (image(name, device) - image("baseline", CPU)).abs().mean().item()
    detail = f"a batch is {distance:.2f} levels from Pillow's"
    if not distance <= 0.5:
        raise RuntimeError(detail)
    return detail
