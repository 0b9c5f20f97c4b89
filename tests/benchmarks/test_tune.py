"""`loaderbench tune` with 60 seconds, against every point of the space that it searches. About four minutes."""

import itertools
import json
import math
import subprocess
import sys
import time
from contextlib import closing
from statistics import median

import pytest

from bench.encoders import EncoderSpec
from bench.measure import choose_images
from bench.measure.cases import case_of
from bench.measure.workload import Workload
from bench.output import saved_settings
from bench.search.timing import Timing
from bench.search.trial import describe

ENCODER = "simulated:3000"
FINALISTS, ROUNDS = 3, 7


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_tune_against_a_full_grid(benchmark, source, device, tmp_path):
    """The grid's best and the tuned settings are then timed again together, since the best of many is partly luck."""
    tuner = pytest.importorskip("bench.tune.tuner", exc_type=ImportError)
    paths, data = choose_images.find(source)
    command = [sys.executable, "-m", "bench", "tune", "--encoder", ENCODER, "--device", str(device), "--budget", "60s"]
    command += ["--out", str(tmp_path), *(["--data", source] if source else [])]
    started = time.monotonic()
    benchmark.pedantic(subprocess.run, (command,), {"check": True}, rounds=1)
    seconds = time.monotonic() - started

    tuned, sizing = saved_settings.load(tmp_path / "settings.json"), json.loads((tmp_path / tuner.SIZING).read_text())
    ranges = {key: each.values for key, each in tuner.space(sizing["batch_sizes"], str(device)).parameters.items()}
    grid = [dict(zip(ranges, values, strict=True)) for values in itertools.product(*ranges.values())]
    grid = [point for point in grid if point["name"] != "baseline"]
    grid += [{"name": "baseline", "batch_size": size} for size in ranges["batch_size"]]
    chosen = choose_images.choose(paths, data, most=sizing["distinct"], seconds=0)
    with closing(Timing(Workload(chosen.paths, EncoderSpec(ENCODER), str(device)))) as timing:

        def rate(point):
            return next(timing.windows(case_of(point), sizing["images"], math.inf)).rate

        best = sorted(grid, key=rate, reverse=True)[:FINALISTS]
        points = {describe(point): point for point in [*best, tuned]}
        rates = {name: [] for name in points}
        for number in range(ROUNDS):
            for name in list(points)[:: -1 if number % 2 else 1]:
                rates[name].append(rate(points[name]))

    medians = {name: median(each) for name, each in rates.items()}
    top = max(map(describe, best), key=medians.get)
    benchmark.extra_info.update(
        {
            "encoder": ENCODER,
            "tune seconds": seconds,
            "trials": len((tmp_path / "trials.csv").read_text().splitlines()) - 1,
            "grid points": len(grid),
            "tuned": describe(tuned),
            "tuned img/s": medians[describe(tuned)],
            "grid's best": top,
            "grid's best img/s": medians[top],
            "tuned / grid's best (target 0.9)": medians[describe(tuned)] / medians[top],
        }
    )
