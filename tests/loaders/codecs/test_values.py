"""`value_range` and `alpha` give the picture that the data holds. Without them, no picture is lost in silence."""

import io
import struct
import warnings
import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, features
from torchvision.transforms import PILToTensor

import loaders
from loaders import Augment, BadImageError, DetectionDataset, FeatureCache, ImageDataset, Preprocess, create

pytestmark = pytest.mark.filterwarnings("error::UserWarning:loaders.codecs")

LEVELS = np.random.default_rng(0).integers(0, 256, (16, 16, 4))
GREY, COLOUR = LEVELS[..., :1], LEVELS[..., :3]
OPAQUE = np.full_like(GREY, 65535)


def png_16(values):
    """Pillow cannot write 16-bit colour."""
    height, width, bands = values.shape
    header = struct.pack(">IIBB3x", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[bands])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks
    )


def saved(values, dtype, kind, **options):
    file = io.BytesIO()
    Image.fromarray(values.squeeze().astype(dtype)).save(file, kind, **options)
    return file.getvalue()


THERMAL = png_16(GREY + 7000)
CLEAR = saved(np.dstack([COLOUR, 0 * GREY]), "u1", "PNG")
VEILED = saved(np.dstack([COLOUR, GREY // 2]), "u1", "PNG")


@pytest.fixture
def dataset(tmp_path):
    def dataset(*files, **options):
        for number, data in enumerate(files):
            (tmp_path / f"{number}.png").write_bytes(data)
        return ImageDataset(tmp_path, Preprocess(16, dtype=torch.uint8, **options))

    return dataset


def loader_of(data):
    return create("threads", data, num_workers=0)


def shows(image, levels):
    return (image.permute(1, 2, 0).numpy() == levels).all()


SENSORS = {
    "grey png": (THERMAL, GREY),
    "grey and alpha png": (png_16(np.dstack([GREY + 7000, OPAQUE])), GREY),
    "rgb png": (png_16(COLOUR + 7000), COLOUR),
    "rgba png": (png_16(np.dstack([COLOUR + 7000, OPAQUE])), COLOUR),
    "tiff": (saved(GREY + 7000, "u2", "TIFF"), GREY),
    "32-bit tiff": (saved(GREY + 7000, "i4", "TIFF"), GREY),
    "pgm": (b"P5 16 16 65535\n" + (GREY + 7000).astype(">u2").tobytes(), GREY),
    "14-bit pgm": (b"P5 16 16 16383\n" + (GREY + 7000).astype(">u2").tobytes(), GREY),
    "text pgm": (b"P2 16 16 65535\n" + " ".join(map(str, (GREY + 7000).flat)).encode(), GREY),
    "ppm": (b"P6 16 16 65535\n" + (COLOUR + 7000).astype(">u2").tobytes(), COLOUR),
} | ({"jpeg 2000": (saved(GREY + 7000, "u2", "JPEG2000"), GREY)} if features.check("jpg_2000") else {})


@pytest.mark.parametrize("kind", SENSORS)
def test_sensor_data_needs_a_value_range_and_is_told_so(dataset, kind):
    data, levels = SENSORS[kind]
    assert shows(dataset(data, value_range=(7000, 7255))[0][0], levels)
    with pytest.raises(ValueError, match=r"0\.png: its values, from 700\d to 725\d, keep only \d of.*value_range="):
        list(loader_of(dataset(data)))


@pytest.mark.parametrize("levels", [GREY, COLOUR], ids=["grey", "colour"])
def test_twelve_bits_in_sixteen_need_a_value_range(dataset, levels):
    values = np.rint(levels * 4095 / 255)
    assert shows(dataset(png_16(values), value_range=(0, 4095))[0][0], levels)
    values[0, 0] = 65535
    with pytest.raises(ValueError, match="value_range="):
        list(loader_of(dataset(png_16(values))))


def test_values_beyond_the_range_are_clipped_and_nan_is_black(dataset):
    values = np.resize([-np.inf, -5, -1, np.nan, 0.6, 1, 5, np.inf], (16, 16))
    image, _ = dataset(saved(values, "f4", "TIFF"), value_range=(-1, 1))[0]
    assert image[0, 0, :8].tolist() == [0, 0, 0, 0, 204, 255, 255, 255]
    with pytest.raises(BadImageError, match=r"outside 0 to 1.*value_range="):
        dataset(saved(values, "f4", "TIFF"))[0]


def test_value_range_leaves_8_bit_pictures_alone(dataset):
    assert shows(dataset(saved(COLOUR, "u1", "PNG"), value_range=(7000, 7255))[0][0], COLOUR)


def test_ordinary_pictures_give_no_warning(dataset):
    sticker = np.dstack([COLOUR, np.where(GREY > 250, 255, 0)])
    deep = [GREY * 257, COLOUR * 257, GREY * 64, 0 * GREY + 1000, 0 * COLOUR, (GREY > 99) * 65535, GREY // 64 * 257]
    data = dataset(*map(png_16, deep), saved(sticker, "u1", "PNG"), saved(GREY / 255, "f4", "TIFF"))
    assert len(list(loader_of(data))) == 9


def test_alpha_is_dropped_in_every_mode(dataset):
    palette, file = Image.fromarray(COLOUR.astype("u1")).quantize(8), io.BytesIO()
    palette.save(file, "PNG", transparency=bytes(range(8)))
    cases = [
        (CLEAR, COLOUR),
        (saved(LEVELS, "u1", "TIFF"), COLOUR),
        (png_16(LEVELS * 257), COLOUR),
        (saved(LEVELS[..., :2], "u1", "PNG"), GREY),
        (saved(GREY, "u1", "PNG", transparency=int(GREY[0, 0, 0])), GREY),
        (file.getvalue(), np.asarray(palette.convert("RGB"))),
    ]
    assert [shows(dataset(data, alpha="drop")[0][0], levels) for data, levels in cases] == [True] * len(cases)


def test_an_alpha_band_that_would_hide_everything_leaves_the_colours(dataset):
    assert shows(dataset(CLEAR)[0][0], COLOUR)


def test_a_dark_frame_loads_among_others_that_use_the_whole_range(make, strategy, dataset):
    data = dataset(png_16(GREY), *[png_16(GREY * 257), png_16(COLOUR * 257)] * 2)
    images, _ = next(iter(make(strategy, data)))
    assert images[0].max() == data[0][0].max() == 1


def test_a_missing_range_is_never_skipped(make, strategy, dataset):
    loader = make(strategy, dataset(THERMAL, CLEAR), on_error="skip")
    with pytest.raises(ValueError, match="value_range="):
        list(loader)
    assert not loader.skipped


@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_options_work_beside_a_transform(make, dataset, tmp_path, tmp_path_factory, is_compiled):
    exif = Image.Exif()
    exif[0x0112] = 3
    dataset(THERMAL, VEILED, saved(COLOUR, "u1", "PNG", exif=exif))
    transform = loaders.compile(PILToTensor()) if is_compiled else PILToTensor()
    with pytest.raises(ValueError, match="beside transform="):
        ImageDataset(tmp_path, transform=transform)[0]
    folder, seen = tmp_path_factory.mktemp("cache"), []
    for is_turned in (False, True):
        data = ImageDataset(tmp_path, transform=transform, value_range=(7000, 7255), alpha="drop", exif=is_turned)
        with FeatureCache(folder, torch.nn.Identity().eval(), version=1) as cache:
            ways = [make("pipeline", data), loaders.DataLoader(data, 4), cache.encode(make("threads", data))]
            ways += [make("pixel-cache", data, cache_dir=folder)] if is_compiled else []
            for images in [[image for image, _ in data], *(batch[0] for way in ways for batch in way)]:
                seen += map(shows, images, (GREY, COLOUR, COLOUR[::-1, ::-1] if is_turned else COLOUR))
    assert seen == [True] * (30 if is_compiled else 24)


def test_a_band_that_is_never_opaque_is_warned_of(dataset):
    with pytest.warns(UserWarning, match=r'0\.png: no pixel is opaque.*alpha="drop"'):
        list(loader_of(dataset(VEILED)))


def test_the_options_reach_every_loader(make, strategy, decoder, dataset):
    loader = make(strategy, dataset(THERMAL, CLEAR, value_range=(7000, 7255), alpha="drop"), decoder=decoder)
    for _ in range(2):
        (batch,) = loader
        assert shows(batch.images[0], GREY) and shows(batch.images[1], COLOUR)


@pytest.mark.filterwarnings("ignore:No image has a label file")
@pytest.mark.parametrize("name", ["threads", "pixel-cache"])
def test_the_options_reach_detection_and_its_cache(make, dataset, name, tmp_path_factory):
    pytest.importorskip("cv2")
    plain = dataset(THERMAL, CLEAR, fit="letterbox")
    cache = {"cache_dir": tmp_path_factory.mktemp("cache")} if name == "pixel-cache" else {}
    with pytest.raises(ValueError, match="to Preprocess"):
        list(make(name, DetectionDataset(list(plain.paths), plain.preprocess), **cache))
    data = DetectionDataset(list(plain.paths), replace(plain.preprocess, value_range=(7000, 7255), alpha="drop"))
    for images in (next(iter(make(name, data, **cache))).images, [data[0][0], data[1][0]]):
        assert shows(images[0], GREY) and shows(images[1], COLOUR)


@pytest.mark.filterwarnings("ignore:No image has a label file")
def test_detection_items_warn_once(dataset):
    pytest.importorskip("cv2")
    data = DetectionDataset(list(dataset(VEILED, VEILED).paths), 16)
    with pytest.warns(UserWarning) as caught:
        data[0], data[1]
    assert len(caught) == 1


@pytest.mark.parametrize("option", [{"value_range": (7000, 7255)}, {"alpha": "drop"}, {"crop_fraction": 0.5}], ids=str)
def test_each_option_has_its_own_entries_in_both_caches(make, dataset, option, tmp_path_factory):
    warnings.filterwarnings("ignore", ".*to Preprocess")
    folder, seen = tmp_path_factory.mktemp("cache"), []
    for data in (dataset(png_16(GREY * 257), VEILED, **each) for each in ({}, option)):
        (expected,), (stored,) = make("threads", data), make("pixel-cache", data, cache_dir=folder)
        assert torch.equal(stored.images, expected.images)
        with FeatureCache(folder, torch.nn.Flatten().eval()) as cache:
            (batch,) = cache.encode(make("threads", data))
        assert torch.equal(batch.features, expected.images.flatten(1))
        seen.append(expected.images)
    assert not torch.equal(*seen)


@pytest.mark.parametrize("name", ["threads", "pixel-cache"])
def test_a_random_crop_takes_no_margin(make, photos, name):
    stored = {"stored_size": 32} if name == "pixel-cache" else {}
    augment = Augment(crop_scale=(0.3, 1))
    plain, margin = (
        next(iter(make(name, ImageDataset(photos, Preprocess(16, crop_fraction=each), augment=augment), **stored)))
        for each in (1, 0.5)
    )
    assert torch.equal(plain.images, margin.images)


def test_each_warning_comes_once(make, strategy, dataset):
    loader = make(strategy, dataset(*[VEILED] * 8), num_workers=2 * (strategy in ("threads", "pixel-cache")))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(loader), list(loader)
    advice = [str(each.message) for each in caught if "to Preprocess" in str(each.message)]
    assert len(advice) == 1


def test_worker_processes_warn_at_most_once_each(python, dataset):
    script = """
        import sys, loaders
        for name in ("pipeline", "prefetch"):
            data = loaders.ImageDataset(sys.argv[1:], loaders.Preprocess(8))
            with loaders.create(name, data, num_workers=2, multiprocessing_context="fork") as loader:
                list(loader), list(loader)
            print("finished", file=sys.stderr, flush=True)
    """
    reports = python(script, *dataset(*[VEILED] * 8).paths).stderr.split("finished")[:-1]
    assert [report.count("no pixel is opaque") in (1, 2) for report in reports] == [True, True]


def test_a_warning_that_is_an_error_is_raised_and_skips_nothing(make, strategy, dataset):
    loader = make(strategy, dataset(VEILED), on_error="skip")
    with pytest.raises(UserWarning, match="to Preprocess"):
        list(loader)
    assert not loader.skipped
