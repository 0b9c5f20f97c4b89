"""From the same seed, our steps give the original's pixels, bit for bit."""

import io

import numpy as np
import pytest
import timm.data
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from timm.data import auto_augment
from timm.data import transforms as timms
from timm.data.random_erasing import RandomErasing
from torchvision import models, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

import loaders
from bench import recipes

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")

NEAREST, EXACT, BILINEAR, BICUBIC = map(InterpolationMode, ("nearest", "nearest-exact", "bilinear", "bicubic"))
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
KINDS = ["v1", "v2", "v2 on tensors"]

sides = st.integers(1, 70)
sizes = st.tuples(sides, sides)
seeds = st.integers(0, 2**32)
fills = st.one_of(st.integers(0, 255), st.tuples(*[st.integers(0, 255)] * 3))
modes = st.sampled_from(["constant", "edge", "reflect", "symmetric"])
paddings = st.one_of(st.integers(0, 9), *(st.tuples(*[st.integers(0, 9)] * count) for count in (1, 2, 4)))
centres = st.none() | st.tuples(st.integers(0, 40), st.integers(0, 40)).map(list)


def resizings(kind):
    return st.sampled_from([NEAREST, EXACT, BILINEAR, BICUBIC] if kind == "v2 on tensors" else list(InterpolationMode))


def warpings(kind):
    return st.sampled_from([NEAREST, BILINEAR] + [BICUBIC] * (kind != "v2 on tensors"))


STEPS = {
    "Resize": lambda kind: (
        st.fixed_dictionaries({"size": sides | sizes, "interpolation": resizings(kind)})
        | st.fixed_dictionaries({"size": st.integers(8, 30), "max_size": st.integers(31, 60)})
    ),
    "RandomResizedCrop": lambda kind: st.fixed_dictionaries(
        {"size": sizes, "interpolation": resizings(kind)},
        optional={"scale": st.just((0.7, 1)), "ratio": st.just((0.4, 0.6))},
    ),
    "CenterCrop": lambda kind: st.fixed_dictionaries({"size": sizes}),
    "RandomCrop": lambda kind: st.one_of(
        st.fixed_dictionaries({"size": sizes, "pad_if_needed": st.booleans()}, optional={"padding": paddings, **more})
        for more in ({"fill": fills}, {"padding_mode": modes})
    ),
    "Pad": lambda kind: (
        st.fixed_dictionaries({"padding": paddings, "fill": fills})
        | st.fixed_dictionaries({"padding": paddings, "padding_mode": modes})
    ),
    "RandomHorizontalFlip": lambda kind: st.just({}),
    "RandomVerticalFlip": lambda kind: st.just({}),
    "RandomRotation": lambda kind: st.fixed_dictionaries(
        {
            "degrees": st.sampled_from([20, 180, (90, 90), (180, 180), (-90, -90), (0, 0)]),
            "interpolation": warpings(kind),
            "expand": st.booleans() if kind != "v2 on tensors" else st.just(False),
            "center": centres,
            "fill": fills | st.none(),
        }
    ),
    "RandomAffine": lambda kind: st.fixed_dictionaries(
        {"degrees": st.sampled_from([0, 40]), "interpolation": warpings(kind), "center": centres, "fill": fills},
        optional={
            "translate": st.just((0.2, 0.4)),
            "scale": st.just((0.4, 2.5)),
            "shear": st.sampled_from([20, (-5, 30, -25, 10)]),
        },
    ),
    "Grayscale": lambda kind: st.fixed_dictionaries({"num_output_channels": st.sampled_from([1, 3])}),
    "RandomGrayscale": lambda kind: st.just({"p": 0.8}),
    "GaussianBlur": lambda kind: st.fixed_dictionaries(
        {"kernel_size": st.sampled_from([1, 3, 23, (3, 9)]), "sigma": st.sampled_from([(0.1, 2), 1.5, (3, 9)])}
    ),
    "RandomSolarize": lambda kind: st.fixed_dictionaries({"threshold": st.floats(0, 255), "p": st.just(1)}),
    "RandomPosterize": lambda kind: st.fixed_dictionaries({"bits": st.integers(1, 8), "p": st.just(1)}),
    "RandomAdjustSharpness": lambda kind: st.fixed_dictionaries({"sharpness_factor": st.floats(0, 4), "p": st.just(1)}),
    **{f"Random{name}": lambda kind: st.just({"p": 1}) for name in ("Invert", "Equalize", "Autocontrast")},
    "ColorJitter": lambda kind: st.sampled_from(
        [
            {"brightness": 0.9},
            {"contrast": 0.9},
            {"saturation": (0, 3)},
            {"hue": 0.5},
            {},
            {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1},
        ]
    ),
    **{
        name: lambda kind: st.fixed_dictionaries(
            {"interpolation": warpings(kind), "fill": st.none() | st.just([9, 99, 199])}
        )
        for name in ("RandAugment", "TrivialAugmentWide", "AutoAugment")
    },
}


