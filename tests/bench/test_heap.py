import json
import subprocess
import sys

import pytest

from bench import heap

# In a process of its own, since the settings stay.
SCRIPT = """
import json, psutil
from bench import heap

def megabytes_kept():
    before = psutil.Process().memory_info().rss
    bytearray(b"x") * 100_000_000
    return (psutil.Process().memory_info().rss - before) / 1e6

start = psutil.Process().memory_info().rss
usual = megabytes_kept()
with heap.reused():
    first, second = megabytes_kept(), megabytes_kept()
print(json.dumps([usual, first, second, (psutil.Process().memory_info().rss - start) / 1e6]))
"""


@pytest.mark.skipif(not heap.GLIBC, reason="needs glibc")
def test_freed_memory_is_reused_in_the_block_and_returned_after_it():
    output = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True, timeout=60).stdout
    usual, first, second, left = json.loads(output)
    assert first > 90
    assert max(usual, second, left) < 10
