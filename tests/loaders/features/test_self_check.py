"""Whatever has changed in a model, no stale feature is served. Rounding and noise are no change."""

import os
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torchvision.transforms import functional

import loaders
from loaders import FeatureCache, Preprocess
from loaders.features import comparison

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


class Adapted(nn.Module):
    """Its switches are where no fingerprint looks."""

    def __init__(self):
        super().__init__()
        self._use_adapter, self._bright_scale, self._noise = False, 1.0, 0.0
        self.opts = SimpleNamespace(scale=1.0)
        self._calls = []

    def forward(self, images):
        self._calls.append(len(images))
        features = images.flatten(1)[:, :32] * self.opts.scale * float(os.environ.get("TEST_GAIN", "1"))
        features = features + 0.01 * self._use_adapter + self._noise * torch.randn_like(features)
        return torch.where(images.mean((1, 2, 3))[:, None] > 5, features * self._bright_scale, features)


CHANGES = {
    "private": lambda model, patch: setattr(model, "_use_adapter", True),
    "within an object": lambda model, patch: setattr(model.opts, "scale", 1.001),
    "environment": lambda model, patch: patch.setenv("TEST_GAIN", "2"),
}


@pytest.fixture
def adapted():
    return Adapted().eval()


@pytest.fixture
def hits(originals, store, over, joined):
    """Of one pass through a new FeatureCache, which must give the model's own output."""

    def hits(model, source=originals, tolerance=0.0, **options):
        with FeatureCache(store, model, version=1) as cache:
            features = joined(cache.encode(over(source, **options)))
        expected = model(joined(over(source, **options)))
        torch.testing.assert_close(features, expected, rtol=0, atol=tolerance)
        return cache.hits

    return hits


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("batch_size", [1, 8])
def test_a_change_that_no_fingerprint_sees_gives_no_hit(hits, adapted, monkeypatch, change, batch_size):
    assert hits(adapted, batch_size=batch_size) == 0
    CHANGES[change](adapted, monkeypatch)
    assert [hits(adapted, batch_size=batch_size) for _ in range(2)] == [0, 24]


@pytest.mark.parametrize("change", CHANGES)
def test_an_open_cache_notices_too(originals, store, over, joined, adapted, monkeypatch, change):
    loader, cache = over(originals), FeatureCache(store, adapted)
    list(cache.encode(loader))
    CHANGES[change](adapted, monkeypatch)
    assert torch.equal(joined(cache.encode(loader)), adapted(joined(loader))) and cache.hits == 0


def test_each_setting_keeps_its_entries_even_if_they_were_filled_in_turns(hits, adapted, originals):
    found = []
    for adapter, source in [
        (False, originals / "a"),
        (True, originals / "b"),
        *[(False, originals), (True, originals)] * 2,
    ]:
        adapted._use_adapter = adapter
        found.append(hits(adapted, source))
    assert found == [0, 0, 12, 12, 24, 24]


def test_a_change_that_only_real_images_show_is_noticed(hits, adapted):
    bright = Preprocess(8, mean=-5)
    assert hits(adapted, preprocess=bright) == 0
    for scale in (2.0, 1.0):
        adapted._bright_scale = scale
        assert [hits(adapted, preprocess=bright) for _ in range(2)] == [0, 24]


def test_the_weights_behind_a_function_are_followed(hits):
    layers = SimpleNamespace(first=nn.PReLU())

    def encode(images):
        return layers.first(-images).flatten(1).detach()

    hits(encode)
    layers.first.weight.data += 1
    assert [hits(encode), hits(encode)] == [0, 24]


def test_a_value_that_the_users_transform_reads_is_followed(originals, store, joined, adapted):
    settings = SimpleNamespace(gain=1)
    data = loaders.ImageDataset(originals, transform=lambda image: functional.to_tensor(image) * settings.gain)
    loader, cache = (
        loaders.create("threads", data, batch_size=4, num_workers=0),
        FeatureCache(store, adapted, version=1),
    )
    for settings.gain in (1, 2):
        assert torch.equal(joined(cache.encode(loader)), adapted(joined(loader)))


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_change_during_a_pass_is_an_error_and_leaves_nothing_wrong(originals, store, over, hits, adapted, is_warm):
    if is_warm:
        hits(adapted)
    with FeatureCache(store, adapted, version=1) as cache, pytest.raises(ValueError, match="changed during encode"):
        for _ in cache.encode(over(originals)):
            adapted._use_adapter = True
    hits(adapted)
    adapted._use_adapter = False
    hits(adapted)


def test_entries_from_after_a_change_outside_the_model_are_not_kept(originals, store, over, hits, adapted, monkeypatch):
    with FeatureCache(store, adapted, version=1) as cache, pytest.raises(ValueError, match="changed during encode"):
        for _ in cache.encode(over(originals)):
            monkeypatch.setenv("TEST_GAIN", "2")
    monkeypatch.delenv("TEST_GAIN")
    hits(adapted)


