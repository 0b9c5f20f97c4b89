import os
import pickle
import threading
import traceback
import tracemalloc
from datetime import datetime
from ipaddress import ip_address

import pytest
import torch

import loaders
from loaders import BadImageError, ImageDataset
from loaders.errors import OutageError
from loaders.sources.remote import fetcher, transport
from loaders.sources.remote import s3 as buckets
from loaders.sources.remote.client import Request
from loaders.sources.urls import shown

from .containers import write_tar, write_zip
from .server import SECRET, serving

pytestmark = pytest.mark.usefixtures("no_pauses")


def images(loader):
    return torch.cat([batch.images for batch in loader])


def requests_for(server, work):
    before = server.counts()["requests"]
    work()
    return server.counts()["requests"] - before


@pytest.mark.parametrize("strategy", ["threads", "pipeline"])
@pytest.mark.parametrize("name", ["a.tar", "photos"])
def test_failed_and_cut_answers_change_no_batch(server, here, small, make, strategy, name):
    faults, data = server.counts()["faults"], ImageDataset(f"s3://flaky/{here.name}/{name}", small.preprocess)
    ours, theirs = (make(strategy, each, shuffle=True, batch_size=1) for each in (data, small))
    for _ in range(3):
        assert torch.equal(images(ours), images(theirs))
    assert server.counts()["faults"] >= faults + 3  # a lost connection, a 503 and a cut body


@pytest.mark.parametrize("strategy", ["threads", "pipeline", "prefetch", "pixel-cache"])
def test_more_reads_are_in_flight_than_there_are_workers(server, small, make, strategy):
    loader = make(strategy, ImageDataset("s3://slow/photos", small.preprocess), batch_size=21, num_workers=1)
    before = server.counts()["requests"]
    list(loader)
    counts = server.counts()
    assert counts["most_waiting"] > 1 and counts["requests"] == before + 21
    assert requests_for(server, lambda: list(loader)) == (0 if strategy == "pixel-cache" else 21)


@pytest.mark.parametrize("options", [{"num_workers": 1}, {"collate_fn": list}])
def test_our_dataloader_reads_ahead_too(server, small, options):
    loader = loaders.DataLoader(ImageDataset("s3://slow/photos", small.preprocess), 21, **options)
    before = server.counts()["requests"]
    list(loader)
    counts = server.counts()
    assert counts["most_waiting"] > 1 and counts["requests"] == before + 21


def test_neighbouring_ranges_share_a_request(server, here, small, make):
    loader = make("threads", ImageDataset(f"{server.url}/good/{here.name}/a.tar", small.preprocess), batch_size=7)
    assert requests_for(server, lambda: list(loader)) == 3


class WatchedFetcher(fetcher._Fetcher):
    def __init__(self):
        super().__init__()
        self.answered = threading.Condition()

    def _end(self, read, result):
        super()._end(read, result)
        with self.answered:
            self.answered.notify_all()

    def come_to_rest(self):
        with self.answered:
            assert self.answered.wait_for(lambda: not self._running, 60)


@pytest.fixture
def reads(monkeypatch):
    """A fetcher of this test's own, with room for 8 MiB."""
    monkeypatch.setattr(fetcher, "_fetcher", watched := WatchedFetcher())
    monkeypatch.setattr(fetcher, "MAX_HELD", 8 << 20)
    return watched


@pytest.mark.parametrize("place", ["s3://good", "hf://datasets/a/b", "{url}/good", "{url}/chunked"])
def test_large_objects_are_read_ahead_within_a_bound_on_bytes(server, here, reads, place):
    (here / "large").mkdir()
    for number in range(12):
        (here / f"large/{number:02}.jpg").write_bytes(bytes([number]) * (3 << 20))
    items = list(ImageDataset(f"{place.format(url=server.url)}/{here.name}/large/")._source)
    items[0].stamp()  # so that imports are not counted
    tracemalloc.start()
    try:
        fetcher.start(item.span for item in items)
        for number, item in enumerate(items):
            reads.come_to_rest()
            fetcher.look_at(item.span)  # by then the client's thread has let go of the last body too
            assert tracemalloc.get_traced_memory()[0] < 9 << 20
            assert any(read.is_done for read in reads._started.values())  # room that is freed is used again
            assert item.read() == bytes([number]) * (3 << 20)
    finally:
        tracemalloc.stop()
    reads.come_to_rest()
    assert reads._held == 0


def test_a_body_of_no_stated_length_is_held_to_the_limit(server, monkeypatch):
    monkeypatch.setattr(transport, "MAX_FILE_BYTES", 100)
    with pytest.raises(BadImageError, match="over the limit"):
        ImageDataset([f"{server.url}/chunked/photos/ant/00.jpg"])._source[0].read()


def test_an_object_that_is_larger_than_the_bound_is_read_when_it_is_taken(server, here, reads):
    (here / "a.jpg").write_bytes(data := bytes(9 << 20))
    (item,) = ImageDataset([f"{server.url}/good/{here.name}/a.jpg"])._source
    fetcher.start([item.span])
    reads.come_to_rest()
    assert reads._held == 0 and item.read() == data


