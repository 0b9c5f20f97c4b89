"""The one-word change: loaders.DataLoader against torch's, with the same arguments, in interleaved rounds."""

import random
import time
from statistics import median

import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.datasets import DatasetFolder
from torchvision.datasets.folder import default_loader

import loaders
from bench.measure.workload import Workload
from loaders.cpus import default_workers

IMAGES = 960
ROUNDS = 7
RECIPE = transforms.Compose(
    [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


class Listed(DatasetFolder):
    """An ImageFolder over a list of paths."""

    def __init__(self, paths):
        self.samples, self.loader = [(path, 0) for path in paths], default_loader
        self.transform, self.target_transform = RECIPE, None


class Own(Listed):
    def __getitem__(self, index):
        return RECIPE(Image.open(self.samples[index][0]).convert("RGB")), 0


def images_per_second(loader):
    start = time.perf_counter()
    assert sum(len(images) for images, _ in loader) == IMAGES
    return IMAGES / (time.perf_counter() - start)


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("case", "least"), [("known", 4), ("known, not persistent", 4), ("prepared by Accelerate", 2.5), ("own", 0.97)]
)
def test_drop_in(benchmark, target, photos, case, least):
    data = (Own if case == "own" else Listed)(Workload(tuple(photos)).epoch(IMAGES))
    options = {"shuffle": True, "num_workers": default_workers(), "persistent_workers": "not" not in case}
    both = [kind(data, 64, **options) for kind in (torch.utils.data.DataLoader, loaders.DataLoader)]
    if "Accelerate" in case:
        both = pytest.importorskip("accelerate").Accelerator(cpu=True).prepare(*both)
    order = random.Random(0)

    def one_round():
        speeds = {number: images_per_second(both[number]) for number in order.sample(range(2), 2)}
        return speeds[0], speeds[1]

    one_round()
    rounds = benchmark.pedantic(lambda: [one_round() for _ in range(ROUNDS)])
    ratios = [ours / theirs for theirs, ours in rounds]
    benchmark.extra_info["torch's img/s"], benchmark.extra_info["our img/s"] = map(median, zip(*rounds, strict=True))
    benchmark.extra_info["rounds"] = f"{min(ratios):.2f} to {max(ratios):.2f}"
    target("over torch's DataLoader", median(ratios), least=least)
