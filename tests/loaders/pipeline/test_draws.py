"""Each random step draws its parameters as the original does, and this test would notice if one were off by a tenth."""

import dataclasses
import math
from collections import defaultdict
from contextlib import ExitStack
from random import Random
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from timm.data import auto_augment
from timm.data import transforms as timms
from timm.data.random_erasing import RandomErasing
from torchvision import transforms as v1
from torchvision.transforms import v2

import loaders
from loaders.pipeline import readers
from loaders.pipeline.image_type import PILLOW
from loaders.pipeline.source_image import SourceImage
from loaders.pipeline.lazy_image import LazyImage
from loaders.pipeline.steps.base import Step

IMAGE = Image.new("RGB", (60, 45), (90, 120, 150))
FILTERS = {Image.Resampling.NEAREST: -1, Image.Resampling.BILINEAR: 0, Image.Resampling.BICUBIC: 1}
THEIRS, OURS = 4000, 6000

pytestmark = pytest.mark.slow


def draws_of_original(transform):
    """For each call, what it asked of Pillow, in the words of our operations. No pixel is touched."""
    log = []

    def note(name, parameters=lambda *_, **__: ()):
        def noting(image, *arguments, **options):
            log.append((name, *parameters(*arguments, **options)))
            return image

        return noting

    def enhancer(name):
        return lambda image: SimpleNamespace(enhance=lambda factor: note(name, lambda: [factor])(image))

    def point(image, table):  # timm's solarize_add, and its posterize to no bits
        log.append(("posterize", 0) if callable(table) else ("solarize_add", table[0]))
        return image

    def kernel(_, function, image, *arguments, **options):
        if function is v2.functional.adjust_hue:
            return note("hue", lambda hue_factor: [hue_factor])(image, **options)
        if function is v2.functional.gaussian_blur:
            return note("gaussian_blur", lambda sigma: sigma[:1])(image, **options)
        return call_kernel(_, function, image, *arguments, **options)

    call_kernel, crop = v2.Transform._call_kernel, Image.Image.crop
    flips = {Image.Transpose.FLIP_LEFT_RIGHT: "flip_columns", Image.Transpose.FLIP_TOP_BOTTOM: "flip_rows"}
    patches = [
        (
            Image.Image,
            "crop",
            lambda image, box: crop(
                note("crop", lambda: (box[3] - box[1], box[2] - box[0], box[1], box[0]))(image), box
            ),
        ),
        (Image.Image, "resize", note("resize", lambda size, resample: (size[1], size[0], FILTERS[resample]))),
        (Image.Image, "transpose", lambda image, how: note(flips[how])(image)),
        (Image.Image, "transform", note("warp", lambda _, __, matrix, resample, **___: (FILTERS[resample], *matrix))),
        (Image.Image, "convert", note("greyscale")),
        (Image.Image, "point", point),
        (Image.Image, "filter", note("box_blur", lambda radius: [radius])),
        (ImageFilter, "GaussianBlur", lambda radius: radius),
        *((ImageOps, name, note(name)) for name in ("invert", "equalize", "autocontrast")),
        *(
            (ImageOps, name, note(name, lambda *given, **named: [*given, *named.values()]))
            for name in ("solarize", "posterize")
        ),
        *((ImageEnhance, name.title(), enhancer(name)) for name in ("brightness", "contrast", "sharpness")),
        (ImageEnhance, "Color", enhancer("saturation")),
        (v1.functional, "adjust_hue", note("hue", lambda turns: [turns])),
        (v1.functional, "gaussian_blur", note("gaussian_blur", lambda _, sigma: sigma[:1])),
        (v2.Transform, "_call_kernel", kernel),
    ]
    found = []
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        stack.enter_context(
            mock.patch("torchvision.transforms._functional_pil._Image_fromarray", lambda *_: IMAGE, create=True)
        )
        for _ in range(THEIRS):
            transform(IMAGE)
            found.append(comparable(log))
            log.clear()
    return found


