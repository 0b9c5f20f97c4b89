"""A compiled transform in an ImageDataset, under every strategy and both caches."""

import random
from unittest import mock

import pytest
import timm.data
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import loaders
from loaders import ImageDataset
from loaders.contracts import Task
from loaders.devices.copy_stream import HostStream
from loaders.devices.transfer import Normaliser
from loaders.pipeline import renderer

FIXED = v1.Compose([v1.Resize(20), v1.CenterCrop(16), v1.ToTensor(), v1.Normalize([0.4], [0.3])])
CROP = v2.Compose([v2.RandomResizedCrop(8), v2.ToImage()])
RECIPES = {
    "timm": lambda: timm.data.create_transform(16, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.5),
    "resized first": lambda: v1.Compose([v1.Resize(30), v1.Grayscale(), v1.RandomCrop(16), v1.ToTensor()]),
    "own code": lambda: v1.Compose([v1.Resize(24), lambda image: image.rotate(5), v1.RandomCrop(16), v1.ToTensor()]),
    "views": lambda: [CROP, CROP, FIXED],
    "sometimes too small": lambda: v1.Compose([v1.ToTensor(), v1.RandomHorizontalFlip(), v1.CenterCrop(64)]),
}


def flat(batches):
    """A row for each image, with all its views."""
    views = ([each.images] if torch.is_tensor(each.images) else each.images for each in batches)
    return torch.cat([torch.cat([view.flatten(1).float() for view in batch], 1) for batch in views])


@pytest.mark.parametrize("name", RECIPES)
def test_every_strategy_and_worker_count_gives_the_same_batches(make, strategy, photos, name):
    data = ImageDataset(photos, transform=loaders.compile(RECIPES[name]()))
    expected = make("threads", data, num_workers=0, batch_size=21)
    loader = make(strategy, data, batch_size=16)
    epochs = [flat(loader) for _ in range(2)]
    assert all(torch.equal(epoch, flat(expected)) for epoch in epochs)
    assert not torch.equal(*epochs)


def test_batches_are_what_indexing_gives_under_a_collate_fn_too(make, photos):
    data = ImageDataset(photos, transform=loaders.compile(RECIPES["timm"]()))
    collated = torch.cat([images for images, _ in make("threads", data, collate_fn=torch.utils.data.default_collate)])
    assert torch.equal(flat(make("threads", data)), collated.flatten(1))


def test_a_resumed_epoch_has_the_same_draws(make, photos):
    data = ImageDataset(photos, transform=loaders.compile(CROP))
    first, second = (make(name, data, shuffle=True, seed=seed) for name, seed in [("threads", 5), ("pipeline", 0)])
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    assert torch.equal(flat(second), flat(batches))


def test_inside_the_users_dataset_it_draws_alike_on_threads_and_processes(make, photos):
    data = ImageFolder(photos, loaders.compile(CROP))
    found = [torch.cat([images for images, _ in make(name, data)]) for name in ("threads", "pipeline", "baseline")]
    assert torch.equal(found[0], found[1]) and torch.equal(found[0], found[2])


def test_our_draws_are_not_those_of_the_users_own_step(make, small):
    def invert_sometimes(image):
        return v1.functional.invert(image) if random.random() < 0.5 else image

    fast = loaders.compile(v1.Compose([v1.RandomInvert(), invert_sometimes, FIXED]))
    images = flat(make("pipeline", ImageDataset(small.paths[:1], transform=fast), sampler=[0] * 16))
    assert len(images.unique(dim=0)) == 2


def test_spawned_workers_get_the_transform(make, photos):
    data = ImageDataset(photos, transform=loaders.compile(RECIPES["timm"]()))
    spawned = make("pipeline", data, num_workers=1, multiprocessing_context="spawn")
    assert torch.equal(flat(spawned), flat(make("threads", data)))


