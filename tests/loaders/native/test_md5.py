import hashlib
import random

import pytest

from loaders import native
from loaders.features import md5


def files_of(sizes):
    return [random.Random(number).randbytes(size) for number, size in enumerate(sizes)]


def expected(files):
    return [hashlib.md5(file, usedforsecurity=False).digest() for file in files]


@pytest.mark.parametrize(
    "sizes",
    [[], [0], [0] * 20, range(200), range(200, 0, -1), [64] * 8, [100_000, 3, 55, 56, 70_001] * 5, [300_000, 9, 9, 9]],
    ids=lambda sizes: f"{len(sizes)} files",
)
def test_digests_are_those_of_hashlib(each_instruction_set, sizes):
    files = files_of(sizes)
    for _ in each_instruction_set:
        assert native.kernel.md5(tuple(files)) == md5.of_each(files) == expected(files)


def test_a_file_of_more_bits_than_32_can_count():
    file = bytes((1 << 29) + 5)
    assert native.kernel.md5((file,)) == expected([file])


def test_only_bytes_are_taken_since_no_other_thread_can_change_them():
    with pytest.raises(TypeError):
        native.kernel.md5((b"a", bytearray(3)))


def test_without_our_c_it_works_on_a_fips_build(monkeypatch):
    files, plain = files_of([10] * 9), hashlib.md5
    wanted = expected(files)

    def strict(data, usedforsecurity=True):
        assert not usedforsecurity
        return plain(data, usedforsecurity=False)

    monkeypatch.setattr(hashlib, "md5", strict)
    monkeypatch.setattr(native, "kernel", None)
    assert md5.of_each(files) == wanted
