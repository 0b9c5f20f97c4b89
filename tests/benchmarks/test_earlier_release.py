"""This code's speed over that of the checkout in EARLIER_RELEASE, whose C is built, in interleaved epochs."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import pytest

from bench import recipes
from bench.measure.workload import Workload

from ..loaders.sources.containers import hub_table, write_parquet, write_tar, write_zip

IMAGES, ROUNDS = 960, 11
CASES = [
    *(f"{name} {work}" for work in ("plain", "crops", *recipes.PRESETS) for name in ("threads", "pipeline")),
    *(f"threads {work}" for work in ("letterbox", "camera", "draft", "tar", "zip", "parquet")),
    *(f"{name} {work}" for name in ("pixel-cache", "feature-cache") for work in ("cold", "warm")),
]

pytestmark = [
    pytest.mark.long,
    pytest.mark.timeout(600),
    pytest.mark.skipif("EARLIER_RELEASE" not in os.environ, reason="EARLIER_RELEASE names no checkout"),
]


@pytest.fixture(scope="module")
def folder(photos, samples, tmp_path_factory):
    """Each copy of a photo ends in other bytes, so that no cache takes two for one."""
    folder = tmp_path_factory.mktemp("photos")
    files = [Path(path).read_bytes() + b"%d" % at for at, path in enumerate(Workload(tuple(photos)).epoch(IMAGES))]
    members = [(f"{at}.jpg", data) for at, data in enumerate(files)]
    (folder / "paths.txt").write_text(
        "\n".join(str(folder / name) for name, data in members if (folder / name).write_bytes(data))
    )
    (folder / "camera.txt").write_text("\n".join(map(str, sorted((samples / "camera").glob("*.[jJ][pP][gG]")) * 12)))
    write_tar(folder / "photos.tar", members)
    write_zip(folder / "photos.zip", members)
    write_parquet(folder / "photos.parquet", hub_table(files, [0] * IMAGES, ["photo"]), row_group_size=100)
    return folder


@pytest.mark.parametrize("case", CASES)
def test_speed_over_the_earlier_release(benchmark, target, folder, case):
    command = [sys.executable, Path(__file__).with_name("jobs") / "epochs.py", case, folder]
    with ExitStack() as stack:
        jobs = []
        for number, checkout in enumerate((os.environ["EARLIER_RELEASE"], Path(__file__).parents[2])):
            own = {"PYTHONPATH": str(checkout), "LOADERBENCH_CACHE": str(folder / f"cache-{number}")}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
            jobs.append(stack.enter_context(subprocess.Popen(command, env=os.environ | own, **pipes)))

        def one_round(number):
            speeds = {}
            for at in (number % 2, 1 - number % 2):
                jobs[at].stdin.write("\n")
                speeds[at] = float(jobs[at].stdout.readline())
            return speeds[0], speeds[1]

        one_round(0), one_round(1)
        rounds = benchmark.pedantic(lambda: [one_round(number) for number in range(ROUNDS)])
    ratios = [ours / theirs for theirs, ours in rounds]
    benchmark.extra_info["earlier img/s"], benchmark.extra_info["our img/s"] = map(median, zip(*rounds, strict=True))
    benchmark.extra_info["rounds"] = f"{min(ratios):.2f} to {max(ratios):.2f}"
    target("over the earlier release", median(ratios), least=0.9)
