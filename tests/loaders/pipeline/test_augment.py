"""Random draws are torchvision's, and depend only on the seed, the epoch and the sample."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision import transforms

from loaders import Augment, ImageDataset, Preprocess, seeds

BYTES = Preprocess((24, 32), dtype=torch.uint8)
CROPS = Augment(crop_scale=(0.08, 1), flip=True)


def images(loader):
    return torch.cat([batch[0] for batch in loader])


def as_torchvision(augment, path):
    scale, ratio = augment.crop_scale, augment.crop_ratio
    resize = transforms.RandomResizedCrop(BYTES.size, scale, ratio) if scale else transforms.Resize(BYTES.size)
    flip = [transforms.RandomHorizontalFlip(augment.flip)] if augment.flip else []
    return transforms.Compose([resize, *flip, transforms.PILToTensor()])(Image.open(path))


@pytest.mark.parametrize("flip", [True, 0.2, False, 1])
@pytest.mark.parametrize("size", [(500, 375), (600, 60), (10, 900)])
def test_crops_and_flips_are_torchvisions(paint, tmp_path, size, flip):
    paint(*size).save(path := tmp_path / "photo.jpg")
    data = ImageDataset([path], BYTES, augment=Augment(crop_scale=(0.08, 1), flip=flip))
    torch.manual_seed(0)
    found = [data[0][0] for _ in range(12)]
    torch.manual_seed(0)
    assert all(torch.equal(image, as_torchvision(data.augment, path)) for image in found)


def test_a_samples_seed_is_pinned():
    assert seeds.sample_seed(7, 1, 3) == 13546000291025057354


@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.parametrize("augment", [CROPS, Augment(flip=True)], ids=["crop", "flip"])
def test_draws_depend_only_on_seed_epoch_and_sample(make, strategy, photos, augment, workers, assert_same_pixels):
    if strategy == "pixel-cache" and augment.crop_scale:
        pytest.skip("its crops are of stored pixels, and approximate")
    data = ImageDataset(photos, BYTES, augment=augment)
    loader = make(strategy, data, seed=5, shuffle=True, batch_size=4 + 6 * workers, num_workers=workers)
    epochs = []
    for epoch in range(2):
        got = {
            index: image for batch in loader for index, image in zip(batch.indices.tolist(), batch.images, strict=True)
        }
        epochs.append(torch.stack([got[index] for index in range(21)]))
        for index, path in enumerate(data.paths):
            seeds.seed_globals(seeds.sample_seed(5, epoch, index))
            assert_same_pixels(got[index], as_torchvision(augment, path))
    assert not torch.equal(*epochs)


def test_a_split_of_a_dataset_has_the_same_draws_everywhere(make, general_strategy, photos, assert_same_pixels):
    split = Subset(ImageDataset(photos, BYTES, augment=CROPS), range(3, 15))
    assert_same_pixels(images(make(general_strategy, split)), images(make("baseline", split)))


def test_a_plain_dataloader_draws_from_torchs_generator(photos):
    loader = DataLoader(ImageDataset(photos, BYTES, augment=CROPS), batch_size=7)
    with seeds.globals_kept():
        torch.manual_seed(1)
        first, second = images(loader), images(loader)
        torch.manual_seed(1)
        assert torch.equal(images(loader), first)
    assert not torch.equal(first, second)


class OwnGenerator:
    """Keeps its generator as Albumentations' Compose does."""

    def set_random_seed(self, seed):
        self.generator = np.random.default_rng(seed)


class Draws(torch.utils.data.Dataset):
    def __init__(self):
        self.transform = OwnGenerator()

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return torch.tensor([random.random(), np.random.rand(), torch.rand(()), self.transform.generator.random()])


@pytest.mark.parametrize(("name", "workers"), [("prefetch", 2), ("pipeline", 1), ("pipeline", 3), ("threads", 0)])
def test_the_users_own_draws_repeat_too(make, name, workers):
    data = ConcatDataset([Draws(), Subset(Draws(), range(5))])
    reference, loader = make("baseline", data, batch_size=3), make(name, data, num_workers=workers)
    expected = torch.cat([*reference, *reference])
    assert torch.equal(torch.cat([*loader, *loader]), expected)
    assert all(len(column.unique()) == 22 for column in expected.T)


def test_a_changed_augment_is_not_silently_ignored(make, strategy, photos):
    data = ImageDataset(photos, BYTES, augment=Augment(flip=True))
    loader = make(strategy, data)
    data.augment = None
    with pytest.raises(ValueError, match="augment has changed"):
        iter(loader)


@pytest.mark.parametrize(
    "arguments", [{"crop_scale": (0.5, 0.1)}, {"crop_scale": 0.5}, {"crop_scale": ("a", "b")}, {"flip": 2}]
)
def test_a_bad_augment_names_the_argument(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        Augment(**arguments)
