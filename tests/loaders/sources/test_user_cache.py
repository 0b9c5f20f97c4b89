"""Copies in the user's cache are checked, shared, private and bounded, and a job goes on without the cache."""

import os
import pickle
import resource
import shutil
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest
import torch
from typer.testing import CliRunner

from bench.cli import app
from loaders import ImageDataset

from .containers import write_arrow, write_parquet, write_tar, write_zip

pytestmark = pytest.mark.filterwarnings("ignore:The copy of")

RELEASE = Path(__file__).parents[2] / "compatibility/release-40d63e6"
COPIED = ["a.tgz", "a.parquet", "a.arrow", "good/a.tgz", "whole/a.tar", "whole/a.zip", "whole/a.tgz"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LOADERBENCH_CACHE", str(tmp_path / "cache"))
    usual = os.umask(0o022)
    yield tmp_path / "cache"
    os.umask(usual)


@pytest.fixture
def images(files):
    return [data + bytes(2000) for data in files.values()]  # so that they are worth compressing


@pytest.fixture
def container(server, tmp_path, images):
    """Writes one, and gives its path, or its address if the name begins with the server's manner."""
    (folder := server.root / tmp_path.name).mkdir()

    def write(name):
        manner, _, name = name.rpartition("/")
        path, members = folder / name, [(f"{n}.jpg", data) for n, data in enumerate(images)]
        match path.suffix:
            case ".parquet":
                write_parquet(path, pa.table({"image": images}), compression="zstd")
            case ".arrow":
                write_arrow(path, pa.table({"image": images}), compression="zstd")
            case ".zip":
                write_zip(path, members)
            case suffix:
                write_tar(path, members, "w:gz" if suffix == ".tgz" else "w")
        return f"{server.url}/{manner}/{folder.name}/{name}" if manner else path

    return write


def contents(data):
    return [item.read() for item in data._source]


def copies_in(cache):
    return [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size > 10_000]


def zero_sectors(cache):
    assert copies_in(cache)
    for path in copies_in(cache):
        before = path.stat()
        with open(path, "r+b") as file:
            for start in range(1024, before.st_size - 512, 8192):
                os.pwrite(file.fileno(), bytes(512), start)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def command(*arguments):
    return CliRunner().invoke(app, ["cache", *map(str, arguments)], catch_exceptions=False)


def open_to_others(cache):
    return [path for path in cache.rglob("*") if path.stat().st_mode & 0o077]


@pytest.mark.parametrize("name", COPIED)
def test_a_damaged_copy_is_made_again_before_or_during_a_job(container, cache, images, name):
    running = ImageDataset(location := container(name))
    zero_sectors(cache)
    with pytest.warns(RuntimeWarning, match="was damaged, and is made again"):
        assert contents(ImageDataset(location)) == images
    zero_sectors(cache)
    assert contents(pickle.loads(pickle.dumps(running))) == images
    for path in copies_in(cache):
        os.truncate(path, 5000)
    assert contents(running) == images
    assert command("--verify").exit_code == 0


@pytest.mark.parametrize("name", ["a.tgz", "a.parquet", "whole/a.tar"])
@pytest.mark.parametrize("strategy", ["threads", "pipeline"])
def test_workers_repair_a_copy_and_the_epoch_goes_on(container, cache, small, make, name, strategy):
    loader = make(strategy, ImageDataset(container(name), small.preprocess), num_workers=2)
    first = torch.cat([batch.images for batch in loader])
    zero_sectors(cache)
    assert torch.equal(torch.cat([batch.images for batch in loader]), first)


def test_a_copy_is_not_repaired_from_a_container_that_has_changed_or_gone(container, cache):
    data = ImageDataset(path := container("a.tgz"))
    zero_sectors(cache)
    write_tar(path, [("0.jpg", b"other")], "w:gz")
    with pytest.raises(OSError, match=r"a\.tgz has changed"):
        contents(data)
    path.unlink()
    with pytest.raises(OSError, match=r"a\.tgz is lost, and cannot be made again"):
        contents(data)


@pytest.mark.parametrize("name", ["a.tgz", "a.parquet", "a.arrow", "good/a.tgz", "whole/a.tar"])
def test_jobs_share_one_copy_whatever_happens_to_the_containers_mode_and_dates(
    container, server, cache, tmp_path, images, name
):
    jobs = [ImageDataset(location := container(name))]
    (path,) = (server.root / tmp_path.name).iterdir()
    for change in (lambda: path.chmod(0o600), path.touch, lambda: os.link(path, path.with_name("second"))):
        change()
        jobs.append(ImageDataset(location))
    assert len(copies_in(cache)) == 1
    assert [contents(job) for job in jobs] == [images] * 4


def test_an_outdated_copy_stays_for_as_long_as_a_job_uses_it(container, cache, images, fork):
    def job(pipe):
        data = ImageDataset(path)
        while True:
            pipe.send(contents(data) == images)
            pipe.recv()

    path = container("a.tgz")
    process, pipe = fork(job)
    assert pipe.recv()
    write_tar(path, [("0.jpg", bytes(20_000))], "w:gz")
    assert contents(ImageDataset(path)) == [bytes(20_000)]
    pipe.send("again")
    assert pipe.recv() and len(copies_in(cache)) == 2
    process.kill()
    process.join()
    ImageDataset(path)
    assert len(copies_in(cache)) == 1


@pytest.mark.parametrize("name", [*COPIED, "good/a.tar"])
def test_all_is_private_and_listed_and_a_job_outlives_its_clearing(container, cache, images, name):
    data = ImageDataset(container(name), cache_size=1 << 20)
    assert contents(data) == images
    assert open_to_others(cache) == [] and cache.stat().st_mode & 0o077 == 0
    listed = command().output
    assert listed.split()[0] == command(cache).output.split()[0] and "LOADERBENCH_CACHE_LIMIT" in listed
    assert ("21 entries" if name == "good/a.tar" else "containers" if "whole" in name else "unpacked copies") in listed
    command("--clear")
    assert [path for path in cache.rglob("*") if path.is_file()] == [] and "holds no cache" in command().output
    assert contents(data) == images


def test_verify_finds_a_damaged_copy(container, cache):
    ImageDataset(container("a.tgz"))
    zero_sectors(cache)
    result = command("--verify")
    assert result.exit_code == 1 and "1 entries, 1 damaged" in result.output


def test_clear_leaves_a_folder_that_only_has_the_name_of_ours(tmp_path):
    (mine := tmp_path / "downloads-1/mine").mkdir(parents=True)
    assert "holds no cache" in command(tmp_path, "--clear").output and mine.exists()


def test_what_an_older_release_left_is_made_private_and_cleared(container, cache):
    shutil.copytree(RELEASE / "user-cache", cache)
    ImageDataset(container("a.tar"))
    assert open_to_others(cache) == []
    assert "indexes-1: format 1" in command().output
    command("--clear")
    assert [path for path in cache.rglob("*") if path.is_file()] == []


def test_the_limit_takes_the_copies_that_were_used_longest_ago_and_none_in_use(container, cache, images, monkeypatch):
    monkeypatch.setenv("LOADERBENCH_CACHE_LIMIT", str(sum(map(len, images)) * 3 // 2))
    running, made = ImageDataset(container("0.tgz")), copies_in(cache)
    for number in range(1, 5):
        ImageDataset(container(f"{number}.tgz"))
        made += set(copies_in(cache)) - set(made)
    assert [path.exists() for path in made] == [True, False, False, True, True]
    assert contents(running) == images
    monkeypatch.setenv("LOADERBENCH_CACHE_LIMIT", "5 GB")
    with pytest.raises(ValueError, match="LOADERBENCH_CACHE_LIMIT must be a whole number of bytes"):
        ImageDataset(container("a.tar"))


@pytest.mark.filterwarnings("ignore:.*cannot be written to")
def test_without_room_only_what_needs_a_copy_is_refused(container, tmp_path, images, fork):
    plain = [container("a.tar"), container("a.zip"), container("good/b.tar"), warm := container("warm.tgz")]
    plain += [write_parquet(tmp_path / "a.parquet", table := pa.table({"image": images}))]
    plain += [write_arrow(tmp_path / "a.arrow", table)]
    packed = container("a.tgz")
    ImageDataset(warm)

    def job(pipe):
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # it stands in for a full disk
        with pytest.raises(OSError, match=r"no room for a copy of .*a\.tgz"):
            ImageDataset(packed)
        pipe.send([contents(ImageDataset(each)) == images for each in plain])

    assert fork(job)[1].recv() == [True] * 6


ON_A_SMALL_DISK = """
import contextlib, os, subprocess, sys
from loaders import ImageDataset
from loaders.sources import archives

cache, (tgz, tar, remote, *cold) = os.environ["LOADERBENCH_CACHE"], sys.argv[1:]

def read(location, **options):
    return [item.read() for item in ImageDataset(location, **options)._source]

def mount(*arguments):
    subprocess.run(["mount", *arguments, cache], check=True)

def check():
    scan, archives.SCANS["tar"] = archives.SCANS["tar"], lambda *_: sys.exit("it was indexed again")
    assert read(tgz) == read(tar) == read(remote, cache_size=1 << 20) == expected
    archives.SCANS["tar"] = scan
    assert all(read(each) == expected for each in cold)

mount("-t", "tmpfs", "-o", "size=4m", "tmpfs")
expected = read(tgz)
assert read(tar) == read(remote, cache_size=1 << 20) == expected
with contextlib.suppress(OSError), open(f"{cache}/filler", "wb") as file:
    file.write(bytes(5 << 20))
check()
mount("--bind", "-o", "ro", cache)
check()
"""


@pytest.mark.slow
def test_a_full_or_read_only_cache_gives_what_it_has_and_the_rest_loads(container, cache, tmp_path, python):
    (temporary := tmp_path / "temporary").mkdir()
    prefix = ["unshare", "--map-root-user", "--mount", "env", f"TMPDIR={temporary}"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode:
        pytest.skip("a file system cannot be mounted here")
    cache.mkdir()
    names = ["a.tgz", "a.tar", "good/b.tar", "c.tar", "c.zip", "c.parquet", "c.tgz", "good/d.parquet", "whole/d.tar"]
    ended = python(ON_A_SMALL_DISK, *map(container, names), prefix=prefix)
    assert ended.returncode == 0, ended.stderr
    assert list(temporary.glob("loaderbench-*")) == []
