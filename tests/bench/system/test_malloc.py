import json
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

from bench.encoders import EncoderSpec
from bench.measure import row_runner
from bench.measure.workload import Case, Workload
from bench.system import malloc

# In a process of its own, since the settings stay.
SCRIPT = """
import json, psutil
from bench.system import malloc

def megabytes_kept():
    before = psutil.Process().memory_info().rss
    bytearray(b"x") * 100_000_000
    return (psutil.Process().memory_info().rss - before) / 1e6

start = psutil.Process().memory_info().rss
usual = megabytes_kept()
with malloc.reused():
    first, second = megabytes_kept(), megabytes_kept()
print(json.dumps([usual, first, second, (psutil.Process().memory_info().rss - start) / 1e6]))
"""


@pytest.mark.skipif(not malloc.GLIBC, reason="needs glibc")
def test_freed_memory_is_reused_in_the_block_and_returned_after_it():
    output = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True, timeout=60).stdout
    usual, first, second, left = json.loads(output)
    assert first > 90
    assert max(usual, second, left) < 10


@pytest.mark.parametrize("fed", [False, True])
def test_a_loader_that_will_feed_the_model_starts_with_the_heaps_settings(tmp_path, monkeypatch, fed):
    events = []
    monkeypatch.setattr(malloc, "GLIBC", True)
    monkeypatch.setattr(malloc, "reused", lambda: nullcontext(events.append("settings")))
    monkeypatch.setattr(row_runner, "open_loader", lambda *_: events.append("loader") or [torch.zeros(1, 3, 32, 32)])
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    workload = Workload((str(tmp_path / "a.png"),), EncoderSpec("torch.nn:Flatten", size=32))
    row_runner.RowRunner(workload, tmp_path, SimpleNamespace(value=0)).prepare(Case("prefetch", 1, 1), 1, None, fed)
    assert events == (["settings", "loader"] if fed else ["loader"])