def test_pictures_are_upright_and_bad_files_are_skipped(make, own_strategy, paint, tmp_path, assert_same):
    exif = Image.Exif()
    exif[0x0112] = 6
    paint(60, 40).save(tmp_path / "a.jpg", exif=exif)
    paint(60, 40).save(tmp_path / "b.jpg")
    (tmp_path / "c.jpg").write_bytes((tmp_path / "b.jpg").read_bytes()[:-300])
    (tmp_path / "d.jpg").write_bytes(b"")
    paint(30, 50).convert("RGBA").save(tmp_path / "e.png")
    loader = make(own_strategy, ImageDataset(tmp_path, transform=loaders.compile(FIXED)), batch_size=5, on_error="skip")
    (batch,), plain = loader, ImageDataset(tmp_path, transform=FIXED)
    assert batch.indices.tolist() == [0, 1, 4]
    assert_same(batch.images, torch.stack([plain[index][0] for index in (0, 1, 4)]))
    assert [each.reason for each in loader.skipped] == ["the JPEG ends early", "the file is empty"]


def test_a_transform_that_is_swapped_between_epochs_takes_effect(make, strategy, photos):
    data = ImageDataset(photos, transform=loaders.compile(FIXED))
    loader = make(strategy, data)
    assert next(iter(loader)).images.shape == (4, 3, 16, 16)
    data.transform = loaders.compile(CROP)
    assert next(iter(loader)).images.shape == (4, 3, 8, 8)


@pytest.mark.parametrize("name", ["timm", "resized first", "views"])
def test_the_pixel_cache_reads_no_file_twice_and_keeps_only_what_is_fixed(make, photos, tmp_path, name):
    loader = make("pixel-cache", ImageDataset(photos, transform=loaders.compile(RECIPES[name]())), cache_dir=tmp_path)
    list(loader)
    with mock.patch.object(renderer.SourceImage, "of_picture", side_effect=AssertionError):
        assert len(flat(loader)) == 21
    sizes = [Image.open(path).size for path in loader.dataset.paths]
    kept = [30 * (30 * max(size) // min(size)) if name == "resized first" else size[0] * size[1] for size in sizes]
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.pixels")) == 3 * sum(kept)
    assert not loader.approximate


def test_the_pixel_cache_keeps_transforms_apart(make, photos, tmp_path):
    for mode in (v1.InterpolationMode.BILINEAR, v1.InterpolationMode.BICUBIC):
        data = ImageDataset(photos, transform=loaders.compile(v1.Compose([v1.Resize((9, 9), mode), v1.ToTensor()])))
        assert torch.equal(flat(make("pixel-cache", data, cache_dir=tmp_path)), flat(make("threads", data)))


def test_the_feature_cache_needs_no_version_and_knows_the_settings(make, photos, tmp_path):
    def encode(transform):
        with loaders.FeatureCache(tmp_path, torch.nn.Flatten().eval()) as cache:
            list(cache.encode(make("threads", ImageDataset(photos, transform=loaders.compile(transform)))))
            return cache.hits

    assert (encode(FIXED), encode(v1.Compose([FIXED]))) == (0, 21)
    assert encode(v1.Compose([*FIXED.transforms[:-1], v1.Normalize([0.4], [0.31])])) == 0
    with pytest.raises(ValueError, match="random steps"):
        encode(CROP)
    with pytest.raises(ValueError, match="Pass version="):
        encode(v1.Compose([lambda image: image, FIXED]))


def test_mixup_and_cutmix_take_our_batches(make, photos):
    batch = next(iter(make("threads", ImageDataset(photos, transform=loaders.compile(FIXED)), shuffle=True)))
    for mix in (v2.MixUp(num_classes=3), v2.CutMix(num_classes=3), timm.data.Mixup(0.8, 1.0, num_classes=3)):
        images, labels = mix(*batch)
        assert images.shape == (4, 3, 16, 16)
        assert torch.allclose(labels.sum(1), torch.ones(4))


@pytest.mark.parametrize("name", [*RECIPES, "too wide"])
def test_what_crosses_to_a_device_becomes_the_same_images_there(make, photos, paint, tmp_path, name):
    paint(66_000, 2).save(tmp_path / "strip.png")
    recipe = v1.Compose([v1.Resize((4, 4)), *FIXED.transforms[2:]]) if name == "too wide" else RECIPES[name]()
    data = ImageDataset(tmp_path if name == "too wide" else photos, transform=loaders.compile(recipe))
    job, task = make("threads", data)._job, Task([0], 0)
    expected, raw = (each.load(task, int, alone=True) for each in (job, job.raw()))
    found = Normaliser(job.normalise).finish(raw, HostStream(torch.device("cpu"))) if job.normalise else raw
    assert bool(job.normalise) == (name == "too wide")
    torch.testing.assert_close(found.data, expected.data)
