"""Albumentations and Hugging Face's image processors give what they give without us."""

import io
import os
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import loaders
from loaders.intercept import Interception, Tally, first_call, why_not

from .test_programs import described, files, outcome  # noqa: F401

pytestmark = [pytest.mark.skipif(bool(why_not()), reason=why_not()), pytest.mark.integration]


@pytest.fixture(scope="module")
def albumentations():
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks PyPI for its newest release
    return pytest.importorskip("albumentations")


@pytest.fixture(autouse=True)
def no_verdicts():
    first_call.verdicts.clear()


def compare(call):
    """Twice, since a first call gives the library's own result."""
    expected = described(outcome(call))
    for _ in range(2):
        is_same = described(Interception().run(tally := Tally(), outcome, call)) == expected
        assert is_same
    return tally


def steps_of(library):
    return [
        library.RandomResizedCrop((90, 110)),
        library.Transpose(),
        library.HorizontalFlip(),
        library.VerticalFlip(),
        library.RandomRotate90(),
        library.Affine(rotate=(-30, 30)),
        library.RandomCrop(66, 66),
        library.HueSaturationValue(),
        library.RandomBrightnessContrast(),
        library.RandomGamma(p=1),
        library.ChannelShuffle(),
        library.ToGray(),
        library.CoarseDropout(),
        library.Normalize(),
        library.Normalize(0.5, 0.25),
        library.Normalize((0, 0.1, 7), (1, 2, 3), 1.0),
        library.Normalize(normalization="image"),
    ]


