import os
import shutil
import weakref

import pytest
import torch
from torch.utils.data import Subset
from torchvision.transforms import functional

import loaders
from loaders import FeatureCache, Preprocess, cache_contents
from loaders.features import digests, lookahead, md5
from loaders.sources import stamps
from loaders.stores import table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def check(store, new_model, joined):
    """One pass through a new FeatureCache. It must equal the model's own output. Returns hits and misses."""

    def check(loader, model=None, **options):
        epoch = loader.state_dict()["epoch"]
        with FeatureCache(store, model or new_model(), **options) as cache:
            batches = list(cache.encode(loader))
        loader.set_epoch(epoch)
        plain = list(loader)
        assert [batch.paths for batch in batches] == [batch.paths for batch in plain]
        assert torch.equal(joined(batches), new_model()(joined(plain)))
        for ours, theirs in zip(batches, plain, strict=True):
            assert torch.equal(ours.labels, theirs.labels) and torch.equal(ours.indices, theirs.indices)
        return cache.hits, cache.misses

    return check


@pytest.fixture
def hashed(monkeypatch):
    files, of_each = [], md5.of_each
    monkeypatch.setattr(md5, "of_each", lambda given: files.extend(given) or of_each(given))
    return files


def test_a_hit_skips_reading_hashing_and_the_model(images, store, over, model, joined, reads, hashed):
    loader, cache = over(images), FeatureCache(store, model)
    first = joined(cache.encode(loader))
    assert (len(reads), len(hashed), sum(model.batches)) == (48, 24, 24 + 6)  # read to hash, and to decode
    model.batches.clear()
    assert torch.equal(joined(cache.encode(loader)), first)
    assert (len(reads), len(hashed), model.batches) == (48 + 3, 24, [4])  # the check
    assert (cache.hits, cache.misses) == (24, 24)


def test_files_are_hashed_in_groups_of_bounded_size(originals, over, check, monkeypatch):
    groups, of_each = [], md5.of_each
    with monkeypatch.context() as patch:
        patch.setattr(digests, "MOST_HELD_BYTES", 3 * (originals / "a/00.bmp").stat().st_size)
        patch.setattr(md5, "of_each", lambda files: groups.append(len(files)) or of_each(files))
        assert check(over(originals, batch_size=8)) == (0, 24)
    assert groups[:3] == [3, 3, 2]
    assert check(over(list(loaders.ImageDataset(originals).paths)[::-1])) == (24, 0)


def test_hits_and_misses_keep_the_order_of_every_loader(originals, over, check, strategy, tmp_path):
    options = {"num_workers": 2, "multiprocessing_context": "fork", "cache_dir": tmp_path / "cache"}
    paths = list(loaders.ImageDataset(originals).paths)
    with over(paths[::3], strategy, **options) as some, over(originals, strategy, shuffle=True, **options) as whole:
        assert check(some) == (0, 8)
        assert check(whole) == (8, 16)
        assert check(whole) == (24, 0)


def test_scattered_misses_reach_the_model_in_full_batches(images, over, check, model, overwrite):
    loader = over(images)
    check(loader)
    for number, path in enumerate(loader.dataset.paths[1:19:2]):
        overwrite(path, 100 + number)
    assert check(loader, model) == (15, 9)
    assert model.batches == [4, *[4, 4, 1], 1]  # between the checks


def test_the_look_ahead_is_bounded(images, over, check, model, overwrite, monkeypatch):
    loader = over(images)
    check(loader)
    monkeypatch.setattr(lookahead, "WINDOW_BYTES", 600)  # the hits of two batches
    for at in (0, 5, 13, 23):
        overwrite(loader.dataset.paths[at], 100 + at)
    assert check(loader, model) == (20, 4)
    assert model.batches == [4, *[2, 1, 1], 1]  # between the checks


def test_an_edit_that_keeps_size_and_mtime_misses(images, over, check, overwrite):
    check(over(images))
    overwrite(images / "a/03.bmp")
    assert check(over(images)) == (23, 1)


def test_renamed_copied_and_relabelled_files_hit(images, over, check):
    check(over(images))
    moved = images.rename(images.with_name("moved"))
    (moved / "a/00.bmp").rename(moved / "b/other.bmp")
    shutil.copy(moved / "a/01.bmp", moved / "b/copy.bmp")
    assert check(over(moved)) == (25, 0)


