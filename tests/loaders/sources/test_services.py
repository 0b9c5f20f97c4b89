"""What S3, the Hub and other stores do that a plain file server does not."""

import glob
import gzip
import multiprocessing
import pickle
import sqlite3
import sys
import time
from contextlib import closing

import fsspec
import pytest
import torch

from loaders import BadImageError, ImageDataset
from loaders.errors import OutageError
from loaders.sources import cache_cleanup, index, link_cache, locations
from loaders.sources.remote import s3 as buckets
from loaders.sources.remote import transport
from loaders.stores.downloads import DownloadCache

from .containers import hub_table, write_parquet, write_tar
from .test_remote import images, requests_for

pytestmark = pytest.mark.usefixtures("no_pauses")


def read_all(data):
    return [item.read() for item in data._source]


@pytest.mark.parametrize("start", ["hf://datasets/a/b", "http://me:s3cret@127.0.0.1:{}/datasets/a/b/resolve/main"])
def test_a_link_is_resolved_without_a_range_and_kept_until_it_expires(server, here, files, start):
    before = server.counts()["resolves"]
    data = ImageDataset(f"{start.format(server.port)}/{here.name}/a.tar")
    assert read_all(data) == [*files.values()] and server.counts()["resolves"] == before + 1
    server.fail("expiry", 0)
    assert read_all(data) == [*files.values()] and server.counts()["resolves"] == before + 2


@pytest.mark.timeout(300)
@pytest.mark.parametrize("shards", [8, pytest.param(1024, marks=pytest.mark.slow)])
def test_processes_share_their_links_and_store_none_in_the_clear(server, here, jpeg, user_cache, shards):
    for number in range(shards):
        write_tar(here / f"{number}.tar", [("0.jpg", jpeg)])

    def work():
        transport._links.clear()
        assert read_all(data) == [jpeg] * shards

    before = server.counts()["resolves"]
    data = ImageDataset(f"hf://datasets/a/b/{here.name}/{{0..{shards - 1}}}.tar")
    server.fail("expiry", 0)
    workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(8)]
    for worker in workers:
        worker.start()
    assert [worker.join(240) or worker.exitcode for worker in workers] == [0] * 8
    assert server.counts()["resolves"] == before + 2 * shards  # to open them, and once they have expired
    assert not any(b"signing" in path.read_bytes() for path in user_cache.rglob("*") if path.is_file())


def test_a_new_run_does_not_open_the_link_of_an_earlier_one(server, here, monkeypatch):
    ImageDataset(url := f"hf://datasets/a/b/{here.name}/a.tar")
    before = server.counts()["resolves"]
    monkeypatch.setattr(link_cache, "_own", set())  # as another rank of the same run has it
    assert ImageDataset(url) and server.counts()["resolves"] == before
    monkeypatch.setattr(link_cache, "_started_at", time.time())
    assert ImageDataset(url) and server.counts()["resolves"] == before + 1


def test_a_server_that_states_a_size_only_with_a_range_can_be_cached(server, jpeg):
    data = ImageDataset([f"{server.url}/chunked/photos/ant/00.jpg"], cache_size=1 << 20)
    assert read_all(data) == [jpeg] and requests_for(server, lambda: read_all(data)) == 0


@pytest.mark.parametrize("variable", ["AWS_REGION", "AWS_DEFAULT_REGION"])
def test_a_newer_region_gets_its_own_endpoint(server, monkeypatch, variable):
    monkeypatch.delenv("AWS_ENDPOINT_URL"), monkeypatch.setenv(variable, "eu-south-1"), buckets.forget()
    try:
        assert buckets.request_for("s3://bucket/a b").url == "https://bucket.s3.eu-south-1.amazonaws.com/a%20b"
    finally:
        buckets.forget()


