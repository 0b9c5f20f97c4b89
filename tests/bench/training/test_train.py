"""`loaderbench train`, alone and under torchrun."""

import os
import shutil
import socket
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import loaders
from bench import synthetic
from bench.cli import app
from bench.integrations import ultralytics
from bench.results.schema import Results
from bench.system.ranks import Ranks
from bench.training import TrainSettings, train
from bench.training.learner import Learner, check_precision, learning_rate_factor
from bench.training.scoring import score
from bench.training.settings import Stretch

pytestmark = pytest.mark.slow


@pytest.fixture
def settings(tiny, data):
    usual = {"size": 64, "epochs": 2, "batch_size": 4, "num_workers": 0, "device": "cpu"}
    return TrainSettings(data=data, encoder=str(tiny), loaders=("threads",), **usual)


def arguments(data, encoder, out):
    options = {"data": data, "encoder": encoder, "size": 64, "batch-size": 2, "device": "cpu", "out": out}
    return ["train", *(f"--{name}={value}" for name, value in options.items())]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_detector_learns_from_our_batches(settings, tmp_path):
    """On so few images, seeds end between 0.8 and 1."""
    yaml = synthetic.ensure(100, tmp_path).yaml
    quick = {"epochs": 12, "batch_size": 8, "learning_rate": 0.01, "loaders": ("pixel-cache",)}
    epochs = train(replace(settings, data=yaml, **quick)).rows[0].fed
    assert epochs[0].map50 < 0.1 and epochs[-1].map50 > 0.65


def test_the_command_reports_each_loader_and_leaves_the_data_alone(data, tmp_path):
    with (data.parent / "images/train/0.jpg").open("ab") as file:
        file.write(b"Ultralytics would save this photo again")
    (data.parent / "labels/train/1.txt").write_text("1 0.5")
    before = contents(data.parent)
    extra = ["--loaders=threads,pixel-cache", "--epochs=1", "--num-workers=1", "--batch-size=9", "--ipex"]
    run = CliRunner().invoke(app, [*arguments(data, "yolov8n", tmp_path / "out"), *extra], catch_exceptions=False)
    results = Results.load(tmp_path / "out")
    assert (run.exit_code, results.task, results.complete) == (0, "train", True)
    assert [row.loader for row in results.rows] == ["threads", "pixel-cache", "ultralytics"]
    for row in results.rows:
        (window,) = row.fed
        assert window.images == 8 and 0 < sum(window.waits) < window.seconds
        assert window.loss > 0 and 0 <= window.map50 <= 1 and window.telemetry
    assert results.rows[0].fed[0].loss == results.rows[1].fed[0].loss
    notes = "\n".join(results.notes)
    assert "1.txt: line 1 has 2 values" in notes and "1.jpg: Ultralytics refuses it" in notes and "IPEX" in notes
    assert "mAP50" in run.stdout
    assert contents(data.parent) == before
    with ultralytics.contained():
        model = ultralytics.load().YOLO(str(tmp_path / "out/weights/threads.pt"))
        assert model.predict(data.parent / "images/val/9.jpg", verbose=False)[0].names == {0: "even", 1: "odd"}


def test_ultralytics_gets_as_many_workers_as_ours_and_prints_nothing(settings, monkeypatch, capsys):
    monkeypatch.setattr(os, "cpu_count", lambda: 1)  # as when it divides the cores among a host's devices
    rows = train(replace(settings, epochs=1, num_workers=2, loaders=("threads", "ultralytics-ram"))).rows
    assert [(row.num_workers, row.fed[0].images) for row in rows] == [(2, 9), (2, 9)]
    assert not capsys.readouterr().out


def test_what_ultralytics_refuses_is_reported_in_plain_text(tiny, data, tmp_path):
    for image in data.parent.glob("images/train/*.jpg"):
        Image.new("RGB", (9, 9)).save(image)  # it wants 10 pixels
    run = CliRunner().invoke(app, [*arguments(data, tiny, tmp_path / "out"), "--epochs=1"], catch_exceptions=False)
    ours, theirs = Results.load(tmp_path / "out").rows
    assert theirs.error.startswith("Ultralytics cannot read the data set: ") and theirs.error.isprintable()
    assert "<10 pixels" in theirs.error or "No valid images" in theirs.error
    assert (run.exit_code, ours.error, len(ours.fed)) == (1, None, 1)


