"""A build such as Microsoft's compiler makes. GCC stands in for it, and is kept from vectorising by itself."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Beside an ImageFolder, the jobs that would lose most if our plain C stood in for their calls.
MEASURE = """
import json, sys
from statistics import median
import loaders, torch
from bench.jobs import timing
from tests.benchmarks.test_dataloader import Listed, images_per_second

assert loaders.native.kernel.instruction_sets() == ["portable"]
paths = sys.argv[1:]
kinds = torch.utils.data.DataLoader, loaders.DataLoader
both = [kind(Listed(paths * 2), 32, num_workers=2, persistent_workers=True) for kind in kinds]
rounds = [{at: images_per_second(both[at]) for at in (number % 2, 1 - number % 2)} for number in range(6)][1:]
found = {"ImageFolder": [each[1] / each[0] for each in rounds]}
for name in ("text-recognition", "open-clip", "mosaic"):
    outcome = timing.measure(name, paths, workers=2, rounds=5, length=0.25)
    assert outcome.same_batches, outcome
    found[name] = outcome.ratios
print(json.dumps({name: [median(each), min(each), max(each)] for name, each in found.items()}))
"""

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


def test_it_is_not_slower_than_torch(benchmark, target, photos, tmp_path):
    ignored = shutil.ignore_patterns("_kernel*.so", "__pycache__")
    shutil.copytree(ROOT / "loaders", tmp_path / "loaders", ignore=ignored)
    shutil.copy(ROOT / "setup.py", tmp_path)
    variables = os.environ | {"CFLAGS": "-DWITHOUT_VECTOR_CODE -fno-tree-vectorize", "PYTHONPATH": str(ROOT)}

    def python(*words):
        return subprocess.check_output([sys.executable, *words], cwd=tmp_path, env=variables)

    python("setup.py", "--quiet", "build_ext", "--inplace")
    found = json.loads(benchmark.pedantic(python, ("-c", MEASURE, *map(os.path.abspath, photos))))
    for name, (ratio, least, most) in found.items():
        target(name, ratio, least=0.97)
        benchmark.extra_info[f"{name}, rounds"] = f"{least:.2f} to {most:.2f}"
