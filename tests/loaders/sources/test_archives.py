import gzip
import io
import os
import pickle
import random
import tarfile
import tracemalloc
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import _pytree
from torch.utils.data import ConcatDataset, Subset

from loaders import BadImageError, ImageDataset
from loaders.errors import OutageError
from loaders.sources import blobs, member_list, members, tar_file

from .containers import tar_bytes, write_tar, write_zip


def names(data):
    return [path.rpartition(".tar/")[2].rpartition(".zip/")[2] for path in data.paths]


def contents(data):
    return [data._source[index].read() for index in range(len(data))]


@pytest.mark.filterwarnings("ignore:.*only one class")
@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_every_kind_of_tar_gives_its_members(tmp_path, format, mode):
    given = {f"{'long ' * 25}/{'é' * 40}.jpg": b"1" * 513, "b.JPG": b"", "c.png": b"3" * 512}
    data = ImageDataset(write_tar(tmp_path / "a.tar", given.items(), mode, format=format))
    assert dict(zip(names(data), contents(data), strict=True)) == given


def test_a_file_without_an_ending_is_told_by_its_contents(tmp_path):
    assert len(ImageDataset(write_tar(tmp_path / "download", [("a.jpg", b"1")]))) == 1


def test_links_lead_only_to_other_members(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        entry = tarfile.TarInfo("x/a.jpg")
        entry.size = 1
        archive.addfile(entry, io.BytesIO(b"1"))
        for name, kind, target in [("b", b"1", "x/a.jpg"), ("c", b"2", "a.jpg"), ("d", b"2", str(tmp_path / "a.tar"))]:
            entry = tarfile.TarInfo(f"x/{name}.jpg")
            entry.type, entry.linkname = kind, target
            archive.addfile(entry)
    with pytest.raises(ValueError, match=r"1 link\(s\) to no file in it, such as x/d.jpg"):
        ImageDataset(tmp_path / "a.tar")
    os.truncate(tmp_path / "a.tar", 4 * 512)  # before the last link
    with open(tmp_path / "a.tar", "ab") as file:
        file.write(bytes(1024))
    assert contents(ImageDataset(tmp_path / "a.tar")) == [b"1"] * 3


@pytest.mark.filterwarnings("ignore:.*taken for masks")
@pytest.mark.parametrize(
    ("given", "options", "expected"),
    [
        ("cat.1.jpg cat.2.jpg dog.1.jpg dog.2.jpg", {}, "cat.1.jpg cat.2.jpg dog.1.jpg dog.2.jpg"),
        ("1.jpg 1.seg.png 2.jpg 2.seg.png", {}, "1.jpg 2.jpg"),
        ("1.jpg 1.seg.png 2.jpg 2.seg.PNG", {"image": "seg.png"}, "1.seg.png 2.seg.PNG"),
        ("1.jpg 1.txt 2.png 2.txt README.md", {}, "1.jpg 2.png"),
        ("a.jpg a.png b.jpg c.jpg d.jpg", {}, "a.jpg a.png b.jpg c.jpg d.jpg"),
        ("a.jpg ._a.jpg __MACOSX/a.jpg .git/a.jpg", {}, "a.jpg"),
    ],
)
def test_which_members_are_the_images(tmp_path, given, options, expected):
    archive = write_tar(tmp_path / "a.tar", [(name, b"1") for name in given.split()])
    assert names(ImageDataset(archive, **options)) == expected.split()


def test_samples_that_are_unclear_are_reported(tmp_path):
    pairs = write_tar(tmp_path / "a.tar", [(f"{n}.{end}", b"1") for n in "12" for end in ("l.jpg", "r.jpg", "cls")])
    with pytest.raises(ValueError, match=r"several images each.*image="):
        ImageDataset(pairs)
    gap = write_tar(tmp_path / "b.tar", [(name, b"1") for name in ("1.jpg", "1.cls", "2.cls", "3.jpg", "3.cls")])
    with pytest.warns(UserWarning, match=r"without an image are left out, such as .*b.tar/2.cls"):
        assert len(ImageDataset(gap)) == 2


@pytest.mark.parametrize("write", [write_tar, write_zip])
def test_labels_and_fields_come_from_members_wherever_they_lie(tmp_path, write, jpeg, small, make):
    np.save(row := io.BytesIO(), np.array([0.5, 2.0]))
    marker = pickle.dumps(ValueError)
    given = [
        (f"{n}.{ending}", data)
        for ending, each in {
            "jpg": [jpeg] * 2,
            "json": [b'{"kind": "owl", "size": {"w": 3, "h": 4}}', b'{"kind": "ant", "size": {"w": 5, "h": 6}}'],
            "txt.gz": [gzip.compress(b"\xef\xbb\xbfone")],
            "npy": [row.getvalue()] * 2,
            "pyd": [marker] * 2,
        }.items()
        for n, data in enumerate(each)
    ]
    path = write(tmp_path / f"a.{write.__name__[-3:]}", given)
    data = ImageDataset(path, small.preprocess, label="json.kind", fields=["txt", "json.size.w", "pyd"])
    assert (data.classes, data.labels.tolist()) == (["ant", "owl"], [1, 0])
    (batch,) = make("pipeline", data)
    assert batch.fields == {"txt": ["one", None], "json.size.w": [3, 5], "pyd": [marker] * 2}
    assert ImageDataset(path, label=["json.size.w", "json.size.h"]).labels.tolist() == [[3, 4], [5, 6]]
    assert ImageDataset(path, label="npy").labels.tolist() == [[0.5, 2.0]] * 2
    with pytest.raises(ValueError, match=r"No sample of .*a\.... has a member 'cls'. Its members end in jpg, json"):
        ImageDataset(path, label="cls")
    with pytest.raises(ValueError, match=r"a value for the label 'json\.colour'"):
        ImageDataset(path, label="json.colour")


def test_fields_stay_with_a_batch(tmp_path, jpeg, small, make):
    path = write_tar(tmp_path / "a.tar", [("0.jpg", jpeg), ("0.txt", b"zero"), ("1.jpg", jpeg), ("1.txt", b"one")])
    data = ImageDataset(path, small.preprocess, fields="txt")
    joined = ConcatDataset([Subset(data, [1]), Subset(small, [0])])
    for dataset, expected in [(data, ["zero", "one"]), (joined, ["one", None])]:
        (batch,) = make("threads", dataset)
        for copy in (batch.to("cpu"), pickle.loads(pickle.dumps(batch)), _pytree.tree_map(torch.clone, batch)):
            assert copy.fields == {"txt": expected}


def test_an_array_of_objects_is_not_unpickled(tmp_path):
    np.save(row := io.BytesIO(), np.array([{}], object))
    with pytest.raises(ValueError, match=r"a.tar/0.npy is not valid as a .npy member"):
        ImageDataset(write_tar(tmp_path / "a.tar", [("0.jpg", b""), ("0.npy", row.getvalue())]), label="npy")


def test_patterns_and_lists_name_shards(tmp_path):
    for number in range(8, 12):
        write_tar(tmp_path / f"s-{number:03}.tar", [("0.jpg", b"%d" % number)])
    at = f"{tmp_path}/s-"
    for given in (
        f"{at}{{008..011}}.tar",
        f"{at}*.tar",
        f"{at}00{{8,9}}.tar::{at}01?.tar",
        [tmp_path / "s-008.tar", f"{at}{{009..011}}.tar"],
        tmp_path,
    ):
        assert contents(ImageDataset(given)) == [b"8", b"9", b"10", b"11"]
    with pytest.raises(FileNotFoundError, match=r"s-012.tar does not exist"):
        ImageDataset(f"{at}{{008..012}}.tar")
    with pytest.raises(FileNotFoundError, match="matches no file"):
        ImageDataset(f"{at}*.zip")
    with pytest.raises(ValueError, match="over 1,000,000 files"):
        ImageDataset(f"{at}{{0..99999999999}}.tar")


def test_splits_are_not_taken_together_unnoticed(tmp_path):
    for split in ("train", "test"):
        write_tar(tmp_path / f"{split}-0.tar", [("0.jpg", b"")])
    with pytest.raises(ValueError, match="holds the splits test, train"):
        ImageDataset(tmp_path)
    both = write_zip(tmp_path / "a.zip", [(f"all/{s}/{k}/0.jpg", b"") for s in ("train", "val") for k in "ab"])
    with pytest.raises(ValueError, match=r"look like splits. Give one of them, such as .*a.zip/all/train"):
        ImageDataset(both)
    assert ImageDataset(both / "all/val/b", classes=["a", "b"]).labels.tolist() == [-1]
    assert ImageDataset(both, root="all/val", classes=["x", "a", "b"]).labels.tolist() == [1, 2]


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_tar_that_is_cut_anywhere_is_refused(tmp_path, mode, files):
    whole = tar_bytes(list(files.items())[:2], mode)
    end = len(whole.rstrip(b"\0")) if mode == "w" else len(whole) - 1
    for length in [*range(0, end, 512), end]:
        (tmp_path / "a.tar").write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"a\.tar is cut short") as raised:
            ImageDataset(tmp_path / "a.tar")
    assert "ant/01.jpg" in str(raised.value)