def test_reads_that_nobody_takes_give_their_room_back(server, reads, monkeypatch):
    fetcher.start(item.span for item in ImageDataset("s3://good/photos")._source)
    reads.come_to_rest()
    assert reads._held > 0
    monkeypatch.setattr(fetcher, "KEPT_SECONDS", -1)
    fetcher.start([])
    assert reads._held == 0 and not reads._started


@pytest.mark.parametrize("place", ["s3://good/{}/a.tar", "s3://good/{}/photos", "{url}/good/{}/photos"])
def test_an_object_that_changes_is_an_error_even_when_skipping(server, here, files, small, make, place):
    location = place.format(here.name, url=server.url)
    loader = make("threads", ImageDataset(location, small.preprocess), on_error="skip")
    list(loader)
    write_tar(here / "a.tar", reversed(files.items()))
    (here / "photos/bee/08.jpg").write_bytes(files["ant/00.jpg"])
    with pytest.raises(OutageError, match=r"(a\.tar|bee/08\.jpg) has changed"):
        list(loader)
    assert len(images(make("threads", ImageDataset(location, small.preprocess)))) == 21


def test_missing_objects_are_named(server, small, make):
    with pytest.raises(FileNotFoundError, match=r"s3://good/s-0.tar cannot be read: it does not exist"):
        ImageDataset("s3://good/s-{0..3}.tar")
    with pytest.raises(FileNotFoundError, match="s3://good/nothing/ holds no images"):
        ImageDataset("s3://good/nothing/")
    urls = [f"{server.url}/{path}" for path in ("good/absent.jpg", "down/a.jpg", "good/photos/ant/00.jpg")]
    loader = make("threads", ImageDataset([*urls, small.paths[1]], small.preprocess), on_error="skip")
    assert torch.equal(images(loader), images(make("threads", small))[:2])
    assert [skipped.path for skipped in loader.skipped] == urls[:2]


def test_a_server_without_ranges_is_downloaded_from_once(server, here, small, make):
    url = f"{server.url}/whole/{here.name}/a.tar"
    assert torch.equal(images(make("threads", ImageDataset(url, small.preprocess))), images(make("threads", small)))
    assert requests_for(server, lambda: list(make("threads", ImageDataset(url, small.preprocess)))) == 1


