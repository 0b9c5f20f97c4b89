"""tests/compatibility shows that an older release's indexes are used. These are the ones that must not be."""

import os
import shutil
from pathlib import Path

import pytest

from loaders import ImageDataset

from .server import point_clients_at, serving

RELEASE = Path(__file__).parents[2] / "compatibility/release-40d63e6"


@pytest.mark.parametrize("name", ["photos.tar.gz", "photos.parquet"])
def test_an_older_copy_with_a_zeroed_sector_is_not_taken_over(tmp_path, monkeypatch, name):
    bucket = shutil.copytree(RELEASE / "bucket", tmp_path / "bucket")
    os.utime(bucket / name, (1e9, 1e9))  # the stand-in's ETag is made from it
    monkeypatch.setenv("LOADERBENCH_CACHE", str(cache := shutil.copytree(RELEASE / "user-cache", tmp_path / "cache")))
    for path in cache.rglob("*.unpacked"):
        with open(path, "r+b") as file:
            os.pwrite(file.fileno(), bytes(512), 1024)
    with serving(bucket) as server:
        point_clients_at(server.url, monkeypatch)
        remote, local = ImageDataset(f"s3://good/{name}"), ImageDataset(bucket / name)
        assert [item.read() for item in remote._source] == [item.read() for item in local._source]