def test_every_shape_of_batch_is_met_before_the_clock_starts(settings, monkeypatch):
    sizes, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda *given: sizes.append(len(given[1]["img"])) or step(*given))
    train(replace(settings, epochs=1))
    assert sizes == [4, 1, *[4, 4, 1]]


def test_the_score_is_one_for_true_boxes_and_falls_as_they_move(data, tmp_path):
    class Oracle:
        end2end = True

        def __init__(self, shift):
            self.rows = torch.tensor([[[22.4 + shift, 24.8, 41.6 + shift, 39.2, 0.9, n % 2]] for n in (10, 11, 9)])

        def __call__(self, images):
            return (self.rows,)

    with loaders.create("baseline", loaders.DetectionDataset(data, 64, split="val"), batch_size=3) as loader:
        scores = [score(Oracle(shift), loader, Ranks(torch.device("cpu")), tmp_path) for shift in (0, 3, 12)]
    assert scores == [pytest.approx(each, abs=0.01) for each in ((1, 1), (1, 0.5), (0, 0))]


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_trains(settings, precision):
    full, mixed = (train(replace(settings, epochs=1, precision=each)).rows[0] for each in ("float32", precision))
    assert mixed.fed[0].loss != full.fed[0].loss
    assert mixed.fed[0].loss == pytest.approx(full.fed[0].loss, rel=0.2)


def test_float16_is_refused_on_a_card_without_float64(settings, monkeypatch):
    card, device = SimpleNamespace(name="Arc A770", has_fp64=False), torch.device("xpu", 0)
    monkeypatch.setattr(torch.xpu, "get_device_properties", lambda device: card)
    with pytest.raises(ValueError, match=r"Arc A770 lacks\. Use --precision bfloat16"):
        train(replace(settings, precision="float16"), ranks=Ranks(device))
    check_precision("bfloat16", device)
    card.has_fp64 = True
    check_precision("float16", device)


def test_a_second_run_into_one_folder_keeps_the_first_ones_weights(settings, tmp_path):
    folder = tmp_path / "weights"
    train(replace(settings, epochs=1, weights_dir=folder))
    first = (folder / "threads.pt").read_bytes()
    train(replace(settings, weights_dir=folder))
    assert [path.read_bytes() for path in folder.glob("threads-*.pt")] == [first]
    assert (folder / "threads.pt").read_bytes() != first


def test_ctrl_c_ends_training_and_keeps_the_epochs(settings):
    def interrupt(loader, epoch, window):
        raise KeyboardInterrupt

    results = train(settings, interrupt)
    assert (len(results.rows[0].fed), results.complete) == (1, False)


def test_a_run_that_diverges_says_so(settings):
    (row,) = train(replace(settings, optimizer="sgd", learning_rate=1e30)).rows
    assert "the loss was not finite" in row.error


@pytest.mark.parametrize(
    ("scheduler", "middle", "end"), [("linear", 0.775, 0.1), ("cosine", 0.868, 0.1), ("constant", 1, 1)]
)
def test_the_learning_rate_warms_up_and_follows_its_schedule(scheduler, middle, end):
    settings = TrainSettings(epochs=20, scheduler=scheduler, end_factor=0.1)
    factors = [learning_rate_factor(settings, progress) for progress in (0, 5, 20)]
    assert factors == pytest.approx([0, middle, end], abs=0.001)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--size=100", "multiple of 32"),
        ("--epochs=0", "epochs must be a whole number"),
        ("--encoder=ofa-tiny", "Only a YOLO can be trained"),
        ("--loaders=fast", "Each loader must be one of"),
        ("--precision=int8", "precision must be one of"),
        ("--data=photos", "needs a YOLO data set's yaml"),
        ("--data=absent.yaml", "absent.yaml is not a file"),
    ],
)
def test_bad_options_are_refused(data, tmp_path, option, message):
    run = CliRunner().invoke(app, [*arguments(data, "yolov8n", tmp_path / "out"), option])
    assert isinstance(run.exception, ValueError | OSError) and message in str(run.exception)


def finish(*launchers):
    for launcher in launchers:
        output = launcher.communicate(timeout=110)[0]
        assert launcher.returncode == 0, output


