import math
import random
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from loaders.pipeline import pipeline


@pytest.fixture(scope="session")
def every_draw():
    """Within `with every_draw(u)`, each uniform draw of torchvision, timm and ours is `u`, so all choose alike."""

    @contextmanager
    def every_draw(u):
        u = float(np.float32(u))

        def randint(*bounds, size=None, **_):
            *bounds, size = bounds if size is None else (*bounds, size)
            low, high = bounds if len(bounds) == 2 else (0, *bounds)
            is_sign = high == 2 and len(bounds) == 1 and size == (1,)  # v1's RandAugment takes 1 for negative
            return torch.full(size, int(u < 0.5) if is_sign else low + int(u * (high - low)))

        def permutation(count):
            left = list(range(count))
            return [left.pop(int(u * len(left))) for _ in range(count)]

        def normal(mean, deviation):
            return mean + deviation * math.sqrt(2) * torch.tensor(2 * u - 1, dtype=torch.float64).erfinv().item()

        def uniform(tensor, low, high):
            return torch.tensor([float(low) + (float(high) - float(low)) * u], dtype=torch.float64)

        patches = {
            "torch.rand": lambda size: torch.full((size,) if isinstance(size, int) else size, u),
            "torch.randint": randint,
            "torch.randperm": lambda count: torch.tensor(permutation(count)),
            "torch.Tensor.uniform_": uniform,
            "random.random": lambda: u,
            "random.uniform": lambda low, high: low + (high - low) * u,
            "random.randint": lambda low, high: low + int(u * (high - low + 1)),
            "random.choice": lambda choices: choices[int(u * len(choices))],
            "random.gauss": normal,
            "numpy.random.choice": lambda choices, count, **_: [choices[int(u * len(choices))]] * count,
            "timm.data.auto_augment._randomly_negate": lambda value: -value if u < 0.5 else value,
        }
        with ExitStack() as stack:
            for name, replacement in patches.items():
                stack.enter_context(mock.patch(name, replacement))
            stack.enter_context(mock.patch.object(pipeline, "Random", lambda _: SimpleNamespace(random=lambda: u)))
            yield

    return every_draw


@pytest.fixture(scope="session")
def distance():
    """The mean difference in levels of 255. `unit` is what one level is in a float tensor."""

    def distance(found, expected, unit=1 / 255):
        assert type(found) is type(expected)
        if isinstance(expected, Image.Image):
            assert (found.mode, found.size) == (expected.mode, expected.size)
            return np.abs(np.asarray(found, int) - np.asarray(expected, int)).mean()
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        return (found.double() - expected.double()).abs().mean().item() / (unit if found.is_floating_point() else 1)

    return distance


@pytest.fixture
def seed():
    def seed(number):
        random.seed(number)
        np.random.seed(number)
        torch.manual_seed(number)

    return seed


@pytest.fixture(scope="session")
def real_photos(samples):
    return sorted((samples / "imagenet").rglob("*.JPEG"))
