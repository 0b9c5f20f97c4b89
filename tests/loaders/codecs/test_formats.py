"""Every kind of file gives the upright RGB picture that a viewer shows, or an error that names the cause."""

import importlib.util
import io
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps, features

from loaders import Augment, BadImageError, ImageDataset, Preprocess

BYTES = Preprocess(48, dtype=torch.uint8)
Image.init()
CAN_READ = {
    ".avif": "avif" in features.modules and features.check("avif"),
    ".webp": features.check("webp"),
    ".heif": bool(importlib.util.find_spec("pi_heif")),
    ".Lab.tif": features.check("littlecms2"),
    "_lzw.tif": features.check("libtiff"),
    "_jpg.tif": features.check("libtiff"),
    "multipage.tiff": features.check("libtiff"),
    "_RGB.tiff": features.check("libtiff"),
}


def can_read(path):
    return all(able for ending, able in CAN_READ.items() if str(path).endswith(ending))


def as_tensor(image):
    return torch.tensor(np.asarray(image.resize((48, 48), Image.Resampling.BILINEAR))).permute(2, 0, 1)


def as_viewed(path):
    if path.endswith(".heif"):
        return importlib.import_module("pi_heif").open_heif(path).to_pillow().convert("RGB")
    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    if "A" in image.mode.replace("LAB", "") or "transparency" in image.info:
        white = Image.new("RGB", image.size, "white")
        white.paste(image.convert("RGBA"), mask=image.convert("RGBA"))
        return white
    return image.convert("RGB")


@pytest.fixture(scope="module")
def viewed(samples):
    paths = [str(path) for path in sorted((samples / "formats").glob("*/*"))]
    return {path: as_tensor(as_viewed(path)) for path in paths if can_read(path) and "monkey12" not in path}


def test_every_sample_is_what_a_viewer_shows(make, strategy, decoder, samples, viewed, assert_same_pixels):
    data = ImageDataset(samples / "formats", BYTES)
    assert len(data) == len(list((samples / "formats").glob("*/*")))
    flat = [path for path in data.paths if path.endswith(("12in16bit.tif", "16bit.cropped.tif"))]  # nearly black
    for path in flat:
        with pytest.raises(BadImageError, match="value_range"):
            data[data.paths.index(path)]
    data = ImageDataset([path for path in data.paths if path not in flat], BYTES)
    loader = make(strategy, data, decoder=decoder, on_error="skip")
    as_meant = make(strategy, ImageDataset(flat, replace(BYTES, value_range=(0, 65535))), decoder=decoder)
    got = {path: image for batch in (*loader, *as_meant) for path, image in zip(batch.paths, batch.images, strict=True)}
    for path, expected in viewed.items():
        assert path in got, loader.skipped
        assert_same_pixels(got[path], expected)
    reasons = [reason for path, reason in loader.skipped if can_read(path)]
    assert reasons == ["it is a 12-bit JPEG, and only 8-bit ones can be decoded"]


def test_sixteen_bit_grey_is_scaled(make, strategy, tmp_path):
    ramp = np.linspace(0, 65535, 48).round().astype(np.uint16)
    Image.fromarray(np.tile(ramp, (48, 1))).save(tmp_path / "ramp.png")
    (batch,) = make(strategy, ImageDataset(tmp_path, BYTES))
    assert batch.images[0, :, 0].tolist() == [(ramp / 257).round().tolist()] * 3