class CountedFile(io.BytesIO):
    def read(self, size):
        self.sizes.append(len(data := super().read(size)))
        return data


@pytest.mark.parametrize(("size", "most_reads", "most_bytes"), [(1, 20, 3 << 20), (100_000, 520, 5 << 20)])
def test_indexing_reads_small_members_together_and_skips_large_ones(
    tmp_path, monkeypatch, size, most_reads, most_bytes
):
    given = [(f"{n}.{end}", data) for n in range(500) for end, data in [("cls", b"%d" % n), ("jpg", bytes(size))]]
    file = CountedFile(write_tar(tmp_path / "a.tar", given).read_bytes())
    file.sizes = []
    monkeypatch.setattr(blobs.LocalBlob, "open", lambda _: file)
    assert ImageDataset(tmp_path / "a.tar").labels.tolist() == [*range(500)]
    assert len(file.sizes) <= most_reads and sum(file.sizes) <= most_bytes


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_members_of_any_size_are_found_across_the_readers_windows(tmp_path, mode):
    sizes = random.Random(0).choices([0, 1, 511, 512, 7000, 8192, 20_000, 70_000], k=300)
    given = [
        (f"{'long' * (n % 60)}{n}.{end}", data)
        for n, size in enumerate(sizes)
        for end, data in [("jpg", bytes([n % 256]) * size), ("cls", b"%d" % (n % 7) + b" " * (size // 3))]
    ]
    data = ImageDataset(write_tar(tmp_path / "a.tar", given, mode))
    assert list(zip(names(data), contents(data), strict=True)) == given[::2]
    assert data.labels.tolist() == [n % 7 for n in range(300)]


def test_other_faults_of_a_tar_are_named(tmp_path):
    one = tar_bytes([("a.jpg", b"1"), ("b.jpg", b"2")], format=tarfile.GNU_FORMAT)
    for data, message in [
        (one[:1024] + b"x" + one[1025:], "is damaged at or after its member a.jpg"),
        (one + one, "goes on after its end"),
        (b"<html>" * 200, "is not a tar"),
        (tar_bytes([("k.jpg", b"1"), ("l.jpg", b""), ("k.jpg", b"2")]), "has the member k.jpg twice"),
        (tar_bytes([("inner.tar", one[:1100])]), "is cut short at or after its member inner.tar/a.jpg"),
        (tar_bytes([("a.txt", b"")]), "holds no images. Its members end in txt"),
    ]:
        (tmp_path / "a.tar").write_bytes(data)
        with pytest.raises(ValueError, match=rf"a\.tar.*{message}"):
            ImageDataset(tmp_path / "a.tar")


def test_faults_of_a_zip_are_named(tmp_path, jpeg):
    whole = write_zip(path := tmp_path / "a.zip", [("a.jpg", jpeg)]).read_bytes()
    flags = whole.rindex(b"PK\1\2") + 8
    for data, message in [
        (whole[:-30], " is cut short"),
        (whole[:flags] + b"\1" + whole[flags + 1 :], "/a.jpg is encrypted"),
        (whole[: flags + 2] + b"\x09" + whole[flags + 3 :], "/a.jpg is compressed with deflate64"),
    ]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=rf"a\.zip{message}"):
            ImageDataset(path)
    path.write_bytes(whole[:900] + bytes([whole[900] ^ 1]) + whole[901:])
    with pytest.raises(BadImageError, match=r"a\.zip/a\.jpg: it is damaged"):
        ImageDataset(path)[0]


def test_zip64_and_names_as_other_tools_write_them(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    given = [("a\\1.jpg", b"1" * 50), ("b/XX.jpg", b"2" * 50)]
    whole = write_zip(path := tmp_path / "a.zip", given, zipfile.ZIP_DEFLATED).read_bytes()
    assert b"PK\6\6" in whole
    path.write_bytes(whole.replace(b"XX", "é".encode()))
    data = ImageDataset(path)
    assert (names(data), contents(data)) == (["a/1.jpg", "b/é.jpg"], [b"1" * 50, b"2" * 50])


def test_what_inflates_past_the_limit_is_refused_without_being_inflated(tmp_path, monkeypatch):
    for module in (members, member_list, tar_file):
        monkeypatch.setattr(module, "MAX_INFLATED_BYTES", 1000)
    large = [("a.jpg", bytes(20 << 20))]
    whole = write_zip(tmp_path / "a.zip", large, zipfile.ZIP_DEFLATED).read_bytes()
    size = whole.rindex(b"PK\1\2") + 24
    (tmp_path / "understated.zip").write_bytes(whole[:size] + b"\1\0\0\0" + whole[size + 4 :])
    write_tar(tmp_path / "a.tgz", large, "w:gz", compresslevel=1)
    write_tar(tmp_path / "a.tar", [("a.jpg", b""), ("a.cls.gz", gzip.compress(bytes(5000)))])
    ImageDataset(tmp_path / "a.zip")  # so that imports are not counted
    tracemalloc.start()
    for name in ("a.zip", "understated.zip", "a.tgz", "a.tar"):
        with pytest.raises((BadImageError, ValueError), match=rf"{name}/a\..*(which is the limit|damaged)"):
            ImageDataset(tmp_path / name)[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 << 20


def test_nothing_is_written_but_into_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LOADERBENCH_CACHE", str(tmp_path / "cache"))
    (tmp_path / "data").mkdir()
    path = write_tar(tmp_path / "data/a.tgz", [("../../up.jpg", b"1"), (f"{tmp_path}/top.jpg", b"2")], "w:gz")
    assert contents(ImageDataset(path, classes=["..", tmp_path.parts[1]])) == [b"1", b"2"]
    written = [each for each in tmp_path.rglob("*") if each.is_file() and each != path]
    assert written and all(each.is_relative_to(tmp_path / "cache") and "jpg" not in each.name for each in written)


@pytest.mark.parametrize("strategy", ["threads", "pipeline", "pixel-cache", "baseline"])
def test_a_container_that_changes_or_goes_is_an_error_even_when_skipping(tmp_path, files, small, make, strategy):
    path = write_tar(tmp_path / "a.tar", files.items())
    loader = make(strategy, ImageDataset(path, small.preprocess), on_error="skip")
    assert len(list(loader)) == 6
    write_tar(path, reversed(files.items()))
    with pytest.raises(OutageError, match=r"a\.tar has changed"):
        list(loader)
    path.unlink()
    with pytest.raises(OutageError, match=r"a\.tar can no longer be read"):
        list(loader)


@pytest.mark.parametrize(
    ("name", "count", "classes"),
    [
        ("gzipped-captions.tar", 7, []),
        ("img2dataset.tar", 1, []),
        ("classes.tgz", 90, []),
        ("gnu.tar", 4, []),
        ("pets.zip", 10, ["Cat", "Dog"]),
        ("train-00000-of-00001.parquet", 10, ["cat", "dog"]),
        ("arrow", 10, ["cat", "dog"]),
    ],
)
def test_real_files(samples, small, make, name, count, classes):
    data = ImageDataset(samples / "containers" / name, small.preprocess)
    assert sum(len(batch.paths) for batch in make("threads", data)) == count
    assert [each.lower() for each in data.classes] == [each.lower() for each in classes]
    assert (data.labels >= 0).all() == bool(classes or name == "classes.tgz")


@pytest.mark.parametrize("write", [write_tar, write_zip])
@pytest.mark.parametrize("stems", ["a a.1 b c", "cat.1 cat.2 dog.1 dog.2", "a_jpg.rf.1F b_jpg.rf.2e c.0 d.5"])
def test_an_image_with_dots_in_its_name_gets_its_own_label_and_caption(tmp_path, write, stems):
    given = [
        (f"{stem}.{ending}", data)
        for n, stem in enumerate(stems.split())
        for ending, data in [("jpg", b""), ("cls", b"%d" % n), ("txt", stem.encode())]
    ]
    data = ImageDataset(write(tmp_path / f"a.{write.__name__[-3:]}", given), fields="txt")
    assert data.labels.tolist() == [0, 1, 2, 3]
    assert [data._fields["txt"][index] for index in range(4)] == stems.split()


def test_a_field_that_no_image_has_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"No image of .*a.tar has a member 'txt'"):
        ImageDataset(write_tar(tmp_path / "a.tar", [("1.jpg", b""), ("1.en.txt", b"")]), fields="txt")


def test_no_image_is_left_out_in_silence(tmp_path):
    def read(other, data=b""):
        return ImageDataset(write_tar(tmp_path / f"{other}.tar", [("shot 10.jpg", b""), (other, data)]))

    assert len(read("shot 10.15.jpg")) == 2
    with pytest.warns(UserWarning, match="shot 10.seg.png are taken for masks"):
        assert len(read("shot 10.seg.png")) == 1
    with pytest.raises(ValueError, match=r"n2\.tgz is an archive within an archive"):
        read("n2.tgz", tar_bytes([("0.jpg", b"")], "w:gz"))
    assert len(read("notes.tgz", tar_bytes([("0.txt", b"")], "w:gz"))) == 1


def test_a_split_with_one_class_has_its_label_or_a_warning(tmp_path):
    def labels(*given):
        path = write_zip(tmp_path / "a.zip", [(name, b"") for name in given])
        return ImageDataset(path, classes=["cat", "dog"]).labels.tolist()

    assert labels("val/dog/1.jpg") == labels("val/dog/images/1.jpg") == [1]
    assert labels("dog/may/1.jpg", "dog/june/1.jpg") == [1, 1]
    with pytest.warns(UserWarning, match="get the label -1, as their folder 'bird' is not in classes="):
        assert labels("val/bird/1.jpg") == [-1]


def archives_of(folder, given):
    """`a.zip:x/` is an archive with one image, in the folder `x`."""
    paths = []
    for name, _, inside in (each.partition(":") for each in given.split()):
        (folder / name).parent.mkdir(exist_ok=True)
        paths.append((write_zip if name.endswith("zip") else write_tar)(folder / name, [(f"{inside}1.jpg", b"")]))
    return paths


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("given", "options", "classes", "labels"),
    [
        ("dogs.zip cats.zip", {}, ["cats", "dogs"], [1, 0]),
        ("cats.zip:images/ dogs.zip:images/", {}, ["cats", "dogs"], [0, 1]),
        ("cats.zip dogs.zip:dogs/", {}, ["cats", "dogs"], [0, 1]),
        ("cat/0.tar cat/1.tar dog/0.tar", {}, ["cat", "dog"], [0, 0, 1]),
        ("n01440764.tar n01443537.tar.gz", {}, ["n01440764", "n01443537"], [0, 1]),
        ("0.zip 1.zip", {"classes": ["1", "0"]}, ["1", "0"], [1, 0]),
        ("dogs.zip", {"classes": ["cats", "dogs"]}, ["cats", "dogs"], [1]),
        ("first.zip:owl/ second.zip:ant/", {}, ["ant", "owl"], [1, 0]),
        ("dogs.zip", {}, [], [-1]),
        ("train-000-9f3ab2c1.tar train-007-0be4d7aa.tar", {}, [], [-1, -1]),
    ],
)
def test_an_archive_for_each_class_gives_its_name_as_the_label(tmp_path, given, options, classes, labels):
    data = ImageDataset(archives_of(tmp_path, given), **options)
    assert (data.classes, data.labels.tolist()) == (classes, labels)


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ("0.zip 1.zip", {}, "label -1.*'0' and '1' are the classes"),
        ("cats-0.tar dogs-0.tar", {}, "label -1.*'cats-0' and 'dogs-0' are the classes"),
        ("cats.tar dogs.tar", {"classes": ["cat", "dog"]}, "label -1.*'cats' and 'dogs' are the classes"),
    ],
)
def test_archives_whose_classes_are_unclear_give_a_warning(tmp_path, given, options, message):
    with pytest.warns(UserWarning, match=message):
        ImageDataset(archives_of(tmp_path, given), **options)


