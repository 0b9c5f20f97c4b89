"""Reading a YOLO data set's yaml, lists and labels, as people and tools save them."""

import errno
import os
import pickle
import re

import numpy as np
import pytest
from PIL import Image
from torch.utils.data import ConcatDataset

import loaders
from loaders import BadImageError, DetectionDataset

YAML = "train: images/train\nval: images/val\nnames: [cat, no]\n"
ROWS = "0 0.5 0.5 0.25 0.5\n1 0.25 0.75 0.5 0.125\n"
OBJECTS = [[0, 0.5, 0.5, 0.25, 0.5], [1, 0.25, 0.75, 0.5, 0.125]]


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "images" / "pets"  # only the last `images` of a path stands for `labels`
    for name in ("train/a", "train/more/b.1", "val/c"):
        for kind in ("images", "labels"):
            (root / kind / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 30)).save(root / "images" / f"{name}.JPG")
        (root / "labels" / f"{name}.txt").write_text(ROWS)
    (root / "data.yaml").write_text(YAML)
    return root


def read(root, text=YAML, **options):
    (root / "data.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return DetectionDataset(root / "data.yaml", 32, **options)


def names(dataset):
    return [path.rpartition("/")[2] for path in dataset.paths]


@pytest.mark.parametrize(
    "text",
    [
        YAML,
        YAML.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        YAML.encode("utf-16"),
        YAML.replace(" ", "\N{NO-BREAK SPACE}"),
        YAML.replace("train:", "Train:").replace("/", "\\"),
        YAML.replace("val:", "validation:") + "path: .\ntest:\nnc: 2\n",
        YAML.replace("[cat, no]", "{1: no, 0: cat}"),
        YAML.replace(": images", ": ../images"),
        YAML.replace("images/", "") + "path: ../pets/images\n",
    ],
)
def test_a_yaml_is_read_however_it_is_written(root, text):
    dataset = read(root, text)
    assert (names(dataset), dataset.classes) == (["a.JPG", "b.1.JPG"], ["cat", "no"])
    assert dataset.objects(1).tolist() == OBJECTS
    assert names(read(root, text, split="val")) == ["c.JPG"]


def test_a_relative_path_is_tried_against_the_yaml_and_then_the_working_directory(root, monkeypatch):
    monkeypatch.chdir(root)
    (root / "other").mkdir()
    (root / "other" / "data.yaml").write_text("path: images\ntrain: val\nnc: 2")
    assert names(DetectionDataset("other/data.yaml")) == ["c.JPG"]
    (root / "other" / "images").mkdir()
    (root / "other" / "images" / "val").symlink_to(root / "images" / "train")
    assert names(DetectionDataset("other/data.yaml")) == ["a.JPG", "b.1.JPG"]


def test_lists_and_folders_mix(root, monkeypatch):
    monkeypatch.chdir(root.parent)
    (root / "some.txt").write_bytes(
        "# mine\r\n./images/val/c.JPG\r\n\r\npets/images/train/a.JPG\r\n".encode("utf-8-sig")
    )
    dataset = read(root, "train: [some.txt, images/train/more]\nnc: 2")
    assert (names(dataset), dataset.classes) == (["a.JPG", "b.1.JPG", "c.JPG"], ["class_0", "class_1"])
    assert all(dataset.objects(index).tolist() == OBJECTS for index in range(3))


def test_the_download_key_is_never_run(root):
    with pytest.raises(FileNotFoundError, match="the train images are not at"):
        read(root, f"train: absent\nval: absent\nnc: 1\ndownload: open({str(root / 'ran')!r}, 'w')\n")
    assert not (root / "ran").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: [", "not valid YAML"),
        ("- a\n- b", "does not describe a data set"),
        ("val: images/val\nnc: 2", "has no 'train' split. It has: val"),
        ("train: images/train", "needs `names`"),
        ("train: {a: b}\nnc: 1", "train must be a path"),
        ("train: labels\nnc: 1", "There are no images in"),
        (YAML + "nc: 3", "nc is 3, but there are 2 names"),
        ("train: images/train\nnc: 1000000000000", "nc must be a whole number"),
        ("train: images/train\nnames: {1: a, 2: b}", "0 is missing"),
        (YAML + "channels: 10", "channels must be 3"),
        (YAML + "kpt_shape: [17, 3]", "describes poses"),
        pytest.param(YAML + "#" * (3 << 20), "over 2 MiB", id="large"),
    ],
)
def test_a_bad_yaml_is_refused_in_one_line(root, text, message):
    with pytest.raises(ValueError, match=re.escape(message)) as caught:
        read(root, text)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "content",
    [
        ROWS.replace("\n", " \r\n\r\n").encode("utf-8-sig"),
        ROWS.replace(" ", "\t").encode("utf-16"),
        (ROWS * 2).encode(),
        b"0.0 5e-1 .5 0.25 0.5\r1.0 0.25 0.75 0.5 0.125",
        b"0 0.375 0.25 0.625 0.5 0.5 0.75\n1 0 0.6875 0.5 0.6875 0.5 0.8125 0 0.8125",
    ],
)
@pytest.mark.parametrize("name", ["a.txt", "a.TXT"])
def test_labels_are_read_however_they_are_written(root, content, name):
    (root / "labels/train/a.txt").unlink()
    (root / "labels/train" / name).write_bytes(content)
    assert read(root).objects(0).tolist() == OBJECTS


