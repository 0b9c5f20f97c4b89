"""Boxes, pixels and batches of DetectionDataset. How its files are read is in test_files.py."""

import pickle
import shutil
from dataclasses import fields, replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset

import loaders
from bench.integrations import ultralytics
from loaders import DetectionAugment, DetectionDataset, Preprocess
from loaders.contracts import Task
from loaders.detection.decode import Pictures
from loaders.detection.paint import recolour
from loaders.detection.scene import Colour

from ..stand_in import Module, consume

COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0), (255, 0, 255), (0, 255, 255)]
SHAPES = [(120, 160), (160, 90), (64, 64), (50, 200), (300, 211), (128, 128)]
GEOMETRY = DetectionAugment(hsv_h=0, hsv_s=0, hsv_v=0, flipud=0.5)
STRATEGIES = [name for name in loaders.names() if name != "nvjpeg"]


def raw(size):
    return Preprocess(size, fit="letterbox", dtype=torch.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Black pictures, each with one off-centre rectangle whose colour is its class."""
    root = tmp_path_factory.mktemp("rectangles")
    for number, (colour, (height, width)) in enumerate(zip(COLOURS, SHAPES, strict=True)):
        top, bottom, left, right = height // 8, height * 5 // 8, width * 3 // 8, width * 15 // 16
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[top:bottom, left:right] = colour
        Image.fromarray(pixels).save(root / f"{number}.png")
        box = np.array([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]) / ([width, height] * 2)
        (root / f"{number}.txt").write_text(" ".join(map(str, [number, *box])))
    return root


def corners(boxes, size):
    centres, sides = boxes[..., :2], boxes[..., 2:]
    return torch.cat([centres - sides / 2, centres + sides / 2], -1) * torch.tensor(size[::-1] * 2)


def extent(image, colour):
    """The corners of all that has this colour."""
    rows, columns = torch.where(((image > 128) == (torch.tensor(colour) > 0).view(3, 1, 1)).all(0))
    return torch.tensor([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) if len(rows) else None


def same(ours, theirs):
    tensors = [field.name for field in fields(ours) if field.name != "paths"]
    return ours.paths == theirs.paths and all(getattr(ours, name).equal(getattr(theirs, name)) for name in tensors)


def epoch(dataset, name="threads", **options):
    with loaders.create(name, dataset, **{"batch_size": 6, "num_workers": 0, "seed": 0, **options}) as loader:
        return list(loader)


def theirs(yaml, size, *, augment):
    with ultralytics.contained():
        data = {"names": dict(enumerate(map(str, range(80)))), "channels": 3}
        dataset = ultralytics.load("data").YOLODataset
        return dataset(str(yaml.parent / "images/train"), imgsz=size, augment=augment, data=data)


@pytest.fixture(scope="module")
def coco(samples, tmp_path_factory):
    """A copy, since Ultralytics writes into a data set."""
    return shutil.copytree(samples / "coco", tmp_path_factory.mktemp("copy") / "coco") / "coco.yaml"


@pytest.mark.parametrize("size", [640, 416])
def test_boxes_and_pixels_match_ultralytics_on_coco(coco, size):
    reference = theirs(coco, size, augment=False)
    (batch,) = epoch(DetectionDataset(coco, raw(size)), batch_size=32)
    assert batch.paths == reference.im_files
    assert len(batch.boxes) > 100
    for number in range(len(reference)):
        item, mine = reference[number], batch.batch_index == number
        assert batch.classes[mine].tolist() == item["cls"].flatten().tolist()
        assert batch.shapes[number].tolist() == list(item["ori_shape"])
        assert torch.allclose(batch.boxes[mine] * size, item["bboxes"] * size, atol=0.01, rtol=0)
        assert (batch.images[number].float() - item["img"]).abs().mean() < 0.05


def test_augmented_images_are_distributed_as_ultralytics_are(coco):
    def summary(images, boxes):
        padding = (images == images[:, :1]).all(1).float().mean()
        return [len(boxes) / len(images), boxes[:, 2:].mean(), padding, images.float().mean(), images.float().std()]

    reference = theirs(coco, 128, augment=True)
    with ultralytics.contained():
        ultralytics.load("utils.torch_utils").init_seeds(0)
        items = [reference[number % len(reference)] for number in range(240)]
    with loaders.create("threads", DetectionDataset(coco, raw(128), augment=True), batch_size=24, seed=0) as loader:
        batches = [batch for _ in range(15) for batch in loader]
    ours = summary(torch.cat([batch.images for batch in batches]), torch.cat([batch.boxes for batch in batches]))
    expected = summary(torch.stack([item["img"] for item in items]), torch.cat([item["bboxes"] for item in items]))
    assert np.array(ours) == pytest.approx(np.array(expected), rel=0.12, abs=0.03)


@pytest.mark.parametrize("size", [(128, 128), (96, 160)])
@pytest.mark.parametrize("augment", [None, GEOMETRY, replace(GEOMETRY, mosaic=0, translate=0.6, scale=0.9)])
def test_boxes_follow_the_pixels(folder, size, augment):
    checked = 0
    for seed in range(12):
        (batch,) = epoch(DetectionDataset(folder, raw(size), augment=augment), seed=seed)
        for number, image in enumerate(batch.images):
            mine = batch.batch_index == number
            boxes = dict(zip(batch.classes[mine].tolist(), corners(batch.boxes[mine], size), strict=True))
            for label, colour in enumerate(COLOURS):
                painted = extent(image, colour)
                if label in boxes:
                    assert (boxes[label] - painted).abs().max() <= 2
                    checked += 1
                elif painted is not None:  # only a small remnant goes without a box
                    width, height = painted[2:] - painted[:2]
                    assert min(width, height) <= 4 or width * height < 0.13 * size[0] * size[1]
    assert checked > 40


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_labelled_as_it_is_displayed(tmp_path, orientation):
    upright = Image.new("RGB", (120, 200))
    upright.paste("red", (12, 20, 60, 80))
    undo = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}.get(orientation)
    exif = Image.Exif()
    exif[0x112] = orientation
    (upright if undo is None else upright.transpose(undo)).save(tmp_path / "a.jpg", exif=exif, subsampling=0)
    (tmp_path / "a.txt").write_text("0 0.3 0.25 0.4 0.3")
    (batch,) = epoch(DetectionDataset(tmp_path, raw(100)))
    assert extent(batch.images[0], COLOURS[0]).tolist() == [26, 10, 50, 40]
    assert corners(batch.boxes[0], (100, 100)).tolist() == pytest.approx([26, 10, 50, 40])
    assert batch.shapes.tolist() == [[200, 120]]


@pytest.mark.parametrize("augment", [None, replace(GEOMETRY, mosaic=0, scale=0, translate=0)])
def test_predictions_map_back_to_the_original(folder, augment):
    (batch,) = epoch(DetectionDataset(folder, 96, augment=augment))
    assert (batch.gains < 0).any() == bool(augment)
    for number, path in enumerate(batch.paths):
        original = torch.tensor(np.asarray(Image.open(path))).permute(2, 0, 1)
        found = batch.to_original(corners(batch.boxes[batch.batch_index == number], (96, 96)), number)
        assert found[0].tolist() == pytest.approx(extent(original, COLOURS[number]).tolist(), abs=0.01)
    assert batch.to_original(torch.tensor([[-9.0, -9, 200, 200]]), 0).tolist() == [[0, 0, 160, 120]]


@pytest.mark.parametrize("colour", [Colour(2, 1.6, 0.7), Colour(-3, 0.4, 1.3), Colour(72, 1, 1), Colour(-72, 1, 1)])
def test_colour_changes_are_gains_in_hsv(colour):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 77, 3), np.uint8)
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV) * np.array([1, *colour[1:]])
    hsv[..., 0] = (hsv[..., 0] + colour.hue) % 180
    expected = cv2.cvtColor(hsv.round().clip(0, 255).astype(np.uint8), cv2.COLOR_HSV2RGB)
    difference = np.abs(recolour(pixels, colour).astype(int) - expected)
    assert difference.mean() < 0.3
    assert difference.max() <= 10  # one step of hue


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy_gives_the_same_batches_and_closes_mosaic(folder, tmp_path, name):
    options = {"batch_size": 2, "shuffle": True, "seed": 3}
    extra = {"cache_dir": tmp_path} if name == "pixel-cache" else {}
    with_mosaic, without = (DetectionDataset(folder, 64, augment=DetectionAugment(mosaic=p)) for p in (1, 0))
    dataset = DetectionDataset(folder, 64, augment=True)
    with loaders.create(name, dataset, num_workers=1, prefetch_factor=1, **options, **extra) as loader:
        batches = iter(loader)
        first = [next(batches)]
        dataset.mosaic = False
        first += batches
        second = list(loader)
    with loaders.create("threads", without, num_workers=0, **options) as loader:
        unmixed, expected = list(loader), list(loader)
    assert len(first) == len(second) == 3
    assert all(map(same, first, epoch(with_mosaic, **options)))
    assert not any(map(same, first, unmixed))
    assert all(map(same, second, expected))


def test_mosaic_partners_come_from_the_batch_and_are_decoded_once(folder, monkeypatch):
    decoded, decode = [], Pictures.decode
    monkeypatch.setattr(Pictures, "decode", lambda self, path, data: decoded.append(path) or decode(self, path, data))
    dataset = DetectionDataset(folder, 64, augment=True)
    batches = epoch(dataset, batch_size=3)
    assert decoded == list(dataset.paths)
    for batch in batches:
        assert set(batch.classes.tolist()) <= set(batch.indices.tolist())
        assert (batch.classes != batch.indices[batch.batch_index]).any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_preprocess_sets_the_values_and_layout(folder, dtype, memory_format):
    preprocess = Preprocess(64, fit="letterbox", mean=0.5, std=0.25, dtype=dtype, memory_format=memory_format)
    (batch,), (pixels,) = (epoch(DetectionDataset(folder, each, augment=True)) for each in (preprocess, raw(64)))
    assert batch.images.is_contiguous(memory_format=memory_format)
    torch.testing.assert_close(batch.images, ((pixels.images / 255 - 0.5) / 0.25).to(dtype))


def test_draft_changes_no_pixel_so_the_loader_is_not_approximate(tmp_path):
    Image.effect_noise((512, 512), 64).convert("RGB").save(tmp_path / "large.jpg")
    (tmp_path / "large.txt").touch()
    with loaders.create("threads", DetectionDataset(tmp_path, replace(raw(32), draft=True)), num_workers=0) as loader:
        assert not loader.approximate
        assert same(*loader, *epoch(DetectionDataset(tmp_path, raw(32))))


@pytest.mark.parametrize("name", ["threads", "pixel-cache"])
def test_a_stand_in_accelerator_gets_the_same_batches(folder, tmp_path, monkeypatch, name):
    dataset = DetectionDataset(folder, 64, augment=True)
    module, extra = Module("xpu", monkeypatch), {"cache_dir": tmp_path} if name == "pixel-cache" else {}
    with loaders.create(name, dataset, batch_size=6, num_workers=1, seed=0, device="xpu", **extra) as loader:
        dataset.mosaic = False
        (batch,), (expected,) = loader, epoch(dataset)
        torch.testing.assert_close(consume(batch.images), expected.images)
        assert batch.boxes.device.type == "xpu" and consume(batch.boxes).equal(expected.boxes)
        assert batch.gains.device.type == "cpu" and batch.gains.equal(expected.gains)
    assert module.races == []


def test_a_job_can_be_sent_to_a_spawned_worker(folder):
    with loaders.create(
        "threads", DetectionDataset(folder, 64, augment=True), batch_size=6, num_workers=0, seed=0
    ) as loader:
        (expected,), job = loader, pickle.loads(pickle.dumps(loader._job))
        assert same(job.batch(job.load(Task(list(range(6)), 0), int, alone=True)), expected)


def test_kept_views_are_never_overwritten(folder):
    with loaders.create(
        "threads", DetectionDataset(folder, 64, augment=True), batch_size=2, num_workers=1, seed=0
    ) as loader:
        kept = [(batch.images[0].numpy(), batch.images[0].clone()) for _ in range(4) for batch in loader]
    assert all(np.array_equal(view, copy) for view, copy in kept)


def test_items_subsets_and_batches_agree(folder):
    dataset = DetectionDataset(folder, 64)
    (batch,) = epoch(Subset(Subset(dataset, [5, 4, 3]), [2, 0]))
    image, boxes, classes = dataset[3]
    assert batch.paths == [dataset.paths[3], dataset.paths[5]]
    assert image.equal(batch.images[0]) and boxes.equal(batch.boxes[:1]) and classes.tolist() == [3]
    torch.manual_seed(0)
    augmented = DetectionDataset(folder, 64, augment=True)
    assert len({label for _ in range(10) for label in augmented[0][2].tolist()}) > 3


@pytest.mark.parametrize("name", ["threads", "pipeline"])
def test_a_subset_may_change_between_epochs(folder, name):
    dataset = DetectionDataset(folder, 64)
    subset = Subset(dataset, [0, 1])
    with loaders.create(name, subset, batch_size=6, num_workers=1, seed=0, multiprocessing_context="fork") as loader:

        def classes():
            (batch,) = loader
            assert batch.paths == [dataset.paths[number] for number in batch.classes]
            return batch.classes.tolist()

        assert classes() == [0, 1]
        subset.indices.reverse()
        assert classes() == [1, 0]
        subset.indices = torch.tensor([5, 2, 3])
        assert classes() == [5, 2, 3]
        subset.dataset = DetectionDataset(list(dataset.paths[:5]), 64)
        subset.indices = [4]
        assert classes() == [4]


def test_opencv_keeps_the_users_thread_count(folder):
    before = cv2.getNumThreads()
    epoch(DetectionDataset(folder, 64, augment=True), batch_size=2, num_workers=2)
    assert cv2.getNumThreads() == before


def test_bad_arguments_are_refused(folder):
    with pytest.raises(ValueError, match='fit="letterbox"'):
        DetectionDataset(folder, Preprocess(64))
    with pytest.raises(TypeError, match="DetectionAugment"):
        DetectionDataset(folder, augment=loaders.Augment())
    with pytest.raises(ValueError, match=r"hsv_h must be a number from 0 to 0\.4"):
        DetectionAugment(hsv_h=0.5)
