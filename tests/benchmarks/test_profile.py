"""`loaderbench profile` against known answers. Each figure is reported beside its target."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

import pytest

JOBS = Path(__file__).with_name("jobs")
ROUNDS = 3
IMAGES = 960

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


def output(*command):
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def profiled(out, *command, options=()):
    lines = output("-m", "bench", "profile", "--out", out, *options, "--", sys.executable, *command)
    return lines, json.loads((out / "profile.json").read_text())["loaders"]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("ranks", [1, 2], ids=["one_rank", "two_ranks"])
def test_known_wait(benchmark, target, tmp_path, ranks, workers):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]

    def measure(share):
        command = [*launcher * (ranks > 1), JOBS / "known_wait.py", share, workers, 8]
        lines, entries = profiled(tmp_path, *command, options=["--no-advice"])
        own = {each["rank"]: each["share"] for each in map(json.loads, lines)}
        assert [(entry["rank"], entry["images"]) for entry in entries] == [(rank, 1600) for rank in range(ranks)]
        for rank, entry in enumerate(entries):
            name = f"a wait of {share:.0%} on rank {rank}"
            target(name, entry["data_wait_share"], least=max(share - 0.05, 0), most=share + 0.05)
            benchmark.extra_info[f"{name}, by the job's own clock"] = own[rank]

    benchmark.pedantic(lambda: [measure(share) for share in (0, 0.25, 0.75)])


@pytest.mark.parametrize("workers", [0, 2])
def test_slowdown(benchmark, target, tmp_path, workers):
    """The loop's own time, in which the hooks also copy the data set."""
    command = [JOBS / "known_wait.py", 0.25, workers, 8]

    def one_round():
        plain, watched = output(*command), profiled(tmp_path, *command)[0]
        return json.loads(watched[0])["seconds"] / json.loads(plain[0])["seconds"] - 1

    rounds = benchmark.pedantic(lambda: [one_round() for _ in range(ROUNDS)])
    target("slowdown", median(rounds), most=0.02)
    benchmark.extra_info["rounds"] = f"{min(rounds):.2%} to {max(rounds):.2%}"


@pytest.mark.parametrize("step_seconds", [0.03, 0], ids=["simulated", "cpu"])
@pytest.mark.parametrize("job", ["lightning_fit", "timm_loop"])
def test_advice(benchmark, target, tmp_path, photos, job, step_seconds):
    """The script is edited as the profile says, and both versions then run without the profiler.

    Each round has its own profile, because the gain depends on the machine's speed, which drifts.
    """
    for number in range(IMAGES):
        link = tmp_path / "photos" / str(number % 2) / f"{number}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.abspath(photos[number % len(photos)]))
    script, edited, arguments = JOBS / f"{job}.py", tmp_path / "edited.py", [tmp_path / "photos", step_seconds]

    def one_round():
        _, (entry,) = profiled(tmp_path, script, *arguments)
        advice = entry["advice"]
        assert advice, entry
        text, launcher = script.read_text(), ["-m", "loaders"] * ("drop_in" in advice["changes"])
        if advice["before"]:
            assert text.count(advice["before"]) == 1
            text = text.replace(advice["before"], advice["after"])
        edited.write_text(text)
        benchmark.extra_info["advice"] = advice["changes"]
        before, after = (float(output(*each, *arguments)[-1]) for each in ([script], [*launcher, edited]))
        return {
            "profiled img/s": entry["images_per_second"],
            "img/s before": before,
            "predicted img/s": advice["images_per_second"],
            "img/s after": after,
            "predicted gain": advice["gain"],
            "real gain": after / before,
        }

    rounds = benchmark.pedantic(lambda: [one_round() for _ in range(ROUNDS)])
    benchmark.extra_info |= {name: median(each[name] for each in rounds) for name in rounds[0]}
    ratios = [each["real gain"] / each["predicted gain"] for each in rounds]
    benchmark.extra_info["rounds"] = f"{min(ratios):.2f} to {max(ratios):.2f}"
    target("real over predicted", median(ratios), least=0.8, most=1.2)
