"""Small local files are read in one call of our C, which leaves any other to the usual way and its errors."""

import os

import pytest

from loaders import native
from loaders.sources import local

pytestmark = pytest.mark.skipif(os.name != "posix" or not native.kernel, reason="the C reads only on POSIX")


def test_only_small_regular_files_are_read_and_none_stays_open(tmp_path):
    contents = {"empty": b"", "é": b"some", "large": bytes(local.MAX_SMALL_BYTES + 1)}
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    os.mkfifo(tmp_path / "pipe")
    items = [local.LocalFile(str(tmp_path / name)) for name in (*contents, "pipe", "missing", ".")]
    before = len(os.listdir("/dev/fd"))
    assert list(local.read_together(items * 4)) == [b"", b"some", None, None, None, None] * 4
    assert len(os.listdir("/dev/fd")) == before


def test_a_name_with_a_zero_byte_is_not_cut_short(tmp_path):
    (tmp_path / "a").write_bytes(b"some")
    assert list(local.read_together([local.LocalFile(f"{tmp_path}/a\0b")] * 2)) == [None, None]


@pytest.mark.skipif(not os.path.exists("/proc/version"), reason="it needs a file that misstates its size")
def test_a_file_that_is_longer_than_it_says_is_left_to_the_usual_way():
    assert list(local.read_together([local.LocalFile("/proc/version")] * 2)) == [None, None]