@pytest.mark.parametrize("augment", [False, True])
@pytest.mark.parametrize("name", ["threads", "pipeline"])
def test_missing_and_empty_labels_are_backgrounds(root, name, augment):
    (root / "labels/train/a.txt").unlink()
    (root / "labels/train/more/b.1.txt").write_text("\n")
    with loaders.create(name, read(root, augment=augment), batch_size=2, num_workers=1) as loader:
        (batch,) = loader
    assert (len(batch.images), batch.boxes.shape, batch.classes.shape) == (2, (0, 4), (0,))


def test_a_data_set_without_any_labels_is_refused_unless_it_is_for_testing(root):
    (root / "labels").rename(root / "annotations")
    for source in (root / "data.yaml", root / "images/train"):
        with pytest.raises(FileNotFoundError, match=r'all would be backgrounds.*split="test"'):
            DetectionDataset(source)
    assert len(DetectionDataset(root / "images/train", split="test")) == 2


def test_a_split_that_has_lost_one_folder_of_labels_is_refused(root):
    (root / "labels/val").rename(root / "away")
    with pytest.raises(FileNotFoundError, match="labels/val/ does not exist"):
        read(root, "train: [images/train, images/val]\nnc: 2")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 0.5 0.5 0.2 0.2 0.9", "has 6 values"),
        ("0 0.5 0.5", "has 3 values"),
        ("# a comment", "should hold numbers"),
        ("0 0,5 0,5 0,2 0,2", "should hold numbers"),
        ("2 0.5 0.5 0.2 0.2", "has the class 2, but the classes are 0 to 1"),
        ("0.5 0.5 0.5 0.2 0.2", "has the class 0.5"),
        ("-1 0.5 0.5 0.2 0.2", "has the class -1"),
        ("0 320 240 20 20", "has the value 320"),
        ("0 nan 0.5 0.2 0.2", "has the value nan"),
        ("0 0.1 0.1 nan 0.5 0.2 0.2", "has the value nan"),
        ("0 0.5 0.5 -0.005 0.2", "has a negative width"),
        ("0 0.1 0.1 0.5 0.5 0.1 0.5", "mixes polygons and boxes"),
    ],
)
def test_a_bad_row_is_reported_with_its_file_and_line(root, row, message):
    label = root / "labels/train/a.txt"
    label.write_text(f"{ROWS}\n{row}\n")
    dataset = read(root, augment=True)
    with pytest.raises(BadImageError, match=re.escape(f"{label}: line 4 {message}")):
        list(loaders.create("threads", dataset, batch_size=2, num_workers=0))
    with loaders.create("threads", dataset, batch_size=2, num_workers=0, on_error="skip") as loader:
        (batch,) = loader
    assert batch.indices.tolist() == [1] and set(batch.batch_index.tolist()) <= {0}
    assert [skipped.path for skipped in loader.skipped] == [str(label)]


@pytest.mark.parametrize("name", [name for name in loaders.names() if name != "nvjpeg"])
def test_edits_show_in_the_next_epoch_and_nothing_is_written(root, tmp_path, name):
    before = set(root.rglob("*"))
    extra = {"cache_dir": tmp_path / "cache"} if name == "pixel-cache" else {}
    with loaders.create(name, read(root), batch_size=2, num_workers=1, on_error="skip", **extra) as loader:
        assert [len(batch.boxes) for batch in loader] == [4]
        (root / "labels/train/a.txt").write_text("1 0.5 0.5 1.005 1")
        Image.new("RGB", (30, 30), "white").save(root / "images/train/a.JPG")
        (root / "images/train/more/b.1.JPG").write_bytes(b"")
        (batch,) = loader
    assert np.allclose(batch.boxes, [[0.5, 0.5, 1.005, 1]]) and batch.images.min() == pytest.approx(1)
    assert [skipped.reason for skipped in loader.skipped] == ["the file is empty"]
    assert set(root.rglob("*")) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (YAML + "train: images/val", "line 4: train already has another value, on line 1"),
        (YAML + "Train:", "line 4: Train already has another value, on line 1"),
        (YAML + "validation: images/train", "line 4: validation already has another value, on line 2"),
        ("train: images/train\nnames:\n  0: cat\n  1: dog\n  1: cow", "line 5: 1 already has another value, on line 4"),
        ("train: images/train\nnames:\n\t0: cat", "line 3: this is not valid YAML"),
    ],
)
def test_a_key_with_two_values_is_refused_with_its_line(root, text, message):
    with pytest.raises(ValueError, match=message):
        read(root, text)