def build(kind, name, *arguments, **options):
    step = getattr(v1 if kind == "v1" else v2, name)(*arguments, **options)
    return v2.Compose([v2.ToImage(), step]) if kind == "v2 on tensors" else step


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", STEPS)
@given(data=st.data(), size=sizes, seed=seeds)
def test_each_step_matches_at_any_size_and_with_any_options(compare, paint, kind, name, data, size, seed):
    compare(build(kind, name, **data.draw(STEPS[name](kind))), paint(*size), seed, seed + 1)


ON_PHOTOS = [
    ("Resize", 256, BICUBIC),
    ("RandomResizedCrop", 224),
    ("RandomRotation", 30, BILINEAR),
    ("RandomAffine", 30, (0.1, 0.1), (0.8, 1.2), 10),
    *(("ColorJitter", *[0] * at, 0.4) for at in range(4)),
    ("GaussianBlur", 23),
    ("Grayscale", 3),
    ("RandomAdjustSharpness", 1.9, 1),
    ("RandomEqualize", 1),
    ("RandomAutocontrast", 1),
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("step", ON_PHOTOS, ids=str)
def test_each_step_matches_on_real_photos(compare, real_photos, kind, step):
    for number, path in enumerate(real_photos[::60]):
        compare(build(kind, *step), path, number)


@pytest.mark.parametrize("kind", ["v1", "v2 on tensors"])
@pytest.mark.parametrize("spacing", [5, pytest.param(1, marks=pytest.mark.slow)])
def test_hue_matches_on_all_colours(compare, kind, spacing):
    levels = np.arange(0, 256, spacing, dtype=np.uint8)
    cube = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(4 * len(levels), -1, 3)
    compare(build(kind, "ColorJitter", hue=0.5), Image.fromarray(cube), 0, 1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("interpolation", [NEAREST, BILINEAR])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RandAugment", {"num_ops": 3, "magnitude": 20, "fill": [9, 99, 199]}),
        ("TrivialAugmentWide", {"fill": 77}),
        *(("AutoAugment", {"policy": policy}) for policy in v1.AutoAugmentPolicy),
    ],
)
def test_every_operation_of_torchvisions_policies_matches(compare, paint, kind, interpolation, name, options):
    compare(build(kind, name, interpolation=interpolation, **options), paint(36, 30), *range(100))


@pytest.mark.parametrize("name", sorted(auto_augment.NAME_TO_OP))
@pytest.mark.parametrize(("level", "deviation"), [(0, 0), (3, 0.5), (14, float("inf"))])
def test_every_operation_of_timms_policies_matches(compare, paint, name, level, deviation):
    hparams = {"translate_const": 13, "img_mean": (124, 116, 104), "magnitude_max": 20, "magnitude_std": deviation}
    compare(auto_augment.AugmentOp(name, 0.8, level, hparams), paint(37, 30), *range(8))


@given(size=sizes, target=sizes, seed=seeds, longest=st.sampled_from([0, 0.5, 1]), mode=modes)
def test_timms_crops_match(compare, paint, size, target, seed, longest, mode):
    compare(timms.CenterCropOrPad(target, fill=[1, 2, 3], padding_mode=mode), paint(*size), seed)
    compare(timms.RandomCropOrPad(target, padding_mode=mode), paint(*size), seed)
    compare(timms.RandomResizedCropAndInterpolation(target, interpolation="random"), paint(*size), seed)
    compare(timms.TrimBorder(3), paint(size[0] + 6, size[1] + 6), seed)
    options = {"random_scale_prob": 0.7, "random_aspect_prob": 0.7, "random_scale_area": True}
    compare(timms.ResizeKeepRatio(target, longest, "random", **options), paint(*size), seed)


def floats(library, dtype=torch.float32):
    return [library.PILToTensor(), library.ConvertImageDtype(dtype), library.Normalize(MEAN, STD)]


