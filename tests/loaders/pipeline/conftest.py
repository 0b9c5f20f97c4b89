import io

import numpy as np
import pytest
import torch
from PIL import Image

import loaders
from loaders import seeds

from ..native.conftest import each_instruction_set  # noqa: F401


@pytest.fixture(scope="session")
def assert_same():
    def assert_same(found, expected):
        assert type(found) is type(expected)
        if isinstance(expected, list | tuple):
            for pair in zip(found, expected, strict=True):
                assert_same(*pair)
        elif isinstance(expected, Image.Image):
            assert found.mode == expected.mode
            np.testing.assert_array_equal(found, expected, strict=True)
        elif not isinstance(expected, Exception):
            torch.testing.assert_close(*(each.as_subclass(torch.Tensor) for each in (found, expected)), rtol=0, atol=0)
            if expected.ndim == 3 and min(expected.shape) > 1:  # noise and sums go by the order in memory
                assert (found.stride(0) < found.stride(2)) == (0 < expected.stride(0) < expected.stride(2))

    return assert_same


@pytest.fixture(scope="session")
def compare(assert_same):
    """From each seed, the compiled transform gives the original's result, and leaves the generators as that does."""

    def outcome(transform, seed, *inputs):
        seeds.seed_globals(seeds.nth_seed(1, seed + 1, "test"))
        try:
            return transform(*inputs), seeds.global_states()
        except (ValueError, RuntimeError, IndexError) as error:
            return error, None

    def compare(transform, image, *tried, mask=()):
        fast = loaders.compile(transform)
        assert fast.native, fast.explain()
        opened = (
            image
            if isinstance(image, Image.Image)
            else Image.open(io.BytesIO(image) if isinstance(image, bytes) else image).convert("RGB")
        )
        original = (lambda image: [each(image) for each in transform]) if isinstance(transform, list) else transform
        for seed in tried:
            (found, ours), (expected, theirs) = (
                outcome(fast, seed, image, *mask),
                outcome(original, seed, opened, *mask),
            )
            assert_same(found, expected)
            assert ours == theirs

    return compare


@pytest.fixture(scope="session")
def real_photos(samples):
    return sorted((samples / "imagenet").rglob("*.JPEG"))
