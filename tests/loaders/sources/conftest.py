import shutil
import subprocess
import sys

import pytest

from loaders.sources.remote import patience

from .containers import write_tar
from .server import point_clients_at, serving

MOTO = """
import logging, threading
from moto.server import ThreadedMotoServer
logging.disable()
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
threading.Event().wait()
"""


@pytest.fixture(scope="session")
def running_server(tmp_path_factory, photos):
    root = tmp_path_factory.mktemp("served")
    shutil.copytree(photos, root / "photos")
    with serving(root) as server:
        yield server


@pytest.fixture
def server(running_server, monkeypatch):
    """The stand-in. It serves `server.root`, which holds `photos`."""
    point_clients_at(running_server.url, monkeypatch)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)  # which it reads when it is imported
    yield running_server
    running_server.fail("well", 0)


@pytest.fixture
def here(server, tmp_path, files):
    """A served folder of this test's own, with `a.tar` and `photos`."""
    (folder := server.root / tmp_path.name).mkdir()
    write_tar(folder / "a.tar", files.items())
    shutil.copytree(server.root / "photos", folder / "photos")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(patience, "FIRST_PAUSE", 0)
    monkeypatch.setattr(patience, "_failed_at", {})
    monkeypatch.setenv("LOADERBENCH_PATIENCE", "20")


@pytest.fixture(scope="session")
def running_moto():
    pytest.importorskip("moto")
    with pytest.MonkeyPatch.context() as patch:
        point_clients_at("http://127.0.0.1:9", patch)  # for the server's own process, which asks for nothing
        process = subprocess.Popen([sys.executable, "-c", MOTO], stdout=subprocess.PIPE)
    with process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


@pytest.fixture
def s3(running_moto, monkeypatch):
    """A client of moto's S3, which has the bucket `bucket`."""
    import botocore.session

    point_clients_at(running_moto, monkeypatch)
    client = botocore.session.get_session().create_client("s3", "us-east-1", endpoint_url=running_moto)
    client.create_bucket(Bucket="bucket")
    return client


@pytest.fixture(scope="session")
def files(photos):
    """Each photo's bytes, under names such as `ant/00.jpg`."""
    return {path.relative_to(photos).as_posix(): path.read_bytes() for path in sorted(photos.glob("*/*.jpg"))}


@pytest.fixture(scope="session")
def jpeg(files):
    return files["ant/00.jpg"]
