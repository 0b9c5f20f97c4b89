import os
import signal
import tarfile
import threading
import tracemalloc
from itertools import count
from operator import attrgetter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from loaders import ImageDataset, sources
from loaders.sources import archives, blobs, tar_file

from .containers import write_arrow, write_tar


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
    monkeypatch.setenv("LOADERBENCH_CACHE", str(write_tar(tmp_path / "a.tar", [("0.jpg", b"1")]) / "cache"))
    write_tar(tmp_path / "a.tgz", [("0.jpg", b"1")], "w:gz")
    with pytest.warns(UserWarning, match="cannot be written to"):
        assert [ImageDataset(tmp_path / name)._source[0].read() for name in ("a.tar", "a.tgz")] == [b"1"] * 2


def tar_with_links(path, links):
    with tarfile.open(path, "w") as archive:
        archive.addfile(tarfile.TarInfo("x/a.jpg"))
        for name, target in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return path


@pytest.mark.parametrize("name", ["x/b.jpg", "x/a.cls", "dogs", "more.tar"])
def test_a_broken_link_that_may_lose_images_or_labels_is_always_an_error(tmp_path, name):
    path = tar_with_links(tmp_path / "a.tar", [(name, "/elsewhere")])
    for _ in range(2):
        with pytest.raises(ValueError, match=f"to no file in it, such as {name}. Make the tar with -h"):
            ImageDataset(path)


def test_links_may_lead_to_links_and_those_that_lose_nothing_are_passed_over(tmp_path):
    links = [("x/c.jpg", "b.jpg"), ("x/b.jpg", "a.jpg"), ("LICENSE", "/a"), ("notes.md", "/a"), (".venv/python", "/a")]
    assert len(ImageDataset(tar_with_links(tmp_path / "a.tar", links))) == 3


