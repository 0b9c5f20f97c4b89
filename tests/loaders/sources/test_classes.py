"""A class keeps its number, or the user is told why it might not."""

import os
import re
import warnings
from itertools import permutations

import pytest

from loaders import DetectionDataset, ImageDataset
from loaders.sources.folder import MAX_ROUTES

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def make(root, *classes, file="a.jpg"):
    for name in classes:
        (root / name).mkdir(parents=True, exist_ok=True)
        (root / name / file).touch()
    return root


def labels(data):
    return {path.split(os.sep)[-2]: int(label) for path, label in zip(data.paths, data.labels, strict=True)}


def test_classes_pin_the_labels_of_a_split_that_lacks_one(tmp_path):
    train = ImageDataset(make(tmp_path / "train", "ant", "bee", "cow"))
    val = ImageDataset(make(tmp_path / "val", "ant", "cow"), classes=train.classes)
    assert (labels(val), val.classes) == ({"ant": 0, "cow": 2}, ["ant", "bee", "cow"])
    assert val.classes is not train.classes


def test_classes_give_the_order_and_leave_other_images_out(tmp_path):
    make(tmp_path / "data", "ant", "cafe\N{COMBINING ACUTE ACCENT}", ".")
    make(tmp_path / "data", "out", file="extract.json")
    data = ImageDataset(tmp_path / "data", classes=("café", "ant"))
    assert data.labels.tolist() == [1, 0]
    listed = ImageDataset(data.paths, classes=data.classes)
    assert (listed.labels.tolist(), listed.classes) == ([-1] * 2, ["café", "ant"])


@pytest.mark.parametrize(
    ("classes", "error", "message"),
    [
        (["ant", "Bee"], ValueError, "not among classes=: 'bee'"),
        ([], ValueError, "not among classes=: 'ant', 'bee'"),
        (["ant", "bee", "ant"], ValueError, "'ant' twice"),
        ("ant", TypeError, "not a str"),
        ({"ant", "bee"}, TypeError, "not a set"),
        ({"ant": 1, "bee": 0}, TypeError, "not a dict"),
        (2, TypeError, "list of names"),
        (range(2), TypeError, "as strings"),
    ],
)
def test_classes_that_cannot_number_the_folders_are_refused(tmp_path, classes, error, message):
    with pytest.raises(error, match=message):
        ImageDataset(make(tmp_path, "ant", "bee"), classes=classes)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([str(n) for n in range(11)], "'10' has the label 2, because they are sorted as text"),
        ([*map(str, range(1, 12)), "other"], "'10' has the label 1"),
        ([f"class_{n}" for n in range(11)], "classes=[f'class_{n}' for n in range(0, 11)]"),
        ([f"{n}_{name}" for n, name in enumerate("abcdefghijk")], "'10_k' has the label 1, because they are sorted"),
        (["0", "1", "3"], "'3' has the label 2"),
        (["images"], "only one class, 'images'"),
    ],
)
def test_folders_that_mislead_keep_their_numbers_with_one_warning(tmp_path, names, message):
    with pytest.warns(UserWarning, match=re.escape(message)) as caught:
        data = ImageDataset(make(tmp_path, *names))
    assert [(each.filename, "classes=" in str(each.message)) for each in caught] == [(__file__, True)]
    assert labels(data) == {name: label for label, name in enumerate(sorted(names))}
    assert labels(ImageDataset(tmp_path, classes=names)) == {name: label for label, name in enumerate(names)}


@pytest.mark.parametrize(
    "names",
    [
        [str(n) for n in range(10)],
        [f"{n:02}" for n in range(12)],
        ["2019", "2021"],
        ["10_cent", "1_euro", "2_euro", "50_cent"],
        ["n01440764", "n01443537"],
        ["bus", "car", "train"],
        ["707", "A300", "A3000", "A320"],
    ],
)
def test_ordinary_folders_give_no_warning(tmp_path, names):
    assert ImageDataset(make(tmp_path, *names)).classes == names


def test_a_class_of_unread_files_is_pointed_out_but_an_empty_one_is_not(tmp_path):
    make(make(tmp_path, "ant", "cow"), "bee", file="Thumbs.db")
    assert labels(ImageDataset(tmp_path)) == {"ant": 0, "cow": 2}
    make(tmp_path, "bee/patient", file="scan.dcm")
    with pytest.warns(UserWarning, match=r"no images: 'bee'.*scan\.dcm.*Convert"):
        assert labels(ImageDataset(tmp_path)) == {"ant": 0, "cow": 2}


@pytest.mark.parametrize("names", [("ant", "bee", "cow"), ("008.bathtub", "009.bear", "010.mug")])
@pytest.mark.parametrize("target", ["unmounted", None], ids=["dangling", "itself"])
def test_a_class_that_is_a_broken_link_is_an_error(tmp_path, names, target):
    (make(tmp_path, names[0], names[2]) / names[1]).symlink_to(target or names[1])
    with pytest.raises(FileNotFoundError, match=f"{names[1]} is a link to"):
        ImageDataset(tmp_path)


def test_a_broken_link_to_a_file_is_no_class(tmp_path):
    (make(tmp_path, "ant", "bee") / "labels.csv").symlink_to("absent")
    assert ImageDataset(tmp_path).classes == ["ant", "bee"]


@pytest.mark.parametrize("dataset", [ImageDataset, DetectionDataset])
@pytest.mark.parametrize("file", ["a.jpg", "notes.txt"])
def test_folders_that_link_to_each_other_are_refused(tmp_path, dataset, file):
    make(tmp_path, *"abcdefg", file=file)
    for one, other in permutations("abcdefg", 2):
        (tmp_path / one / other).symlink_to(tmp_path / other)
    with pytest.raises(ValueError, match=f"by over {MAX_ROUTES} routes"):
        dataset(tmp_path)


@pytest.mark.parametrize("dataset", [ImageDataset, DetectionDataset])
def test_images_that_links_repeat_are_pointed_out_once(tmp_path, dataset):
    make(make(tmp_path, "a", "b"), "a", "b", file="a.txt")
    (tmp_path / "a/b").symlink_to(tmp_path / "b")
    (tmp_path / "b/a").symlink_to(tmp_path / "a")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert len(dataset(tmp_path)) == 4
    assert ["loaded more than once" in str(each.message) for each in caught] == [True]


def test_any_number_of_classes_may_link_to_one_folder_without_images(tmp_path):
    names = [f"{n:03}" for n in range(MAX_ROUTES + 1)]
    make(make(tmp_path, "notes", file="a.txt") / "data", *names)
    for name in names:
        (tmp_path / "data" / name / "notes").symlink_to(tmp_path / "notes")
    assert len(ImageDataset(tmp_path / "data")) == len(names)
