"""A pipe, device or socket in a file's place is a bad file, and nothing waits for it."""

import errno
import os
import socket

import pytest
from PIL import Image

import loaders
from loaders import BadImageError, DetectionDataset, ImageDataset, Preprocess
from loaders.sources import local

pytestmark = [pytest.mark.timeout(20), pytest.mark.skipif(os.name == "nt", reason="Windows has no FIFOs")]
REASON = "it is a pipe, device or socket, not a file"


@pytest.fixture(params=["fifo", "device", "socket"])
def special(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short

    def make(name):
        if request.param == "fifo":
            os.mkfifo(name)
        elif request.param == "device":
            os.symlink(os.devnull, name)
        else:
            with socket.socket(socket.AF_UNIX) as server:
                server.bind(name)
        return str(tmp_path / name)

    return make


def test_as_an_image_it_is_skipped_and_listed(make, strategy, special, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "good.jpg")
    odd = special("odd.jpg")
    (tmp_path / "list.txt").write_text("good.jpg\nodd.jpg\n")
    loader = make(strategy, ImageDataset(tmp_path / "list.txt", Preprocess(8)), on_error="skip")
    assert [len(batch.paths) for batch in loader] == [1]
    assert loader.skipped == [(odd, REASON)]


def test_as_a_label_file_it_is_bad(special, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg")
    odd = special("a.txt")
    with pytest.raises(BadImageError) as caught:
        list(loaders.create("threads", DetectionDataset(tmp_path, 32), num_workers=0))
    assert (caught.value.path, caught.value.reason) == (odd, REASON)


def test_as_a_list_it_is_refused(special):
    with pytest.raises(ValueError, match=r"list\.txt is (empty|not a text file)"):
        ImageDataset(special("list.txt"))


def test_a_list_may_come_through_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, b"/photos/a.jpg\n")
    os.close(writing)
    try:
        assert ImageDataset(f"/dev/fd/{reading}").paths == ["/photos/a.jpg"]
    finally:
        os.close(reading)


def test_a_file_that_a_server_has_leased_is_waited_for(tmp_path, monkeypatch):
    def open_leased(path, flags, real=os.open):
        if flags & os.O_NONBLOCK:
            raise BlockingIOError(errno.EWOULDBLOCK, "Resource temporarily unavailable")
        return real(path, flags)

    (tmp_path / "a.jpg").write_bytes(b"content")
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", open_leased)
        assert local.read(str(tmp_path / "a.jpg")) == b"content"