def draws_of(step):
    draw, origin, found = Random(0).random, SourceImage.of_value(IMAGE), []
    for _ in range(OURS):
        step.apply(picture := LazyImage(origin), draw)
        found.append(comparable(map(in_pillows_words, picture.operations)))
    return found


def in_pillows_words(operation):
    name, *arguments = operation
    if name == "warp_as_pillow":
        return "warp", *arguments[2:9]
    if name == "crop" and tuple(arguments[:2]) == IMAGE.size[::-1] and any(arguments[2:4]):
        return "warp", None, 1, 0, arguments[3], 0, 1, arguments[2]
    return name, *arguments[: {"crop": 4, "resize": 3, "greyscale": 0, "autocontrast": 0}.get(name, 1)]


def comparable(operations):
    """Warps are named for their kind, and what changes nothing is dropped, since either side may leave it out."""
    kept = []
    for name, *parameters in operations:
        if name == "warp":
            moved = np.round(np.subtract(parameters[1:], (1, 0, 0, 0, 1, 0)), 4)
            is_whole_shift = not moved[[0, 1, 3, 4]].any() and not (moved % 1).any()
            name = f"warp {(moved != 0).astype(int)}" if np.count_nonzero(moved) < 2 else "warp"
            parameters = [0 if is_whole_shift else parameters[0], *moved]
            if not moved.any():
                continue
        if name == "crop":
            parameters += [parameters[0] * parameters[1], parameters[0] / parameters[1]]
        if (name, *parameters[:2]) not in [("posterize", 8), ("crop", *IMAGE.size[::-1])]:
            kept.append((name, *np.round(parameters, 4)))
    return kept


def differences(ours, theirs):
    """What differs beyond chance: how often an operation comes, where it comes, or any of its parameters."""
    counts, values = defaultdict(lambda: [np.zeros(len(ours)), np.zeros(len(theirs))]), defaultdict(lambda: [[], []])
    for side, samples in enumerate((ours, theirs)):
        for number, operations in enumerate(samples):
            counts["any"][side][number] = len(operations)
            for position, (name, *parameters) in enumerate(operations):
                counts[name][side][number] += 1
                for at, value in enumerate([position, *parameters]):
                    values[name, at][side].append(value)
    found = [
        name
        for name, (a, b) in counts.items()
        if abs(a.mean() - b.mean()) > 4 * math.sqrt(a.var() / len(a) + b.var() / len(b))
    ]
    for key, (a, b) in values.items():
        middle = np.median(a + b)  # the spread about it shows a range that is too wide on both sides
        if a and b and (are_apart(a, b) or are_apart(*(np.abs(np.subtract(each, middle)).round(4) for each in (a, b)))):
            found.append(key)
    return found


def are_apart(a, b):
    """Kolmogorov and Smirnov's test, which equal distributions fail about once in 20,000 times."""
    a, b = np.sort(a), np.sort(b)
    gap = np.abs(np.subtract(*(np.searchsorted(each, np.r_[a, b], "right") / len(each) for each in (a, b)))).max()
    return gap > 2.3 * math.sqrt(1 / len(a) + 1 / len(b))


def off_by_a_tenth(value, field):
    """The step, with that field a tenth smaller wherever it occurs. A range shrinks by a tenth of its width."""
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return tuple(off_by_a_tenth(each, field) for each in value)
    if not isinstance(value, Step):
        return value
    if hasattr(value, "_steps"):
        return off_by_a_tenth(value._step_for(PILLOW), field)
    changes = {each.name: off_by_a_tenth(getattr(value, each.name), field) for each in dataclasses.fields(value)}
    if field in changes:
        changes[field] = shrunk(changes[field], field)
    return dataclasses.replace(value, **changes)


def shrunk(value, field):
    if field == "shears":
        return tuple(shrunk(each, "") for each in value)
    if field == "weights":
        return (0.8 * value[0], *value[1:])  # its probability of about a half falls by a tenth
    if field in ("magnitudes", "max_shift"):
        return tuple(0.9 * each for each in value)
    if isinstance(value, tuple):
        return value[0], value[1] - (value[1] - value[0]) / 10
    return 0.9 * value