@settings(max_examples=200)
@given(chosen=st.lists(st.integers(0, 16), max_size=5), seed=st.integers(0, 99), flags=st.sampled_from([1, 1, 1, 0]))
def test_any_compose_gives_its_own_images_masks_boxes_and_keypoints(albumentations, files, chosen, seed, flags):  # noqa: F811
    import cv2
    from albumentations.pytorch import ToTensorV2

    def call():
        image = cv2.imdecode(np.frombuffer(files["jpeg"], np.uint8), flags)
        steps = [steps_of(albumentations)[at] for at in chosen] + [ToTensorV2()] * (seed % 2)
        kinds = albumentations.BboxParams("pascal_voc"), albumentations.KeypointParams("xy")
        targets = {"mask": image // 64, "bboxes": [(5, 9, 60, 50, 1)], "keypoints": [(30, 40)]}
        return albumentations.Compose(steps, *kinds, seed=seed)(image=image, **targets)

    assert not any(each.reason == first_call.DIFFERS for each in compare(call).fallbacks)


def test_our_c_runs_albumentations_normalize(albumentations, paint):
    recipe, image = albumentations.Compose([albumentations.Normalize()]), np.asarray(paint(90, 70))
    assert compare(lambda: recipe(image=image)).other_calls == 1


def test_a_release_that_gives_other_values_is_left_alone(albumentations, paint, monkeypatch):
    import albucore.functions

    theirs, image = albucore.functions.normalize_lut, np.asarray(paint(90, 70))
    monkeypatch.setattr(albucore.functions, "normalize_lut", lambda *given: theirs(*given)[::-1].copy())
    tally = compare(lambda: albumentations.Normalize()(image=image))
    assert [each.reason for each in tally.fallbacks] == [first_call.DIFFERS]


def test_compile_keeps_a_compose_as_it_was(albumentations, files, tmp_path):  # noqa: F811
    def recipe():
        boxes = albumentations.BboxParams("pascal_voc")
        return albumentations.Compose([albumentations.RandomCrop(40, 40), albumentations.Normalize()], boxes, seed=3)

    image = np.array(Image.open(io.BytesIO(files["jpeg"])))
    targets = {"mask": image[..., 0], "bboxes": [(5, 9, 60, 50, 1)]}
    expected = described(recipe()(image=image, **targets))
    compiled = loaders.compile(recipe())
    assert loaders.compile(compiled) is compiled and len(compiled) == len(compiled.transforms) == 2
    assert described(pickle.loads(pickle.dumps(compiled))(image=image, **targets)) == described(
        pickle.loads(pickle.dumps(recipe()))(image=image, **targets)
    )
    assert described(compiled(image=image, **targets)) == expected
    assert described(loaders.compile(recipe())(image=files["jpeg"], **targets)) == expected
    assert not compiled.native and "Albumentations runs" in compiled.explain()
    with pytest.raises(KeyError, match="named arguments"):
        compiled(image)


def test_a_compiled_compose_takes_its_seed_from_an_outer_one(albumentations, paint):
    def crop(wrap):
        inner = wrap(albumentations.Compose([albumentations.RandomCrop(9, 9)]))
        return described(albumentations.Compose([inner], seed=1)(image=np.asarray(paint(90, 70))))

    assert crop(loaders.compile) == crop(lambda each: each)


def test_a_list_of_composes_gives_views_and_options_that_cannot_apply_are_refused(albumentations, files):  # noqa: F811
    views = [albumentations.Compose([albumentations.Resize(side, side)]) for side in (8, 9)]
    assert [each.shape for each in loaders.compile(views)(files["jpeg"])] == [(8, 8, 3), (9, 9, 3)]
    with pytest.raises(ValueError, match="draft= cannot apply"):
        loaders.compile(views[0], draft=True)


@pytest.mark.parametrize("make", [loaders.DataLoader, lambda *given: loaders.create("threads", given[0], batch_size=4)])
def test_an_image_dataset_takes_a_compiled_compose(albumentations, photos, make):
    recipe = albumentations.Compose([albumentations.Resize(20, 30)])
    loader = make(data := loaders.ImageDataset(photos, transform=loaders.compile(recipe)), 4)
    images = next(iter(loader))[0]
    assert make is not loaders.DataLoader or "100% of 4 images" in loader.explain(), loader.explain()
    expected = recipe(image=np.asarray(loaders.ImageDataset(data.paths[:1])[0][0]))["image"]
    assert torch.equal(images[0], torch.from_numpy(expected))


SQUARE = {"height": 96, "width": 96}
PROCESSORS = {
    "CLIP": {"size": {"shortest_edge": 96}, "crop_size": SQUARE},
    "Siglip": {"size": SQUARE},
    "ViT": {"size": SQUARE},
    "Bit": {"size": {"shortest_edge": 110}, "crop_size": SQUARE},  # DINOv2's
    "Detr": {"size": {"shortest_edge": 96, "longest_edge": 160}},
}


@pytest.fixture(
    scope="module", params=[(name, ending) for name in PROCESSORS for ending in ("", "Pil", "Fast")], ids=str
)
def processor(request):
    """Releases differ in which ending means Pillow, and which torchvision."""
    library, (name, ending) = pytest.importorskip("transformers"), request.param
    if f"{name}ImageProcessor{ending}" not in dir(library):
        pytest.skip("this release has no such class")
    return getattr(library, f"{name}ImageProcessor{ending}")(**PROCESSORS[name])


CHANGES = [
    {},
    {"do_resize": False},
    {"do_rescale": False},
    {"do_normalize": False},
    {"do_convert_rgb": False},
    {"image_mean": 0.3, "image_std": 0.7},
    {"image_mean": [0.1, 0.2], "image_std": [0, 1, 2]},
    {"rescale_factor": 1 / 127.5},
    {"resample": 2},
    {"input_data_format": "channels_last"},
]


@settings(max_examples=40)
@given(data=st.data(), change=st.sampled_from(CHANGES), kind=st.sampled_from(["pt", "pt", "np", None]))
def test_a_processor_gives_its_own_values_and_errors(processor, files, data, change, kind):  # noqa: F811
    names = data.draw(st.lists(st.sampled_from(["jpeg", "turned"] * 9 + list(files)), min_size=1, max_size=2))
    given_as = data.draw(st.sampled_from([lambda image: image, lambda image: image, np.array]))

    def call():
        images = [given_as(Image.open(io.BytesIO(files[name]))) for name in names]
        return processor(images, return_tensors=kind, **change)

    first_call.verdicts.clear()
    compare(call)


def test_our_c_makes_a_processors_floats(processor, files):  # noqa: F811
    tally = compare(lambda: processor(Image.open(io.BytesIO(files["jpeg"])), return_tensors="pt"))
    assert tally.other_calls and not tally.fallbacks and all(first_call.verdicts.values())
