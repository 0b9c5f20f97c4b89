"""Random draws follow torchvision's distributions, and depend only on the seed, the epoch and the sample."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision import transforms
from torchvision.transforms import functional

from loaders import Augment, ImageDataset, Preprocess, seeds
from loaders.pipeline.geometry import draw
from loaders.pipeline.recipe import Recipe

BYTES = Preprocess((24, 32), dtype=torch.uint8)
CROPS = Augment(crop_scale=(0.08, 1), flip=True)


def images(loader):
    return torch.cat([batch[0] for batch in loader])


@pytest.mark.parametrize(("height", "width"), [(375, 500), (60, 600), (900, 10)])
def test_crops_have_torchvisions_distribution(height, width):
    draws = 2000
    ours = [
        draw(Recipe.of(Preprocess(8), CROPS), seeds.sample_seed(0, 0, index), height, width)[0]
        for index in range(draws)
    ]
    ours = np.array([(top, left, bottom - top, right - left) for left, top, right, bottom in ours])
    picture = torch.empty(3, height, width)
    with seeds.globals_kept():
        torch.manual_seed(0)
        theirs = np.array([transforms.RandomResizedCrop.get_params(picture, (0.08, 1), (3 / 4, 4 / 3)) for _ in ours])
    for a, b in zip(*([*boxes.T, boxes[:, 2] / boxes[:, 3]] for boxes in (ours, theirs)), strict=True):
        gap = max(abs((a <= value).mean() - (b <= value).mean()) for value in np.unique(a))
        assert gap < 1.95 * (2 / draws) ** 0.5  # Kolmogorov-Smirnov, at a level of 0.001


@pytest.mark.parametrize(("flip", "share"), [(True, 0.5), (0.2, 0.2), (False, 0), (1, 1)])
def test_flips_have_the_asked_probability(flip, share):
    flips = [
        draw(Recipe.of(Preprocess(8), Augment(flip=flip)), seeds.sample_seed(0, 0, index), 9, 9)[1]
        for index in range(3000)
    ]
    assert np.mean(flips) == pytest.approx(share, abs=0.03)


def test_one_draw_is_pinned():
    assert draw(Recipe.of(Preprocess(8), CROPS), seeds.sample_seed(7, 1, 3), 375, 500) == ((30, 17, 430, 341), True)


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
            picture = Image.open(path)
            box, flip = draw(
                Recipe.of(Preprocess(8), augment), seeds.sample_seed(5, epoch, index), picture.height, picture.width
            )
            expected = functional.pil_to_tensor(functional.resize(picture.crop(box), BYTES.size))
            assert_same_pixels(got[index], expected.flip(2) if flip else expected)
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
