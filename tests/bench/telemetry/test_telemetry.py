"""The whole path, from stand-ins for the vendors' tools and libraries to a trace."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import psutil
import pynvml
import pytest

from bench.telemetry import Sampler, cpu, probe, sampler, tools

pytestmark = [pytest.mark.timeout(30), pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins need Linux")]
PATH = os.environ["PATH"]
SLEEP = shutil.which("sleep")
ALL = {"utilisation", "power", "memory"}

NPU_SMI = r"""case "$*" in
"info -m") printf 'NPU ID  Chip ID  Chip Logic ID  Chip Name\n4  0  0  Ascend 310P3\n'
  printf '7  0  1  Ascend 310P3\n7  1  2  Ascend 310P3\n7  2  -  Mcu\n';;
"info -t usages -i 7") printf 'DDR Capacity(MB) : 100\nChip ID : 0\n\nDDR Capacity(MB) : 200\nChip ID : 1\n';;
"info -t common -i 7") printf 'Chip ID : 0\nAicore Usage Rate(%%) : 5\n\nChip ID : 1\nMemory Usage Rate(%%) : 50\n'
  printf 'Aicore Usage Rate(%%) : 83\n\nChip Name : mcu\nNPU Real-time Power(W) : 42.5\n';;
esac"""
XPU_SMI = f"""[ "$*" = "dump -d 3 --metrics 0,1,18" ] || exit 1
echo 'Timestamp, DeviceId, GPU Utilization (%), GPU Power (W), GPU Memory Used (MiB)'
echo 'now, 3, N/A, 999, 8'
while :; do echo 'now, 3,  N/A, 120.5, 8'; {SLEEP} 0.02; done"""
GPU_TOP = f"""while :; do
echo '{{"period": {{}}, "power": {{"GPU": 6.5}}, "engines": {{"Render/3D": {{"busy": 71}}}}}},'; {SLEEP} 0.02; done"""
LIBCUDA = """int cuInit(int flags) { return 0; }
int cuDeviceGet(int *device, int k) { *device = k; return k < 2 ? 0 : 101; }
int cuDeviceGetUuid_v2(char *uuid, int device) { uuid[15] = 10 + device; return 0; }"""
UUID = "00000000-0000-0000-0000-0000000000"


@pytest.fixture(autouse=True)
def install(tmp_path, monkeypatch):
    """Puts a shell script on an otherwise empty PATH, and checks afterwards that nothing was left running."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(cpu, "POWERCAP", tmp_path)
    for name in ("ASCEND_RT_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"):
        monkeypatch.delenv(name, raising=False)
    threads, children = set(threading.enumerate()), set(psutil.Process().children())

    def script(name, body):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    yield script
    assert set(threading.enumerate()) <= threads
    assert set(psutil.Process().children()) <= children