def write_table(path, images, **options):
    table = pa.table({"image": images})
    if path.suffix == ".parquet":
        pq.write_table(table, path, **options)
    else:
        with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, max_chunksize=max(5, len(table) // 4))
    return path


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
@pytest.mark.parametrize("moment", ["columns.choose", "parquet_file._images"])
@pytest.mark.parametrize("left", [b"", b"\xff" * 4_000_000], ids=["truncated", "overwritten"])
def test_a_table_that_changes_while_it_is_indexed_is_an_os_error(tmp_path, monkeypatch, fork, name, moment, left):
    path = write_table(tmp_path / name, [os.urandom(100_000) for _ in range(40)], compression=None)
    step = attrgetter(moment)(sources)

    def change_and_go_on(*arguments):
        path.write_bytes(left)
        return step(*arguments)

    def index(pipe):
        with pytest.raises(OSError) as raised:
            ImageDataset(path)
        pipe.send(str(raised.value))

    monkeypatch.setattr(f"loaders.sources.{moment}", change_and_go_on)
    assert f"{name} has changed" in fork(index)[1].recv()


EMPTY_ROWS = {
    "null": lambda count: pa.nulls(count, pa.binary()),
    "null paths": lambda count: pa.nulls(count, pa.string()),
    "empty": lambda count: pa.repeat(b"", count),
    "repeated": lambda count: pa.DictionaryArray.from_arrays(np.zeros(count, "i1"), [os.urandom(100_000)]),
}


@pytest.mark.parametrize(
    ("name", "rows", "options"),
    [
        *(("a.parquet", rows, {}) for rows in ("null", "empty", "repeated")),
        *(("a.arrow", rows, {"compression": "zstd"}) for rows in ("null", "empty", "repeated")),
        pytest.param("a.parquet", "null paths", {}, marks=pytest.mark.slow),
        pytest.param("a.parquet", "empty", {"use_dictionary": False}, marks=pytest.mark.slow),
        pytest.param("a.arrow", "repeated", {}, marks=pytest.mark.slow),
    ],
)
def test_millions_of_rows_without_images_are_refused_before_most_are_read(tmp_path, monkeypatch, name, rows, options):
    images, read = sources.parquet_file._images, count()

    def counted(*arguments):
        for image in images(*arguments):
            assert next(read) < 200_000
            yield image

    monkeypatch.setattr(sources.parquet_file, "_images", counted)
    with pytest.raises(ValueError, match=f"{name} has 2,000,000 rows, whose images are nearly all null, empty or rep"):
        ImageDataset(write_table(tmp_path / name, EMPTY_ROWS[rows](2_000_000), **options))


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_many_rows_may_share_images(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sources.parquet_file, "MANY_ROWS", 1000, raising=False)
    images = [b"%d" % (row // 200) for row in range(4000)]
    assert [item.read() for item in ImageDataset(write_table(tmp_path / name, images))._source] == images


def test_the_labels_of_an_arrow_file_do_not_keep_its_images_in_memory(tmp_path):
    write_arrow(path := tmp_path / "a.arrow", pa.table({"image": [bytes(100_000)] * 200, "label": range(200)}))
    ImageDataset(write_table(tmp_path / "b.arrow", [b"1"]))  # so that imports are not counted
    tracemalloc.start()
    assert ImageDataset(path).labels.tolist() == [*range(200)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4


INTERRUPTED = """
import os, pathlib, signal, sys, threading
from loaders import ImageDataset
from loaders.sources import index

add, first = index.Unpacked.add, threading.Lock()

def add_for_ever(self, data):
    add(self, data)
    if first.acquire(blocking=False):
        assert any(pathlib.Path(os.environ["LOADERBENCH_CACHE"]).rglob("*.draft"))
        os.kill(os.getpid(), signal.SIGINT)
        threading.Event().wait()  # as for a server that has gone silent
    while True:
        add(self, b"")

index.Unpacked.add = add_for_ever
signal.signal(signal.SIGINT, signal.default_int_handler)
ImageDataset(sys.argv[1])
"""


@pytest.mark.slow
@pytest.mark.parametrize(("place", "ending"), [("{root}", "tgz"), ("{root}", "parquet"), ("{url}/whole", "tgz")])
def test_ctrl_c_ends_indexing_and_leaves_no_draft(tmp_path, scans, server, python, place, ending):
    (folder := server.root / tmp_path.name).mkdir()
    for number in range(12):
        write_tar(folder / f"{number}.tgz", [("0.jpg", b"1")], "w:gz")
        write_table(folder / f"{number}.parquet", [bytes(1000)], write_statistics=False)  # which hold it plain
    place = place.format(root=server.root, url=server.url)
    ended = python(INTERRUPTED, f"{place}/{folder.name}/{{0..11}}.{ending}")
    assert (ended.returncode, ended.stderr.split()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")
    assert stored(tmp_path) == []


@pytest.mark.parametrize("name", ["a.tar", "a.parquet", "a.arrow"])
def test_ctrl_c_stops_the_threads_of_a_process_that_goes_on(tmp_path, scans, monkeypatch, fork, name):
    images = [os.urandom(20_000) for _ in range(50)]
    path = tmp_path / name
    if name == "a.tar":
        write_tar(path, [(f"{n}.jpg", data) for n, data in enumerate(images)])
    else:
        write_table(path, images)
    go_on, opened = threading.Event(), blobs.LocalBlob.open

    def interrupt_and_open(blob):
        os.kill(os.getpid(), signal.SIGINT)
        go_on.wait(30)
        return opened(blob)

    def index(pipe):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            ImageDataset(path)
        go_on.set()
        for thread in threading.enumerate()[1:]:
            thread.join(0 if thread.name.startswith("Thread") else 30)  # tqdm has one that stays
        pipe.send(stored(tmp_path))

    monkeypatch.setattr(blobs.LocalBlob, "open", interrupt_and_open)
    assert fork(index)[1].recv() == []
