import csv
import os
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest
import typer
from typer.testing import CliRunner

import bench
from bench.commands import monitor as command
from bench.output import sheets

pytestmark = [pytest.mark.timeout(60), pytest.mark.skipif(sys.platform == "win32", reason="the jobs are shell scripts")]

NPU_SMI = r"""#!/bin/sh
[ "$2" = -m ] && exec printf 'NPU ID  Chip ID  Chip Logic ID\n4  0  0\n'
printf 'Chip ID : 0\nAicore Usage Rate(%%) : 80\nNPU Real-time Power(W) : 200\n'
"""
OPTIONS = ["--device", "npu:0", "--interval", "0.02"]
UNTIL_A_READING = "until grep -qs ',200.0,' *.csv; do sleep 0.02; done"


@pytest.fixture(autouse=True)
def npu(tmp_path, monkeypatch):
    (tmp_path / "npu-smi").write_text(NPU_SMI)
    (tmp_path / "npu-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(Path(bench.__file__).parent.parent))
    monkeypatch.delenv("ASCEND_RT_VISIBLE_DEVICES", raising=False)
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    app = typer.Typer()
    app.command(context_settings=command.SETTINGS)(command.monitor)
    return CliRunner().invoke(app, [*OPTIONS, *arguments])


def rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_the_command_ends_with_power_and_energy_and_the_jobs_status(tmp_path):
    result = run("sh", "-c", f"{UNTIL_A_READING}; exit 7", "--out")
    assert result.exit_code == 7
    assert result.stderr.splitlines()[-1].startswith("Mean power and energy: 200.0 W")
    (saved,) = tmp_path.glob("monitor-*.csv")
    first, *_, total = rows(saved)
    assert datetime.fromisoformat(first["time"]) <= datetime.fromisoformat(total["time"])
    assert (first["utilisation_percent"], first["memory_bytes"]) == ("80.0", "n/a")
    assert "memory n/a: npu-smi" in first["note"]
    assert total["note"].startswith("total")
    assert float(total["joules"]) == pytest.approx(200 * float(total["seconds"]), abs=0.2)


@pytest.mark.parametrize("out", ["power.txt", "npu-smi/power.csv", "folder.csv"])
def test_a_bad_output_path_is_refused_before_the_job_starts(out):
    Path("folder.csv").mkdir()
    assert isinstance(run("--out", out, "--", "touch", "ran").exception, ValueError | OSError)
    assert not Path("ran").exists()


def test_a_mistyped_command_leaves_the_earlier_file():
    Path("power.csv").write_text("earlier")
    assert "not a program" in str(run("--out", "power.csv", "--", "./absent").exception)
    assert Path("power.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    ("earlier", "out"), [("a.csv", "a.csv"), ("a.XLSX", "a.XLSX"), ("a.xlsx.partial.csv", "a.xlsx")]
)
def test_earlier_readings_are_kept(tmp_path, earlier, out):
    for text in ("first", "second"):
        Path(earlier).write_text(text)
        os.utime(earlier, (10**9, 10**9))
        assert run("--out", out, "--", "true").exit_code == 0
    kept = {path.read_bytes() for path in tmp_path.glob(f"*-2001*{Path(earlier).suffix}")}
    assert kept == {b"first", b"second"} and Path(out).stat().st_size > 100


def test_an_empty_file_that_was_made_for_the_readings_leaves_no_copy(tmp_path):
    Path("power.csv").touch()
    with bench.monitor("npu", "power.csv"):
        pass
    assert [path.name for path in tmp_path.glob("*.csv")] == ["power.csv"]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_readings_survive_a_signal(name):
    number = getattr(signal, name)
    script = (
        "import signal, typer, bench.commands.monitor as m;"
        "signal.signal(signal.SIGINT, signal.default_int_handler); typer.run(m.monitor)"
    )
    job = ["sh", "-c", f"{UNTIL_A_READING}; echo; exec sleep 50"]
    arguments = [sys.executable, "-c", script, *OPTIONS, "--out", "power.xlsx", "--", *job]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            process.stdout.readline()
            process.send_signal(number)
            status = process.wait(20)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if name == "SIGKILL":
        last = rows("power.xlsx.partial.csv")[-1]
        assert float(last["joules"]) == pytest.approx(200 * float(last["seconds"]), abs=0.2)
    else:
        assert status == 128 + number
        header, *_, total = openpyxl.load_workbook("power.xlsx").active.values
        assert total[header.index("mean_watts")] == 200
        assert not Path("power.xlsx.partial.csv").exists()


def test_a_block_that_raises_is_still_saved():
    with pytest.raises(KeyboardInterrupt), bench.monitor("npu", "power.csv", interval=0.02) as recording:
        subprocess.run(["sh", "-c", UNTIL_A_READING], check=True)
        raise KeyboardInterrupt
    assert recording.trace.mean_watts == pytest.approx(200)
    assert rows("power.csv")[-1]["note"].startswith("total")


def test_a_full_disk_does_not_fail_the_job(monkeypatch):
    def full(*arguments):
        raise OSError("No space left on device")

    with pytest.warns(UserWarning, match="No space left"), bench.monitor("npu", "power.csv") as recording:
        monkeypatch.setattr(sheets, "append_csv", full)
    assert "Mean power" in recording.summary()


def test_importing_is_light_and_monitoring_never_loads_torch():
    script = """import sys, bench
assert not {"pydantic", "psutil", "xlsxwriter"} & set(sys.modules)
with bench.monitor("cpu") as recording: pass
assert "too short" in recording.summary() or recording.trace.readings
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)
