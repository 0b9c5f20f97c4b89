import json
import math
from contextlib import contextmanager, nullcontext
from random import Random
from types import SimpleNamespace

import pytest
from PIL import Image
from typer.testing import CliRunner

import loaders
from bench.cli import app
from bench.commands.tune import seconds
from bench.encoders import EncoderSpec
from bench.measure.settings import Settings
from bench.measure.workload import TRAINING, Case, Workload
from bench.results.schema import Results, Window
from bench.search import folder, limits, study
from bench.search.limits import Limits
from bench.search.trial import TrialFailed
from bench.tune import outcome, tuner
from loaders.cpus import usable_cpus

pytestmark = pytest.mark.slow


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for number in range(8):
        Image.new("RGB", (40, 30), (number * 30, 90, 0)).save(tmp_path / "photos" / f"{number}.jpg")
    return tmp_path / "photos"


@pytest.fixture
def tune(photos, tmp_path, monkeypatch):
    """Tunes an imagined machine of four cores, on its own clock, whose loaders run at `speed(case)` with 5% noise."""
    clock, random = SimpleNamespace(now=0.0), Random(0)
    for module in (tuner, study):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(tuner, "default_workers", lambda: 4)
    monkeypatch.setattr(tuner, "MOST_TRIALS", 25)
    facts = SimpleNamespace(
        facts=SimpleNamespace(label="none"), preprocess=loaders.Preprocess(256), notes=[], recipe=None
    )
    stages = {"native": {"decode": 1 / 250}, "turbo": {"decode": 1 / 200}, "pillow": {"decode": 1 / 100}}

    def run(speed, budget=60):
        class Imagined(tuner.Timing):
            @contextmanager
            def until(self, deadline):
                yield SimpleNamespace(describe=lambda: facts, stages=lambda: stages)

            def windows(self, case, images, deadline):
                clock.now += images / speed(case)
                while True:
                    window = Window(images=images, seconds=images / speed(case) * random.gauss(1, 0.05))
                    clock.now += window.seconds
                    yield window

        monkeypatch.setattr(tuner, "Timing", Imagined)
        deadline = clock.now + budget
        tuned = tuner.tune(Settings(data=str(photos), encoder=EncoderSpec("none"), device="cpu"), tmp_path, deadline)
        assert clock.now < deadline + 1
        return tuned

    return run


def hill(case):
    return 1400 * {"pipeline": 1, "threads": 0.7}.get(case.loader, 0.3) * (max(1, case.num_workers) / 4) ** 0.5


def test_a_real_gain_is_found_and_claimed(tune):
    tuned = tune(hill)
    assert (tuned.chosen["name"], tuned.chosen["num_workers"]) == ("pipeline", 4)
    assert tuned.ratio.value == pytest.approx(1 / 0.7, rel=0.1)
    assert "times as fast" in outcome.verdict(tuned)
    assert any(trial.outcome == "stopped early" for trial in tuned.trials)
    assert max(trial.sample.get("num_workers", 0) for trial in tuned.trials) == 4


def test_the_luckiest_of_equal_trials_is_not_called_a_gain(tune):
    tuned = tune(lambda case: 1000)
    assert max(trial.figures["throughput"] for trial in tuned.trials) > 1030
    assert "times as fast" not in outcome.verdict(tuned)


def test_settings_that_run_out_of_memory_are_never_chosen_even_the_defaults(tune):
    def speed(case):
        if case.batch_size > 8:
            raise TrialFailed("out of memory")
        return 1000

    tuned = tune(speed)
    assert tuned.chosen["batch_size"] == 8
    assert "The defaults fail here" in outcome.verdict(tuned)


def test_tuning_again_in_a_folder_goes_on_from_its_trials(tune, monkeypatch):
    monkeypatch.setattr(tuner, "MOST_TRIALS", 6)
    first = tune(hill, 30).trials
    monkeypatch.setattr(tuner, "MOST_TRIALS", 9)
    second = tune(hill, 60).trials
    assert (len(first), len(second)) == (6, 9)
    assert second[: len(first)] == first


def test_a_budget_that_is_already_spent_gets_one_trial_and_says_so(tune):
    tuned = tune(lambda case: 1000, budget=0)
    assert [trial.sample for trial in tuned.trials] == [tuned.defaults]
    assert "The budget allowed only 1 trial" in tuned.notes[0]


def test_no_trial_needs_more_shared_memory_than_there_is(tune, monkeypatch):
    monkeypatch.setattr(Limits, "here", lambda: Limits(math.inf, 64 << 20))
    tuned = tune(lambda case: 1000 if case.loader == "prefetch" else 300)
    tried = [trial.sample for trial in tuned.trials if trial.sample["name"] == "prefetch"]
    assert all(s["batch_size"] * s["num_workers"] * s["prefetch_factor"] * 3 * 256 * 256 * 4 < 64 << 20 for s in tried)
    assert tuned.fails(tuned.defaults | {"name": "prefetch"})  # it is always proposed, and needs 96 MiB


def test_a_gpu_decoders_pixels_are_checked_once_and_fail_every_trial_if_wrong(monkeypatch):
    checked, timing = [], tuner.Timing(Workload((), EncoderSpec("none")))
    process = SimpleNamespace(pixel_distance=lambda case: checked.append(case) or 0.9)
    monkeypatch.setattr(timing, "until", lambda deadline: nullcontext(process))
    for batch_size in (8, 16):
        with pytest.raises(tuner.TrialFailed, match=r"0\.90 levels"):
            next(timing.windows(Case("nvjpeg", batch_size, 1), 32, 0))
    assert len(checked) == 1