@pytest.mark.parametrize("name", ["a.tar", "photos"])
def test_a_region_that_only_an_errors_body_names_is_followed(server, here, files, monkeypatch, name):
    monkeypatch.setattr(buckets, "_regions", {})
    assert read_all(ImageDataset(f"s3://italian/{here.name}/{name}")) == [*files.values()]


def test_keys_with_two_slashes_in_a_row_load(s3, files, tmp_path):
    keys = dict(zip(["double//owl/0.jpg", "double/owl//1.jpg", "double/owl/0.jpg"], files.values(), strict=False))
    for key, data in {**keys, "shards//a.tar": write_tar(tmp_path / "a.tar", files.items()).read_bytes()}.items():
        s3.put_object(Bucket="bucket", Key=key, Body=data)
    data = ImageDataset("s3://bucket/double")
    assert data.classes == ["owl"] and sorted(read_all(data)) == sorted(keys.values())
    assert read_all(ImageDataset("s3://bucket/shards")) == read_all(ImageDataset("s3://bucket/shards/*.tar")) != []


def test_what_is_served_as_gzip_encoded_loads(server, here, files, jpeg):
    (here / "a.tar.gz").write_bytes(gzip.compress((here / "a.tar").read_bytes()))
    (here / "a.jpg").write_bytes(gzip.compress(jpeg))
    assert read_all(ImageDataset(f"{server.url}/gzipped/{here.name}/a.tar.gz")) == [*files.values()]
    assert read_all(ImageDataset([f"{server.url}/gzipped/{here.name}/a.jpg"])) == [jpeg]


@pytest.mark.parametrize("pattern", ["**/train-*.jpg", "*/train-?.jpg", "**/a/*", "t**/*.jpg", "**/[pv]*-0.jpg"])
def test_a_pattern_takes_what_it_takes_on_a_disk(server, here, pattern):
    for name in ("train-0", "pretrain-0", "train-old/val-0", "a/train-1", "b/a/train-2", "ba/train-33"):
        (path := here / "g" / f"{name}.jpg").parent.mkdir(parents=True, exist_ok=True), path.touch()
    found = locations.expand(f"s3://good/{here.name}/g/{pattern}")
    expected = glob.glob(pattern, root_dir=here / "g", recursive=True)
    assert sorted(each.partition("/g/")[2] for each in found) == sorted(expected) != []


def test_a_cut_answer_of_no_stated_length_is_fetched_again_and_not_cached(server, here, jpeg):
    data = ImageDataset([f"{server.url}/closing/{here.name}/photos/ant/00.jpg"], cache_size=1 << 20)
    server.fail("cut,well")
    assert read_all(data) == [jpeg] and requests_for(server, lambda: read_all(data)) == 0
    assert read_all(data) == [jpeg]


@pytest.mark.parametrize("preprocesses", [False, True])
def test_a_cached_file_that_turns_out_to_be_bad_is_dropped(server, here, small, jpeg, preprocesses):
    data = ImageDataset(f"s3://good/{here.name}/photos", small.preprocess if preprocesses else None, cache_size=1 << 20)
    span = data._source[0].span
    span.downloads.put(span.url, 0, -1, span.version, bytes(len(jpeg)))
    with pytest.raises(BadImageError):
        data[0]
    assert data[0] and data._source[0].read() == jpeg


def test_the_cache_keeps_to_its_limit_and_the_same_part_under_many_processes(tmp_path, monkeypatch):
    def work(cache, part):
        for number in range(part, 800, 8):
            cache.get("a", number, 1, 3, -1) or cache.put("a", number, 1, 3, bytes(2000 + 150 * number))

    def epoch():
        workers = [multiprocessing.get_context("fork").Process(target=work, args=(cache, part)) for part in range(8)]
        for worker in workers:
            worker.start()
        assert [worker.join(60) or worker.exitcode for worker in workers] == [0] * 8
        return {number for number in range(800) if cache.get("a", number, 1, 3, -1)}

    monkeypatch.setenv("LOADERBENCH_CACHE", str(tmp_path))
    cache = DownloadCache("a", 5_000_000)
    assert epoch() == epoch() != set()
    assert 4_500_000 < sum(512 * path.stat().st_blocks for path in tmp_path.rglob("*") if path.is_file()) < 5_500_000
    assert len(DownloadCache("a", 1_000_000)._opened()) < len(epoch())


