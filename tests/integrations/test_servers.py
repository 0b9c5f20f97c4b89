"""Shards and loose files from a real S3 server and from nginx, over TLS, give the batches of the local files."""

import base64
import logging
import os
import shutil
import sys
import threading
from importlib.util import find_spec
from itertools import product

import fsspec
import pytest
import torch

import loaders

from ..loaders.conftest import paint, photos  # noqa: F401
from ..loaders.sources.containers import write_tar
from ..loaders.sources.server import point_clients_at
from . import servers

pytestmark = [pytest.mark.integration, pytest.mark.timeout(400)]
PLACES = ["loose", "shards/{0..2}.tar", "shards/*.tar"]
ODD_NAMES = ["a b.jpg", "1+1 é~.jpg", "100%20?&=#.jpg", "(1),'2'!$@;:.jpg", "ends./dot.jpg"]


@pytest.fixture(scope="module")
def root(tmp_path_factory, photos):  # noqa: F811
    shutil.copytree(photos, (root := tmp_path_factory.mktemp("served")) / "loose")
    files = [(path.relative_to(photos).as_posix(), path.read_bytes()) for path in sorted(photos.glob("*/*.jpg"))]
    for name in ODD_NAMES:
        (path := root / "loose/ant" / name).parent.mkdir(exist_ok=True), path.write_bytes(files[0][1])
    (root / "shards").mkdir()
    for number in range(3):
        write_tar(root / f"shards/{number}.tar", files[number::3])
    return root


@pytest.fixture(scope="module")
def running_s3(tmp_path_factory, root):
    with pytest.MonkeyPatch.context() as patch, servers.seaweedfs(tmp_path_factory.mktemp("s3"), patch) as server:
        for path in (each for each in root.rglob("*") if each.is_file()):
            server.client.put_object(Bucket="bucket", Key=path.relative_to(root).as_posix(), Body=path.read_bytes())
        server.settings = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        yield server


@pytest.fixture
def s3(running_s3, monkeypatch):
    for name, value in running_s3.settings.items():
        monkeypatch.setenv(name, value)
    return running_s3


def loader_of(location, strategy="threads", **options):
    data = loaders.ImageDataset(location, loaders.Preprocess(32))
    return loaders.create(strategy, data, batch_size=2, num_workers=2, on_error="skip", **options)


def epoch(location, strategy="threads"):
    with loader_of(location, strategy) as loader:
        return [(batch.images.clone(), batch.labels) for batch in loader]


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("strategy", ["threads", "pipeline"])
@pytest.mark.parametrize("place", PLACES)
def test_s3_gives_the_local_batches(s3, root, place, strategy):
    assert_same(epoch(f"s3://bucket/{place}", strategy), epoch(f"{root}/{place}"))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("variable", "cause"), [("AWS_SECRET_ACCESS_KEY", "credentials"), ("AWS_CA_BUNDLE", "certif")])
def test_s3_refuses_a_wrong_key_and_we_refuse_a_wrong_certificate(s3, place, variable, cause, monkeypatch):
    monkeypatch.setenv(variable, pytest.importorskip("certifi").where())
    with pytest.raises(PermissionError, match=cause):
        loaders.ImageDataset(f"s3://bucket/{place}")


def test_an_epoch_in_which_the_server_is_killed_for_a_minute_has_every_image_once(s3, root, caplog):
    places = [f"s3://bucket/{place}" for place in PLACES[:2]]
    data = torch.utils.data.ConcatDataset(
        [loaders.ImageDataset(each, loaders.Preprocess(32), classes=["ant", "bee", "cat"]) for each in places]
    )
    restart = threading.Timer(60, s3.start)
    with loaders.create("threads", data, batch_size=2, shuffle=True, on_error="skip") as loader:
        indices = []
        for batch in loader:
            if not indices:
                s3.kill(), restart.start()
            indices += batch.indices.tolist()
        assert sorted(indices) == [*range(len(data))] and not loader.skipped
    assert restart.finished.is_set()
    assert any(each.levelno == logging.WARNING and "waiting for s3://" in each.getMessage() for each in caplog.records)


@pytest.mark.parametrize("place", PLACES)
def test_nginx_gives_the_local_batches(root, tmp_path, monkeypatch, place):
    with servers.nginx(tmp_path, root, monkeypatch) as server:
        assert_same(epoch(f"{server.url}/{place}", "pipeline"), epoch(f"{root}/{place}"))
        monkeypatch.delenv("SSL_CERT_FILE")
        with pytest.raises(PermissionError, match="certificate is not trusted"):
            loaders.ImageDataset(f"{server.url}/{place}")


def in_azurite(server, patch):
    if not shutil.which("azurite-blob") or not find_spec("adlfs"):
        pytest.skip("it needs Azurite, from npm, and adlfs")
    key = base64.b64encode(b"dummy").decode()
    patch.setenv("AZURITE_ACCOUNTS", f"dummy:{key}")
    account = f"AccountName=dummy;AccountKey={key};BlobEndpoint=http://127.0.0.1:{server.port}/dummy"
    patch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"DefaultEndpointsProtocol=http;{account}")
    options = "--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--blobHost", "127.0.0.1"
    server.command = ["azurite-blob", *options, "--blobPort", server.port]
    return "az"


def in_googles_emulator(server, patch):
    if not find_spec("gcp_storage_emulator") or not find_spec("gcsfs"):
        pytest.skip("it needs gcp-storage-emulator and gcsfs")
    patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server.port}")
    patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # or it asks Google what kind of bucket this is
    for name in ("gs", "gcs"):
        patch.setitem(fsspec.config.conf, name, {"token": "anon", "project": "dummy"})  # so it looks for no credentials
    options = "--host", "127.0.0.1", "--port", server.port, "--in-memory"
    server.command = [sys.executable, "-m", "gcp_storage_emulator", "start", *options]
    return "gs"


@pytest.mark.parametrize("set_up", [in_azurite, in_googles_emulator])
def test_an_emulated_cloud_gives_the_local_batches(root, tmp_path, monkeypatch, set_up):
    point_clients_at("http://127.0.0.1:9", monkeypatch)
    scheme = set_up(server := servers.Process(tmp_path, *servers.free_ports(1)), monkeypatch)
    with server.running():
        (store := fsspec.filesystem(scheme)).mkdir("bucket")
        for path in [*root.glob("shards/*"), *root.glob("loose/[bc]*/*")]:
            store.pipe_file(f"bucket/{path.relative_to(root)}", path.read_bytes())
        for place, strategy in product([*PLACES[1:], "loose/bee"], ["threads", "pipeline"]):
            assert_same(epoch(f"{scheme}://bucket/{place}", strategy), epoch(f"{root}/{place}"))