def test_an_archive_that_is_not_among_the_classes_is_refused(tmp_path):
    with pytest.raises(ValueError, match="not among classes=: 'dogs'"):
        ImageDataset(archives_of(tmp_path, "cats.zip dogs.zip"), classes=["cats"])


@pytest.mark.parametrize(
    ("given", "message"),
    [("a.zip:ant/ b.zip:owl/ c.zip", r"c\.zip have no label"), ("train.zip test.zip", "look like splits")],
)
def test_archives_that_would_give_wrong_labels_are_refused(tmp_path, given, message):
    with pytest.raises(ValueError, match=message):
        ImageDataset(archives_of(tmp_path, given))


def test_a_folder_with_several_kinds_of_container_is_refused(tmp_path, small):
    image = Path(small.paths[0]).read_bytes()
    write_tar(tmp_path / "0.tar", [("a.jpg", image)])
    (tmp_path / "0.parquet").write_bytes(b"img2dataset's notes on the shard")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(ImageDataset(tmp_path)) == 1
    write_zip(tmp_path / "0.zip", [("b.jpg", image)])
    (tmp_path / "more.parquet").write_bytes(b"")
    with pytest.raises(ValueError, match=r"several kinds of archive, such as 0\.tar and 0\.zip"):
        ImageDataset(tmp_path)