@pytest.mark.parametrize("strategy", ["threads", "pipeline"])
def test_the_local_cache_serves_later_epochs_within_its_limit(server, here, files, small, make, strategy):
    def epochs(name, size):
        data = ImageDataset(f"s3://good/{here.name}/{name}", small.preprocess, cache_size=size)
        loader = make(strategy, pickle.loads(pickle.dumps(data)))
        counts = [requests_for(server, lambda: images(loader)) for _ in range(2)]
        assert torch.equal(images(loader), images(make("threads", small)))
        return counts, sum(len(cache[key]) for cache in [data._source[0].span.downloads._opened()] for key in cache)

    assert epochs("a.tar", 1 << 20)[0] == [6, 0]
    (first, second), used = epochs("photos", half := sum(map(len, files.values())) // 2)
    assert 0 < second < first == 21 and 0 < used <= half
    write_tar(here / "a.tar", [(name, files["ant/00.jpg"]) for name in files])
    changed = ImageDataset(f"s3://good/{here.name}/a.tar", cache_size=1 << 20)
    assert {item.read() for item in changed._source} == {files["ant/00.jpg"]}


def test_credentials_appear_in_no_name_message_or_stored_file(
    server, here, files, user_cache, make, small, monkeypatch
):
    monkeypatch.setenv("LOADERBENCH_PATIENCE", "0")
    write_zip(here / "a.zip", [("a.jpg", b"no picture")])
    base = f"http://me:{SECRET}@127.0.0.1:{server.port}"
    data = ImageDataset(f"{base}/locked/{here.name}/a.zip?token={SECRET}", small.preprocess, cache_size=1 << 20)
    texts = [*data.paths, *ImageDataset(f"{base}/locked/photos").paths]
    with pytest.raises(BadImageError) as raised:
        list(make("threads", data))
    texts += traceback.format_exception(raised.value)
    for location in (
        f"{base}/down/a.tar?token={SECRET}",
        f"{base}/good/absent.csv?token={SECRET}",
        f"{server.url}/locked/a.tar?token={SECRET}",
        f"http://me:{SECRET}@127.0.0.1:port/a.tar",
        f"s3://me:{SECRET}@good/a.tar",
    ):
        with pytest.raises((OSError, ValueError)) as raised:
            ImageDataset(location)
        texts += traceback.format_exception(raised.value)
    assert SECRET not in "".join(texts)
    assert not any(SECRET.encode() in os.fsencode(p) + p.read_bytes() for p in user_cache.rglob("*") if p.is_file())


def test_the_hub_gets_its_token_and_redirects_are_followed_once(server, here, small, make, monkeypatch):
    loader = make("threads", ImageDataset(f"hf://datasets/a/b@v1/{here.name}/a.tar", small.preprocess), batch_size=7)
    assert requests_for(server, lambda: list(loader)) == 3
    monkeypatch.setenv("HF_TOKEN", "another")
    with pytest.raises(PermissionError, match=r"HTTP 401"):
        ImageDataset(f"hf://datasets/a/b/{here.name}/a.tar")


def test_keys_with_odd_characters_over_several_pages(s3, jpeg, monkeypatch):
    keys = ["odd/a b/1+1 é.jpg", "odd/a b/100%20?.jpg", "odd/c/#.jpg"]
    for key in [*keys, "odd/c/", "odd/.hidden/a.jpg", "odder/a.jpg"]:
        s3.put_object(Bucket="bucket", Key=key, Body=jpeg)
    monkeypatch.setattr(buckets, "forget", lambda: None)
    buckets._client.cache_clear(), buckets._bases.clear()
    events = buckets._client(None)[0].meta.events
    events.register("provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=2))
    data = ImageDataset("s3://bucket/odd")
    assert (list(data.paths), data.classes) == ([f"s3://bucket/{key}" for key in keys], ["a b", "c"])
    assert [item.read() for item in data._source] == [jpeg] * 3


def test_spawned_workers_read_remote_containers(server, here, small, make):
    data = ImageDataset(f"s3://good/{here.name}/a.tar", small.preprocess)
    loader = make("pipeline", data, num_workers=1, multiprocessing_context="spawn")
    assert torch.equal(images(loader), images(make("threads", small)))


def test_a_request_that_was_ready_and_is_then_refused_is_made_afresh(server, reads, jpeg, monkeypatch):
    item = ImageDataset("s3://good/photos")._source[0]
    monkeypatch.setattr(transport, "ready_request", lambda *_: Request(f"{server.url}/locked/photos/ant/00.jpg"))

    def read():
        fetcher.start([item.span])
        assert item.read() == jpeg

    assert requests_for(server, read) == 2


def test_reads_that_go_well_need_no_thread_of_their_own(server, reads, files):
    first, *others = ImageDataset("s3://good/photos")._source
    first.read()
    fetcher.start(item.span for item in others)
    assert [item.read() for item in others] == list(files.values())[1:] and not reads._threads


def test_https_checks_the_certificate(server, here, tmp_path, jpeg, monkeypatch):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2000, 1, 1), datetime(2100, 1, 1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (pem := tmp_path / "a.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM) + private)
    with serving(here, pem) as secure:
        url = f"https://127.0.0.1:{secure.port}/good"
        with pytest.raises(BadImageError, match="certificate is not trusted"):
            ImageDataset([f"{url}/photos/ant/00.jpg"])[0]
        monkeypatch.setenv("AWS_ENDPOINT_URL", url.removesuffix("/good"))
        for location in ("s3://good/a.tar", "s3://good/photos"):
            with pytest.raises(PermissionError, match="certificate is not trusted"):
                ImageDataset(location)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(pem))
        assert all(ImageDataset(f"s3://good/{name}")._source[0].read() == jpeg for name in ("a.tar", "photos"))
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert ImageDataset(f"{url}/a.tar")._source[0].read() == jpeg


def test_credentials_are_not_repeated_from_patterns_commands_or_lists(server, tmp_path):
    host = f"127.0.0.1:{server.port}"
    signed = f"http://me:{SECRET}@{host}/locked/photos/ant/00.jpg?token={SECRET}"
    assert SECRET not in shown(f"http://{host}/a.tar::{signed}")  # as `run` and `extract` record it
    assert shown(f"http://me:a/{SECRET}@{host}/a.tar") == f"http://{host}/a.tar"
    assert shown(f"http://{host}/a@2x.jpg") == f"http://{host}/a@2x.jpg"
    (tmp_path / "a.txt").write_text(f"a.jpg\n{signed.replace('.jpg', '.jgp')}\n")
    (tmp_path / "b.txt").write_text(signed.replace(".jpg", ""))
    write_zip(tmp_path / "a.zip", [("a.csv", f"image\n{signed}\n")])
    command = f"pipe:curl -H 'Authorization: Bearer {SECRET}' http://{host}/a.tar"
    for location in (
        command,
        [command],
        f" {signed}",
        *(tmp_path / each for each in ("a.txt", "b.txt", "a.zip/a.csv")),
    ):
        with pytest.raises((OSError, ValueError)) as raised:
            ImageDataset(location)
        assert SECRET not in str(raised.value)


def test_a_list_may_hold_signed_addresses(server, tmp_path, jpeg):
    (tmp_path / "a.txt").write_text(f"# signed\r\n{server.url}/good/photos/ant/00.jpg?token={SECRET}\r\n")
    data = ImageDataset(tmp_path / "a.txt")
    assert [item.read() for item in data._source] == [jpeg] and SECRET not in data.paths[0]


def test_labels_beside_dotted_names_share_requests(server, here):
    write_zip(here / "a.zip", [(f"cat.{n}.{end}", b"%d" % n) for n in range(40) for end in ("jpg", "cls")])
    url = f"{server.url}/good/{here.name}/a.zip"
    assert ImageDataset(url).labels.tolist() == [*range(40)]
    assert requests_for(server, lambda: ImageDataset(url)) == 2
