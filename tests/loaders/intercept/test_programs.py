"""Random programs of Pillow and torchvision calls give the values and errors that they give without us."""

import copy
import io
import pickle
import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps, ImageStat, features
from torchvision import transforms as T
from torchvision.transforms import functional as F
from torchvision.transforms import v2

from loaders import seeds
from loaders.intercept import Interception, Tally, why_not

pytestmark = pytest.mark.skipif(bool(why_not()), reason=why_not())
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Files(dict):
    def _repr_pretty_(self, printer, cycle):
        printer.text("files")


@pytest.fixture(scope="module")
def files(paint):
    def saved(mode, kind="JPEG", size=(97, 70), **options):
        paint(*size).convert(mode).save(file := io.BytesIO(), kind, **options)
        return file.getvalue()

    (exif := Image.Exif())[0x0112] = 6
    good = saved("RGB")
    return Files(
        {
            "jpeg": good,
            "turned": saved("RGB", size=(66, 120), exif=exif, subsampling=0, dpi=(72, 72), comment="hello"),
            "small": saved("RGB", size=(5, 2)),
            "grey": saved("L"),
            "progressive": saved("RGB", progressive=True),
            "cmyk": saved("CMYK"),
            **{f"{mode} png": saved(mode, "PNG") for mode in ("RGB", "L", "P", "RGBA", "LA", "1", "I;16")},
            "transparent png": saved("RGB", "PNG", transparency=(1, 2, 3)),
            **{f"{mode} webp": saved(mode, "WEBP") for mode in ("RGB", "RGBA") if features.check("webp")},
            "too few bits": good[:-400] + good[-2:],
            "gif": saved("P", "GIF"),
            "cut": good[:-500],
            "without its end": good[:-2],
            "damaged": good[:900] + b"\xff\xd3" * 9 + good[918:],
            "cut png": saved("RGB", "PNG")[:-900],
            "text": b"no image",
        }
    )


sides = st.integers(1, 130) | st.sampled_from([0, 70, 97])
sizes = st.tuples(sides, sides)
places = st.integers(-20, 120)
boxes = st.tuples(places, places, sides, sides).map(lambda box: (*box[:2], box[0] + box[2], box[1] + box[3]))
inks = st.one_of(st.integers(0, 300), st.tuples(*[st.integers(0, 255)] * 3), st.just("teal"), st.just((7,)))
filters, factors = st.integers(0, 5), st.floats(0, 2.5) | st.sampled_from([0, 1, -0.5])
slopes = st.floats(-1.5, 1.5) | st.sampled_from([0, 1])
matrices = st.tuples(slopes, slopes, places | slopes, slopes, slopes, places)
modes = st.sampled_from(["RGB", "L", "HSV", "RGB", "L", "RGBA", "P", "F", "1"])
other = st.just("other")  # stands for the second image
RECIPES = [
    T.Compose(
        [T.RandomResizedCrop(70), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(0.5, 0.3), T.RandomErasing()]
    ),
    T.Compose([T.Resize(80), T.PILToTensor(), T.ConvertImageDtype(torch.float32), lambda each: each / each.sum()]),
    T.Compose([T.RandomApply([T.ColorJitter(0.4, 0.4, 0.4, 0.1)]), ImageOps.mirror, T.RandAugment(), T.ToTensor()]),
    v2.Compose(
        [v2.RandomCrop(40, 4), v2.ToImage(), v2.Resize(50), v2.ToDtype(torch.float32, True), v2.Normalize([0.4], [2])]
    ),
    T.Compose([T.CenterCrop(50), T.RandomVerticalFlip()]),
]


def through_access(image, ink):
    pixels = image.load()
    pixels[0, 0] = ink
    return pixels[0, 0]


def as_file(image, kind):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


def in_threads(image, size):
    image.load()  # which Pillow cannot do in two threads at once
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(image.resize, [size] * 3))[-1]


def as_recipe(image, number):
    """Our steps keep an image's info, where some of torchvision's drop it."""
    result = RECIPES[number](image)
    return np.asarray(result) if isinstance(result, Image.Image) else result


