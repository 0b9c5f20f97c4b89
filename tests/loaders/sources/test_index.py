import os

import pytest

from loaders import ImageDataset
from loaders.sources import archives, tar_file

from .containers import write_tar


@pytest.fixture
def scans(tmp_path, monkeypatch):
    """How many times any process has indexed a tar."""
    monkeypatch.setenv("LOADERBENCH_CACHE", str(tmp_path / "cache"))
    (log := tmp_path / "log").touch()

    def scan(*arguments):
        with open(log, "a") as file:
            file.write("x")
        return tar_file.scan(*arguments)

    monkeypatch.setitem(archives.SCANS, "tar", scan)
    return lambda: len(log.read_text())


def stored(tmp_path):
    return [path for path in (tmp_path / "cache").rglob("*") if path.is_file() and path.name != "lock"]


def test_an_index_is_used_again_until_its_container_changes(tmp_path, scans):
    path = write_tar(tmp_path / "a.tar", [("0.jpg", b""), ("0.cls", b"1")])
    assert [ImageDataset(path).labels.tolist() for _ in range(2)] == [[1], [1]]
    assert scans() == 1
    before = path.stat()
    write_tar(path, [("0.jpg", b""), ("0.cls", b"2")])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ImageDataset(path).labels.tolist() == [2]
    assert len(stored(tmp_path)) == 1


def test_a_damaged_index_or_copy_is_made_again(tmp_path, scans):
    path = write_tar(tmp_path / "a.tgz", [("0.jpg", b"12345")], "w:gz")
    ImageDataset(path)
    for file in stored(tmp_path):
        file.write_bytes(file.read_bytes()[:-1])
        assert ImageDataset(path)._source[0].read() == b"12345"
    assert scans() == 3


def test_ranks_that_start_together_index_each_shard_once(tmp_path, scans, fork):
    for number in range(3):
        write_tar(tmp_path / f"{number}.tar", [(f"{n}.jpg", b"") for n in range(200)])
    pipes = [fork(lambda pipe: pipe.recv() and pipe.send(len(ImageDataset(f"{tmp_path}/*.tar"))))[1] for _ in range(3)]
    for pipe in pipes:
        pipe.send("go")
    assert [pipe.poll(60) and pipe.recv() for pipe in pipes] == [600] * 3
    assert scans() == 3


def test_a_sample_takes_under_100_bytes(tmp_path, scans):
    given = [(f"n01440764_{n:05}.{ending}", b"1") for n in range(1000) for ending in ("jpg", "cls", "json")]
    ImageDataset(write_tar(tmp_path / "a.tar", given))
    assert sum(path.stat().st_size for path in stored(tmp_path)) < 100 * 1000


def test_a_cache_that_cannot_be_written_only_gives_a_warning(tmp_path, monkeypatch):
    path = write_tar(tmp_path / "a.tar", [("0.jpg", b"")])
    monkeypatch.setenv("LOADERBENCH_CACHE", str(path / "cache"))
    with pytest.warns(UserWarning, match="cannot be written to"):
        assert len(ImageDataset(path)) == 1
