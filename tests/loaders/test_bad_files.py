"""A bad file is named, or skipped and listed. It never becomes a picture."""

import errno
import io
import pickle
import types

import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from loaders import BadImageError, ImageDataset, Preprocess
from loaders.sources import local

BYTES = Preprocess(16, dtype=torch.uint8)


@pytest.fixture(scope="module")
def bad(tmp_path_factory, paint):
    """Each bad file's path, and a part of the reason to be given for it."""

    def encoded(kind="JPEG", **options):
        stream = io.BytesIO()
        paint(160, 120).save(stream, kind, **options)
        return stream.getvalue()

    whole, progressive, png = encoded(), encoded(progressive=True), encoded("PNG")
    sides = whole.index(b"\xff\xc0") + 5
    files = {
        "half": (whole[: len(whole) // 2], "the JPEG ends early"),
        "half with an end marker": (whole[: len(whole) // 2] + b"\xff\xd9", "the JPEG ends early"),
        "half progressive": (progressive[: len(progressive) // 2], "the JPEG ends early"),
        "progressive with an end marker": (progressive[: len(progressive) // 2] + b"\xff\xd9", "the JPEG ends early"),
        "only a header": (whole[:30], "JPEG ends early"),
        "half png": (png[: len(png) // 2], "the image ends early"),
        "empty": (b"", "the file is empty"),
        "page": (b"<!DOCTYPE html><title>404</title>", "not an image"),
        "video": (b"\0\0\0\x18ftypmp42" + bytes(40), "not an image"),
        "huge": (whole[:sides] + (40_000).to_bytes(2, "big") * 2 + whole[sides + 4 :], "40000 x 40000 pixels are over"),
    }
    folder = tmp_path_factory.mktemp("bad")
    for name, (content, _) in files.items():
        (folder / f"{name}.jpg").write_bytes(content)
    (folder / "dangling.jpg").symlink_to(folder / "nowhere")
    (folder / "folder.jpg").mkdir()
    reasons = {name: reason for name, (_, reason) in files.items()}
    reasons.update(dangling="No such file", missing="No such file", folder="Is a directory")
    return {str(folder / f"{name}.jpg"): reason for name, reason in reasons.items()}


def test_each_kind_is_skipped_and_listed_once(make, strategy, decoder, bad, small):
    loader = make(strategy, ImageDataset([small.paths[0], *bad], BYTES), decoder=decoder, on_error="skip")
    for _ in range(2):
        assert [batch.paths for batch in loader] == [[small.paths[0]]]
        assert [entry.path for entry in loader.skipped] == list(bad)
        assert [entry for entry in loader.skipped if bad[entry.path] not in entry.reason] == []


def test_the_error_names_the_file_after_the_good_batches(make, strategy, decoder, bad, small):
    half = next(iter(bad))
    loader = make(strategy, ImageDataset([*small.paths[:9], half], BYTES), decoder=decoder)
    for _ in range(2):
        seen = []
        with pytest.raises(BadImageError) as caught:
            for batch in loader:
                seen += batch.paths
        assert seen == small.paths[:8]
        assert caught.value.path == half
        assert str(caught.value) == f'{half}: the JPEG ends early. Pass on_error="skip" to list such files and go on.'


@pytest.mark.parametrize("batch_size", [4, 21])
def test_skips_leave_no_empty_batch_and_all_aligned(make, strategy, small, tmp_path, batch_size, assert_same_pixels):
    broken = {4, 5, 6, 7, 9, 19, 20}
    for index, path in enumerate(small.paths):
        copy = tmp_path / str(index // 7) / f"{index:02}.jpg"
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(b"" if index in broken else local.read(path))
    data = ImageDataset(tmp_path, BYTES)
    batches = list(make(strategy, data, batch_size=batch_size, on_error="skip"))
    assert torch.cat([batch.indices for batch in batches]).tolist() == sorted(set(range(21)) - broken)
    for batch in batches:
        indices = batch.indices.tolist()
        assert (batch.labels.tolist(), batch.paths) == ([i // 7 for i in indices], [data.paths[i] for i in indices])
        assert_same_pixels(batch.images, torch.stack([small[index][0] for index in indices]))


def test_a_users_image_folder_has_its_bad_file_named_too(make, general_strategy, small, tmp_path):
    (tmp_path / "class").mkdir()
    whole = local.read(small.paths[0])
    (tmp_path / "class/good.jpg").write_bytes(whole)
    (half := tmp_path / "class/half.jpg").write_bytes(whole[: len(whole) // 2])
    data = datasets.ImageFolder(tmp_path, transforms.ToTensor())
    with pytest.raises(BadImageError, match="truncated") as caught:
        list(make(general_strategy, data))
    assert caught.value.path == str(half)
    loader = make(general_strategy, data, on_error="skip")
    assert [len(labels) for _, labels in loader] == [1]
    assert [entry.path for entry in loader.skipped] == [str(half)]


def test_running_out_of_descriptors_does_not_make_good_files_bad(
    make, general_strategy, small, monkeypatch, python_reads
):
    def refuse(*arguments, **options):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(local, "os", types.SimpleNamespace(open=refuse))
    for data in (small, torch.utils.data.Subset(small, [0])):
        loader = make(general_strategy, data, on_error="skip")
        with pytest.raises(OSError, match="Too many open files"):
            list(loader)
        assert not loader.skipped


def test_a_file_over_the_size_limit_is_not_read(tmp_path):
    with open(tmp_path / "film.jpg", "wb") as file:
        file.truncate(local.MAX_FILE_BYTES + 1)
    with pytest.raises(BadImageError, match="over the limit of 2 GiB"):
        ImageDataset(tmp_path, BYTES)[0]


def test_the_error_crosses_processes(bad):
    error = pickle.loads(pickle.dumps(BadImageError("a.jpg", "why")))
    assert (error.path, error.reason, str(error)) == ("a.jpg", "why", str(BadImageError("a.jpg", "why")))
    batches = iter(DataLoader(ImageDataset(bad, BYTES), num_workers=1, multiprocessing_context="fork"))
    with pytest.raises(BadImageError, match=r"half\.jpg: the JPEG ends early"):
        list(batches)
    batches._shutdown_workers()  # the collector would wait five seconds for the worker