CALLS = [
    *(
        (getattr(Image.Image, name),)
        for name in ("copy", "split", "histogram", "getextrema", "tobytes", "close", "getbbox")
    ),
    *(
        (getattr(ImageOps, name),)
        for name in ("exif_transpose", "mirror", "flip", "invert", "equalize", "autocontrast")
    ),
    *((each,) for each in (np.array, np.asarray, copy.copy, copy.deepcopy, F.to_tensor, F.pil_to_tensor)),
    (lambda image: image.load() and None,),
    (lambda image: image,),
    (lambda image: dict(image.getexif()),),
    (lambda image: pickle.loads(pickle.dumps(image)),),
    (lambda image: Image.fromarray(np.array(image)),),
    (lambda image: F.to_tensor(np.array(image)),),
    (lambda image: ImageStat.Stat(image).mean,),
    (lambda image: Image.merge(image.mode, image.split()[::-1]),),
    (lambda image: ImageOps.exif_transpose(image, in_place=True),),
    (lambda image: F.normalize(F.to_tensor(image), MEAN, STD),),
    (lambda image: F.normalize(F.convert_image_dtype(F.pil_to_tensor(image)), [0.5], torch.tensor([3.0])),),
    (
        lambda image: v2.functional.normalize(
            v2.functional.to_dtype(v2.functional.to_image(image), scale=True), MEAN, STD
        ),
    ),
    (lambda image, std: F.normalize(F.to_tensor(image), 0.5, [std]), st.sampled_from([0, 1e-60, -1])),
    (Image.Image.convert, modes),
    (Image.Image.crop, boxes | boxes.map(lambda box: [each + 0.4 for each in box])),
    (Image.Image.resize, sizes, filters),
    (Image.Image.resize, sizes, filters, st.none() | st.just((1, 1, 4.5, 2)), st.none() | st.just(1.0)),
    (Image.Image.thumbnail, sizes),
    (lambda image, *arguments: image.draft(*arguments), modes, sizes),
    (Image.Image.transpose, st.integers(0, 7)),
    (
        lambda image, *more: image.rotate(*more[:3], fillcolor=more[3]),
        st.floats(-400, 400),
        filters,
        st.booleans(),
        st.none() | inks,
    ),
    (
        lambda image, *more: image.transform(more[0], 0, *more[1:3], fillcolor=more[3]),
        sizes,
        matrices,
        filters,
        st.none() | inks,
    ),
    (lambda image, shift: image.point(lambda level: level * 0.9 + shift), st.integers(-9, 40)),
    (ImageOps.solarize, st.integers(0, 256)),
    (ImageOps.posterize, st.integers(1, 8)),
    (ImageOps.expand, st.integers(0, 9), inks),
    (ImageOps.fit, sizes),
    (lambda image, radius: image.filter(ImageFilter.GaussianBlur(radius)), st.floats(0, 9) | st.just((1, 2))),
    (Image.Image.filter, st.sampled_from([ImageFilter.SMOOTH, ImageFilter.SHARPEN, ImageFilter.MedianFilter(3)])),
    *(
        (lambda image, factor, kind=kind: getattr(ImageEnhance, kind)(image).enhance(factor), factors)
        for kind in ("Brightness", "Color", "Contrast", "Sharpness")
    ),
    (F.adjust_hue, st.floats(-0.5, 0.5)),
    (F.gaussian_blur, st.just(5)),
    (lambda image, size, ink: Image.new(image.mode, size, ink), sizes, inks),
    (Image.Image.paste, inks, boxes),
    (Image.Image.paste, other, st.tuples(places, places)),
    (lambda image, second: image.paste(second, None, second.convert("L")), other),
    (lambda image, second: image.histogram(second.convert("L").resize(image.size)), other),
    (Image.blend, other, factors),
    (ImageChops.add, other),
    (Image.Image.__eq__, other),
    (lambda image, box, ink: ImageDraw.Draw(image).ellipse(box, ink), boxes, inks),
    (Image.Image.putpixel, st.just((1, 1)), inks),
    (Image.Image.putalpha, st.just(9)),
    (lambda image: image.putpalette(range(256)[:255]),),
    (through_access, inks),
    (as_file, st.sampled_from(["JPEG", "PNG"])),
    (in_threads, sizes),
    *[(as_recipe, st.integers(0, len(RECIPES) - 1))] * 4,
]
calls = st.sampled_from(CALLS).flatmap(lambda call: st.tuples(st.just(call[0]), st.tuples(*call[1:])))
latest = st.sampled_from([-1, -1, -1, -2, 0, -3])  # which of the images so far
programs = st.lists(st.tuples(latest, latest, calls), min_size=1, max_size=9)


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except Exception as error:
        return type(error), str(error).partition(" at 0x")[0]


def described(value):
    if isinstance(value, Image.Image):
        file = getattr(value, "fp", None)
        facts = (
            type(value),
            value.format,
            value.mode,
            value.size,
            value.info,
            outcome(lambda: value.readonly),
            file is None,
        )
        return *facts, outcome(value.tobytes), outcome(value.getpalette), type(value._im)
    if isinstance(value, torch.Tensor):
        strides = [stride for stride, side in zip(value.stride(), value.shape, strict=True) if side > 1]
        strides += value.stride()[:1] * (value.ndim == 4)  # even of a batch of one, since kernels go by it
        return type(value), value.dtype, value.shape, strides, value.numpy().tobytes()
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.strides, value.flags.writeable, value.tobytes()
    if isinstance(value, Mapping):
        return {name: described(each) for name, each in value.items()}
    return list(map(described, value)) if isinstance(value, tuple | list) and len(value) < 9 else value


def run(opened, program):
    """Every value that it makes. The images are looked at last, so that their work can wait."""
    seeds.seed_globals(5)
    values = [outcome(Image.open, io.BytesIO(file)) for file in opened]
    for first, second, (call, arguments) in program:
        if images := [each for each in values if isinstance(each, Image.Image)]:
            arguments = [images[second % len(images)] if each == "other" else each for each in arguments]
            values.append(outcome(call, images[first % len(images)], *arguments))
    return [*values, torch.rand(())]


@settings(max_examples=2000)
@given(data=st.data(), program=programs, looks_within=st.booleans())
def test_a_random_program_gives_plain_pillows_values_and_errors(files, data, program, looks_within):
    names = st.sampled_from(["jpeg", "turned", "grey"]) | st.sampled_from(list(files))
    opened = [files[name] for name in data.draw(st.lists(names, min_size=1, max_size=2))]

    def and_look():
        values = run(opened, program)
        if looks_within:
            for each in values:
                outcome(np.asarray, each) if isinstance(each, Image.Image) else None
        return values

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found, expected = Interception().run(Tally(), and_look), and_look()
        for number, pair in enumerate(zip(found, expected, strict=True)):
            is_same = described(pair[0]) == described(pair[1])
            assert is_same, (number, pair)