def test_they_are_not_kept_if_the_pass_is_left_early_either(originals, store, over, hits, adapted, monkeypatch):
    with FeatureCache(store, adapted, version=1) as cache:
        for step, _ in enumerate(cache.encode(over(originals, batch_size=2))):
            monkeypatch.setenv("TEST_GAIN", "2")
            if step == 1:
                break
    monkeypatch.delenv("TEST_GAIN")
    assert hits(adapted) == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_rounding_of_another_batch_size_is_no_change(hits, dtype):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.GELU(), nn.Flatten(), nn.Linear(1152, 64)).to(dtype).eval()
    options = {"preprocess": Preprocess(8, dtype=dtype), "tolerance": 1e-5 if dtype == torch.float32 else 0.02}
    assert [hits(model.requires_grad_(False), batch_size=size, **options) for size in (24, 1, 3, 8)] == [0, 24, 24, 24]


def test_a_model_that_is_not_deterministic_hits_until_it_really_changes(hits, adapted):
    adapted._noise = 0.01
    assert [hits(adapted, tolerance=0.1) for _ in range(12)] == [0] + [24] * 11
    adapted.opts.scale = 1.5
    assert hits(adapted, tolerance=0.1) == 0
    adapted.opts.scale, adapted._noise = 1.0, 0.0
    assert hits(adapted) == 0


@pytest.mark.parametrize("batch_size", [2, 8])
@pytest.mark.parametrize("dropped", [0.1, 0.3])
def test_dropout_does_not_hide_a_change(hits, dropped, batch_size):
    torch.manual_seed(0)
    layers = SimpleNamespace(last=nn.Linear(192, 512).requires_grad_(False))

    def encode(images):
        return nn.functional.dropout(layers.last(images.flatten(1)), dropped)

    assert [hits(encode, tolerance=9, batch_size=batch_size) for _ in range(3)] == [0, 24, 24]
    layers.last.reset_parameters()
    assert hits(encode, tolerance=9, batch_size=batch_size) == 0


NOISES = {
    "of one number": lambda features: features[:, :1] + 0.01 * torch.randn(len(features), 1),
    "mostly for the batch": lambda features: features * (1 + 0.05 * torch.randn(())) + torch.randn_like(features) / 500,
}


@pytest.mark.parametrize("noise", NOISES)
def test_noise_that_a_few_runs_understate_is_no_change(tmp_path, originals, over, noise):
    loader = over(originals, batch_size=8)
    for seed in range(20):
        torch.manual_seed(seed)
        with FeatureCache(tmp_path / str(seed), lambda images: NOISES[noise](images.flatten(1)), version=1) as cache:
            for _ in range(2):
                list(cache.encode(loader))
        assert cache.hits == 24


def test_a_model_that_refuses_the_made_up_image_is_still_checked(hits, adapted):
    def encode(images):
        if images.min() < 5:
            raise ValueError("no face")
        return adapted(images)

    bright = Preprocess(8, mean=-5)
    assert [hits(encode, preprocess=bright) for _ in range(2)] == [0, 24]
    adapted._use_adapter = True
    assert hits(encode, preprocess=bright) == 0


@pytest.mark.parametrize("batch_size", [8, 32])
def test_a_thousand_images_cost_at_most_one_more_batch_in_a_pass(tmp_path, draw, store, over, adapted, batch_size):
    (folder := tmp_path / "many").mkdir()
    for number in range(1000):
        draw(folder / f"{number}.bmp", number)
    loader, extra = over(folder, batch_size=batch_size, shuffle=True), []
    for misses in (1000, 0, 0):
        adapted._calls.clear()
        with FeatureCache(store, adapted) as cache:
            list(cache.encode(loader))
        assert cache.misses == misses
        extra.append(sum(adapted._calls) - misses)
    assert 0 < min(extra) <= max(extra) <= batch_size and len(adapted._calls) == 1


def test_the_check_leaves_the_global_generators_alone(originals, store, over, adapted):
    loader, cache = over(originals), FeatureCache(store, adapted)
    list(cache.encode(loader))
    before = torch.get_rng_state()
    list(cache.encode(loader))
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("is_same", [True, False])
def test_saved_rows_are_told_from_others_under_dropout(is_same):
    """This comparison is all that `extract` has."""
    torch.manual_seed(0)
    images, run = torch.randn(4, 512), lambda images: nn.functional.dropout(images, 0.2)
    saved = list(run(images if is_same else images.flip(1)))
    assert comparison.are_same(saved, run(images), images, run, comparison.FLOAT32_ROUNDING, 8, lambda: None) == is_same
