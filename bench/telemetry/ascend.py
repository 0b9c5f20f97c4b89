"""Huawei Ascend NPUs, through npu-smi."""

from __future__ import annotations

import os
import re
import shutil
from itertools import takewhile

from .source import Sample, Source, number
from .tools import Unavailable, quoted_end, require

# Whole labels: the 310's "Rated Power Dissipation(W)" is a rating, not a measurement.
POWER_LABELS = ("NPU Real-time Power(W)", "Power Dissipation(W)")


class Ascend(Source):
    slow = True

    @staticmethod
    def present() -> bool:
        return shutil.which("npu-smi") is not None

    def open(self) -> None:
        self.program = require("npu-smi", "it comes with the Ascend driver, and a container needs it mounted")
        chips = parse_map(self.info("-m"))
        self.card, self.chip = chips[logical_id(self.index, sorted(chips))]
        self.capacity = parse_capacity(self.info("-t", "usages", "-i", self.card), self.chip)
        where = f"npu-smi, card {self.card}"
        self.origins = {
            "utilisation": f"{where} chip {self.chip}: AI core usage",
            "power": f"{where}: samples for the whole card",
            "memory": f"{where} chip {self.chip}: used by all processes, in steps of 1% of its capacity",
        }

    def read(self) -> Sample:
        # No `-c`: with it the 310P refuses to give power, and the 950 refuses altogether.
        return parse_common(self.info("-t", "common", "-i", self.card), self.chip, self.capacity)

    def info(self, *arguments: str) -> str:
        return self.tools.run(self.program, "info", *arguments)


def parse_map(output: str) -> dict[int, tuple[str, str]]:
    """The card and chip behind each logical id, from `npu-smi info -m`."""
    chips = {}
    header: list[str] = []
    for line in output.splitlines():
        cells = re.split(r"\s{2,}|\t", line.strip())
        if "NPU ID" in cells and "Chip ID" in cells:
            header = cells
        elif len(cells) == len(header):
            row = dict(zip(header, cells, strict=True))
            logical = row.get("Chip Logic ID", row["NPU ID"])  # The 950 has no such column.
            if logical.isdecimal():  # A card's controller has "-".
                chips[int(logical)] = row["NPU ID"], row["Chip ID"]
    if not chips:
        raise Unavailable(f"`npu-smi info -m` listed no device; it said {quoted_end(output)}")
    return chips


def logical_id(index: int, ids: list[int]) -> int:
    """The logical id of `npu:index`. Like the runtime, stop reading the variable at the first thing that is no id."""
    visible = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
    if visible is not None:
        listed = re.split(r"[^0-9,]", visible)[0].split(",")
        ids = [int(entry) for entry in takewhile(lambda entry: entry and int(entry) in ids, listed)]
        if ids != sorted(ids):
            raise Unavailable(f"ASCEND_RT_VISIBLE_DEVICES must be in ascending order, not {visible!r}")
    if index >= len(ids):
        under = "" if visible is None else f" under ASCEND_RT_VISIBLE_DEVICES={visible!r}"
        raise Unavailable(f"there is no npu:{index}: npu-smi shows {len(ids)} device(s){under}")
    return ids[index]


def parse_capacity(output: str, chip: str) -> float | None:
    """A chip's memory in bytes, from `npu-smi info -t usages`: its HBM where it has any."""
    ours = chip_block(blocks(output), chip)
    megabytes = first(ours, "HBM Capacity(MB)") or first(ours, "DDR Capacity(MB)", "Memory Capacity(MB)")
    return megabytes * 2**20 if megabytes else None


def parse_common(output: str, chip: str, capacity: float | None) -> Sample:
    """From `npu-smi info -t common`. Power is in the chip's block on a 910, and in the controller's on a 310P."""
    found = blocks(output)
    ours = chip_block(found, chip)
    utilisation = first(ours, "Aicore Usage Rate(%)", "NPU Utilization(%)")
    powers = (first(block, *POWER_LABELS) for block in (ours, *found))
    watts = next((power for power in powers if power), None)
    used = first(ours, "HBM Usage Rate(%)", "Memory Usage Rate(%)")
    if utilisation is None and watts is None and used is None:
        raise Unavailable(f"`npu-smi info -t common` gave no figures; it said {quoted_end(output)}")
    memory = round(capacity * used / 100) if capacity and used is not None else None
    figures = {"utilisation": utilisation, "power": watts, "memory": memory}
    missing = {name: f"npu-smi gives no {name} for this card" for name, value in figures.items() if value is None}
    return Sample(utilisation, watts, memory, missing)


def blocks(output: str) -> list[dict[str, str]]:
    """The `label : value` lines of each paragraph."""
    return [
        {label.strip(): value.strip() for label, _, value in (line.partition(":") for line in block.splitlines())}
        for block in re.split(r"\n\s*\n", output)
    ]


def chip_block(found: list[dict[str, str]], chip: str) -> dict[str, str]:
    if not any("Chip ID" in block for block in found):  # The 950 names no chips.
        return {label: value for block in found for label, value in block.items()}
    return next((block for block in found if block.get("Chip ID") == chip), {})


def first(block: dict[str, str], *labels: str) -> float | None:
    return next((number(block[label]) for label in labels if label in block), None)
