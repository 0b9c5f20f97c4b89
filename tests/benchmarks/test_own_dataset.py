"""A user's own Dataset with torchvision's transforms, where only the scheduling is ours, against DataLoader."""

import time
from statistics import median

import pytest
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

import loaders
from bench.measure.workload import Workload
from loaders.cpus import default_workers

IMAGES = 512
ROUNDS = 9
STEPS = {
    "resize": [transforms.Resize((256, 256))],
    "crop": [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()],
    "jitter": [transforms.RandomResizedCrop(224), transforms.ColorJitter(0.4, 0.4, 0.4)],
}


class Photos(Dataset):
    def __init__(self, paths, steps):
        self.paths = paths
        self.transform = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB")), 0


def seconds(loader):
    start = time.perf_counter()
    assert sum(len(images) for images, _ in loader) == IMAGES
    return time.perf_counter() - start


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("steps", STEPS)
def test_own_dataset(benchmark, photos, steps):
    data = Photos(Workload(tuple(photos)).epoch(IMAGES), STEPS[steps])
    usual = DataLoader(data, 16, num_workers=default_workers(), persistent_workers=True)
    ours = {name: loaders.create(name, data, batch_size=16) for name in ("pipeline", "threads")}

    def one_round():
        theirs = seconds(usual)
        return {name: theirs / seconds(loader) for name, loader in ours.items()}

    one_round()
    rounds = benchmark.pedantic(lambda: [one_round() for _ in range(ROUNDS)])
    for name, loader in ours.items():
        benchmark.extra_info[f"{name} over DataLoader"] = median(each[name] for each in rounds)
        loader.close()
