"""The stand-ins act only while a batch is loaded, say what happened, and keep no more than they must."""

import gc
import multiprocessing
import threading
import tracemalloc
import weakref

import numpy as np
import psutil
import pytest
import torch
from PIL import Image, ImageFile, ImageFilter
from torch.utils import data as td
from torchvision import transforms as T
from torchvision.transforms import functional as F
from torchvision.transforms import v2

import loaders
from loaders import seeds
from loaders.intercept import deferred, pillow, trials, why_not
from loaders.pipeline.readers import patches

pytestmark = pytest.mark.skipif(bool(why_not()), reason=why_not())


class Calls(td.Dataset):
    def __init__(self, photos, call):
        self.paths, self.call = sorted(photos.rglob("*.jpg")), call

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        with open(self.paths[index], "rb") as file:
            image = Image.open(file).convert("RGB")
        return self.call(image)


class Streamed(td.IterableDataset):
    def __init__(self, data):
        self.data = data

    def __iter__(self):
        return (self.data[index] for index in range(len(self.data)))


class Together(Calls):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


def recipe():
    return T.Compose([T.RandomResizedCrop(24), T.ColorJitter(0.4, hue=0.1), T.ToTensor(), T.Normalize(0.5, 0.2)])


def both(data, batch_size=4, **options):
    """Two epochs from our loader, which must be torch's, and what it then explains."""
    found = []
    for kind in (td.DataLoader, loaders.DataLoader):
        seeds.seed_globals(3)
        loader = kind(data() if callable(data) else data, batch_size, **options)
        found.append(torch.cat([*loader, *loader]))
    assert torch.equal(*found)
    return loader.explain()


def resized_together(images):
    return torch.stack([F.to_tensor(image.resize((9, 9))) for image in images])


WAYS = {
    "__getitem__": lambda photos: (Calls(photos, recipe()), None),
    "__getitems__": lambda photos: (Together(photos, recipe()), None),
    "__iter__": lambda photos: (Streamed(Calls(photos, recipe())), None),
    "collate_fn": lambda photos: (Calls(photos, Image.Image.copy), resized_together),
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("way", WAYS)
def test_each_way_into_the_users_code_is_ours_and_gives_torchs_batches(photos, way, workers):
    data, collate = WAYS[way](photos)
    assert both(data, num_workers=workers, collate_fn=collate).endswith(
        "100% of 42 images went from file to tensor in our C."
    )


@pytest.mark.parametrize("name", ["threads", "pipeline"])
def test_create_intercepts_too_unless_it_is_told_to_use_pillow(make, photos, name):
    data = Calls(photos, lambda image: (type(image._im) is deferred.Core, F.to_tensor(image.resize((9, 9)))))
    ours, pillows = (next(iter(make(name, data, decoder=decoder))) for decoder in ("native", "pillow"))
    assert ours[0].all() and not pillows[0].any() and torch.equal(ours[1], pillows[1])


def test_a_fallback_is_reported_with_the_users_line_and_later_calls_are_ours_again(photos):
    def call(image):
        image = image.resize((80, 80)).filter(ImageFilter.EMBOSS)  # the line that falls back
        image = image.resize((9, 9))
        assert type(image._im) is deferred.Core or not pillow.LOAD.is_in_place
        return F.to_tensor(image)

    line = call.__code__.co_firstlineno + 1
    assert both(Calls(photos, call)).splitlines()[-2:] == [
        "0% of 42 images went from file to tensor in our C.",
        f"  test_bounds.py:{line}: Image.filter, 42 times: our C does not take these arguments, or this mode.",
    ]


def test_between_batches_and_in_other_threads_the_libraries_are_as_ever(photos):
    def everything():
        return [dict(vars(each)) for each in (Image.Image, Image.core, ImageFile.ImageFile, F, T.Compose, torch)]

    def call(image):
        (thread := threading.Thread(target=lambda: cores.append(Image.open(data.paths[0]).convert("L")._im))).start()
        thread.join()
        return image.resize((9, 9))

    cores, data, before = [], Calls(photos, call), everything()
    for images in loaders.DataLoader(data, 7, collate_fn=list):
        assert everything() == before
        cores += [image._im for image in images]
    assert {type(core) for core in cores} == {type(Image.new("L", (1, 1)).im)}


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (Image.Image, "resize"),
        (Image.Image, "tobytes"),
        (ImageFile.ImageFile, "load"),
        (F, "to_tensor"),
        (T.Compose, "__call__"),
    ],
)
def test_a_function_that_the_user_has_patched_stays_theirs(photos, monkeypatch, owner, name):
    def counted(*arguments, **options):
        calls[-1] += 1
        return theirs(*arguments, **options)

    theirs, calls, data = getattr(owner, name), [], Calls(photos, T.Compose([T.Resize((9, 9)), T.ToTensor()]))
    list(loaders.DataLoader(data))
    monkeypatch.setattr(owner, name, counted)
    for kind in (td.DataLoader, loaders.DataLoader):
        calls.append(0)
        list(kind(data))
    assert calls[1] >= calls[0] >= 21 and getattr(owner, name) is counted