def test_buffers_must_fit_in_memory():
    case, pixels = Case("threads", 64, 4, {"prefetch_factor": 2}), loaders.Preprocess(640)
    assert Limits(4 << 30, 0).obstacle(case, pixels) is None
    assert Limits(2 << 30, 0).obstacle(case, pixels) == "its batches need 3,000 MiB of memory, and 2,048 MiB is free"


@pytest.mark.parametrize(
    ("membership", "group", "limit", "used"),
    [
        ("0::/pod/job", "pod", "memory.max", "anon"),
        ("4:memory:/pod/job", "memory/pod", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_containers_limit_counts_and_its_page_cache_does_not(tmp_path, membership, group, limit, used):
    (tmp_path / "membership").write_text(f"{membership}\n")
    for place, value in ((tmp_path / group, "1000"), (tmp_path / group / "job", "max")):
        place.mkdir(parents=True)
        (place / limit).write_text(f"{value}\n")
        (place / "memory.stat").write_text(f"{used} 300\nfile 650\n")
    assert list(limits.cgroup_room(tmp_path / "membership", tmp_path)) == [700]


def test_a_folder_serves_one_search_at_a_time(tmp_path):
    with (
        folder.held(tmp_path, "r.json", {}),
        pytest.raises(OSError, match="in use"),
        folder.held(tmp_path, "r.json", {}),
    ):
        pass


def test_a_budget_is_a_time():
    assert [seconds(text) for text in ("60s", "90", " 1.5M ", "2 h")] == [60, 90, 90, 7200]
    for text in ("0s", "-5s", "soon", "nan", "25h"):
        with pytest.raises(ValueError, match="--budget must be"):
            seconds(text)


def test_a_recipe_is_tuned_and_kept_in_the_printed_code(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(tuner, "MOST_TRIALS", 1)
    monkeypatch.setattr(tuner, "LONGEST_EPOCH", 0.001)
    arguments = ["tune", "--data", photos, "--encoder", "none", "--device", "cpu", "--out", tmp_path / "out"]
    arguments = [*map(str, arguments), "--batch-size", "4", "--recipe"]
    shown = CliRunner().invoke(app, [*arguments, "resnet"], catch_exceptions=False).stdout
    scope = printed_code(tmp_path / "out", photos)
    with scope["loader"] as loader:
        assert next(iter(loader)).images.shape == (4, 3, 176, 176)
    assert "TrivialAugmentWide" in repr(scope["data"].transform) and "run --recipe resnet --settings" in shown
    with pytest.raises(ValueError, match="differs in recipe"):
        CliRunner().invoke(app, [*arguments, "simclr"], catch_exceptions=False)


OWN_LOADERS = """
from torch.utils.data import DataLoader

def plain(dataset, *, batch_size, num_workers, device):
    return DataLoader(dataset, batch_size)

def dark(dataset, *, batch_size, num_workers, device):
    return [images / 2 for images, _ in DataLoader(dataset, batch_size)]
"""


def test_a_users_loader_is_tuned_checked_and_can_be_run_from_its_settings(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(tuner, "MOST_TRIALS", 2)
    monkeypatch.setattr(tuner, "LONGEST_EPOCH", 0.001)
    (tmp_path / "tuned_by_hand.py").write_text(OWN_LOADERS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def command(line):
        shared = "--data photos --encoder none --device cpu --size 16 --batch-size 4"
        return CliRunner().invoke(app, f"{line} {shared}".split(), catch_exceptions=False).stdout

    assert "levels from the reference" in command("tune --loaders tuned_by_hand:plain,tuned_by_hand:dark --out out")
    assert next(iter(printed_code(tmp_path / "out", photos)["loader"]))[0].shape == (4, 3, 16, 16)
    command("run --loaders baseline --settings out/settings.json --repeats 1 --images 8 --out again")
    row = Results.load(tmp_path / "again").rows[-1]
    assert (row.loader, row.error, row.options) == ("tuned_by_hand:plain", None, {})
    with pytest.raises(ValueError, match="cannot search 'pixel-cache'"):
        command("tune --loaders pixel-cache")


def test_no_gain_is_claimed_on_a_busy_machine(tune):
    tuned = tune(hill)
    for window in tuned.rounds[0] + tuned.rounds[1]:
        window.outside_cores, window.idle_cores = usable_cpus() / 2, 0
    assert outcome.verdict(tuned).startswith("The machine was busy") and "times" not in outcome.verdict(tuned)


def printed_code(out, photos):
    scope = {"folder": photos}
    exec((out / "report.md").read_text().split("```")[1].removeprefix("python"), scope)
    return scope


def test_the_command_prints_code_and_saves_settings_that_create_takes(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(tuner, "MOST_TRIALS", 2)
    monkeypatch.setattr(tuner, "LONGEST_EPOCH", 0.001)
    monkeypatch.setattr(tuner, "FINAL_ROUNDS", 2)
    arguments = ["tune", "--data", photos, "--encoder", "none", "--device", "cpu", "--out", tmp_path / "out"]
    result = CliRunner().invoke(
        app, [*map(str, arguments), "--size", "16", "--batch-size", "4", "--augment"], catch_exceptions=False
    )

    saved = json.loads((tmp_path / "out" / "settings.json").read_text())
    scope = {"loaders": loaders, "folder": photos}
    exec("\n".join(line.strip() for line in result.stdout.splitlines() if " = loaders." in line), scope)
    with scope["loader"] as printed, loaders.create(dataset=scope["data"], **saved) as stored:
        assert next(iter(printed)).images.shape == next(iter(stored)).images.shape == (4, 3, 16, 16)
    assert scope["data"].augment == TRAINING
    assert "Chart: trials" in (tmp_path / "out" / "report.html").read_text()
    with pytest.raises(ValueError, match="differs in encoder, batch size"):
        CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
