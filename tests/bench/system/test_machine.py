import platform
from pathlib import Path

import pytest

from bench.system import machine

X86 = "processor\t: 0\ncpu family\t: 26\nmodel\t\t: 2\nmodel name\t: AMD EPYC\npower management:\n\nprocessor\t: 1\n"
ARM = "processor\t: 0\nBogoMIPS\t: 50.00\nCPU part\t: 0xd0c\n"
ARM32 = "processor\t: 0\nmodel name\t: ARMv7 Processor\n"
NAMES = [(X86, "AMD EPYC (family 26, model 2)"), (ARM, "aarch64"), (ARM32, "ARMv7 Processor")]


@pytest.mark.parametrize(("cpuinfo", "name"), NAMES)
def test_the_cpus_name_tells_generations_apart(monkeypatch, cpuinfo, name):
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_text", lambda path: cpuinfo)
        patch.setattr(platform, "processor", lambda: "aarch64")
        assert machine._cpu() == name