@pytest.mark.parametrize("has_ctime", [True, False])
def test_a_file_that_changes_during_a_run_is_not_stored(
    images, store, over, check, model, draw, overwrite, monkeypatch, has_ctime
):
    loader, last = over(images), images / "b/23.bmp"
    if not has_ctime:
        monkeypatch.setattr(stamps, "take", lambda path: stamps.Stamp(os.fsencode(path), 500, proof=False))
    load = loader._load

    def load_after_an_edit(tasks):  # every file has been hashed by then
        tasks = list(tasks)
        overwrite(last)
        return load(iter(tasks))

    loader._load = load_after_an_edit
    list(FeatureCache(store, model).encode(loader))
    draw(last, 23)
    assert check(over(images)) == (23, 1)


def test_a_stamp_within_a_coarse_clocks_tick_is_no_proof(images, monkeypatch):
    path = str(images / "a/00.bmp")
    whole_second = os.stat_result(os.stat(path), {"st_mtime_ns": 0, "st_ctime_ns": 100 * 10**9})
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path: whole_second)
        proofs = []
        for seconds in (90, 101, 103):
            patch.setattr(stamps.time, "time_ns", lambda seconds=seconds: seconds * 10**9)
            proofs.append(stamps.take(path).proof)
    assert proofs == [False, False, True]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("pooled", [True, False])
def test_vectors_and_token_maps_come_back_exactly(originals, store, over, model, joined, dtype, pooled):
    model.pooled = pooled
    loader, cache = over(originals, preprocess=Preprocess(64, dtype=dtype)), FeatureCache(store, model)
    cold, warm = joined(cache.encode(loader)), joined(cache.encode(loader))
    expected = model(joined(loader))
    assert cache.hits == 24 and not warm.requires_grad
    assert warm.dtype == cold.dtype == expected.dtype
    assert torch.equal(cold, expected) and torch.equal(warm, expected)


def test_one_number_for_each_image_works(originals, store, over, joined):
    loader, cache = over(originals), FeatureCache(store, lambda images: images.flatten(1).argmax(1), version=1)
    for _ in range(2):
        assert torch.equal(joined(cache.encode(loader)), joined(loader).flatten(1).argmax(1))
    assert cache.hits == 24


def test_a_row_does_not_carry_its_batch(originals, store, over):
    with FeatureCache(store, lambda images: torch.ones(64, 768)[: len(images)], version=1) as cache:
        list(cache.encode(over(originals, batch_size=24)))
    (group,) = cache_contents.read(store / "feature-cache", verify=False).groups
    assert 3072 <= group.size / group.entries < 3120


def test_bad_files_follow_the_loaders_policy(images, store, over, check, model):
    for number in (1, 4, 5, 6, 7):
        (images / f"a/{number:02}.bmp").write_bytes(b"not a picture")
    skipping = over(images, on_error="skip")
    (images / "b/20.bmp").unlink()
    assert check(skipping) == (0, 18)
    assert check(skipping) == (18, 0)
    assert len(skipping.skipped) == 6
    with pytest.raises(loaders.BadImageError, match=r"01\.bmp"):
        list(FeatureCache(store, model).encode(over(images)))


def test_a_pass_can_be_left_and_resumed(originals, store, over, model):
    loader, cache = over(originals, shuffle=True), FeatureCache(store, model)
    expected = [batch.paths for batch in over(originals, shuffle=True)]
    batches = cache.encode(loader)
    taken = [next(batches).paths, next(batches).paths]
    resumed = over(originals, shuffle=True)
    resumed.load_state_dict(loader.state_dict())
    assert taken + [batch.paths for batch in cache.encode(resumed)] == expected


@pytest.mark.parametrize("ending", ["drop", "close", "UNSAVED_KEYS", "UNSAVED_BYTES", "UNSAVED_SECONDS"])
def test_a_pass_that_is_left_saves_what_it_computed(originals, store, over, model, check, monkeypatch, ending):
    monkeypatch.setattr(table, "UNSAVED_SECONDS", 1000)
    if ending.isupper():
        monkeypatch.setattr(table, ending, 0)
    cache = FeatureCache(store, model)
    batches = cache.encode(over(originals))
    next(batches)
    if ending == "drop":
        del batches
    elif ending == "close":
        cache.close()
    assert check(over(originals)) == (4, 20)


