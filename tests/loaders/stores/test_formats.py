"""The formats, written out without the code under test. If one of these fails, users' caches no longer hit."""

import hashlib
import json
import sqlite3
import struct
from contextlib import closing

import pytest
import torch
import xxhash

from loaders import FeatureCache, Preprocess

PICTURE = b"P6 2 1 255\n" + bytes([10, 20, 30, 40, 50, 60])
PLANES = bytes([10, 40, 20, 50, 30, 60])


@pytest.fixture
def picture(tmp_path):
    (tmp_path / "picture.ppm").write_bytes(PICTURE)
    return tmp_path / "picture.ppm"


@pytest.fixture
def stamp(picture):
    status = picture.stat()
    return xxhash.xxh3_128_digest(f"{status.st_ino} 17 {status.st_mtime_ns} {status.st_ctime_ns} {picture}".encode())


def rows(folder):
    with closing(sqlite3.connect(folder / "cache.db")) as database:
        found = database.execute("SELECT key, value FROM Cache WHERE raw = 1 AND mode = 1").fetchall()
    for key, value in found:
        assert value[:8] == xxhash.xxh3_64_digest(value[8:], xxhash.xxh3_64_intdigest(key))
    return {key: value[8:] for key, value in found}


def files(store):
    return sorted(path.relative_to(store).as_posix() for path in store.rglob("*") if path.is_file())


def test_the_feature_caches_layout(picture, stamp, store, over):
    loader = over([picture], preprocess=Preprocess((1, 2), dtype=torch.uint8))
    with FeatureCache(store, torch.nn.Flatten(2).eval(), version="a") as cache:
        list(cache.encode(loader))
    folder, md5 = store / "feature-cache", hashlib.md5(PICTURE, usedforsecurity=False).digest()
    assert files(folder) == ["digests/cache.db", "entries/cache.db", "format-3", "variants/cache.db"]
    assert rows(folder / "digests") == {stamp: md5}
    ((key, record),) = rows(folder / "variants").items()
    line, probe_features = record.split(b"\n", 1)
    variant, shape, dtype, _, noise = json.loads(line)
    assert (len(key), key[16:], shape, dtype, noise) == (20, bytes(4), [3, 1, 2], "uint8", 0)
    assert probe_features == b"uint8 3 2\n" + bytes([172, 10, 127, 140, 47, 170])
    assert rows(folder / "entries") == {
        b"e" + bytes.fromhex(variant) + md5: b"uint8 3 2\n" + PLANES,
        b"t" + bytes.fromhex(variant): b"Flatten, 1 x 2, cpu, version a",
    }


def test_the_pixel_stores_layout(picture, stamp, store, over):
    with over([picture], "pixel-cache", Preprocess((1, 2)), cache_dir=store) as loader:
        list(loader)
    folder, recipe = store / "pixel-cache", b"1 x 2, stretch, bilinear, exif=True, draft=False, turbo"
    fingerprint = xxhash.xxh3_128_digest(b"('" + recipe + b"',)")
    assert files(folder) == sorted([f"{fingerprint.hex()}.pixels", "format-2", "index/cache.db"])
    assert (folder / f"{fingerprint.hex()}.pixels").read_bytes() == PLANES
    place = struct.pack("<2Q5Ix", 0, xxhash.xxh3_64_intdigest(PLANES), 3, 1, 2, 1, 2)
    assert rows(folder / "index") == {
        b"c" + fingerprint + xxhash.xxh3_128_digest(PICTURE): place,
        b"s" + fingerprint + stamp: place,
        b"t" + fingerprint: recipe,
    }
