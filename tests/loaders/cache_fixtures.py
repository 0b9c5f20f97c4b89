import os
import shutil
import sqlite3

import numpy as np
import pytest
import torch
from PIL import Image

import loaders


class Model(torch.nn.Module):
    """Its operations are exact whatever the batch, so features can be compared for equality."""

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor([1.0, 2.0, 4.0]))
        self.register_buffer("offset", torch.zeros(1), persistent=False)
        self.last = torch.nn.Identity()
        self.pooled = True
        self.batches = []

    def forward(self, images):
        self.batches.append(len(images))
        tokens = self.last(images.flatten(2).transpose(1, 2) * self.gain.to(images.dtype)).add(self.offset[0])
        return tokens[:, ::9].flatten(1) if self.pooled else tokens


@pytest.fixture
def new_model():
    return lambda: Model().eval()


@pytest.fixture
def model(new_model):
    return new_model()


@pytest.fixture(scope="session")
def draw():
    """Save seeded noise as a BMP, so that every picture has the same size in bytes."""

    def draw(path, seed):
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (10, 12, 3), np.uint8)).save(path)

    return draw


@pytest.fixture(scope="session")
def overwrite(draw):
    """Put another picture in a file, and keep its inode, size and mtime."""

    def overwrite(path, seed=1000):
        before = os.stat(path)
        draw(path, seed)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        after = os.stat(path)
        assert (after.st_ino, after.st_size, after.st_mtime_ns) == (before.st_ino, before.st_size, before.st_mtime_ns)

    return overwrite


@pytest.fixture(scope="session")
def originals(tmp_path_factory, draw):
    """24 pictures in two classes. They are shared, so don't change them."""
    root = tmp_path_factory.mktemp("originals")
    for number in range(24):
        (root / "ab"[number // 12]).mkdir(exist_ok=True)
        draw(root / "ab"[number // 12] / f"{number:02}.bmp", number)
    return root


@pytest.fixture
def images(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "images")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def over():
    """A loader over a folder, at 8 x 8 unless told otherwise."""

    def over(source, name="threads", preprocess=None, augment=None, **options):
        dataset = loaders.ImageDataset(source, preprocess or loaders.Preprocess(8), augment=augment)
        return loaders.create(name, dataset, **{"batch_size": 4, "num_workers": 0, "seed": 0, **options})

    return over


@pytest.fixture(scope="session")
def joined():
    return lambda batches: torch.cat([batch[0] for batch in batches])


@pytest.fixture
def reads(monkeypatch, python_reads):
    """The paths that loaders have read in this process."""
    from loaders.sources import local

    paths, read = [], local.read
    monkeypatch.setattr(local, "read", lambda path: paths.append(path) or read(path))
    return paths


@pytest.fixture
def without_writing(monkeypatch):
    """Gives `work(directory)`, during which SQLite can read the cache but create or change no file in it.

    Permissions do not stop root, so connections are made to fail as they do on a read-only disk.
    """
    connect = sqlite3.connect

    def read_only(database, *arguments, **options):
        if "immutable=1" not in str(database):
            raise sqlite3.OperationalError("unable to open database file")
        return connect(database, *arguments, **options)

    def run(directory, work):
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", read_only)
            return work(directory)

    return run
