"""Is the harness itself right? Known answers, a plain stopwatch, and what watching costs.

A rate that is far from its known answer is a wrong result, and fails, unless other programs had the cores.
"""

import time
from pathlib import Path
from statistics import median

import pytest

import loaders
from bench.encoders import EncoderSpec
from bench.measure import choose_images, harness
from bench.measure.row_process import RowProcess
from bench.measure.settings import Settings
from bench.measure.workload import Case, Workload
from bench.reports import verdict
from bench.results import busy
from bench.results.schema import Window
from bench.results.statistics import paired
from bench.system.outside_load import OutsideLoad
from loaders.codecs import any_format, pictures
from loaders.cpus import default_workers, usable_cpus
from loaders.sources import local

WRONG = 0.2  # noise gets past a target now and then, but not this far

pytestmark = [pytest.mark.timeout(600), pytest.mark.benchmark(group="harness")]


def once(benchmark, work):
    return benchmark.pedantic(work, rounds=1)


def judge(benchmark, windows, ratios):
    if crowded := busy.of_windows(windows, usable_cpus()):
        benchmark.extra_info["not judged"] = crowded
    else:
        assert ratios == pytest.approx(dict.fromkeys(ratios, 1), abs=WRONG)
    return not crowded


@pytest.mark.parametrize(("rate", "bound"), [(200, "the model"), (6400, "loading")])
def test_known_answers(benchmark, target, photos, tmp_path, monkeypatch, rate, bound):
    """A loader of 10 ms a batch, then a simulated encoder that takes eight times or a quarter of that."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    (tmp_path / "one.txt").write_text(str(Path(photos[0]).absolute()), encoding="utf-8")
    settings = Settings(data=str(tmp_path / "one.txt"), encoder=EncoderSpec(f"simulated:{rate}"), device="cpu")
    results = once(benchmark, lambda: harness.measure(settings, [Case("paced:Paced", 16, 0)]))
    (row,), step = results.rows, 0.010 + 16 / rate
    assert row.error is None
    assert all(window.images == 16 * len(window.waits) for window in row.alone + row.fed)
    ratios = {
        "alone_over_computed": row.loader_images_per_second / (16 / 0.010),
        "fed_over_computed": row.encoder_images_per_second / (16 / step),
        "wait_share_over_computed": row.wait_share / (0.010 / step),
    }
    for name, ratio in ratios.items():
        target(name, ratio, least=0.95, most=1.05)
    benchmark.extra_info["bound_by"] = verdict.bound_by(results, row)
    if judge(benchmark, row.alone + row.fed, ratios):
        assert benchmark.extra_info["bound_by"] == bound


@pytest.mark.parametrize("name", ["prefetch", "threads"])
def test_against_a_plain_stopwatch(benchmark, target, photos, name):
    workload = Workload(tuple(photos), EncoderSpec("none"))
    dataset = loaders.ImageDataset(workload.epoch(960), loaders.Preprocess(256))
    ratios, plain, windows = [], [], []

    def rounds():
        for _ in range(5):
            load, start = OutsideLoad(), time.perf_counter()
            images = sum(len(images) for images, _ in loader)
            plain.append(Window(images=images, seconds=time.perf_counter() - start))
            plain[-1].outside_cores, plain[-1].idle_cores = load.cores()
            windows.append(process.window(fed=False))
            assert windows[-1].images == images == 960
            ratios.append(windows[-1].rate / plain[-1].rate)

    with RowProcess(workload) as process, loaders.create(name, dataset, batch_size=16) as loader:
        process.prepare(Case(name, 16, default_workers()), 960)
        assert sum(1 for _ in loader) == 60
        once(benchmark, rounds)
    benchmark.extra_info["images_per_second"] = median(window.rate for window in windows)
    target("harness_over_stopwatch", median(ratios), least=0.95, most=1.05)
    judge(benchmark, plain + windows, {"harness_over_stopwatch": median(ratios)})


@pytest.mark.long
def test_workers_double_a_half_starved_device(benchmark, target, source):
    """The simulated device is as fast as `baseline` alone, so that without workers it waits half of the time."""
    cases = [Case("baseline", 16, 0), Case("prefetch", 16, default_workers())]
    pilot = harness.measure(Settings(data=source, encoder=EncoderSpec("none"), device="cpu", repeats=3), cases[:1])
    encoder = EncoderSpec(f"simulated:{pilot.rows[0].loader_images_per_second:.0f}")
    settings = Settings(data=source, encoder=encoder, device="cpu", images=960)
    without, workers = once(benchmark, lambda: harness.measure(settings, cases)).rows
    assert (without.error, workers.error) == (None, None)
    benchmark.extra_info.update(
        images_per_second=workers.encoder_images_per_second,
        encoder=encoder.name,
        wait_share_with_workers=workers.wait_share,
    )
    target("wait_share_without_workers", without.wait_share, least=0.4, most=0.6)
    target("gain, of 2 at best", paired(workers.fed, without.fed).value, least=1.5)
    judge(benchmark, without.fed, {"wait share over a half": without.wait_share / 0.5})


@pytest.mark.long
def test_cost_of_telemetry(benchmark, target, photos, device):
    """Interleaved epochs with and without sampling. The sampler's CPU time shows a cost that is under their noise."""
    ratios, shares, rates = [], [], []

    def rounds():
        for _ in range(15):
            unwatched, before = process._call("window", False), time.process_time()
            watched = process.window(fed=False, ready=True)
            assert watched.images == unwatched.images == 1920 and watched.telemetry
            shares.append((time.process_time() - before) / watched.seconds / usable_cpus())
            ratios.append(watched.rate / unwatched.rate)
            rates.append(watched.rate)

    with RowProcess(Workload(tuple(photos), EncoderSpec("none"), str(device))) as process:
        process.prepare(Case("threads", 16, default_workers()), 1920)
        process._weigh = lambda: None  # it comes after the window
        once(benchmark, rounds)
    benchmark.extra_info["images_per_second"] = median(rates)
    target("watched_over_unwatched", median(ratios), least=0.98)
    target("share_of_the_cores", median(shares), most=0.02)


@pytest.mark.long
def test_embedded_data_costs_what_photos_cost(benchmark, target, samples):
    sets = [[(path, local.read(path)) for path in choose_images.find(each)[0]] for each in (None, samples / "imagenet")]
    ratios = {"pillow": [], "turbo": []}

    def seconds(decode, files):
        start = time.process_time()
        for file in files:
            decode(*file)
        return (time.process_time() - start) / len(files)

    def rounds():
        for _ in range(5):
            for name, decode in (
                ("pillow", any_format.decode),
                ("turbo", lambda path, data: pictures.decode_only(path, data, "turbo", any_format.UPRIGHT)),
            ):
                ratios[name].append(seconds(decode, sets[0]) / seconds(decode, sets[1]))

    once(benchmark, rounds)
    synthetic, real = (sum(len(data) for _, data in files) / len(files) for files in sets)
    times = {f"{name}_decode_time_over_real": median(each) for name, each in ratios.items()}
    for name, ratio in {"bytes_over_real": synthetic / real, **times}.items():
        target(name, ratio, least=0.75, most=1.25)
    assert synthetic / real == pytest.approx(1, abs=0.25)