@pytest.fixture(scope="module")
def libcuda(tmp_path_factory):
    compiler = shutil.which("cc", path=PATH) or pytest.skip("the stand-in CUDA driver needs a C compiler")
    folder = tmp_path_factory.mktemp("cuda")
    command = [compiler, "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=LIBCUDA, text=True, check=True, env={"PATH": PATH})
    return folder


@pytest.fixture
def gpu(libcuda, monkeypatch):
    """cuda:0 is a whole card and cuda:1 a MIG instance. Patching the real pynvml checks that each name exists."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(libcuda))
    card = SimpleNamespace(use=SimpleNamespace(gpu=88), power=300_500, energy=7_000, memory=SimpleNamespace(used=4096))
    instance = SimpleNamespace(parent=card, memory=SimpleNamespace(used=1024))

    def getter(name, error=pynvml.NVML_ERROR_NOT_SUPPORTED):
        def get(handle, version=None):
            if version == pynvml.nvmlMemory_v2:
                return getter(f"{name}_v2", pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)(handle)
            if not hasattr(handle, name):
                raise pynvml.NVMLError(error)
            return getattr(handle, name)

        return get

    handles = SimpleNamespace(**{f"GPU-{UUID}0a": card, f"MIG-{UUID}0b": instance})
    for name, call in {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 1,
        "nvmlDeviceGetHandleByUUID": lambda uuid: getter(uuid, pynvml.NVML_ERROR_NOT_FOUND)(handles),
        "nvmlDeviceGetDeviceHandleFromMigDeviceHandle": getter("parent"),
        "nvmlDeviceGetUtilizationRates": getter("use"),
        "nvmlDeviceGetPowerUsage": getter("power"),
        "nvmlDeviceGetTotalEnergyConsumption": getter("energy"),
        "nvmlDeviceGetMemoryInfo": getter("memory"),
    }.items():
        monkeypatch.setattr(pynvml, name, call)
    return card


def record(device, work=lambda: None, **options):
    with Sampler(device, interval=0.11, **options) as running, running.window() as window:
        work()
        assert window.sampled.wait(10)
    assert set(window.trace.missing) ^ set(window.trace.sources) == ALL
    return window.trace


def figures(trace):
    return pytest.approx((trace.mean_utilisation, trace.mean_watts, trace.peak_memory_bytes))


def test_nvidia_energy_is_the_counters_difference_over_the_window(gpu):
    trace = record("auto", lambda: setattr(gpu, "energy", 19_000))
    assert trace.joules == 12
    assert figures(trace) == (88, 12 / trace.seconds, 4096)
    assert trace.readings[0].watts == 300.5
    assert f"GPU-{UUID}0a" in trace.sources["power"]


def test_memory_that_the_nvidia_driver_reserves_is_not_counted_as_used(gpu):
    gpu.memory_v2 = SimpleNamespace(used=3000, reserved=1096)
    assert record("cuda").peak_memory_bytes == 3000


def test_a_mig_instance_without_a_counter_has_its_cards_sampled_power(gpu):
    del gpu.energy
    trace = record("cuda:1")
    assert figures(trace) == (None, 300.5, 1024)
    assert "Not Supported" in trace.missing["utilisation"]


def test_a_gpu_that_cuda_lacks_is_not_mistaken_for_another(gpu):
    assert "no cuda:2" in probe("cuda:2")["power"]


def test_a_stuck_driver_does_not_stop_the_work(gpu, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(sampler, "EDGE_TIMEOUT", 0.3)
    with Sampler("cuda") as running:
        with running.window():
            pass
        monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", lambda handle: release.wait(20))
        with running.window() as window:
            pass
        release.set()
    assert "did not answer" in window.trace.missing["power"]


def test_the_card_and_chip_behind_an_npu_are_read(install, monkeypatch):
    install("npu-smi", NPU_SMI)
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "0,2")
    assert figures(record("npu:1")) == (83, 42.5, 100 * 2**20)
    assert probe("npu:1") == dict.fromkeys(ALL)
    assert "no npu:2" in probe("npu:2")["power"]


def test_xpu_smi_starts_once_for_all_windows_and_may_tidy_up(install, monkeypatch, tmp_path):
    install("xpu-smi", f"exec 3>>{tmp_path}/log; echo started >&3; trap 'echo ended >&3; exit' TERM\n{XPU_SMI}")
    monkeypatch.setenv("ZE_AFFINITY_MASK", "1,3")
    with Sampler("xpu:1", interval=0.05) as running:
        for _ in range(2):
            with running.window() as window:
                assert window.sampled.wait(10)
            assert figures(window.trace) == (None, 120.5, 8 * 2**20)
            assert "N/A" in window.trace.missing["utilisation"]
    assert (tmp_path / "log").read_text() == "started\nended\n"


def test_the_affinity_mask_is_applied_once(install, monkeypatch):
    """Each card draws 100 W and its number. Like the real xpu-smi, this one counts only the cards in its mask."""
    header = "Timestamp, DeviceId, GPU Power (W)"
    choose = 'id=$3; IFS=,; set -- ${ZE_AFFINITY_MASK:-0,1,2}; shift "$id"'
    install("xpu-smi", f'{choose}; echo "{header}"; while :; do echo "now, $id, 10$1"; {SLEEP} 0.02; done')
    monkeypatch.setenv("ZE_AFFINITY_MASK", "1,2")
    assert record("xpu:0").mean_watts == pytest.approx(101)
    assert os.environ["ZE_AFFINITY_MASK"] == "1,2"


def test_intel_gpu_top_reads_the_gpu_that_xpu_smi_misses(install):
    install("xpu-smi", "echo 'Error: device not found'")
    install("intel_gpu_top", GPU_TOP)
    assert figures(record("xpu")) == (71, 6.5, None)
    assert "device not found" in probe("xpu:1")["power"]


@pytest.mark.parametrize(("device", "program"), [("npu", "npu-smi"), ("xpu", "xpu-smi")])
@pytest.mark.parametrize(
    ("body", "reason"),
    [(None, "not on PATH"), (r"printf '\377 {, : rubbish'; exit 3", "rubbish"), (f"{SLEEP} 60; :", "within 0.4 s")],
)
def test_a_broken_tool_becomes_a_reason(install, monkeypatch, device, program, body, reason):
    if body:
        install(program, body)
    monkeypatch.setattr(tools, "TIMEOUT", 0.4 if "within" in reason else 10)
    trace = record(device)
    assert figures(trace) == (None, None, None)
    assert trace.joules is None
    assert all(reason in trace.missing[metric] for metric in ALL)


def test_figures_from_a_tool_that_died_say_how_little_they_cover(install, tmp_path):
    install("intel_gpu_top", GPU_TOP.replace("while :", f"until [ -e {tmp_path}/stop ]"))
    failures = threading.Semaphore(0)

    def listen(reading, missing):
        (tmp_path / "stop").touch()
        if reading.watts is None:
            failures.release()

    with Sampler("xpu", interval=0.05) as running, running.window(listen) as window:
        assert all(failures.acquire(timeout=10) for _ in range(4))
    assert "of the time: intel_gpu_top stopped" in window.trace.sources["power"]


def test_a_window_too_short_for_a_sample_says_so(install):
    install("npu-smi", NPU_SMI)
    with Sampler("npu:2", interval=60) as running, running.window() as window:
        pass
    assert all("too short" in window.trace.missing[metric] for metric in ALL)


@pytest.mark.parametrize(("device", "interval"), [("gpu", 1), ("cuda:-1", 1), ("cpu", 0), ("cpu", float("nan"))])
def test_bad_arguments_are_refused(device, interval):
    with pytest.raises(ValueError, match="must be"):
        Sampler(device, interval=interval)


def test_cpu_time_of_children_counts_once_whether_or_not_they_were_seen():
    burn = "import time\nwhile time.process_time() < 0.2: pass\nprint(flush=True); input()"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    tree = cpu.ProcessTree(os.getpid())
    tree.advance()
    start = sum(os.times()[:4])
    with subprocess.Popen([sys.executable, "-S", "-c", burn], **options) as seen:
        seen.stdout.readline()
        while_alive, _ = tree.advance()
        seen.communicate(b"\n")
    subprocess.run([sys.executable, "-S", "-c", burn], input=b"\n", stdout=subprocess.DEVNULL, check=True)
    assert while_alive > 0.15
    assert while_alive + tree.advance()[0] == pytest.approx(sum(os.times()[:4]) - start, abs=0.06)


def test_cpu_utilisation_is_a_share_of_the_usable_cores(monkeypatch):
    monkeypatch.setattr(cpu, "usable_cpus", lambda: 2.5)
    monkeypatch.setattr(cpu.ProcessTree, "advance", lambda self: (1.0, 64))
    monkeypatch.setattr(cpu, "time", SimpleNamespace(perf_counter=iter(range(1000)).__next__))
    assert figures(record("cpu")) == (40, None, 64)


def test_only_the_tree_under_pid_is_counted():
    with subprocess.Popen(["/bin/sh", "-c", "echo; read line"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as idle:
        idle.stdout.readline()
        trace = record("cpu", lambda: sum(range(10**7)), pid=idle.pid)
    assert trace.mean_utilisation < 10
    assert 0 < trace.peak_memory_bytes < psutil.Process().memory_info().rss
    assert "no RAPL" in trace.missing["power"]


@pytest.fixture
def zones(tmp_path):
    names = {"0": "package-0", "0:0": "core", "1": "psys", "2": "package-1"}
    for zone, name in names.items():
        (tmp_path / f"intel-rapl:{zone}").mkdir()
        for file, text in {"name": name, "energy_uj": 9_000_000, "max_energy_range_uj": 10_000_000}.items():
            (tmp_path / f"intel-rapl:{zone}" / file).write_text(f"{text}\n")
    return [tmp_path / f"intel-rapl:{zone}" for zone in names]


def test_rapl_sums_the_packages_across_a_wrap(zones):
    def work():
        for zone in zones:
            (zone / "next").write_text("2000000\n")
            (zone / "next").replace(zone / "energy_uj")

    assert record("cpu", work).joules == 6


def test_root_only_rapl_comes_with_its_fix(zones, monkeypatch):
    def read_text(path, real=Path.read_text):
        if path.name == "energy_uj":
            raise PermissionError
        return real(path)

    monkeypatch.setattr(Path, "read_text", read_text)
    found = probe("cpu")
    assert found["utilisation"] is None
    assert "sudo chmod" in found["power"]