def test_a_repeated_key_that_leaves_no_doubt_is_accepted(root):
    assert read(root, f"nc:\n{YAML}{YAML}nc: 2\nnote: a\nnote: b").classes == ["cat", "no"]


@pytest.mark.parametrize(
    "row", ["0 0.5 0.5 0.2 0.2 0.9 1", "0 0.5 0.5 0.2 0.2 0.9 0", "0 .5 .5 .2 .2 1 37", "0.0 0.5 0.5 0.2 0.2 0.9 1.0"]
)
def test_a_box_with_a_track_id_is_not_taken_for_a_triangle(root, row):
    (root / "labels/train/a.txt").write_text(f"\n{row}\n")
    with pytest.raises(BadImageError, match="line 2 may be a triangle, or a box with a confidence and the track id"):
        read(root).objects(0)


@pytest.mark.parametrize(
    "text",
    [
        "0 0.5 0.5 0.25 0.5 0.75 1.0",
        "0 0.25 0.5 0.75 0.5 0.5 1",
        "0 0.5 0.5 0.25 0.5 0.75 1 0.75 1",
        "0 0.5 0.5 0.25 0.5 0.75 1\n1 0 0 0 1 1 1 1 0",
    ],
)
def test_a_triangle_may_touch_the_edge(root, text):
    (root / "labels/train/a.txt").write_text(text)
    assert read(root).objects(0).tolist()[0] == [0, 0.5, 0.75, 0.5, 0.5]


def epoch(dataset, name="threads", **options):
    with loaders.create(name, dataset, batch_size=2, num_workers=1, **options) as loader:
        return sum(len(batch.boxes) for batch in loader), [skipped.path for skipped in loader.skipped]


@pytest.mark.parametrize("name", ["threads", "pipeline", "prefetch"])
@pytest.mark.parametrize(("folder", "mount_point"), [("labels", False), ("labels/train/more", True)])
def test_a_folder_of_labels_that_vanishes_is_never_skipped(root, name, folder, mount_point):
    dataset = read(root)
    (root / folder).rename(root / "gone")
    if mount_point:
        (root / folder).mkdir()
    with pytest.raises(OSError, match=r"The labels in \S+ have vanished"):
        epoch(dataset, name, on_error="skip")


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_folder_of_labels_that_vanishes_is_not_skipped_inside_another_data_set(root, on_error):
    dataset = ConcatDataset([read(root)])
    (root / "labels").rename(root / "gone")
    with pytest.raises(OSError, match=r"^The labels in \S+ have vanished") as caught:
        epoch(dataset, on_error=on_error, collate_fn=list)
    assert "skip" not in str(caught.value).replace(str(root), "")


def test_a_label_file_that_vanishes_is_bad_and_one_that_appears_is_read(root):
    (root / "labels/train/more/b.1.txt").rename(root / "later.txt")
    dataset = pickle.loads(pickle.dumps(read(root)))
    dataset.paths = dataset.paths[::-1]
    assert epoch(dataset) == (2, [])
    (root / "labels/train/a.txt").rename(root / "labels/train/more/b.1.txt")
    with pytest.raises(BadImageError, match=r"a\.txt: it has vanished"):
        dataset[-1]
    assert epoch(dataset, on_error="skip") == (2, [str(root / "labels/train/a.txt")])


@pytest.mark.parametrize("code", [errno.EIO, errno.EACCES, errno.ESTALE])
def test_labels_that_cannot_be_looked_up_are_no_background(root, monkeypatch, code):
    def failing(real):
        def call(path, **options):
            if "/labels/train/more" in str(path):
                raise OSError(code, os.strerror(code))
            return real(path, **options)

        return call

    dataset = read(root)
    monkeypatch.setattr(os, "lstat", failing(os.lstat))
    with pytest.raises(BadImageError, match=os.strerror(code)):
        dataset.objects(1)
    for name in ("scandir", "listdir"):
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    with pytest.raises(OSError, match="more have vanished or cannot be read"):
        read(root)


@pytest.mark.parametrize("folder", ["labels", "labels/train/more"])
def test_labels_behind_a_broken_link_are_an_error(root, folder):
    (root / folder).rename(root / "gone")
    (root / folder).symlink_to(root / "unmounted")
    with pytest.raises(FileNotFoundError, match=f"{folder} is a link to"):
        read(root)


@pytest.mark.filterwarnings("error::UserWarning")
def test_images_without_a_folder_of_labels_are_pointed_out_until_there_is_one(root):
    (root / "labels/train/more").rename(root / "gone")
    with pytest.warns(UserWarning, match="labels/train/more does not exist"):
        read(root)
    (root / "labels/train/more").mkdir()
    assert epoch(read(root)) == (2, [])
