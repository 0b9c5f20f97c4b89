"""Checks of the packages, cores, shared memory and CPU decoders."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import PIL.features
import torch

from loaders.internals import default_workers, native, usable_cpus

from ..system import machine
from .finding import Finding

SHARED = Path("/dev/shm")
ENOUGH_SHARED = 1 << 30


def versions() -> Iterator[Finding]:
    facts = machine.describe(torch.device("cpu"))
    yield Finding("system", "ok", f"{facts.system}, {facts.cpu}, {facts.memory_bytes / 2**30:.1f} GiB")
    for name, version in (facts.versions | {"torch": torch.__version__}).items():  # this one names the build
        yield Finding(name, "ok", version)


def cores() -> Iterator[Finding]:
    yield Finding(
        "cores", "ok", f"{usable_cpus():g} usable of {os.cpu_count()}; {default_workers()} workers by default"
    )


def shared_memory() -> Iterator[Finding]:
    if not SHARED.is_dir():
        return
    free = shutil.disk_usage(SHARED).free
    detail = f"{free / 2**20:,.0f} MiB free in {SHARED}"
    if free >= ENOUGH_SHARED:
        yield Finding("shared memory", "ok", detail)
    else:
        detail += "; prefetch, like any DataLoader with workers, keeps its batches there"
        fix = "Start the container with --shm-size 8g. threads and pipeline work without it."
        yield Finding("shared memory", "problem", detail, fix)


def native_code() -> Iterator[Finding]:
    if not native.kernel:
        yield Finding("resize kernel", "problem", f"missing: {native.why_missing}. {native.COST}", native.FIX)
        return
    used, offered = native.instructions(), native.kernel.instruction_sets()
    if not native.has_vector_code():
        yield Finding("instruction set", "note", native.NO_VECTOR_CODE, native.VECTOR_FIX)
    elif used == offered[0]:
        yield Finding("instruction set", "ok", f"{used}, the fastest that runs here ({', '.join(offered)})")
    else:
        yield Finding("instruction set", "note", f"{used}, though {offered[0]} runs here", f"Unset {native.VARIABLE}.")
    yield Finding("resize kernel", "ok", f"{used}; torch uses {torch.backends.cpu.get_cpu_capability()}")


def decoders() -> Iterator[Finding]:
    yield from native_code()
    if native.decodes_jpeg:
        detail = f"native, with {native.instructions()}; `run` says how many of your files it declines"
        yield Finding("JPEG decoder", "ok", detail)
    else:
        fix = "Ours needs a CPU with AVX2 or NEON, and native code that GCC or Clang has built."
        yield Finding("JPEG decoder", "note", "libjpeg-turbo, which gives the same pixels more slowly", fix)
    if turbo := PIL.features.version("libjpeg_turbo"):
        yield Finding("Pillow's JPEG", "ok", f"libjpeg-turbo {turbo}")
    else:
        detail = "not libjpeg-turbo, so the reference is slower than usual and its pixels may differ"
        yield Finding("Pillow's JPEG", "problem", detail, "pip install --force-reinstall --only-binary pillow pillow")
    supported = PIL.features.get_supported()
    for name, present, fix in (
        ("WebP", "webp" in supported, "Use Pillow's own wheel, or install libwebp's headers before building it."),
        ("AVIF", "avif" in supported, "Use Pillow's own wheel, 11.3 or later."),
        ("HEIC", find_spec("pi_heif"), "pip install pi-heif"),
    ):
        yield Finding(name, "ok", "supported") if present else Finding(name, "note", "such files count as bad", fix)
