"""bench.yolo.Trainer inside Ultralytics' own training."""

import json
import shutil

import numpy as np
import pytest
import torch

import bench.yolo
from bench.integrations import ultralytics
from loaders import DetectionBatch

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def contained():
    ultralytics.load()
    with ultralytics.contained():
        yield


@pytest.fixture
def options(data, tmp_path):
    usual = {"imgsz": 64, "batch": 4, "device": "cpu", "plots": False, "deterministic": False}
    return {"data": str(data), "project": str(tmp_path), "name": "run", **usual}


def recording(seen, **attributes):
    """A trainer that notes each batch under its epoch, and keeps the workers that Ultralytics denies a CPU."""

    class Recording(bench.yolo.Trainer):
        def get_dataloader(self, *arguments, mode, **options):
            self.args.workers = int(mode == "train")
            return super().get_dataloader(*arguments, mode=mode, **options)

        def preprocess_batch(self, batch):
            seen.setdefault(self.epoch, []).append(dict(batch))
            return super().preprocess_batch(batch)

    return type("Recording", (Recording,), attributes)


def yolo(path):
    return ultralytics.load().YOLO(str(path))


def paths(batches):
    return [path for batch in batches for path in batch["im_file"]]


def test_it_trains_closes_mosaic_and_resumes_with_the_same_batches(tiny, options, tmp_path, monkeypatch):
    ours, made = [], DetectionBatch.__init__
    monkeypatch.setattr(DetectionBatch, "__init__", lambda self, *fields: ours.append(made(self, *fields)))
    model, seen, resumed = yolo(tiny), {}, {}
    model.add_callback("on_model_save", lambda trainer: shutil.copy(trainer.last, tmp_path / f"{trainer.epoch}.pt"))
    metrics = model.train(trainer=recording(seen), epochs=3, close_mosaic=1, **options)
    assert 0 <= metrics.box.map50 <= 1 and model.names == {0: "even", 1: "odd"}
    assert len(ours) == 9
    assert len(set(paths(seen[0]))) == 9 and paths(seen[0]) != paths(seen[1])
    most_boxes = [
        max(batch["batch_idx"].long().bincount(minlength=1).max() for batch in seen[epoch]) for epoch in range(3)
    ]
    assert min(most_boxes[:2]) > 1 and most_boxes[2] == 1

    yolo(tmp_path / "0.pt").train(trainer=recording(resumed), resume=True)
    assert list(resumed) == [1, 2]
    for epoch, batches in resumed.items():
        for batch, expected in zip(batches, seen[epoch], strict=True):
            assert batch["img"].equal(expected["img"]) and batch["bboxes"].equal(expected["bboxes"])