def simclr(library, *first):
    jitter = library.RandomApply([library.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8)
    blur = library.RandomApply([library.GaussianBlur(23)], 0.6)
    crop = [library.RandomResizedCrop(224), library.RandomHorizontalFlip()]
    last = [jitter, library.RandomGrayscale(0.2), blur, library.RandomSolarize(128, 0.4)]
    return library.Compose([*first, *crop, *last, *floats(library)])


def timm_training(policy, **options):
    return timm.data.create_transform(224, is_training=True, auto_augment=policy, re_prob=0.5, **options)


CHAINS = {
    **{name: getattr(recipes, name) for name in recipes.PRESETS},
    "timm with weights": lambda: timm_training("rand-m7-mstd101-n3-t3aw", re_mode="rand", re_count=3),
    "timm rand": lambda: timm_training("rand-m9-mstd0.5-inc1-p1", interpolation="bicubic"),
    "timm auto": lambda: timm_training("original-mstd0.5", interpolation="random"),
    "timm 3a": lambda: timm_training("3a", color_jitter=(0.3, 0.3, 0.3, 0.1)),
    "timm border": lambda: timm.data.create_transform((200, 160), crop_mode="border", crop_pct=0.9),
    "timm validation": lambda: timm.data.create_transform(224, interpolation="bicubic", crop_pct=0.9),
    "ResNet's weights": models.ResNet50_Weights.IMAGENET1K_V2.transforms,
    "v1 SimCLR": lambda: simclr(v1),
    "v2 SimCLR": lambda: simclr(v2),
    "v2 SimCLR on tensors": lambda: simclr(v2, v2.ToImage()),
    **{
        f"{library.__name__} {policy}": lambda library=library, policy=policy: library.Compose(
            [
                library.RandomResizedCrop(176),
                library.RandomHorizontalFlip(),
                getattr(library, policy)(interpolation=BILINEAR),
                *floats(library),
                library.RandomErasing(0.5),
            ]
        )
        for library in (v1, v2)
        for policy in ("TrivialAugmentWide", "RandAugment", "AutoAugment")
    },
    "two resizes": lambda: v1.Compose(
        [v1.RandomVerticalFlip(), v1.Resize(300), v1.RandomInvert(), v1.RandomResizedCrop(99), v1.ToTensor()]
    ),
}


@pytest.mark.parametrize("name", CHAINS)
def test_whole_chains_match_on_real_photos(compare, real_photos, name):
    transform = CHAINS[name]()
    for number, path in enumerate(real_photos[::16]):
        compare(transform, path, number)


@settings(max_examples=150)
@given(size=sizes, seed=seeds, orientation=st.integers(1, 8), data=st.data())
def test_turns_crops_flips_and_resizes_may_come_in_any_order(
    each_instruction_set, assert_same, paint, size, seed, orientation, data
):
    """These are the steps that go into the decoder together."""
    steps = st.one_of(
        st.sampled_from([v1.RandomHorizontalFlip(1), v1.RandomVerticalFlip(1)]),
        sizes.map(lambda size: v1.RandomCrop(size, pad_if_needed=True)),
        st.builds(v1.Resize, sizes, resizings("v1")),
    )
    (exif := Image.Exif())[0x0112] = orientation
    paint(*size).save(jpeg := io.BytesIO(), "JPEG", exif=exif)
    transform = v1.Compose(data.draw(st.lists(steps, max_size=5)))
    fast = loaders.compile(transform, exif=True)
    assert fast.native
    torch.manual_seed(seed)
    expected = transform(ImageOps.exif_transpose(Image.open(jpeg)).convert("RGB"))
    for _ in each_instruction_set:
        torch.manual_seed(seed)
        assert_same(fast(jpeg.getvalue()), expected)


@st.composite
def random_recipes(draw, kind):
    library = v1 if kind == "v1" else v2
    steps = st.sampled_from([name for name in STEPS if name != "Grayscale"]).flatmap(
        lambda name: STEPS[name](kind).map(lambda options: getattr(library, name)(**options))
    )
    some = st.lists(steps, min_size=1, max_size=3)
    groups = st.one_of(
        st.builds(library.RandomApply, some, st.floats(0, 1)),
        some.map(library.RandomOrder),
        some.map(library.RandomChoice),
        some.map(lambda held: library.RandomChoice(held, list(range(1, len(held) + 1)))),
    )
    to_floats = v2.ToDtype(torch.float32, scale=True) if kind == "v2 on tensors" else library.ToTensor()
    erasing = library.RandomErasing(0.7, value=draw(st.sampled_from([0, "random", (0.1, 0.2, 0.3)])))
    last = draw(st.permutations([library.Normalize(MEAN, STD), erasing]))
    first = [v2.ToImage()] * (kind == "v2 on tensors")
    return library.Compose([*first, *draw(st.lists(steps | groups, max_size=4)), to_floats, *last])


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=60)
@given(size=st.tuples(*[st.integers(12, 90)] * 2), seed=seeds, data=st.data())
def test_random_recipes_match_on_each_instruction_set(each_instruction_set, compare, paint, kind, size, seed, data):
    paint(*size).save(jpeg := io.BytesIO(), "JPEG")
    transform = data.draw(random_recipes(kind))
    for _ in each_instruction_set:
        compare(transform, jpeg.getvalue(), seed)