def test_two_ranks_train_on_uneven_shards_and_write_one_report(torchrun, tiny, data, tmp_path):
    launch = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    (tmp_path / "rank.py").write_text("from bench.cli import main\nmain()")
    launch += ["--start-method=fork", "--run-path", tmp_path / "rank.py"]  # so that the ranks share its imports
    finish(torchrun(*launch, *arguments(data, tiny, tmp_path / "out"), imported="bench.training, bench.reports"))
    results = Results.load(tmp_path / "out")
    assert results.world_size == 2 and len(results.rows) == 2
    for row in results.rows:
        assert [window.images for window in row.fed] == [10, 10]
        first, second = (rank.fed[-1] for rank in row.ranks)
        assert (first.images, second.images) == (5, 5) and first.loss != second.loss
        assert row.fed[-1].seconds == max(first.seconds, second.seconds)
    assert results.rows[0].num_workers == max(1, round(results.machine.usable_cpus) // 2)


def test_two_nodes_finish_when_most_files_on_one_are_bad(torchrun, tiny, data, tmp_path):
    damaged = shutil.copytree(data.parent, tmp_path / "damaged")
    for name in [*(f"train/{number}" for number in range(7)), "val/11"]:
        (damaged / f"images/{name}.jpg").write_bytes(b"not a photo")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    finish(
        *[
            torchrun(*launch, f"--node-rank={node}", "-m", "bench", *arguments(yaml, tiny, tmp_path / f"out{node}"))
            for node, yaml in enumerate([data, damaged / "data.yaml"])
        ]
    )
    results = Results.load(tmp_path / "out0")
    assert not (tmp_path / "out1").exists()
    for row in results.rows:
        assert [len(rank.fed) for rank in row.ranks] == [2, 2]
        assert len({len(window.waits) for rank in row.ranks for window in rank.fed}) == 1
    assert all("damaged/images" in note for note in results.notes) and len(results.notes) == 3


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_training_in_stretches_is_the_whole_training(settings, tmp_path, optimizer):
    settings = replace(settings, epochs=3, optimizer=optimizer)
    first, second = str(tmp_path / "first"), str(tmp_path / "second")

    def losses(**changes):
        return [window.loss for window in train(replace(settings, **changes)).rows[0].fed]

    whole, start, rest = losses(), losses(stretch=Stretch(0, 1, first)), Stretch(1, 2, second, first)
    assert start + losses(stretch=rest) == pytest.approx(whole, rel=1e-5)
    assert losses(stretch=rest, momentum=0.5) != pytest.approx(whole[1:], rel=1e-5)


def test_the_order_the_last_batch_the_portion_and_the_scoring_follow_the_settings(settings, monkeypatch):
    seen = []
    monkeypatch.setattr(Learner, "step", lambda self, batch, progress: torch.ones(()))
    monkeypatch.setattr(
        "bench.training.batches.as_ultralytics", lambda batch: seen.append(batch.paths) or {"img": batch.images}
    )
    monkeypatch.setattr(Learner, "end_epoch", lambda self: self._original.eval())
    results = train(replace(settings, shuffle=False, drop_last=True, train_portion=0.7, epochs=3, valid_interval=2))
    assert (results.data.found, results.data.used) == (9, 6)
    assert seen == [sorted(seen[0])] * 3 and len(seen[0]) == 4
    assert [window.map50 is not None for window in results.rows[0].fed] == [False, True, True]
    assert "drop_last leaves no batch of 16" in train(replace(settings, drop_last=True, batch_size=16)).rows[0].error


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("step", torch.optim.lr_scheduler.StepLR), ("milestones", torch.optim.lr_scheduler.MultiStepLR)],
)
def test_a_stepped_rate_is_that_of_torch(settings, ours, theirs):
    given = {"gamma": 0.5} | ({"step_size": 2} if ours == "step" else {"milestones": (1, 4)})
    settings = replace(settings, scheduler=ours, epochs=6, warmup_epochs=0, **given)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    schedule = theirs(optimizer, **given)
    for epoch in range(6):
        assert [learning_rate_factor(settings, epoch + share) for share in (0.1, 1)] == schedule.get_last_lr() * 2
        optimizer.step()
        schedule.step()