def test_options_on_the_data_are_followed_and_bad_files_are_named(tiny, data, options, tmp_path, monkeypatch):
    (data.parent / "labels/train/0.txt").write_text("7 0.5")
    warnings, seen = [], {}
    monkeypatch.setattr(ultralytics.load("utils").LOGGER, "warning", warnings.append)
    trainer = recording(seen, cache_dir=tmp_path / "pixels")
    options.update(fraction=0.7, classes=[1], cache=True, cls_pw=0.5)
    yolo(tiny).train(trainer=trainer, epochs=1, **options)
    assert sorted(path[-5] for path in paths(seen[0])) == list("12345")
    assert torch.cat([batch["cls"] for batch in seen[0]]).flatten().tolist() == [1, 1, 1]
    assert any("0.txt: line 1 has 2 values" in warning for warning in warnings)
    assert list((tmp_path / "pixels").rglob("*.pixels"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def keepsakes(data):
    """Files that Ultralytics would encode again, replace or delete, and all the others of the data set."""
    for photo in (data.parent / "images/train/8.jpg", data.parent / "images/val/9.jpg"):
        photo.write_bytes(photo.read_bytes() + b"the video of a motion photo")
    (data.parent / "images/val/10.npy").write_bytes(b"no array")
    np.save(data.parent / "images/val/11.npy", np.ones((48, 64), np.uint16))
    (data.parent / "labels/val.cache").write_bytes(b"the user's own")
    return contents(data.parent)


@pytest.mark.parametrize("cache", [False, "ram", "disk"])
def test_validation_takes_every_image_and_writes_nothing_among_them(tiny, data, keepsakes, options, tmp_path, cache):
    model = yolo(tiny)
    model.train(trainer=recording({}, cache_dir=tmp_path / "pixels"), epochs=1, cache=cache, **options)
    assert contents(data.parent) == keepsakes
    assert sorted(model.trainer.test_loader.dataset.im_files) == sorted(map(str, data.parent.glob("images/val/*.jpg")))
    assert model.trainer.validator.seen == 3


def test_no_other_data_set_of_the_trainer_writes_either(tiny, data, keepsakes, options):
    trainer = bench.yolo.Trainer(overrides={"model": str(tiny), **options})
    trainer._setup_train()
    assert len(trainer.build_dataset(trainer.data["train"], mode="train", batch=16).labels) == 9  # for batch=-1
    trainer.validator.device = trainer.device
    assert len(trainer.validator.get_dataloader(trainer.data["val"], 4).dataset) == 3  # for a rank without batches
    assert contents(data.parent) == keepsakes


def test_validation_gets_the_samples_of_ultralytics_own_trainer(tiny, data, options):
    (data.parent / "images/val/cut.jpg").write_bytes((data.parent / "images/val/9.jpg").read_bytes()[:900])
    trainer = bench.yolo.Trainer(overrides={"model": str(tiny), "classes": [1], **options})
    trainer.setup_model()
    ours, theirs = (kind.build_dataset(trainer, trainer.data["val"], "val", 2) for kind in type(trainer).__mro__[:2])
    assert ours.im_files == theirs.im_files and len(ours) == 3
    for at in range(3):
        assert all(ours[at][key].equal(theirs[at][key]) for key in ("img", "cls", "bboxes"))


def test_cocos_annotations_are_looked_for_in_the_data_set(tiny, data, options):
    trainer = bench.yolo.Trainer(overrides={"model": str(tiny), **options})
    assert trainer.data["path"] == data.parent.resolve()


def test_an_augmentation_that_we_lack_is_refused(tiny, options):
    with pytest.raises(ValueError, match="cannot train with degrees, mixup"):
        yolo(tiny).train(trainer=bench.yolo.Trainer, mixup=0.1, degrees=5, **options)


def test_the_download_key_is_never_run(tiny, data, options):
    data.write_text(f"train: images/train\nval: absent\nnc: 2\ndownload: open({str(data.parent / 'ran')!r}, 'w')")
    with pytest.raises(FileNotFoundError, match="the val images are not at"):
        yolo(tiny).train(trainer=bench.yolo.Trainer, **options)
    assert not (data.parent / "ran").exists()


def test_ultralytics_launches_two_ranks_that_share_the_data_and_the_weights(tiny, data, keepsakes, options, tmp_path):
    """Its own launcher, which it would choose only for several accelerators, here starts CPU ranks over gloo."""
    for number in range(6):  # some steps are left with no good image
        (data.parent / f"images/train/{number}.jpg").write_bytes(b"")
    before = contents(data.parent)

    def report(trainer):
        loader, weights = trainer.train_loader, [each.sum().item() for each in trainer.model.parameters()]
        facts = [torch.distributed.get_backend(), loader.batch_size, len(loader), weights]
        (tmp_path / f"{torch.distributed.get_rank()}.json").write_text(json.dumps(facts))

    trainer = bench.yolo.Trainer(overrides={"model": str(tiny), "epochs": 2, "close_mosaic": 1, "nbs": 4, **options})
    trainer.ddp, trainer.world_size = True, 2
    trainer.add_callback("on_train_epoch_end", report)
    trainer.train()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first == second and first[:3] == ["gloo", 2, 3]
    assert first[3] != pytest.approx([each.sum().item() for each in yolo(tiny).model.parameters()])
    assert yolo(trainer.best).names == {0: "even", 1: "odd"}
    assert contents(data.parent) == before


def test_another_task_than_detection_is_refused_by_name(tmp_path):
    with ultralytics.contained(), pytest.raises(ValueError, match='only detectors, and the task is "classify"'):
        model = ultralytics.load().YOLO("yolov8n-cls.yaml")
        model.train(data=str(tmp_path), trainer=bench.yolo.Trainer, project=str(tmp_path / "runs"), device="cpu")
