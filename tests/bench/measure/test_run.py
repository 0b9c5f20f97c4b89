"""`loaderbench run`, as a user types it."""

import csv
import errno
import json
import multiprocessing
import os
import signal
import subprocess
import sys
from functools import partial
from itertools import chain, product
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from PIL import Image

from bench import cli
from bench.encoders import EncoderSpec
from bench.measure import harness
from bench.measure.row_process import RowProcess
from bench.measure.settings import Settings
from bench.measure.workload import Case
from bench.reports import run as report
from bench.results.schema import Results
from bench.system import malloc, pagecache

QUICK = ["--size", "32", "--batch-size", "4", "--num-workers", "2", "--seconds", "0.02", "--device", "cpu"]
OWN_LOADERS = """
import math, os, signal, sys, threading
from torch.utils.data import DataLoader

def plain(dataset, *, batch_size, num_workers, device):
    return DataLoader(dataset, batch_size)

class Changed:
    def __init__(self, dataset, *, batch_size, num_workers, device):
        self.loader, self.epochs = DataLoader(dataset, batch_size), 0

    def __iter__(self):
        self.epochs += 1
        return (self.change(images) for images, _ in self.loader)

class blurred(Changed):
    def change(self, images):
        return images + 3 / 255

class short(Changed):
    def change(self, images):
        return images[1:]

class raises(Changed):
    def change(self, images):
        raise KeyError("<b>no such key</b>")

def raises_in_a_worker(dataset, *, batch_size, num_workers, device):
    return DataLoader(dataset, batch_size, num_workers=1, collate_fn=math.sqrt)

class dies(Changed):
    def change(self, images):
        os.kill(os.getpid(), signal.SIGSEGV)

class hangs(Changed):
    def change(self, images):
        threading.Event().wait()

class stalls_in_round_two(Changed):
    def change(self, images):
        if self.epochs == 3:
            print("stalled", os.getpid(), flush=True)
            threading.Event().wait()
        return images

class fails_on_rank_one(Changed):
    def change(self, images):
        assert os.environ["RANK"] == "0", "not here"
        return images
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("run")
    (place / "photos").mkdir()
    random = np.random.default_rng(0)
    for number in range(12):
        blotches = Image.fromarray(random.integers(0, 256, (6, 8, 3), np.uint8))
        blotches.resize((80, 60), Image.Resampling.BICUBIC).save(place / "photos" / f"{number}.jpg")
    (place / "photos" / "broken.jpg").write_bytes(b"not a picture")
    (place / "empty").mkdir()
    (place / "own.py").write_text(OWN_LOADERS)
    return place


def command(*arguments):
    return [sys.executable, "-m", "bench", "run", "--data", "photos", *QUICK, *arguments]


@pytest.fixture(scope="module")
def finished(place):
    ours = "baseline,prefetch,pipeline,Threads,pixel-cache,feature-cache,tuned-dataloader,decode-only"
    own = ",".join(f"own:{name}" for name in ("plain", "blurred", "short", "raises", "raises_in_a_worker", "dies"))
    (place / "saved.json").write_text('{"name": "threads", "num_workers": 1, "prefetch_factor": 3}')
    options = ["--encoder", "simulated:4000", "--repeats", "2", "--out", "out", "--settings", "saved.json"]
    done = subprocess.run(command("--loaders", f"{ours},{own}", *options), cwd=place, capture_output=True, text=True)
    assert done.returncode == 1 and "Saved in" in done.stdout, done.stderr  # some of those loaders fail
    results = Results.load(place / "out")
    return done.stdout, results, {(row.title or row.loader, row.cache): row for row in results.rows}


def test_results_json_has_the_promised_fields(place, finished):
    content = json.loads((place / "out" / "results.json").read_text())
    assert content["format"] == 1
    assert content["rows"][0]["loader"] == "baseline"
    assert content["rows"][0]["loader_images_per_second"] > 0


def test_every_working_row_has_every_round_and_every_figure(finished):
    _, results, rows = finished
    ours = [row for row in results.rows if row.kind in ("ours", "peer")]
    assert len(ours) == 10
    for row in ours:
        assert row.error is None
        assert len(row.fed) == 2
        assert len(row.alone) == (0 if (row.loader, row.cache) == ("feature-cache", "cold") else 2)
        assert row.equivalent and row.feature_distance < 1e-3
        assert row.first_batch_seconds > 0 and row.memory_bytes > 1e6
        assert all(window.outside_cores >= 0 and window.idle_cores >= 0 for window in row.alone + row.fed)
        assert row.cpu_seconds_per_image is not None and row.wait_share is not None
    assert rows["baseline", None].pixel_distance == 0
    assert rows["threads (saved)", None].options == {"prefetch_factor": 3}
    assert rows["decode-only", None].alone and not rows["decode-only", None].fed
    assert len(results.encoder.alone[4]) == 2


def test_rows_load_whole_passes_with_equal_shares_for_their_workers_and_cold_rows_only_one(finished):
    _, results, _ = finished
    for row in results.rows:
        assert all(window.images % 12 == 0 for window in row.fed)
        if row.cache != "cold" and row.loader != "feature-cache":
            assert all(window.images % (4 * max(1, row.num_workers)) == 0 for window in row.alone)
        assert row.cache != "cold" or {window.images for window in row.windows} == {12}


def test_a_bad_file_is_left_out_and_named(finished):
    shown, results, _ = finished
    assert (results.data.found, results.data.used) == (13, 12)
    assert "broken.jpg" in shown


def test_a_users_loader_is_a_row_and_wrong_pixels_are_marked(finished):
    shown, _, rows = finished
    assert rows["own:plain", None].equivalent and rows["own:plain", None].kind == "user"
    assert rows["own:blurred", None].pixel_distance == pytest.approx(3, abs=0.01)
    assert "own:blurred is not equivalent" in shown


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("short", "gave 9 images in an epoch of 12"),
        ("raises", "KeyError"),
        ("raises_in_a_worker", "failed: TypeError: must be real number"),
        ("dies", "SIGSEGV"),
    ],
)
def test_a_failing_loader_is_a_row_with_its_reason(finished, name, reason):
    shown, _, rows = finished
    assert reason in f"failed: {rows[f'own:{name}', None].error}"
    assert reason in shown


def test_every_report_is_written_and_says_what_is_simulated(place, finished):
    for name in ("report.md", "report.html", "report.csv"):
        assert "simulated:4000" in (place / "out" / name).read_text()
    assert (place / "out" / "report.xlsx").stat().st_size
    with open(place / "out" / "report.csv", newline="") as file:
        assert len(list(csv.DictReader(file))) == len(finished[1].rows)


def test_the_rows_outlive_an_encoder_that_dies_between_rounds(place, monkeypatch):
    window = RowProcess.encoder_window

    def last_window(process, *arguments):
        with process:
            return window(process, *arguments)

    monkeypatch.setattr(RowProcess, "encoder_window", last_window)
    encoder = EncoderSpec("simulated:4000", size=32)
    settings = Settings(data=str(place / "photos"), encoder=encoder, device="cpu", repeats=1, seconds=0.02)
    results = harness.measure(settings, [Case("threads", 4, 1)])
    assert results.rows[0].fed and not results.encoder.alone
    assert any("encoder alone failed at batch 4" in note for note in report.document(results).notes)


@pytest.mark.skipif(not malloc.GLIBC, reason="needs glibc")
def test_a_report_says_when_the_models_memory_was_kept(place, finished):
    encoder = EncoderSpec("torch.nn:Flatten", size=32)
    settings = Settings(data=str(place / "photos"), encoder=encoder, device="cpu", repeats=1, seconds=0.02)
    results = harness.measure(settings, [Case("threads", 4, 1)])
    assert results.rows[0].fed and malloc.NOTE in report.document(results).notes
    assert malloc.NOTE not in finished[1].notes


@pytest.mark.skipif(sys.platform != "linux", reason="--cold needs Linux")
def test_cold_works_on_a_file_system_that_cannot_sync(place, monkeypatch):
    monkeypatch.setattr(os, "fdatasync", Mock(side_effect=OSError(errno.EINVAL, "Invalid argument")))
    monkeypatch.setattr(os, "posix_fadvise", dropped := Mock())
    pagecache.evict([str(place / "photos" / "0.jpg")])
    dropped.assert_called_once()


def test_a_hung_loader_is_a_row_and_a_run_with_nothing_measured_fails(place):
    options = ["--loaders", "own:hangs", "--encoder", "none", "--timeout", "0.5", "--out", "hung"]
    done = subprocess.run(command(*options), cwd=place, capture_output=True, text=True)
    assert done.returncode == 1
    assert "hung" in Results.load(place / "hung").rows[0].error


@pytest.mark.skipif(sys.platform != "linux", reason="sends signals to a process group")
def test_ctrl_c_keeps_the_finished_rounds_and_leaves_no_process(place):
    options = ["--loaders", "pipeline,own:stalls_in_round_two", "--encoder", "none", "--cold", "--out", "stopped"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job would pass on "ignore Ctrl-C".
    with subprocess.Popen(command(*options), cwd=place, start_new_session=True, preexec_fn=listen, **pipes) as run:
        assert run.stdout.readline().startswith("stalled")
        family = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGINT)
        shown, errors = run.communicate(timeout=60)
    assert run.returncode == 130 and "Traceback" not in errors
    assert "interrupted" in shown and "cold page cache" in " ".join(shown.split())
    assert all(row.alone for row in Results.load(place / "stopped").rows)
    assert all(left.status() == psutil.STATUS_ZOMBIE for left in psutil.wait_procs(family, timeout=2)[1])


@pytest.mark.skipif(sys.platform != "linux", reason="sends SIGKILL")
def test_a_killed_run_leaves_its_finished_rounds_and_the_earlier_run(place):
    (place / "killed").mkdir()
    (place / "killed" / "results.json").write_text("earlier")
    options = ["--loaders", "threads,own:stalls_in_round_two", "--encoder", "none", "--out", "killed"]
    with subprocess.Popen(command(*options), cwd=place, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout.readline().startswith("stalled")
        run.kill()
    results = Results.load(place / "killed")
    assert not results.complete and [len(row.alone) for row in results.rows] == [1, 1]
    assert [path.read_text() for path in (place / "killed").glob("results-*.json")] == ["earlier"]


@pytest.mark.parametrize(("names", "sizes", "counts"), [(3, 1, 16), (3, 2, 7), (45, 1, 1), (5, 2, 2)])
def test_a_sweep_is_split_so_that_rows_with_equal_settings_stay_together(names, sizes, counts):
    cases = [Case(f"own:{name}", size, count) for size, name, count in product(*map(range, (sizes, names, counts)))]
    groups = harness.grouped(cases)
    assert max(map(len, groups)) <= 20 and sorted(map(repr, chain(*groups))) == sorted(map(repr, cases))
    assert (len(groups) == 1) == (len(cases) <= 20)
    places = {(case.batch_size, case.num_workers, at) for at, group in enumerate(groups) for case in group}
    assert len(places) == sizes * counts or names > 20


def test_a_sweep_over_workers_keeps_to_the_limit_on_live_processes(place, monkeypatch):
    monkeypatch.setattr(harness, "MOST_PROBES", 2)
    settings = Settings(
        data=str(place / "photos"), encoder=EncoderSpec("none", size=32), device="cpu", repeats=1, images=8
    )
    alive = []

    def count(results):
        alive.append(sum(child.name == "loaderbench-row" for child in multiprocessing.active_children()))

    results = harness.measure(settings, [Case("threads", 4, workers) for workers in (1, 2, 3)], after_round=count)
    assert alive == [3, 2] and all(row.alone for row in results.rows)  # one is the encoder's
    assert "not interleaved" in results.notes[-1]


def test_two_ranks_give_one_report_with_totals_and_a_failure_on_one_does_not_hang(place):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    launch += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    options = ["--loaders", "threads,own:fails_on_rank_one", "--encoder", "simulated:4000", "--repeats", "2"]
    done = subprocess.run(launch + command(*options, "--out", "ranks")[1:], cwd=place, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert done.stdout.count("Saved in") == 1
    good, bad = Results.load(place / "ranks").rows
    assert [window.images for window in good.fed] == [a.images + b.images for a, b in zip(*(r.fed for r in good.ranks))]  # noqa: B905
    assert len(good.fed) == 2
    assert bad.error.startswith("rank 1:") and "not here" in bad.error


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--data", "nowhere"], "nowhere"),
        (["--data", "empty"], "empty"),
        (["--loaders", "fast"], "baseline, prefetch"),
        (["--loaders", ""], "Unknown loader"),
        (["--loaders", "nomodule:make"], "nomodule"),
        (["--loaders", "feature-cache", "--encoder", "none"], "needs an encoder"),
        (["--loaders", "pixel-cache", "--augment"], "random crops"),
        (["--encoder", "resnet"], "ofa-tiny"),
        (["--batch-size", "0"], "--batch-size"),
        (["--batch-size", "big"], "whole number"),
        (["--num-workers", "-1"], "--num-workers"),
        (["--repeats", "0"], "repeats"),
        (["--seconds", "nan"], "seconds"),
        (["--size", "0"], "size"),
        (["--device", "tpu"], "cuda"),
        (["--device", "npu:63"], "npu"),
        (["--out", "own.py"], "is a file"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(place, monkeypatch, arguments, words):
    monkeypatch.chdir(place)
    monkeypatch.setattr(sys, "argv", ["loaderbench", "run", "--data", "photos", *arguments])
    with pytest.raises(SystemExit) as stopped:
        cli.main()
    assert words in stopped.value.code and "\n" not in stopped.value.code
    assert not (place / "results").exists()
