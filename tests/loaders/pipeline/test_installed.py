"""Where the installed libraries do something else than our C, they run themselves."""

import pytest
import torch
from PIL import Image, ImageEnhance
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

import loaders
from loaders.pipeline.readers import comparison, patches

RECIPE = v1.Compose([v1.RandomResizedCrop(12), v1.ColorJitter(0.5), v1.CenterCrop(9), v1.ToTensor()])


def batches(kind, photos, **options):
    torch.manual_seed(0)
    return torch.cat([images for images, _ in kind(ImageFolder(photos, RECIPE), 8, **options)])


def mirrored(function):
    return lambda *arguments, **options: function(*arguments, **options).transpose(Image.Transpose.FLIP_LEFT_RIGHT)


PATCHES = {
    "open": (Image, mirrored),
    "convert": (Image.Image, mirrored),
    "resize": (Image.Image, mirrored),
    "center_crop": (v1.functional, mirrored),
    "enhance": (ImageEnhance._Enhance, mirrored),
    "get_params": (v1.RandomResizedCrop, lambda _: staticmethod(lambda *_: (1, 2, 20, 30))),
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", PATCHES)
def test_a_users_patch_is_obeyed_and_explained(photos, monkeypatch, name, workers):
    before, (owner, replace) = batches(loaders.DataLoader, photos, num_workers=workers), PATCHES[name]
    monkeypatch.setattr(owner, name, replace(getattr(owner, name)))
    found = batches(loaders.DataLoader, photos, num_workers=workers)
    assert torch.equal(found, batches(torch.utils.data.DataLoader, photos, num_workers=workers))
    assert not torch.equal(found, before)
    assert f"{name}" in (text := loaders.DataLoader(ImageFolder(photos, RECIPE), 8).explain()) and "replaced" in text


@pytest.mark.skipif(not comparison.rounds_as_pillow(), reason="it counts the steps that are native")
@pytest.mark.parametrize("change", ["pixels", "draws"])
def test_a_release_that_works_otherwise_runs_itself_and_is_explained(photos, monkeypatch, change):
    """The changed function passes for the library's own, so only the comparison can find it."""
    resize = Image.Image.resize

    def other(image, size, *arguments, **options):
        if change == "draws":
            torch.rand(1)
        return resize(image, size, *arguments, **options).point(lambda level: level ^ (change == "pixels"))

    monkeypatch.setattr(Image.Image, "resize", other)
    monkeypatch.setattr(patches, "is_patch", lambda value: False)
    assert torch.equal(batches(loaders.DataLoader, photos), batches(torch.utils.data.DataLoader, photos))
    own = loaders.ImageDataset(photos, loaders.Preprocess(9))
    ours, torchs = (next(iter(kind(own, 8)))[0] for kind in (loaders.DataLoader, torch.utils.data.DataLoader))
    assert torch.equal(ours, torchs)
    text = loaders.compile(RECIPE).explain()
    assert "RandomResizedCrop: the installed library gives other pixels or draws" in text
    assert text.startswith("1 of 4 steps")


def test_a_pillow_that_rounds_otherwise_runs_every_step_itself(photos, monkeypatch):
    assert comparison.rounds_as_pillow() == (".post" not in Image.__version__)  # as Pillow-SIMD's version ends
    monkeypatch.setattr(comparison, "rounds_as_pillow", lambda: False)
    monkeypatch.setattr(patches.current(), "verdicts", {})
    assert not loaders.compile(v1.Grayscale()).native
    assert torch.equal(batches(loaders.DataLoader, photos), batches(torch.utils.data.DataLoader, photos))


@pytest.mark.skipif(not comparison.rounds_as_pillow(), reason="no step is native")
@pytest.mark.parametrize("name, is_native", [("smart_apply", True), ("cuda", True), ("_call_impl", False)])
def test_a_patch_of_every_module_counts_only_if_a_call_can_reach_it(monkeypatch, name, is_native):
    monkeypatch.setattr(torch.nn.Module, name, lambda *_: None, raising=False)
    assert loaders.compile(RECIPE).native == is_native
