"""Folders and list files as people have them."""

import os

import pytest

from loaders import Augment, ImageDataset, Preprocess
from loaders.sources import path_list


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def listing(data, root):
    return [(os.path.relpath(path, root), int(label)) for path, label in zip(data.paths, data.labels, strict=True)]


def test_classes_are_sorted_and_litter_is_passed_over(tmp_path):
    touch(tmp_path, "dog/b.JPG", "dog/a.png", "dog/puppies/c.jpeg", "猫/é.webp", "cat/z.jpg")
    touch(tmp_path, ".ipynb_checkpoints/a.jpg", "dog/._b.JPG", "dog/Thumbs.db", "__MACOSX/dog/b.jpg", "dog/.old/d.jpg")
    data = ImageDataset(tmp_path)
    assert data.classes == ["cat", "dog", "猫"]
    expected = [("cat/z.jpg", 0), ("dog/a.png", 1), ("dog/b.JPG", 1), ("dog/puppies/c.jpeg", 1), ("猫/é.webp", 2)]
    assert listing(data, tmp_path) == expected


def test_our_own_folders_are_no_classes_but_an_empty_one_is(tmp_path):
    touch(tmp_path, "cache/pixel-cache/format-1", "feature-cache/format-1", "out/first/extract.json")
    touch(tmp_path, "ant/a.jpg", "bee/notes.txt", "zebra/z.jpg")
    with pytest.warns(UserWarning, match="no images: 'bee'"):
        data = ImageDataset(tmp_path)
    assert (data.classes, data.labels.tolist()) == (["ant", "bee", "zebra"], [0, 2])


def test_a_flat_folder_has_no_labels(tmp_path):
    touch(tmp_path, "b.jpg", "a.jpg", "notes.txt")
    assert listing(ImageDataset(tmp_path), tmp_path) == [("a.jpg", -1), ("b.jpg", -1)]


def test_links_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "elsewhere/a.jpg", "data/own/b.jpg")
    (tmp_path / "data/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/own/up").symlink_to(tmp_path / "data")
    data = ImageDataset(tmp_path / "data")
    assert listing(data, tmp_path / "data") == [("linked/a.jpg", 0), ("own/b.jpg", 1)]
    (tmp_path / "data/own/self").symlink_to(tmp_path / "data/own/self")
    with pytest.raises(FileNotFoundError, match="self is a link to"):
        ImageDataset(tmp_path / "data")


def test_a_name_that_is_not_utf8_survives(tmp_path, paint):
    name = os.fsdecode(b"caf\xe9.jpg")
    paint(8, 8).save(tmp_path / name)
    data = ImageDataset(tmp_path)
    assert (data.paths, data[0][0].size) == ([str(tmp_path / name)], (8, 8))


NAMES = ["été/a b.jpg", "Müller, 2/b.JPG", "c.png"]
LINES = "\n".join(NAMES) + "\n"


@pytest.mark.parametrize(
    "content",
    [
        LINES.encode(),
        LINES.strip().encode(),
        LINES.replace("\n", "\r\n").encode("utf-8-sig"),
        LINES.replace("\n", "\r").encode(),
        LINES.replace("\n", "\r\n").encode("utf-16"),
        LINES.encode("cp1252"),
        (LINES + " ").encode("cp1252"),
        LINES.replace("/", "\\").encode(),
        ("\n  " + LINES.replace("\n", " \t\n\n")).encode(),
        ("My photos\n\npath\n" + LINES).encode(),
        ("# training set\n" + LINES.replace("\n", "\n# checked.jpg\n")).encode(),
        "".join(f'"{name}",,\r\n,,\r\n' for name in NAMES).encode(),
        "".join(f"./{name};\n" for name in NAMES).encode(),
        (LINES + "\x1a").encode(),
        f'path,remark\n{NAMES[0]},blurry\n"{NAMES[1]}","yes, this"\n{NAMES[2]},\n'.encode(),
        LINES.replace("\n", ",masks/a.png\n").encode(),
    ],
)
def test_a_list_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "list.txt").write_bytes(content)
    assert listing(ImageDataset(tmp_path / "list.txt"), tmp_path) == [(name, -1) for name in NAMES]


@pytest.mark.parametrize(("ending", "encoding", "label"), [("\tseen\n", "utf-16", 0), (" 12\n", "utf-8", 12)])
def test_a_label_may_follow_each_path(tmp_path, ending, encoding, label):
    (tmp_path / "list.txt").write_text(LINES.replace("\n", ending), encoding)
    assert listing(ImageDataset(tmp_path / "list.txt"), tmp_path) == [(name, label) for name in NAMES]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["é.jpg", "ñu.jpg", "a\u2019s.jpg", "Größe.jpg", "½ £.jpg", "Ærø.jpg"])
def test_one_accent_among_many_plain_names_is_read_rightly(tmp_path, name, encoding):
    for names in ([name], [*(f"{number}.jpg" for number in range(3000)), name, "last.jpg"]):
        (tmp_path / "list.txt").write_text("\n".join(names), encoding)
        assert ImageDataset(tmp_path / "list.txt").paths == [str(tmp_path / each) for each in names]


def test_a_list_keeps_its_order_repeats_and_absolute_paths(tmp_path):
    (tmp_path / "list.txt").write_text("/photos/b.jpg\na.jpg\n/photos/b.jpg\n")
    assert ImageDataset(tmp_path / "list.txt").paths == ["/photos/b.jpg", str(tmp_path / "a.jpg"), "/photos/b.jpg"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\r\n", "list.txt is empty"),
        (b"names: [cat, dog]\n", "one path on each line, not 'names: "),
        (b"PK\x03\x04\x81\x8d\x00\xd8\x00\xd8\x90", "list.txt is not a text file"),
    ],
)
def test_a_file_that_lists_nothing_says_so(tmp_path, content, message):
    (tmp_path / "list.txt").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        ImageDataset(tmp_path / "list.txt")


def test_a_list_over_the_limit_is_not_read(tmp_path):
    with open(tmp_path / "list.txt", "wb") as file:
        file.truncate(path_list.MAX_LIST_BYTES + 1)
    with pytest.raises(ValueError, match="over 2 GiB"):
        ImageDataset(tmp_path / "list.txt")


def test_a_missing_or_empty_source_says_so(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent does not exist"):
        ImageDataset(tmp_path / "absent")
    with pytest.raises(ValueError, match="holds no images"):
        ImageDataset(tmp_path)
    with pytest.raises(ValueError, match="is empty"):
        ImageDataset([])


def test_arguments_that_do_not_go_together_are_refused():
    with pytest.raises(TypeError, match="Pass a callable as transform="):
        ImageDataset(["a.jpg"], print)
    with pytest.raises(ValueError, match="Give one or the other"):
        ImageDataset(["a.jpg"], Preprocess(8), transform=print)
    with pytest.raises(ValueError, match="augment needs a preprocess"):
        ImageDataset(["a.jpg"], augment=Augment(flip=True))
