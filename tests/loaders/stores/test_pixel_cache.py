import os
import shutil
import threading
import time

import pytest
import torch

import loaders
from loaders import Augment, Preprocess, cache_contents
from loaders.stores import fork_guard, table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def cached(over, store):
    return lambda source, **options: over(source, "pixel-cache", cache_dir=store, **options)


@pytest.mark.parametrize("fit", ["stretch", "crop", "letterbox"])
def test_every_epoch_equals_threads_and_only_the_first_reads(photos, over, cached, joined, reads, decoder, fit):
    options = {"preprocess": Preprocess((16, 24), fit=fit, mean=0.4, std=0.3), "augment": Augment(flip=True)}
    options |= {"shuffle": True, "decoder": decoder, "num_workers": 2}
    with over(photos, **options) as threads, cached(photos, **options) as loader:
        expected = [joined(threads) for _ in range(3)]
        reads.clear()
        for images in expected:
            torch.testing.assert_close(joined(loader), images, rtol=0, atol=1e-6)
    assert len(reads) == 21


def test_another_loader_reads_the_pixels_of_one_that_is_still_open(originals, over, cached, joined, reads):
    first = cached(originals)
    list(first)
    other = Preprocess(8, mean=0.5, dtype=torch.bfloat16, memory_format=torch.channels_last)
    expected = joined(over(originals, preprocess=other))
    reads.clear()
    assert torch.equal(joined(cached(originals, preprocess=other)), expected)
    assert not reads


def test_an_epoch_that_is_left_saves_what_it_stored(originals, cached, reads, monkeypatch):
    monkeypatch.setattr(table, "UNSAVED_SECONDS", 1000)
    first = cached(originals)
    next(iter(first))
    list(cached(originals))
    assert len(reads) == 24


def test_settings_that_change_pixels_get_their_own(originals, cached, reads):
    settings = [{}, {"fit": "crop"}, {"interpolation": "bicubic"}, {"exif": False}, {"draft": True}]
    for preprocess in [Preprocess(9), *(Preprocess(8, **each) for each in settings)]:
        list(cached(originals, preprocess=preprocess))
    list(cached(originals, decoder="pillow"))
    assert len(reads) == 7 * 24


def test_an_edit_shows_in_the_next_epoch(images, over, cached, joined, overwrite):
    loader = cached(images)
    before = joined(loader)
    overwrite(images / "a/03.bmp")
    assert torch.equal(joined(loader), joined(over(images)))
    assert not torch.equal(joined(loader), before)


def test_a_renamed_folder_is_not_stored_again(images, store, cached, joined):
    before = joined(cached(images))
    assert torch.equal(joined(cached(images.rename(images.with_name("moved")))), before)
    (file,) = store.glob("pixel-cache/*.pixels")
    assert file.stat().st_size == 24 * 3 * 8 * 8


def test_random_crops_need_a_stored_size_and_are_then_close(photos, store, over, cached, joined):
    options = {"preprocess": Preprocess(16), "augment": Augment(crop_scale=(0.3, 1), flip=True)}
    with pytest.raises(ValueError, match=r"approximate.*stored_size="):
        cached(photos, **options)
    loader, exact = cached(photos, stored_size=(80, 96), **options), over(photos, **options)
    assert (loader.approximate, exact.approximate) == (True, False)
    for _ in range(2):
        distance = (joined(loader) - joined(exact)).abs().mean((1, 2, 3)) * 255
        assert 0 < distance.max() < 3
    (group,) = cache_contents.read(store / "pixel-cache", verify=False).groups
    assert "approximate" in group.title


def test_only_crops_of_stored_pixels_and_drafts_are_marked_approximate(originals, over, cached):
    assert not cached(originals, augment=Augment(flip=True), stored_size=16).approximate
    assert over(originals, preprocess=Preprocess(8, draft=True)).approximate
    assert not over(originals, preprocess=Preprocess(8, draft=True), decoder="pillow").approximate


@pytest.mark.parametrize("harm", ["cut", "clear"])
def test_a_store_that_is_harmed_between_epochs_fills_again(originals, store, cached, joined, reads, harm):
    loader = cached(originals)
    expected = joined(loader)
    list(loader)
    if harm == "cut":
        os.truncate(next(store.glob("pixel-cache/*.pixels")), 0)
    else:
        cache_contents.clear(store / "pixel-cache")
    for _ in range(2):
        assert torch.equal(joined(loader), expected)
    assert len(reads) == 48


def test_an_open_loader_joins_a_store_that_was_cleared_and_made_again(originals, store, cached, reads):
    loader = cached(originals)
    list(loader)
    cache_contents.clear(store / "pixel-cache")
    other = cached(originals)
    list(loader)
    list(other)
    assert len(reads) == 48


def test_a_disk_without_room_is_refused_unless_the_pixels_are_there(originals, cached, monkeypatch):
    list(cached(originals))
    usage = shutil.disk_usage(originals)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=0))
    assert len(list(cached(originals))) == 6
    with pytest.raises(OSError, match=r"needs 72 MB more in .* 0 MB are free"):
        cached(originals, preprocess=Preprocess(1000))


def test_what_it_cannot_store_is_refused(originals, store, over):
    with pytest.raises(ValueError, match="cache_dir="):
        over(originals, "pixel-cache")
    with pytest.raises(ValueError, match="Use threads"):
        loaders.create("pixel-cache", loaders.ImageDataset(originals, transform=str), cache_dir=store)


def test_a_fork_waits_for_threads_that_are_inside_the_store(fork):
    inside, forking, events = threading.Event(), threading.Event(), []
    os.register_at_fork(before=forking.set)  # the last to be registered runs first

    def work():
        with fork_guard.delayed():
            inside.set()
            forking.wait(10)
            time.sleep(0.05)  # the work itself
            events.append("left")

    thread = threading.Thread(target=work)
    thread.start()
    assert inside.wait(10)
    _, pipe = fork(lambda pipe: pipe.send(events))
    thread.join()
    assert pipe.poll(10) and pipe.recv() == ["left"]
