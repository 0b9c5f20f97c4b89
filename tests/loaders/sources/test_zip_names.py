"""Zips from Windows, whose names are in a code page that they do not state."""

import struct
import zipfile
import zlib

import pytest

from loaders import ImageDataset

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
FLAWS = ["表面傷", "表面汚れ"]  # in Shift-JIS, the first character ends in the byte of a backslash


def write(path, names, encoding, *, with_unicode_field=False):
    """zipfile writes only ASCII and UTF-8, so each name takes the place of one that is as long."""
    stand_ins = {name: bytes([65 + at]) * len(name.encode(encoding)) for at, name in enumerate(names)}
    with zipfile.ZipFile(path, "w") as archive:
        for name, stand_in in stand_ins.items():
            entry = zipfile.ZipInfo(stand_in.decode())
            if with_unicode_field:
                field = struct.pack("<BL", 1, zlib.crc32(name.encode(encoding))) + name.encode()
                entry.extra = struct.pack("<HH", 0x7075, len(field)) + field
            archive.writestr(entry, b"x")
    data = path.read_bytes()
    for name, stand_in in stand_ins.items():
        data = data.replace(stand_in, name.encode(encoding))
    path.write_bytes(data)
    return path


def test_classes_stay_apart_and_get_their_names_from_the_encoding(tmp_path):
    path = write(tmp_path / "a.zip", [f"{name}/0.jpg" for name in FLAWS], "cp932")
    for _ in range(2):  # from the index too
        with pytest.warns(UserWarning, match="read as cp437.*encoding="):
            assert sorted(ImageDataset(path).labels) == [0, 1]
    assert ImageDataset(path, encoding="cp932").classes == FLAWS


def test_names_in_the_unicode_field_are_used(tmp_path):
    path = write(tmp_path / "a.zip", ["猫/0.jpg", "狗/0.jpg"], "gbk", with_unicode_field=True)
    assert ImageDataset(path).classes == ["狗", "猫"]


def test_a_backslash_that_may_be_either_is_refused(tmp_path):
    path = write(tmp_path / "a.zip", ["表0.jpg", "表1.jpg"], "cp932")
    with pytest.raises(ValueError, match=r"backslash.*encoding="):
        ImageDataset(path)
    assert ImageDataset(path, encoding="cp932").paths[1].endswith("a.zip/表1.jpg")


def test_a_manifest_finds_such_names(tmp_path):
    path = write(tmp_path / "a.zip", [f"{name}/0.jpg" for name in FLAWS], "cp932")
    (tmp_path / "a.csv").write_text(f"file,label\n{FLAWS[1]}/0.jpg,3\n", "cp932")
    assert ImageDataset(tmp_path / "a.csv", root=path, encoding="cp932")._source[0].read() == b"x"
