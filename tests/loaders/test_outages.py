"""on_error="skip" passes over bad files and says so. It does not pass over storage that has failed."""

import errno
import os
import shutil
import warnings
from itertools import islice

import pytest
import torch
from torch.utils.data import Subset
from torchvision import datasets, transforms

from loaders import DetectionDataset, FeatureCache, ImageDataset

pytestmark = pytest.mark.filterwarnings("ignore:Skipped")


@pytest.fixture
def folder(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "photos")


@pytest.fixture
def failing(monkeypatch, python_reads):
    """Opening any path in this set gives EIO."""
    paths, real = set(), os.open

    def fail(path, *arguments, **options):
        if path in paths:
            raise OSError(errno.EIO, os.strerror(errno.EIO), path)
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, "open", fail)
    return paths


def linked(small, folder, count):
    for number in range(count):
        (folder / f"{number:03}.jpg").symlink_to(small.paths[0])
    return ImageDataset(folder, small.preprocess)


@pytest.mark.parametrize("mount_point", [False, True], ids=["gone", "left empty"])
def test_a_vanished_folder_raises_until_it_is_back(make, strategy, small, folder, mount_point):
    loader = make(strategy, ImageDataset(folder, small.preprocess), on_error="skip")
    assert len(list(loader)) == 6
    away = folder.rename(folder.with_name("away"))
    if mount_point:
        folder.mkdir()
    with pytest.raises(OSError, match=f"folder {folder} is gone or empty.*Check the disk"):
        list(loader)
    away.replace(folder)
    assert (len(list(loader)), loader.skipped) == (6, [])


@pytest.mark.parametrize("kind", ["subset", "image folder", "own", "detection", "features"])
def test_a_vanished_folder_raises_for_any_data_set(make, small, folder, tmp_path, kind):
    data = whole = ImageDataset(folder, small.preprocess)
    if kind == "subset":
        data = Subset(whole, [1, 20])
    elif kind == "image folder":
        data = datasets.ImageFolder(folder, transforms.ToTensor())
    elif kind == "own":
        data = torch.utils.data.StackDataset(whole)
    elif kind == "detection":
        (folder / "ant/00.txt").touch()
        data = DetectionDataset(folder, 32)
    loader = make("threads", data, on_error="skip")
    shutil.rmtree(folder)
    with FeatureCache(tmp_path / "cache", torch.nn.Flatten().eval()) as cache, pytest.raises(OSError) as caught:
        list(cache.encode(loader) if kind == "features" else loader)
    assert str(folder) in str(caught.value)


def test_one_vanished_class_is_skipped(make, small, folder):
    loader = make("threads", ImageDataset(folder, small.preprocess), on_error="skip")
    shutil.rmtree(folder / "ant")
    assert (sum(len(batch.paths) for batch in loader), len(loader.skipped)) == (14, 7)


def test_a_run_of_read_errors_raises_and_a_saved_state_tries_them_again(make, strategy, small, tmp_path, failing):
    data = linked(small, tmp_path, 60)
    failing.update(data.paths[8:])
    loader, seen = make(strategy, data, on_error="skip"), []
    with pytest.raises(OSError, match=r"32 files in a row cannot be read.*Input/output error"):
        for batch in loader:
            seen += batch.paths
    failing.clear()
    resumed = make("threads", data, on_error="skip")
    resumed.load_state_dict(loader.state_dict())
    assert seen + [path for batch in resumed for path in batch.paths] == data.paths


def test_a_short_epoch_of_only_read_errors_raises(make, small, failing):
    failing.update(small.paths)
    with pytest.raises(OSError, match=r"No file of this epoch can be read.*Input/output error"):
        list(make("threads", small, on_error="skip"))


def test_a_long_run_of_missing_files_raises(make, small):
    data = ImageDataset([small.paths[0], *(f"{small.paths[0]}.{number}" for number in range(300))], small.preprocess)
    with pytest.raises(OSError, match="256 files in a row cannot be read"):
        list(make("threads", data, on_error="skip"))


def test_scattered_read_errors_damaged_files_and_one_oversampled_file_are_no_outage(make, small, tmp_path, failing):
    data = linked(small, tmp_path, 400)
    failing.update(data.paths[:100:2])
    for path in data.paths[100:]:
        os.unlink(path)
        open(path, "w").close()
    assert len(list(make("threads", data, batch_size=1, on_error="skip"))) == 50
    assert len(list(make("threads", data, sampler=[0] * 300 + [1], on_error="skip"))) == 1


@pytest.mark.parametrize("exhausted", [True, False], ids=["to the end", "counted"])
def test_skips_get_one_warning_an_epoch_with_their_count(make, strategy, small, exhausted):
    data = ImageDataset(["a.jpg", *small.paths[:6], "b.jpg", "c.jpg", small.paths[6]], small.preprocess)
    loader = make(strategy, data, on_error="skip")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            list(islice(loader, None if exhausted else len(loader)))
        list(make(strategy, small, on_error="skip"))
    said = [str(each.message).partition(":")[0] for each in caught if each.category is UserWarning]
    assert said == [f"Skipped 3 bad files in epoch {epoch}, such as a.jpg" for epoch in range(2)]