def test_a_compose_that_is_edited_between_samples_is_followed(photos):
    def data():
        def call(image):
            counts.append(1)
            if len(counts) % 9 == 0:
                steps.transforms[1].brightness = (1, 1 + len(counts) / 20)
                steps.transforms[3].mean = len(counts) / 50
                steps.transforms.insert(4, lambda values: values + 1)
            return steps(image)

        steps, counts = recipe(), []
        return Calls(photos, call)

    both(data)


def test_a_data_set_that_replaces_bad_files_gets_torchs_batches(photos, tmp_path):
    class Skipping(Calls):
        def __getitem__(self, index):
            try:
                return self.call(Image.open(self.paths[index]))
            except OSError:
                return self[index - 1]

    data = Skipping(photos, recipe())
    (tmp_path / "cut.jpg").write_bytes(data.paths[9].read_bytes()[:-400])
    data.paths[9] = tmp_path / "cut.jpg"
    assert "decoding, 2 times: the file is damaged or unusual" in both(data)


def test_a_call_that_the_installed_pillow_runs_otherwise_is_left_to_it(photos, monkeypatch):
    monkeypatch.setattr(deferred, "resize_as_pillow", lambda was, size, kind: deferred.Crop(size, 0, 0))
    try:
        trials.doubt.cache_clear()
        assert "Image.resize, 42 times: the installed Pillow gives other" in both(
            Calls(photos, lambda image: F.to_tensor(image.resize((9, 9))))
        )
    finally:
        trials.doubt.cache_clear()
        deferred.differing.clear()


def test_the_stand_ins_are_not_taken_for_patches(photos):
    before = patches.current()
    assert all(torch.cat(list(loaders.DataLoader(Calls(photos, lambda _: patches.current() is before)))))


def test_small_images_that_wait_for_collate_fn_do_not_keep_their_large_files(paint, tmp_path):
    for number in range(40):
        paint(30, 30).resize((1000, 1000)).save(tmp_path / f"{number}.jpg")
    loader = loaders.DataLoader(Calls(tmp_path, lambda image: image.resize((9, 9))), 40, collate_fn=resized_together)
    tracemalloc.start()
    try:
        list(loader)
        assert tracemalloc.get_traced_memory()[1] < pillow.MOST_WAITING_BYTES + 3 * 3e6
    finally:
        tracemalloc.stop()


def test_work_that_many_crops_share_is_done_once(photos, monkeypatch):
    def call(image):
        blurred = image.filter(ImageFilter.GaussianBlur(2))
        return np.stack([np.array(blurred.crop((left, 0, left + 4, 4))) for left in range(20)])

    write, lengths = deferred.Core.write, []
    monkeypatch.setattr(
        deferred.Core, "write", lambda core, *rest: lengths.extend(core.operations) or write(core, *rest)
    )
    next(iter(loaders.DataLoader(Calls(photos, call))))
    assert sum(type(each) is deferred.Adjust for each in lengths) <= 2


@pytest.mark.slow
def test_a_workers_memory_is_flat_over_20_epochs(paint, tmp_path):
    for number in range(32):
        paint(300 + 20 * number, 400, number).save(tmp_path / f"{number}.jpg")

    def megabytes(kind):
        before = set(multiprocessing.active_children())
        data = Calls(tmp_path, T.Compose([T.RandomResizedCrop(224), lambda image: image.rotate(3), T.ToTensor()]))
        loader, found = kind(data, 8, num_workers=1, persistent_workers=True, shuffle=True), []
        for _ in range(20):
            sum(1 for _ in loader)
            (worker,) = set(multiprocessing.active_children()) - before
            found.append(psutil.Process(worker.pid).memory_info().rss / 1e6)
        loader._iterator._shutdown_workers()
        return found

    theirs, ours, batch = megabytes(td.DataLoader), megabytes(loaders.DataLoader), 8 * 3 * 224 * 224 * 4 / 1e6
    assert ours[-1] <= ours[4] + batch + 2  # a further buffer may come into use
    assert max(ours) <= max(theirs) + 8 * batch


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    "step",
    [
        T.Grayscale(),
        T.RandomRotation(0),
        T.RandomHorizontalFlip(),
        T.Resize(70),
        T.Pad(0),
        T.RandAugment(1, 0),
        v2.RandomCrop(70),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_compose_gives_the_image_itself_or_a_copy_as_the_original_does(photos, paint, mode, step):
    image, steps = paint(70, 70).convert(mode), T.Compose([step])
    both(Calls(photos, lambda _: steps(image) is image))


def test_a_data_set_that_its_compose_refers_to_is_freed(photos):
    data = Calls(photos, None)
    data.call = T.Compose([T.Resize((9, 9)), T.Lambda(lambda image, own=data: image), T.ToTensor()])
    list(loaders.DataLoader(data, 8))
    kept = weakref.ref(data)
    del data
    gc.collect()
    assert kept() is None


def test_the_report_claims_no_more_than_we_saw_and_did(photos):
    cv2 = pytest.importorskip("cv2")
    data = Calls(photos, None)
    arrays = loaders.DataLoader(list(map(str, data.paths)), collate_fn=lambda paths: cv2.imread(paths[0]))
    numbers = loaders.DataLoader(range(40))
    list(arrays), list(numbers)
    assert arrays.explain().endswith("decoded 21 of 21 images for OpenCV, and ran 0 calls on arrays.")
    assert "We watched 17 of 40 batches" in numbers.explain()
