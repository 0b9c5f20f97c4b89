import multiprocessing
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from bench.system import outside_load
from bench.system.outside_load import OutsideLoad

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="pins processes to cores")


def test_our_own_time_and_other_cores_are_not_outside_load(monkeypatch):
    def cpu(user=0.0, idle=0.0, **more):
        return SimpleNamespace(user=user, idle=idle, **more)

    later = [cpu(8, 1, steal=1), cpu(5, 3, softirq=2), cpu(10)]
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu, times=iter([[cpu()] * 3, later]): next(times))  # noqa: B008
    monkeypatch.setattr(outside_load, "time", SimpleNamespace(perf_counter=iter([0, 10]).__next__))
    monkeypatch.setattr(outside_load, "ProcessTree", lambda pid: SimpleNamespace(advance=lambda: (9.0, 0)))
    assert OutsideLoad([0, 1]).cores() == (0.5, 0.4)


def watch(core, answer):
    start, load = time.perf_counter(), OutsideLoad([core])
    answer.send(None)
    answer.recv()
    answer.send(load.cores()[0] * (time.perf_counter() - start))


def test_a_process_that_is_not_ours_is_counted():
    core, context = min(os.sched_getaffinity(0)), multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    watcher = context.Process(target=watch, args=(core, theirs), daemon=True)
    watcher.start()
    ours.recv()
    spin = f"import os, time\nos.sched_setaffinity(0, [{core}])\nwhile time.process_time() < 0.6: pass"
    subprocess.run([sys.executable, "-c", spin], check=True)
    ours.send(None)
    assert ours.recv() > 0.4  # CPU seconds
    watcher.join()
