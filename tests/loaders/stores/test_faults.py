"""Kills, damage, full disks and other processes cost a recomputation at most, in both stores."""

import os
import pickle
import random
import re
import resource
import signal
import sqlite3
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch

from loaders import FeatureCache, Preprocess, cache_contents
from loaders.sources.local import LocalFile
from loaders.stores import table
from loaders.stores.pixel_store import PixelStore, Stored


class EitherCache:
    """One store behind one interface. Each `side` gives entries of its own."""

    def __init__(self, name, images, over, new_model):
        self.name, self.images, self.over, self.new_model = name, images, over, new_model
        self.checked = int(name == "feature-cache")  # images that a pass reads to check its entries

    def batches(self, directory, side=8, **options):
        options = {"preprocess": Preprocess(side), "batch_size": 2, **options}
        if self.name == "pixel-cache":
            with self.over(self.images, self.name, cache_dir=directory, **options) as loader:
                yield from loader
        else:
            with self.over(self.images, **options) as loader, FeatureCache(directory, self.new_model()) as cache:
                yield from cache.encode(loader)

    def is_right(self, directory, side=8, **options):
        (plain,) = self.over(self.images, preprocess=Preprocess(side), batch_size=24)
        expected = plain.images if self.name == "pixel-cache" else self.new_model()(plain.images)
        batches = list(self.batches(directory, side, **options))
        order = torch.cat([batch.indices for batch in batches]).argsort()
        return torch.equal(torch.cat([batch[0] for batch in batches])[order], expected)

    def verified(self, directory):
        groups, trouble = cache_contents.read(directory / self.name, verify=True)
        assert trouble is None
        return sum(group.entries for group in groups), sum(group.damaged for group in groups)