@pytest.fixture(scope="module")
def turned(tmp_path_factory, paint):
    """A folder with one picture under each orientation in each format, and what each file should show."""
    folder, expected = tmp_path_factory.mktemp("turned"), {}
    for ending in filter(can_read, (".jpg", ".png", ".tif", ".webp", ".avif")):
        for orientation in range(9):
            exif = Image.Exif()
            exif[0x0112] = orientation
            plain = io.BytesIO()
            paint(150, 70).save(plain, Image.EXTENSION[ending])
            paint(150, 70).save(path := folder / f"{orientation}{ending}", exif=exif)
            stored = np.asarray(Image.open(plain))
            upright = stored.transpose(1, 0, 2) if orientation > 4 else stored
            upright = upright[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
            Image.fromarray(upright).save(twin := folder / f".{path.name}.png")
            expected[path] = twin
    return expected


@pytest.mark.parametrize(("fit", "fraction"), [("stretch", 1), ("crop", 1), ("letterbox", 1), ("crop", 0.88)])
def test_every_orientation_is_upright(make, strategy, turned, fit, fraction, assert_same_pixels):
    for size in ((25, 30), (96, 81)):
        preprocess = Preprocess(size, fit=fit, crop_fraction=fraction, dtype=torch.uint8)
        (batch,) = make(strategy, ImageDataset(turned, preprocess), batch_size=64, num_workers=0)
        assert_same_pixels(batch.images, torch.stack([image for image, _ in ImageDataset(turned.values(), preprocess)]))


def test_a_transform_gets_the_upright_picture(turned):
    pictures, expected = ImageDataset(turned, transform=np.asarray), ImageDataset(turned.values())
    assert all(np.array_equal(ours, theirs) for (ours, _), (theirs, _) in zip(pictures, expected, strict=True))


def test_exif_false_leaves_a_jpeg_as_stored(make, strategy, turned):
    data = ImageDataset([path for path in turned if path.suffix == ".jpg"], Preprocess(16, exif=False))
    (batch,) = make(strategy, data, batch_size=9)
    assert (batch.images == batch.images[0]).all()


def test_content_decides_and_nothing_is_written(make, strategy, decoder, paint, tmp_path, assert_same_pixels):
    picture = paint(90, 60)
    picture.save(tmp_path / "a png.JPEG", "PNG")
    picture.save(tmp_path / "b 写真 é.PNG", "JPEG")
    whole = (tmp_path / "b 写真 é.PNG").read_bytes()
    (tmp_path / "c trailer.jpg").write_bytes(whole + b"bytes after the end marker")
    (tmp_path / "d stray.jpg").write_bytes(whole.replace(b"\xff\xc0", b"\0\0\xff\xc0", 1))
    (tmp_path / "e jfif 3.jpg").write_bytes(whole.replace(b"JFIF\0\x01", b"JFIF\0\x03", 1))
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in tmp_path.iterdir()}
    (batch,) = make(strategy, ImageDataset(tmp_path, BYTES), decoder=decoder, batch_size=5)
    assert_same_pixels(batch.images, torch.stack([as_tensor(picture), *[as_tensor(Image.open(io.BytesIO(whole)))] * 4]))
    assert before == {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in tmp_path.iterdir()}


@pytest.mark.parametrize("progressive", [False, True])
def test_a_whole_mid_grey_jpeg_is_not_taken_for_a_cut_one(make, decoder, tmp_path, progressive):
    Image.new("RGB", (64, 64), (128, 128, 128)).save(tmp_path / "grey.jpg", progressive=progressive)
    (batch,) = make("threads", ImageDataset(tmp_path, BYTES), decoder=decoder)
    assert (batch.images == 128).all()


def test_heic_without_its_extra_says_what_to_install(samples, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    shutil.copy(samples / "formats/heic/samplefilehub.heif", tmp_path)
    with pytest.raises(BadImageError, match=r"samplefilehub\.heif: HEIC files need the `heic` extra"):
        ImageDataset(tmp_path, BYTES)[0]


def test_pillows_own_pixel_limit_does_not_refuse_a_large_photo(make, decoder, photos, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)  # stands for a 200-megapixel photo under the usual limit
    data = ImageDataset(photos, BYTES, augment=Augment(crop_scale=(0.5, 0.9)))
    assert sum(len(batch.paths) for batch in make("threads", data, decoder=decoder)) == 21