CONVERSIONS = {
    "v1": lambda: [v1.ToTensor(), v1.Normalize(MEAN, STD, inplace=True)],
    "one mean": lambda: [v1.ToTensor(), v1.Normalize([0.5], [0.5])],
    "grey": lambda: [v1.Grayscale(), v1.RandomEqualize(1), v1.ToTensor(), v1.Normalize([0.1], [0.3])],
    "grey and back": lambda: [v2.Grayscale(), v2.ToImage(), v2.RGB()],
    "unscaled": lambda: [v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([100] * 3, [50] * 3)],
    "half": lambda: floats(v2, torch.float16),
    "bfloat16": lambda: floats(v1, torch.bfloat16),
    "pure": lambda: [v2.ToImage(), v2.ToDtype({tv_tensors.Image: torch.float32}, scale=True), v2.ToPureTensor()],
    "and back": lambda: [v1.ToTensor(), v1.ToPILImage(), v1.RandomInvert(1)],
    "moved afterwards": lambda: [v1.ToTensor(), v1.RandomHorizontalFlip(1), v1.RandomCrop(20), v1.CenterCrop(30)],
    "erased first": lambda: [v1.ToTensor(), v1.RandomErasing(1, value=(0.1, 0.2, 0.9)), v1.Normalize(MEAN, STD)],
    "erased in bytes": lambda: [v2.ToImage(), v2.RandomErasing(1, value=200), v2.RandomInvert(1)],
    "erased twice": lambda: [v1.ToTensor(), RandomErasing(1, min_count=2, device="cpu"), v1.RandomErasing(1, value=3)],
    "timm's bytes": lambda: [timms.MaybePILToTensor(), timms.MaybeToTensor()],
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_conversions_give_the_originals_type_and_values(compare, paint, name):
    compare(v1.Compose(CONVERSIONS[name]()), paint(50, 40), 0, 1)


GEOMETRY = [
    v2.RandomResizedCrop(30),
    v2.Resize(25, EXACT),
    v2.RandomHorizontalFlip(1),
    v2.RandomCrop(60, 3, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 9}),
    v2.CenterCrop((70, 21)),
    v2.Pad(4, padding_mode="reflect"),
    v2.RandomRotation(50, BILINEAR, fill={tv_tensors.Mask: 255, "others": 0}),
    v2.RandomAffine(20, (0.2, 0.2), (0.8, 1.2), 10),
]


@pytest.mark.parametrize("first", [v2.Identity(), v2.ToImage()], ids=str)
@pytest.mark.parametrize("step", GEOMETRY, ids=lambda step: type(step).__name__)
def test_a_mask_gets_its_images_geometry_and_keeps_its_indices(compare, assert_same, paint, tmp_path, first, step):
    image = paint(56, 44)
    mask = Image.fromarray(np.asarray(image)[..., 0] // 32)
    mask.putpalette(list(range(255, 231, -1)))
    mask.save(tmp_path / "mask.png")
    dtypes = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}
    last = [v2.ColorJitter(0.5), v2.ToImage(), v2.ToDtype(dtypes, scale=True), v2.Normalize(MEAN, STD)]
    transform = v2.Compose([first, step, *last])
    compare(transform, image, 0, 1, mask=[tv_tensors.Mask(mask)])
    torch.manual_seed(0)
    found = loaders.compile(transform)(image, tmp_path / "mask.png")
    torch.manual_seed(0)
    assert_same(found, transform(image, tv_tensors.Mask(mask)))
