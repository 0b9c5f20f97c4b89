"""The one-word change: loaders.DataLoader against torch's, with the same arguments, in interleaved rounds."""

import random
import struct
import time
from pathlib import Path
from statistics import median

import pytest
import torch
from PIL import Image
from torch.utils.data import default_collate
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


def seed_worker(number):
    random.seed(torch.initial_seed())


def stack(samples):
    return torch.stack([image for image, _ in samples]), torch.tensor([label for _, label in samples])


def by_default(samples):
    return tuple(default_collate(samples))


# With each, the least ratio, and what is passed beside persistent workers.
CASES = {
    "known": (6, {}),
    "known, not persistent": (5, {"persistent_workers": False}),
    "no workers": (5, {"persistent_workers": False, "num_workers": 0}),
    "with a worker_init_fn and a collate_fn that stacks": (5, {"worker_init_fn": seed_worker, "collate_fn": stack}),
    "with a worker_init_fn and a collate_fn around default_collate": (
        5,
        {"worker_init_fn": seed_worker, "collate_fn": by_default},
    ),
    "prepared by Accelerate": (2.5, {}),
    "own": (5, {}),
}

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


def images_per_second(loader):
    start = time.perf_counter()
    assert sum(len(images) for images, _ in loader) == len(loader.dataset)
    return len(loader.dataset) / (time.perf_counter() - start)


def median_ratio(benchmark, names, both):
    order = random.Random(0)

    def one_round():
        speeds = {number: images_per_second(both[number]) for number in order.sample(range(2), 2)}
        return speeds[0], speeds[1]

    one_round()
    rounds = benchmark.pedantic(lambda: [one_round() for _ in range(ROUNDS)])
    ratios = [second / first for first, second in rounds]
    benchmark.extra_info.update(zip(names, map(median, zip(*rounds, strict=True)), strict=True))
    benchmark.extra_info["rounds"] = f"{min(ratios):.2f} to {max(ratios):.2f}"
    return median(ratios)


@pytest.mark.parametrize("case", CASES)
def test_drop_in(benchmark, target, photos, case):
    data = (Own if case == "own" else Listed)(Workload(tuple(photos)).epoch(IMAGES))
    least, options = CASES[case]
    options = {"shuffle": True, "num_workers": default_workers(), "persistent_workers": True, **options}
    both = [kind(data, 64, **options) for kind in (torch.utils.data.DataLoader, loaders.DataLoader)]
    if "Accelerate" in case:
        both = pytest.importorskip("accelerate").Accelerator(cpu=True).prepare(*both)
    target("over torch's DataLoader", median_ratio(benchmark, ("torch's img/s", "our img/s"), both), least=least)


@pytest.mark.parametrize("kind", ["photos", "camera"])
def test_turned_photos(benchmark, target, photos, samples, tmp_path, kind):
    """The same files, with another EXIF orientation."""
    paths, copies = (photos, 4) if kind == "photos" else (sorted((samples / "camera").glob("*.[jJ][pP][gG]")), 16)
    both = []
    for orientation in (1, 6):
        (exif := Image.Exif())[0x0112] = orientation
        segment = b"\xff\xe1" + struct.pack(">H", 2 + len(exif.tobytes())) + exif.tobytes()
        files = [tmp_path / f"{orientation}-{number}.jpg" for number in range(len(paths))]
        for path, file in zip(paths, files, strict=True):
            file.write_bytes(b"\xff\xd8" + segment + Path(path).read_bytes()[2:].replace(b"Exif\0\0", b"None\0\0"))
        data = loaders.ImageDataset(files * copies, transform=RECIPE)
        both.append(loaders.DataLoader(data, 16, num_workers=default_workers(), persistent_workers=True))
    target("over unturned ones", median_ratio(benchmark, ("unturned img/s", "turned img/s"), both), least=0.7)


@pytest.mark.filterwarnings("ignore:.*worker processes in total")
def test_cpu_time_of_the_training_process(benchmark, target, photos):
    data = Listed(Workload(tuple(photos)).epoch(48 * 256))
    loader = loaders.DataLoader(data, 256, shuffle=True, num_workers=16, persistent_workers=True)

    def microseconds():
        start = time.process_time()
        assert sum(len(images) for images, _ in loader) == len(data)
        return 1e6 * (time.process_time() - start) / len(data)

    benchmark.extra_info["in the first epoch, which starts the workers"] = microseconds()
    target("µs an image", median(benchmark.pedantic(lambda: [microseconds() for _ in range(3)])), most=8)
