"""Intel GPUs, through xpu-smi, or intel_gpu_top for the integrated ones that xpu-smi misses."""

from __future__ import annotations

import json
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from .source import Sample, Source, number
from .stream import Stream
from .tools import LONGEST_OUTPUT, Unavailable, require

# Column names in xpu-smi 1.x, in its guide, and in 2.x.
UTILISATION = ("GPU Utilization (%)", "Average % utilization of all GPU Engines", "utilization.gpu (%)")
POWER = ("GPU Power (W)", "power.draw (W)")
MEMORY = ("GPU Memory Used (MiB)", "memory.used (MiB)")
COMPUTE_ENGINES = ("Render", "Compute", "[unknown]")
TOP_SAMPLE = re.compile(r'\{\s*"period"')


class Intel(Source):
    stream: Stream | None = None

    @staticmethod
    def present() -> bool:
        return shutil.which("xpu-smi") is not None

    def open(self) -> None:
        device = device_id(self.index)
        try:
            self.open_xpu_smi(device)
        except Unavailable as first:
            if device:  # intel_gpu_top reads the default GPU, which would be another one.
                raise
            try:
                self.open_gpu_top()
            except Unavailable as second:
                raise Unavailable(f"{first}. For an integrated GPU: {second}") from None

    def open_xpu_smi(self, device: int) -> None:
        program = require("xpu-smi", "install Intel XPU Manager")
        # The one spelling that versions 1 and 2 both take. The ids are utilisation, power and memory used.
        command = [program, "dump", "-d", str(device), "--metrics", "0,1,18"]
        # `device` already allows for the mask, and xpu-smi would apply it a second time.
        unmasked = {name: value for name, value in os.environ.items() if name != "ZE_AFFINITY_MASK"}
        self.stream = Stream(self.tools, command, lambda lines: parse_dump(lines, device), unmasked)
        if self.stream.first and len(self.stream.first.missing) == 3 and not device and shutil.which("intel_gpu_top"):
            self.stream.close()
            raise Unavailable("xpu-smi gives N/A for every metric")
        where = f"xpu-smi, device {device}"
        self.origins = {
            "utilisation": f"{where}: the whole card",
            "power": f"{where}: samples for the whole card",
            "memory": f"{where}: used by all processes",
        }

    def open_gpu_top(self) -> None:
        program = require("intel_gpu_top", "install intel-gpu-tools, and run as root or with CAP_PERFMON")
        self.stream = Stream(self.tools, [program, "-J", "-s", "500"], parse_gpu_top)
        self.origins = {
            "utilisation": "intel_gpu_top: the busiest render or compute engine",
            "power": "intel_gpu_top: samples for the GPU alone, without the CPU's cores",
        }

    def begin(self) -> None:
        self.since = time.perf_counter()

    def read(self) -> Sample | None:
        assert self.stream
        return self.stream.take(self.since)

    def close(self) -> None:
        if self.stream:
            self.stream.close()


def device_id(index: int) -> int:
    """The driver's number for `xpu:index`. A mask picks cards, or tiles as in `0.1`, without changing their order."""
    mask = os.environ.get("ZE_AFFINITY_MASK", "").strip()
    if not mask:
        return index
    cards = [entry.strip().partition(".")[0] for entry in mask.split(",")]
    if index >= len(cards) or not all(card.isdecimal() for card in cards):
        raise Unavailable(f"there is no xpu:{index} under ZE_AFFINITY_MASK={mask!r}")
    return sorted(map(int, cards))[index]


def parse_dump(lines: Iterable[str], device: int) -> Iterator[Sample]:
    """One device's rows of `xpu-smi dump`."""
    header: list[str] = []
    for line in lines:
        cells = [cell.strip() for cell in line.split(",")]
        if "DeviceId" in cells:
            header = cells
        elif len(cells) == len(header) and cells[header.index("DeviceId")] == str(device):
            utilisation, watts, mebibytes = (
                next((number(cells[header.index(name)]) for name in names if name in header), None)
                for names in (UTILISATION, POWER, MEMORY)
            )
            figures = {"utilisation": utilisation, "power": watts, "memory": mebibytes}
            missing = {
                name: f"xpu-smi gives N/A for {name}; some cards give it only to root, and some never"
                for name, value in figures.items()
                if value is None
            }
            yield Sample(utilisation, watts, None if mebibytes is None else round(mebibytes * 2**20), missing)


def parse_gpu_top(lines: Iterable[str]) -> Iterator[Sample]:
    """`intel_gpu_top -J`, object by object: whether brackets and commas stand between them varies by version."""
    pending, decoder = "", json.JSONDecoder()
    for line in lines:
        pending = (pending + line)[-4 * LONGEST_OUTPUT :]
        # A deeply indented brace can't end a sample, so most of a sample's many lines cost no parsing.
        if "}" not in line or line.startswith(("\t\t", "   ")):
            continue
        done = 0
        for start in TOP_SAMPLE.finditer(pending):
            with suppress(ValueError, AttributeError):  # Not complete yet, or not a sample.
                report, end = decoder.raw_decode(pending, start.start())
                done = end
                yield gpu_top_sample(report)
        pending = pending[done:]


def gpu_top_sample(report: dict[str, Any]) -> Sample:
    engines = report.get("engines", {})
    busy = (number(engine.get("busy")) for name, engine in engines.items() if name.startswith(COMPUTE_ENGINES))
    utilisation = max((value for value in busy if value is not None), default=None)
    watts = number(report.get("power", {}).get("GPU"))
    figures = {"utilisation": utilisation, "power": watts, "memory": None}
    missing = {name: f"intel_gpu_top gives no {name} for this GPU" for name, value in figures.items() if value is None}
    return Sample(utilisation, watts, None, missing)