@pytest.fixture(params=["feature-cache", "pixel-cache"])
def either(request, originals, over, new_model):
    return EitherCache(request.param, originals, over, new_model)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_fifty_kills_during_a_fill_leave_no_wrong_entry(either, tmp_path, fork, monkeypatch):
    monkeypatch.setattr(table, "UNSAVED_KEYS", 4)  # so that a small fill commits often
    draws, cut_short = random.Random(0), 0
    for kill in range(50):
        # Every fifth kill lands about when the store is being created.
        directory, side = tmp_path / str(kill // 5), 8 + kill % 5
        after, delay = (draws.randrange(1, 8), draws.uniform(0, 0.002)) if kill % 5 else (0, draws.uniform(0, 0.02))

        def fill(pipe, directory=directory, side=side, after=after):
            batches = either.batches(directory, side, shuffle=True, num_workers=after % 2)
            for _ in range(after):
                next(batches)
            pipe.send(None)
            for _ in range(10 - after):  # of 12
                next(batches)
            signal.pause()

        child, pipe = fork(fill)
        assert pipe.poll(30) and pipe.recv() is None
        time.sleep(delay)
        child.kill()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        entries, damaged = either.verified(directory)
        cut_short += 0 < entries % 24 < 24
        assert damaged == 0
        assert either.is_right(directory, side, batch_size=24)
    assert cut_short >= 20
    assert either.verified(directory) == (5 * 24, 0)


def test_processes_can_fill_one_store_at_once(either, store, fork, reads):
    def fill(pipe):
        warnings.simplefilter("error", RuntimeWarning)
        seed = pipe.recv()
        pipe.send(all(either.is_right(store, side, shuffle=True, seed=seed, num_workers=2) for side in (8, 9, 10)))

    pipes = [fork(fill)[1] for _ in range(4)]
    for seed, pipe in enumerate(pipes):
        pipe.send(seed)
    assert [pipe.poll(60) and pipe.recv() for pipe in pipes] == [True] * 4
    assert either.verified(store) == (72, 0)
    list(either.batches(store))
    assert len(reads) == either.checked


@pytest.mark.parametrize("room", [0, 600_000])
def test_a_full_disk_costs_only_recomputation_and_is_explained(either, store, fork, room):
    def fill(pipe):  # a limit on the size of files stands in for the disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            right = either.is_right(store, 160)
        pipe.send((right, [str(each.message) for each in caught]))

    child, pipe = fork(fill)
    assert pipe.poll(60)
    right, messages = pipe.recv()
    child.join()
    assert right
    messages = [message for message in messages if "computed again" in message]
    assert 1 <= len(messages) <= 3  # one for each table
    assert all(str(store) in each and re.search("is full|no space", each) and "Free some" in each for each in messages)
    assert either.is_right(store, 160)
    assert either.verified(store) == (24, 0)


def test_a_damaged_entry_is_found_and_replaced(either, store, reads):
    first = next(iter(list(either.batches(store))))[0][0]
    if either.name == "pixel-cache":
        file, values = next(store.glob("*/*.pixels")), (first * 255).round().byte().numpy().tobytes()
    else:
        file, values = store / "feature-cache/entries/cache.db", first.numpy().tobytes()
    assert values in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(values, values[:-1] + bytes([values[-1] ^ 1])))
    assert either.verified(store) == (24, 1)
    reads.clear()
    list(either.batches(store))
    assert len(reads) == 1 + either.checked
    assert either.is_right(store)
    assert either.verified(store) == (24, 0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_no_damage_to_any_file_gives_a_wrong_result(either, store):
    list(either.batches(store))
    whole = {file: file.read_bytes() for file in sorted(store.rglob("*")) if file.is_file() and file.stat().st_size}
    for seed in range(20):
        draws = random.Random(seed)
        for file in store.rglob("cache.db-*"):
            file.unlink()
        for file, data in whole.items():
            data = bytearray(data[: draws.randrange(len(data))] if seed % 6 == 0 else data)
            used = [at for at, byte in enumerate(data) if byte]
            for at in draws.sample(used, min(len(used), draws.choice([1, 5, 40]))):
                data[at] = draws.randrange(256)
            file.unlink(missing_ok=True)
            file.write_bytes(data)
        assert either.is_right(store, batch_size=12), seed


def test_a_database_that_is_ruined_starts_afresh(either, store, reads):
    list(either.batches(store))
    for file in store.rglob("cache.db"):
        file.write_bytes(b"ruined" * 1000)
    with pytest.warns(RuntimeWarning, match="starts afresh"):
        assert either.is_right(store)
    list(either.batches(store))
    assert either.verified(store) == (24, 0)


def test_someone_elses_rows_are_never_unpickled_or_followed(either, store, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    bystander = tmp_path / "bystander"
    bystander.write_text("keep")
    list(either.batches(store))
    for file in store.rglob("cache.db"):
        with closing(sqlite3.connect(file)) as database, database:
            trap = pickle.dumps(Trap())
            database.execute("UPDATE Cache SET mode = 4, value = ?", (trap,))
            database.execute("UPDATE Cache SET filename = ? WHERE rowid % 2", (str(bystander),))
            database.execute("INSERT INTO Cache (key, raw, mode, value) VALUES (?, 0, 4, ?)", (trap, trap))
            settings = [("_directory", str(tmp_path)), ("disk_other", 1), ("size_limit", 1), ("cull_limit", 100)]
            database.executemany("INSERT OR REPLACE INTO Settings VALUES (?, ?)", settings)
    assert either.verified(store) == (24, 24)
    assert either.is_right(store)
    orphans = 24 if either.name == "feature-cache" else 0  # the record of their variant is lost too
    assert either.verified(store) == (24 + orphans, orphans)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bystander", "cache"]


def test_a_newer_format_is_refused_and_left_alone(either, store):
    list(either.batches(store))
    ours = cache_contents.FORMATS[either.name]
    (store / either.name / f"format-{ours}").rename(store / either.name / f"format-{ours + 1}")
    before = sorted(store.rglob("*"))
    with pytest.raises(ValueError, match=f"has format {ours + 1}, and this release reads up to {ours}"):
        list(either.batches(store))
    assert sorted(store.rglob("*")) == before


@pytest.mark.parametrize("fault", [TypeError, AttributeError, ValueError, sqlite3.ProgrammingError])
@pytest.mark.parametrize("during", ["reading", "writing"])
def test_a_fault_in_the_program_is_raised_and_deletes_nothing(either, store, monkeypatch, fault, during):
    def fail(*arguments):
        raise fault("a bug")

    list(either.batches(store))
    with monkeypatch.context() as patch, pytest.raises(fault, match="a bug"):
        patch.setattr(table, "_unseal" if during == "reading" else "islice", fail)
        list(either.batches(store, 8 if during == "reading" else 9))
    assert either.verified(store) == (24, 0)


def test_cells_of_the_wrong_type_cost_only_recomputation(originals, store, over, model):
    list(FeatureCache(store, model).encode(over(originals)))
    with closing(sqlite3.connect(store / "feature-cache/entries/cache.db")) as database, database:
        database.execute("UPDATE Cache SET value = 7, size = CASE WHEN rowid % 2 THEN 'text' END")
        database.execute("UPDATE Settings SET value = '99999 bytes'")
    with pytest.warns(RuntimeWarning, match="size_limit"), FeatureCache(store, model, size_limit=9000) as cache:
        list(cache.encode(over(originals)))
    assert cache.misses == 24


def test_clearing_succeeds_when_a_writer_comes_back_at_every_step(either, store, monkeypatch):
    list(either.batches(store))
    rmdir, sides = os.rmdir, iter(range(9, 20))

    def write_first(*arguments, **options):
        list(either.batches(store, next(sides)))
        rmdir(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "rmdir", write_first)
        cache_contents.clear(store / either.name)
    groups = cache_contents.read(store / either.name, verify=True).groups
    assert groups and not any("8 x 8" in group.title or group.damaged for group in groups)
    (left,) = cache_contents.stores(store)
    cache_contents.clear(left)
    assert not any(store.iterdir())


def test_clearing_and_filling_at_once_fails_neither(either, store, fork):
    def fill(pipe):
        warnings.simplefilter("ignore", RuntimeWarning)
        pipe.send(all(either.is_right(store, 8 + turn, num_workers=2) for turn in range(10)))

    pipes = [fork(fill)[1] for _ in range(2)]
    while not all(pipe.poll(0.005) for pipe in pipes):
        for each in cache_contents.stores(store):
            cache_contents.size_on_disk(each)
            cache_contents.clear(each)
    assert [pipe.recv() for pipe in pipes] == [True, True]


def test_a_read_only_store_still_hits(either, store, without_writing, reads):
    list(either.batches(store))

    def work(directory):
        reads.clear()
        return len(list(either.batches(directory))), len(reads)

    assert without_writing(store, work) == (12, either.checked)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="lists the open files in /proc")
def test_closing_a_pixel_store_releases_the_descriptors_of_every_thread(originals, store):
    def held():
        links = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
        return [link for link in links if link.startswith(str(store.resolve()))]

    def fetch(path):
        for _ in range(2):
            (lookup,) = pixels.look_up([LocalFile(str(path))])
            pixels.fetch(lookup, lambda name, data: Stored(np.zeros((3, 2, 2), np.uint8), (2, 2)))
        together.wait(30)

    pixels, together = PixelStore(store, "a recipe", 0), threading.Barrier(3)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(fetch, sorted(originals.glob("a/*"))[:3]))
        assert held()
        pixels.close()
        assert held() == []