def test_a_pass_that_is_open_at_exit_saves_what_it_computed(originals, store, over, model, check, fork, monkeypatch):
    monkeypatch.setattr(table, "UNSAVED_SECONDS", 1000)

    def script(pipe):
        weakref.finalize._registry.clear()  # those of the parent
        batches = FeatureCache(store, model).encode(over(originals))
        next(batches)
        weakref.finalize._exitfunc()  # as the interpreter does at exit
        os._exit(0)

    fork(script)[0].join(30)
    assert check(over(originals)) == (4, 20)


def test_the_limit_is_the_users_and_part_of_the_data_still_hits(originals, store, over, check, model):
    assert check(over(originals)) == (0, 24)
    (whole,) = cache_contents.read(store / "feature-cache", verify=False).groups
    limit = whole.size // 2
    with FeatureCache(store, model, version=2, size_limit=limit) as cache:
        with pytest.warns(RuntimeWarning, match="size_limit"):
            list(cache.encode(over(originals)))
        list(cache.encode(over(originals)))
    (kept,) = cache_contents.read(store / "feature-cache", verify=False).groups
    assert "version 2" in kept.title and kept.size <= limit
    assert cache.hits == kept.entries >= 10
    assert cache.evictions == 24 + cache.misses - kept.entries


@pytest.mark.parametrize("made_again", [False, True])
def test_clearing_an_open_cache_takes_effect(originals, store, over, model, made_again):
    loader, cache = over(originals), FeatureCache(store, model)
    list(cache.encode(loader))
    cache_contents.clear(store / "feature-cache")
    if made_again:
        FeatureCache(store, model).close()
    for _ in range(2):
        list(cache.encode(loader))
    assert (cache.hits, cache.misses) == (24, 48)


def small(image):
    return functional.to_tensor(image.resize((8, 8)))


@pytest.mark.parametrize("change", ["transform", "indices", "indices, and another pass"])
def test_a_data_set_that_changes_after_encode_stores_no_wrong_entry(originals, store, model, check, change):
    def subset():
        making = {"preprocess": Preprocess(8)} if "another" in change else {"transform": small}
        return Subset(loaders.ImageDataset(originals, **making), range(4))

    changed, cache = subset(), FeatureCache(store, model, version=1)
    loader = loaders.create("threads", changed, batch_size=4, num_workers=0)
    batches = cache.encode(loader)
    if change == "transform":
        changed.dataset.transform = lambda image: 1 - small(image)
    else:
        changed.indices = range(4, 8)
    if "another" in change:
        cache.encode(loader)
    with cache, pytest.raises(ValueError, match="data set changed after encode"):
        next(batches)
    assert check(loaders.create("threads", subset(), batch_size=4, num_workers=0), version=1) == (0, 4)


def test_misuse_is_explained(originals, store, over, model):
    with pytest.raises(TypeError, match=r"loaders\.create"):
        FeatureCache(store, model).encode([1])
    with pytest.raises(TypeError, match="ImageDataset"):
        FeatureCache(store, model).encode(loaders.create("baseline", [1, 2]))
    with pytest.raises(ValueError, match="size_limit"):
        FeatureCache(store, model, size_limit=0)
    with pytest.raises(NotADirectoryError, match="is a file"):
        FeatureCache(originals / "a/00.bmp", model)
    with pytest.raises(ValueError, match="gave a tuple"):
        list(FeatureCache(store, lambda images: (images,), version=1).encode(over(originals)))
    with FeatureCache(store, model) as cache:
        pass
    with pytest.raises(ValueError, match="closed"):
        cache.encode(over(originals))


def test_an_open_cache_retains_only_so_many_features_in_memory(originals, store, over, model, joined, monkeypatch):
    monkeypatch.setattr("loaders.features.cache.RETAINED_BYTES", 10 * (table.RETAINING_BYTES + 120))
    loader, cache = over(originals), FeatureCache(store, model)
    for _ in range(3):
        assert torch.equal(joined(cache.encode(loader)), model(joined(loader)))
    assert (cache.hits, len(cache._tables.entries._retained)) == (48, 10)
