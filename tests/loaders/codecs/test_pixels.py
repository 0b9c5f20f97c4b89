"""Every strategy and decoder gives the pixels of the usual torchvision recipe."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import _pytree
from torchvision import transforms

from loaders import Augment, Batch, ImageDataset, Preprocess
from loaders.codecs import jpeg

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LEVEL = 1 / 255 / min(STD)


def recipe(paths, *steps):
    compose = transforms.Compose([*steps, transforms.PILToTensor()])
    return torch.stack([compose(Image.open(path).convert("RGB")) for path in paths])


def images(loader):
    return torch.cat([batch.images for batch in loader])


def normalised(pixels):
    return transforms.Normalize(MEAN, STD)(pixels / 255)


def test_real_photos_match_pillow(make, strategy, samples, assert_same_pixels):
    paths = sorted((samples / "imagenet").iterdir())[::8]
    data = ImageDataset(paths, Preprocess(256, mean=MEAN, std=STD))
    got = images(make(strategy, data, batch_size=16))
    assert_same_pixels(got, normalised(recipe(paths, transforms.Resize((256, 256)))), level=LEVEL)


@pytest.mark.parametrize(
    ("preprocess", "steps"),
    [
        (Preprocess((48, 80), dtype=torch.uint8), [transforms.Resize((48, 80))]),
        (Preprocess(57, fit="crop", dtype=torch.uint8), [transforms.Resize(57), transforms.CenterCrop(57)]),
        (
            Preprocess(57, fit="crop", crop_fraction=0.875, dtype=torch.uint8),
            [transforms.Resize(65), transforms.CenterCrop(57)],
        ),
        (
            Preprocess((48, 80), crop_fraction=0.9, dtype=torch.uint8),
            [transforms.Resize((53, 88)), transforms.CenterCrop((48, 80))],
        ),
    ],
    ids=["stretch", "crop", "crop with a margin", "stretch with a margin"],
)
def test_fits_match_torchvision(make, strategy, decoder, photos, preprocess, steps, assert_same_pixels):
    data = ImageDataset(photos, preprocess)
    loader = make(strategy, data, decoder=decoder)
    for _ in range(2):  # the second epoch may come from a cache
        assert_same_pixels(images(loader), recipe(data.paths, *steps))


def test_bicubic_matches_pillow(make, strategy, photos, assert_same_pixels):
    data = ImageDataset(photos, Preprocess(48, interpolation="bicubic", dtype=torch.uint8))
    expected = recipe(data.paths, transforms.Resize((48, 48), transforms.InterpolationMode.BICUBIC))
    assert_same_pixels(images(make(strategy, data)), expected, most=9 * (strategy == "nvjpeg"))


def test_letterbox_centres_the_picture_on_grey(make, strategy, paint, tmp_path, assert_same_pixels):
    paint(200, 100).save(tmp_path / "wide.jpg")
    data = ImageDataset(tmp_path, Preprocess(64, fit="letterbox", dtype=torch.uint8))
    expected = recipe(data.paths, transforms.Resize((32, 64)), transforms.Pad((0, 16), fill=114))
    assert_same_pixels(images(make(strategy, data)), expected)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_dtype_and_memory_format_are_as_asked(make, strategy, photos, dtype, memory_format, assert_same_pixels):
    data = ImageDataset(photos, Preprocess((20, 28), mean=MEAN, std=STD, dtype=dtype, memory_format=memory_format))
    batch = next(iter(make(strategy, data, num_workers=1)))
    assert batch.images.dtype == dtype
    assert batch.images.is_contiguous(memory_format=memory_format)
    assert_same_pixels(
        batch.images, normalised(recipe(batch.paths, transforms.Resize((20, 28)))).to(dtype), level=LEVEL
    )


def test_pieces_of_a_large_batch_land_in_their_places(make, strategy, small, assert_same_pixels):
    data = ImageDataset(list(small.paths) * 4, small.preprocess)
    expected = recipe(data.paths, transforms.Resize((16, 16)))
    assert_same_pixels(images(make(strategy, data, batch_size=37, num_workers=3)), expected)


def test_a_batch_unpacks_and_is_a_pytree(make, strategy, small):
    batch = next(iter(make(strategy, small, batch_size=9)))
    pixels, labels = batch
    assert pixels is batch.images
    assert (labels.dtype, labels.tolist()) == (torch.int64, [0] * 7 + [1] * 2)
    assert (batch.indices.tolist(), batch.paths) == (list(range(9)), small.paths[:9])
    mapped = _pytree.tree_map(torch.Tensor.double, batch)
    assert (type(mapped), mapped.images.dtype, mapped.paths) == (Batch, torch.float64, batch.paths)


@pytest.mark.parametrize("fit", ["stretch", "crop", "letterbox"])
@pytest.mark.parametrize("size", [(1, 1), (1, 3000), (3000, 1), (2, 700)], ids=str)
def test_decoders_agree_on_extreme_shapes(make, paint, tmp_path, size, fit, assert_same_pixels):
    paint(*size).save(tmp_path / "strip.jpg")
    data = ImageDataset(tmp_path, Preprocess(64, fit=fit, dtype=torch.uint8))
    most = int(fit == "crop" and size != (1, 1))  # Pillow is asked for the centre alone, and rounds that otherwise
    assert_same_pixels(images(make("threads", data))[0], data[0][0], most=most, mean=0.3)


@pytest.mark.parametrize("augment", [None, Augment(crop_scale=(0.6, 1), flip=True)], ids=["whole", "cropped"])
@pytest.mark.parametrize("fit", ["stretch", "crop", "letterbox"])
def test_draft_shows_the_same_part_the_same_way_up(make, paint, tmp_path, fit, augment, assert_same_pixels):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        paint(12, 12, orientation).resize((125 + 140 * orientation, 601)).save(
            tmp_path / f"{orientation}.jpg", exif=exif
        )
    exact, draft = (
        images(make("threads", ImageDataset(tmp_path, Preprocess(32, fit=fit, draft=draft), augment=augment))) * 255
        for draft in (False, True)
    )
    assert not torch.equal(draft, exact)
    assert_same_pixels(draft, exact, most=8, mean=1)


@pytest.mark.parametrize("decoder", ["native", "turbo"])
@pytest.mark.parametrize("factor", [2, 4, 8])
def test_a_reduced_decode_really_is_reduced(paint, tmp_path, factor, decoder):
    paint(403, 301).save(tmp_path / "odd.jpg")
    data = (tmp_path / "odd.jpg").read_bytes()
    pixels = jpeg.inspect(data, decoder, exif=False).decode(factor)
    assert pixels.shape == (np.ceil(301 / factor), np.ceil(403 / factor), 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": 0}, "size must be a whole number from 1 to 16384, not 0"),
        ({"size": "224"}, "size must be"),
        ({"size": 8, "fit": "pad"}, "stretch, crop, letterbox, not 'pad'"),
        ({"size": 8, "mean": (1, 2)}, "mean must be one finite number or three"),
        ({"size": 8, "std": 0}, "std must be above 0"),
        ({"size": 8, "mean": 0.5, "dtype": torch.uint8}, "raw pixels"),
        ({"size": 8, "crop_fraction": 87.5}, "crop_fraction must be above 0 and at most 1"),
        ({"size": 8, "crop_fraction": 0}, "crop_fraction must be above 0"),
        ({"size": 8, "crop_fraction": 1e-320}, "size / crop_fraction must be at most 16384"),
        ({"size": 8, "crop_fraction": 0.9, "fit": "letterbox"}, "keeps the whole picture"),
        ({"size": 8, "alpha": "black"}, "white, drop, not 'black'"),
        ({"size": 8, "value_range": 4095}, "value_range must be two finite numbers"),
        ({"size": 8, "value_range": (5, 5)}, "low < high"),
        ({"size": 8, "value_range": (0, float("inf"))}, "two finite numbers"),
    ],
)
def test_a_bad_preprocess_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        Preprocess(**arguments)
