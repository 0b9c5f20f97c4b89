"""A compiled transform by itself: what it takes, and when it runs the user's own code."""

import copy
import pickle
from unittest import mock

import numpy as np
import pytest
import timm.data
import torch
from PIL import Image, ImageOps
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import loaders
from loaders import native, seeds

FIXED = v1.Compose([v1.Resize(20), v1.CenterCrop(16), v1.ToTensor()])
RANDOM = v2.Compose([v2.RandomResizedCrop(16), v2.ColorJitter(0.5), v2.ToImage()])


@pytest.fixture
def photo(paint, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    paint(60, 40).save(tmp_path / "photo.jpg", exif=exif)
    return tmp_path / "photo.jpg"


def reference(transform, path):
    return transform(Image.open(path).convert("RGB"))


def test_a_path_bytes_and_an_image_give_the_same_and_none_is_turned(photo, assert_same):
    fast = loaders.compile(FIXED)
    for given in (photo, str(photo), photo.read_bytes(), bytearray(photo.read_bytes()), Image.open(photo)):
        assert_same(fast(given), reference(FIXED, photo))


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize(
    ("mode", "suffix", "options"),
    [
        ("L", "jpg", {}),
        ("CMYK", "jpg", {}),
        ("RGB", "jpg", {"progressive": True}),
        ("RGBA", "png", {}),
        ("P", "gif", {}),
    ],
)
def test_any_file_gives_what_pillow_converts_it_to(paint, tmp_path, assert_same, mode, suffix, options):
    image = paint(40, 30).convert(mode)
    if mode == "RGBA":
        image.putalpha(9)
    image.save(path := tmp_path / f"picture.{suffix}", **options)
    assert_same(loaders.compile(FIXED)(path), reference(FIXED, path))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("mode", ["L", "P", "I;16", "I", "F", "RGBA", "LA", "1", "CMYK"])
@pytest.mark.parametrize("library", [v1, v2], ids=["v1", "v2"])
def test_an_image_of_another_mode_gives_what_the_original_gives(paint, mode, library):
    image = paint(30, 40)
    deep = Image.fromarray(np.asarray(image)[..., 0] * np.uint16(200))
    image = image.quantize(5) if mode == "P" else (deep if mode[0] in "IF" else image).convert(mode)
    nearest = library.Resize(20, library.InterpolationMode.NEAREST)
    transform = library.Compose([nearest, library.RandomHorizontalFlip(1), library.PILToTensor()])
    torch.testing.assert_close(loaders.compile(transform)(image), transform(image), rtol=0, atol=0)


def test_a_grey_second_image_gives_what_the_original_gives(paint):
    transform = v2.Compose([v2.Resize(12), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    pair = paint(30, 40), paint(30, 40, 1).convert("L")
    torch.testing.assert_close(loaders.compile(transform)(*pair), transform(*pair), rtol=0, atol=0)


def test_exif_turns_the_image_and_its_mask_and_survives_pickling(photo, assert_same):
    upright = ImageOps.exif_transpose(Image.open(photo))
    fast = pickle.loads(pickle.dumps(loaders.compile(FIXED, exif=True)))
    assert fast.fingerprint != loaders.compile(FIXED).fingerprint
    for given in (photo, photo.read_bytes(), Image.open(photo)):
        assert_same(fast(given), FIXED(upright))
    image, mask = loaders.compile(v2.ToImage(), exif=True)(photo, mask=photo)
    assert image.shape == (3, 60, 40) and np.array_equal(image, mask)


def test_bad_files_raise_as_pillow_does_and_are_named(photo, tmp_path):
    fast = loaders.compile(FIXED)
    (tmp_path / "cut.jpg").write_bytes(photo.read_bytes()[:-300])
    (tmp_path / "text.jpg").write_text("no picture")
    with pytest.raises(OSError, match=r"cut\.jpg: image file is truncated"):
        fast(tmp_path / "cut.jpg")
    with pytest.raises(Image.UnidentifiedImageError, match=r"text\.jpg"):
        fast(tmp_path / "text.jpg")
    with pytest.raises(FileNotFoundError, match=r"gone\.jpg"):
        fast(tmp_path / "gone.jpg")


@pytest.mark.parametrize("given", [None, "resize", [], [FIXED, 3], v1.ToTensor])
def test_what_is_no_transform_is_refused(given):
    with pytest.raises(TypeError, match="compile takes a transform"):
        loaders.compile(given)


def test_it_follows_torchs_seed_and_survives_pickling(photo):
    fast = loaders.compile(RANDOM)
    found = []
    for each in (fast, pickle.loads(pickle.dumps(fast)), copy.deepcopy(fast), loaders.compile(fast)):
        torch.manual_seed(3)
        found.append(torch.stack([each(photo), each(photo)]))
    assert all(torch.equal(found[0], other) for other in found)
    assert not torch.equal(*found[0])
    assert b"loaders.pipeline" not in pickle.dumps(fast)


def test_without_random_steps_it_leaves_torchs_generator_alone(photo):
    before = torch.get_rng_state()
    loaders.compile(v1.Compose([lambda image: image, FIXED]))(photo)
    assert torch.equal(before, torch.get_rng_state())


def test_views_differ_and_share_one_decode(photo):
    small = v1.Compose([v1.RandomResizedCrop(8), lambda image: image, v1.ToTensor()])
    fast = loaders.compile([RANDOM, RANDOM, small])
    fast(photo)
    with mock.patch.object(native, "kernel", wraps=native.kernel) as kernel:
        first, second, third = fast(photo)
    assert (first.shape, third.shape) == ((3, 16, 16), (3, 8, 8))
    assert not torch.equal(first, second)
    given_files = [call for call in kernel.run.call_args_list if isinstance(call.args[0][0][1], bytes)]
    assert len(given_files) + kernel.decode.call_count == 1


@pytest.mark.parametrize(
    "steps",
    [
        [v1.RandomResizedCrop(8), v1.ToTensor()],
        [v1.Resize(8), v1.ToTensor(), v1.Normalize([0.5], [0.5])],
        [v2.CenterCrop(8), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)],
    ],
)
def test_a_list_of_steps_that_lacks_its_compose_gives_a_warning(steps):
    with pytest.warns(UserWarning, match=f"makes {len(steps)} views.*put them in a Compose") as caught:
        loaders.compile(steps)
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("views", [[FIXED, RANDOM], [v1.Resize(8), v1.CenterCrop(8)], [FIXED, lambda image: image]])
def test_a_list_of_views_gives_no_warning(views, photo):
    assert len(loaders.compile(views)(photo)) == 2


class Brighter(v1.RandomInvert):
    def forward(self, image):
        return image.point(lambda level: level + 9)


def changed(transform, **attributes):
    vars(transform).update(attributes)
    return transform


def hooked(transform):
    transform.register_forward_hook(lambda _, __, image: ImageOps.flip(image))
    return transform


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda image: image.rotate(9), "<lambda>: it is your own code"),
        (ImageOps.exif_transpose, "exif_transpose: it is your own code"),
        (loaders.compile(v1.RandomInvert(1)), "CompiledTransform: it is compiled by itself"),
        (v1.Lambda(ImageOps.mirror), "Lambda: we have no native step for it"),
        (Brighter(), "Brighter: it is a subclass of RandomInvert"),
        (v1.Pad(-2), "Pad: we take 0 to"),
        (changed(v1.RandomInvert(1), forward=ImageOps.flip), "its forward has been replaced"),
        (changed(v1.RandomInvert(1), strength=2), "it has a setting that we lack, strength"),
        (hooked(v2.RandomInvert(1)), "it has a hook"),
        (v1.RandomApply([v1.RandomInvert(1), ImageOps.flip], 1), "flip: it is your own code"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_unknown_step_runs_in_its_place_and_is_explained(photo, assert_same, step, reason):
    transform = v1.Compose([v1.Resize(30), step, v1.RandomInvert(1), FIXED])
    fast = loaders.compile(transform)
    with mock.patch.object(v1.functional, "center_crop", side_effect=AssertionError("it should be native")):
        found = fast(photo)
    assert_same(found, reference(transform, photo))
    assert not fast.native and fast.fingerprint is None
    assert reason in fast.explain() and "native    Resize" in fast.explain()


def test_a_replaced_method_of_a_class_is_run(photo, monkeypatch, assert_same):
    monkeypatch.setattr(v1.RandomResizedCrop, "get_params", staticmethod(lambda *_: (1, 2, 20, 30)))
    transform = v1.RandomResizedCrop(12)
    assert_same(loaders.compile(transform)(photo), reference(transform, photo))


@pytest.mark.parametrize(
    "steps",
    [
        [v1.ToTensor(), v1.Resize(12), v1.Normalize([0.5], [0.5])],
        [v1.PILToTensor(), lambda pixels: pixels.flip(0), v2.RandomInvert(1), v2.ToDtype(torch.float16, scale=True)],
        [v2.ToImage(), lambda pixels: pixels[:1], v2.CenterCrop(9)],
        [v1.ToTensor(), v1.ConvertImageDtype(torch.float64)],
        [v1.ToTensor(), v1.Normalize(torch.rand(3, 40, 60), torch.ones(1))],
        [v1.Resize(20), np.array, v1.ToTensor()],
        [v1.FiveCrop(9), lambda crops: crops[1], v1.ToTensor()],
        [lambda image: image.convert("RGBA"), v1.Resize(9)],
        [v2.ToImage(), v2.Resize(12, antialias=False)],
    ],
    ids=lambda steps: " ".join(type(step).__name__ for step in steps),
)
def test_the_users_step_gets_the_type_that_it_expects(photo, assert_same, steps):
    transform = v1.Compose(steps)
    fast = loaders.compile(transform)
    assert not fast.native
    assert_same(fast(photo), reference(transform, photo))


def test_a_pipeline_that_cannot_work_fails_as_the_original_does(photo):
    with pytest.raises(TypeError, match="Tensor"):
        loaders.compile(v1.Normalize([0.5], [0.5]))(photo)
    with pytest.raises(ValueError, match="larger than input image"):
        loaders.compile(v1.RandomCrop(50))(photo)


def test_later_changes_do_not_count_and_the_users_own_objects_are_not_copied(photo):
    seen = []
    transform = v1.Compose([v1.Resize((9, 9)), mock.Mock(side_effect=lambda image: seen.append(image.size) or image)])
    fast = loaders.compile(transform)
    transform.transforms[0].size = (5, 5)
    fast(photo)
    assert seen == [(9, 9)] and transform.transforms[1].call_count == 1


def test_without_the_c_code_everything_runs_as_the_original(photo, monkeypatch):
    transform = timm.data.create_transform(16, is_training=True, auto_augment="rand-m9", re_prob=0.9)
    monkeypatch.setattr(native, "kernel", None)
    monkeypatch.setattr(native, "decodes_jpeg", False)
    fast = loaders.compile(transform)
    seeds.seed_globals(0)
    found = fast(photo)
    seeds.seed_globals(0)
    assert torch.equal(found, reference(transform, photo))
    assert not fast.native and "C code is missing" in fast.explain()


def test_the_fingerprint_follows_each_setting_and_nothing_else():
    def fingerprint(size=20, mode=2, p=0.5, mean=0.5, chance=0.5):
        sometimes = v1.RandomApply([v1.RandomInvert(p)], chance)
        return loaders.compile(
            v1.Compose([v1.Resize(size, mode), sometimes, v1.ToTensor(), v1.Normalize(mean, 1)])
        ).fingerprint

    changes = [{}, {"size": 21}, {"mode": 3}, {"p": 0.4}, {"mean": 0.51}, {"chance": 0.6}]
    assert len({fingerprint(**each) for each in changes * 2}) == len(changes)


def test_masks_are_checked_and_other_arguments_go_to_the_original(photo):
    fast = loaders.compile(v2.Compose([v2.RandomHorizontalFlip(1), lambda image, mask: (image, mask)]))
    mask = np.arange(2400).reshape(40, 60)
    assert np.array_equal(fast(photo, mask)[1], mask[:, ::-1])
    boxes = tv_tensors.BoundingBoxes([[0, 0, 10, 10]], format="XYXY", canvas_size=(40, 60))
    assert fast(photo, boxes)[1].tolist() == [[50, 0, 60, 10]]
    with pytest.raises(ValueError, match="The mask is 60 x 40, and its image 40 x 60"):
        fast(photo, mask.T)
    with pytest.raises(TypeError, match=r"takes no mask\. Use torchvision\.transforms\.v2"):
        loaders.compile(FIXED)(photo, mask)
    with pytest.raises(TypeError, match="Mask"):
        loaders.compile(v2.RandAugment())(photo, mask)


def test_a_second_picture_is_an_image_unless_it_is_passed_as_the_mask(paint):
    fast, image = loaders.compile(v2.RandomInvert(1)), paint(9, 9)
    assert np.array_equal(fast(image, mask=image)[1].permute(1, 2, 0), image)
    assert np.array_equal(fast(image, image)[1], ImageOps.invert(image))
    assert np.array_equal(fast(image, tv_tensors.Image(image))[1].permute(1, 2, 0), ImageOps.invert(image))


def test_a_step_that_works_in_place_reaches_no_other_view(paint, assert_same):
    def blacken(image):
        image.paste(0, (0, 0, *image.size))
        return image

    clean, black = loaders.compile([FIXED, v1.Compose([v1.RandomHorizontalFlip(0), blacken, FIXED])])(paint(30, 30))
    assert_same(clean, FIXED(paint(30, 30)))
    assert not black.any()


def test_explain_says_when_calls_with_boxes_ran_as_the_original(photo):
    fast = loaders.compile(v2.RandomHorizontalFlip(1))
    fast(photo), fast(photo, tv_tensors.BoundingBoxes([[0, 0, 9, 9]], format="XYXY", canvas_size=(40, 60)))
    assert fast.explain().startswith("In 1 of 2 calls, the whole transform ran as the original")
