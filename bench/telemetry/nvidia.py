"""NVIDIA GPUs, through NVML."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Any

from .source import Sample, Source
from .tools import Unavailable, quoted_end

# NVML numbers cards differently from CUDA and ignores CUDA_VISIBLE_DEVICES, so the driver is asked for the UUID.
# These calls make no context, so they take no device memory. They run in another process because one that has
# called cuInit can no longer fork children that use CUDA.
PRINT_UUID = """
import ctypes, sys, uuid
cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
error = cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), int(sys.argv[1]))
error = error or cuda.cuDeviceGetUuid_v2(raw, device)
print(f"CUDA error {error}" if error else uuid.UUID(bytes=raw.raw))
"""


class Nvidia(Source):
    nvml: Any = None

    @staticmethod
    def present() -> bool:
        try:
            nvml = start_nvml()
        except Unavailable:
            return False
        try:
            return bool(nvml.nvmlDeviceGetCount())
        except nvml.NVMLError:
            return False
        finally:
            nvml.nvmlShutdown()

    def open(self) -> None:
        nvml = self.nvml = start_nvml()
        output = self.tools.run(sys.executable, "-I", "-S", "-c", PRINT_UUID, str(self.index))
        found = re.search(r"^[0-9a-f-]{36}$", output, re.MULTILINE)
        if not found:
            raise Unavailable(
                f"the CUDA driver has no cuda:{self.index} ({quoted_end(output)}); check CUDA_VISIBLE_DEVICES"
            )
        try:
            name = f"GPU-{found[0]}"
            self.device = self.card = nvml.nvmlDeviceGetHandleByUUID(name)
            share = "the whole card"
        except nvml.NVMLError_NotFound:
            name = f"MIG-{found[0]}"
            self.device = nvml.nvmlDeviceGetHandleByUUID(name)
            self.card = nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self.device)
            share = "this MIG instance"
        meter = "power samples" if self.energy() is None else "energy counter"
        self.origins = {
            "utilisation": f"NVML, {name}: share of time with a kernel running, for {share}",
            "power": f"NVML {meter}, {name}: the whole card",
            "memory": f"NVML, {name}: used by all processes on {share}",
        }

    def read(self) -> Sample:
        nvml, missing = self.nvml, {}

        def ask(metric: str, call: Callable[[], Any]) -> Any:
            try:
                return call()
            except nvml.NVMLError as error:
                missing[metric] = f"NVML gives no {metric} for this device ({error})"
                return None

        return Sample(
            ask("utilisation", lambda: float(nvml.nvmlDeviceGetUtilizationRates(self.device).gpu)),
            ask("power", lambda: nvml.nvmlDeviceGetPowerUsage(self.card) / 1000),
            ask("memory", self.memory),
            missing,
        )

    def memory(self) -> int:
        try:
            return self.nvml.nvmlDeviceGetMemoryInfo(self.device, version=self.nvml.nvmlMemory_v2).used
        except self.nvml.NVMLError:  # Old drivers have only version 1, which counts the driver's reserve as used.
            return self.nvml.nvmlDeviceGetMemoryInfo(self.device).used

    def energy(self) -> float | None:
        try:
            return self.nvml.nvmlDeviceGetTotalEnergyConsumption(self.card) / 1000
        except self.nvml.NVMLError:  # Cards before Volta have no counter.
            return None

    def close(self) -> None:
        if self.nvml:
            self.nvml.nvmlShutdown()


def start_nvml() -> Any:
    try:
        import pynvml
    except ImportError:
        raise Unavailable("pynvml is missing; run `pip install nvidia-ml-py`") from None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise Unavailable(
            f"NVML did not start ({error}); install the NVIDIA driver, or give the container `--gpus all`"
        ) from None
    return pynvml