def timm_policy(make, name):
    return lambda: make(name, {"translate_const": 20, "img_mean": (1, 2, 3)})


def in_both(name, make, fields):
    return {f"{version} {name}": (lambda t=t: make(t), fields) for version, t in (("v1", v1), ("v2", v2))}


def three(t):
    return [t.RandomInvert(1), t.RandomEqualize(1), t.RandomHorizontalFlip(1)]


CASES = {
    **in_both("RandomResizedCrop", lambda t: t.RandomResizedCrop(8, (0.08, 0.6)), "scale ratio"),
    **in_both("RandomResizedCrop that often gives up", lambda t: t.RandomResizedCrop(8, (0.7, 1), (0.5, 1)), ""),
    **in_both("RandomCrop", lambda t: t.RandomCrop((40, 30)), ""),
    **in_both("flips", lambda t: t.Compose([t.RandomHorizontalFlip(0.7), t.RandomVerticalFlip()]), "probability"),
    **in_both("RandomRotation", lambda t: t.RandomRotation(30), "degrees"),
    **in_both("RandomAffine's angle", lambda t: t.RandomAffine((-10, 30)), "degrees"),
    **in_both("RandomAffine's shift", lambda t: t.RandomAffine(0, (0.3, 0.6)), "max_shift"),
    **in_both("RandomAffine's rest", lambda t: t.RandomAffine(0, None, (0.8, 1.1), (0, 20, -30, 5)), "scale shears"),
    **in_both("ColorJitter", lambda t: t.ColorJitter(0.4, (0.5, 2), 1.2, 0.1), "amount"),
    **in_both("RandomGrayscale", lambda t: t.RandomGrayscale(0.6), "probability"),
    **in_both("GaussianBlur", lambda t: t.GaussianBlur(5), "sigma"),
    **in_both(
        "adjustments",
        lambda t: t.Compose(
            [
                t.RandomSolarize(99, 0.6),
                t.RandomPosterize(3, 0.7),
                t.RandomAdjustSharpness(2, 0.8),
                t.RandomAutocontrast(0.6),
                t.RandomEqualize(0.7),
                t.RandomInvert(0.8),
            ]
        ),
        "probability",
    ),
    **in_both("RandomApply", lambda t: t.RandomApply(three(t), 0.7), ""),
    **in_both("RandomChoice", lambda t: t.RandomChoice(three(t), [6, 3, 1]), "weights"),
    **in_both("RandomOrder", lambda t: t.RandomOrder(three(t)), ""),
    **in_both("RandAugment", lambda t: t.RandAugment(), "magnitudes"),
    **in_both("TrivialAugmentWide", lambda t: t.TrivialAugmentWide(), "magnitudes"),
    **{
        key: case
        for policy in v1.AutoAugmentPolicy
        for key, case in in_both(policy.name, lambda t, p=policy: t.AutoAugment(p), "magnitudes probability").items()
    },
    "timm's crop": (
        lambda: timms.RandomResizedCropAndInterpolation(8, (0.08, 0.6), interpolation="random"),
        "scale ratio",
    ),
    "timm's resize": (lambda: timms.ResizeKeepRatio(400, 0, "random", 0.7, (0.5, 1), True, 0.7, (0.6, 1.5)), "scale"),
    "timm's stretch": (
        lambda: timms.ResizeKeepRatio(400, random_aspect_prob=0.9, random_aspect_range=(0.8, 1.2)),
        "aspect",
    ),
    "timm rand-m9-mstd0.5-inc1": (
        timm_policy(auto_augment.rand_augment_transform, "rand-m9-mstd0.5-inc1"),
        "level probability",
    ),
    "timm rand-m7-mstd101-n3": (timm_policy(auto_augment.rand_augment_transform, "rand-m7-mstd101-n3"), "probability"),
    "timm rand with weights": (
        timm_policy(auto_augment.rand_augment_transform, "rand-m5-t3aw-p0.8"),
        "level probability",
    ),
    **{
        f"timm {name}": (timm_policy(auto_augment.auto_augment_transform, name), "probability")
        for name in ("v0", "originalr", "3a")
    },
    "timm's spread of levels": (lambda: auto_augment.AugmentOp("Brightness", 1, 5, {"magnitude_std": 1}), "deviation"),
}