class Exploding:
    def __reduce__(self):
        return pytest.fail, ("It was unpickled.",)


def test_the_cache_unpickles_nothing_and_outlives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("LOADERBENCH_CACHE", str(tmp_path))
    DownloadCache("a", 1 << 20).put("a", 0, 1, 3, b"x")
    with closing(sqlite3.connect(path := next(tmp_path.rglob("cache.db")))) as database, database:
        database.execute("UPDATE Cache SET mode = 4, value = ?", (pickle.dumps(Exploding()),))
    assert DownloadCache("a", 1 << 20).get("a", 0, 1, 3, 1) is None
    path.write_bytes(b"damage" * 999)
    with pytest.warns(RuntimeWarning, match="cannot be used"):
        cache = DownloadCache("a", 1 << 20)
    cache.put("a", 0, 1, 3, b"x")
    assert cache.get("a", 0, 1, 3, 1) == b"x"


@pytest.fixture(params=["parquet", "tar.gz"])
def compressed(request, server, here, files):
    if request.param == "parquet":
        write_parquet(here / "b.parquet", hub_table([*files.values()], [0] * 21, ["a"]), compression="zstd")
    else:
        (here / "b.tar.gz").write_bytes(gzip.compress((here / "a.tar").read_bytes()))
    return f"s3://good/{here.name}/b.{request.param}"


def test_a_copy_is_announced_before_it_starts_and_refused_if_it_cannot_fit(compressed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(index, "_index", lambda *_: pytest.fail("It has begun."))
        with pytest.raises(ValueError, match=r"is compressed.*more than cache_size"):
            ImageDataset(compressed, cache_size=1000)
        patch.setattr(cache_cleanup, "free_bytes", lambda: 1000)
        with pytest.raises(OSError, match=r"where 0\.0 MB are free"):
            ImageDataset(compressed)
    monkeypatch.setattr(index, "NOTED_BYTES", 1000)
    with pytest.warns(UserWarning, match="That begins now"):
        assert len(ImageDataset(compressed, cache_size=1 << 20)) == 21


@pytest.mark.parametrize("name", ["a.tar", "*.tar", "photos"])
@pytest.mark.parametrize("strategy", ["threads", "pipeline"])
def test_any_address_of_fsspecs_loads(here, small, make, name, strategy):
    fsspec.filesystem("memory").put(str(here), f"/{here.name}", recursive=True)
    for place in (f"memory://{here.name}", f"file://{here}"):
        data = ImageDataset(f"{place}/{name}", small.preprocess)
        assert torch.equal(images(make(strategy, data)), images(make("threads", small)))


def test_fsspecs_changed_and_missing_files_and_packages_are_named(here, files, monkeypatch):
    data = ImageDataset(f"file://{here}/a.tar")
    write_tar(here / "a.tar", [*files.items()][1:])
    with pytest.raises(OutageError, match="has changed"):
        read_all(data)
    with pytest.raises(FileNotFoundError, match=r"b\.tar cannot be read: it does not exist"):
        ImageDataset(f"file://{here}/b.tar")
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(ValueError, match=r"gs://a/b\.tar is in a store that cannot be read.*gcsfs"):
        ImageDataset("gs://a/b.tar")


@pytest.mark.parametrize("name", ["list.txt", "list.csv"])
def test_a_remote_list_cannot_name_this_machines_files(server, here, name):
    (here / name).write_text("image\n" * name.endswith("csv") + f"file://{here}/photos/ant/00.jpg\n")
    with pytest.raises(ValueError, match="a kind of address that it may not"):
        ImageDataset(f"{server.url}/good/{here.name}/{name}")