@pytest.mark.parametrize("name", CASES)
def test_parameters_are_drawn_as_the_original_draws_them(name, seed):
    make, fields = CASES[name]
    seed(0)
    transform = make()
    assert loaders.compile(transform).native
    step, theirs = readers.read(transform), draws_of_original(transform)
    assert any(theirs)
    assert differences(draws_of(step), theirs) == []
    for field in fields.split():
        assert differences(draws_of(off_by_a_tenth(step, field)), theirs), f"a wrong {field} went unnoticed"


def erased(transform, count):
    """What each result shows of its erasing: how much, where, and with which values."""
    found = []
    for _ in range(count):
        values = np.asarray(transform(IMAGE))
        rows, columns = np.nonzero(values[0] != values[0].flat[np.argmax(np.abs(values[0] - 90 / 255) < 1e-6)])
        if len(rows):
            height, width, first = np.ptp(rows) + 1, np.ptp(columns) + 1, values[:, rows[0], columns[0]]
            spread = values[:, rows, columns].std(1).mean()
            parameters = len(rows), height / width, rows.min(), columns.min(), *first, first[0] * first[1], spread
        found.append([("erase", *np.round(parameters, 4))] if len(rows) else [])
    return found


ERASINGS = {
    "v1": lambda p, area, ratio: v1.RandomErasing(p, (0.02, area), (0.5, ratio), value="random"),
    "v2": lambda p, area, ratio: v2.RandomErasing(p, (0.02, area), (0.5, ratio), value=(1, 2, 3)),
    "timm": lambda p, area, ratio: RandomErasing(p, 0.02, area, 0.5, ratio, mode="pixel", device="cpu"),
    "timm's several": lambda p, area, ratio: RandomErasing(p, 0.02, area, 0.5, ratio, "rand", 1, 3, device="cpu"),
}


@pytest.mark.parametrize("name", ERASINGS)
def test_erasing_has_the_originals_rectangles_and_values(name, seed):
    def pipeline(*settings):
        return v1.Compose([v1.ToTensor(), ERASINGS[name](*settings)])

    seed(0)
    theirs = erased(pipeline(0.8, 0.3, 1), THEIRS)
    assert loaders.compile(pipeline(0.8, 0.3, 1)).native
    assert differences(erased(loaders.compile(pipeline(0.8, 0.3, 1)), THEIRS), theirs) == []
    for wrong in [(0.72, 0.3, 1), (0.8, 0.27, 1), (0.8, 0.3, 0.9)][: 2 if "several" in name else 3]:
        assert differences(erased(loaders.compile(pipeline(*wrong)), THEIRS), theirs), wrong


def test_erasing_noise_is_standard_normal_and_uncorrelated():
    fast = loaders.compile(
        v1.Compose([v1.Resize((600, 600)), v1.ToTensor(), v1.RandomErasing(1, (0.9, 0.9), (1, 1), "random")])
    )
    torch.manual_seed(0)
    first, second = (fast(IMAGE)[:, 50:550, 50:550].numpy() for _ in range(2))
    assert not are_apart(first.ravel(), np.random.default_rng(0).standard_normal(first.size))
    assert abs(first.std() - 1) < 0.005 and 4 < np.abs(first).max() < 6
    for axis, shift in [(0, 1), (1, 1), (2, 1), (2, 128), (2, 256)]:
        assert abs(np.mean(first * np.roll(first, shift, axis))) < 0.005
    assert abs(np.mean(first * second)) < 0.005
