"""A run rides out an outage, says so, and calls no good file bad. A wrong address fails at once."""

import pickle
import socket
from types import SimpleNamespace
from unittest import mock

import pandas
import pytest
import torch

from loaders import BadImageError, ImageDataset
from loaders.errors import OutageError
from loaders.sources.remote import answered, client, patience, s3, transport

from .server import serving
from .test_remote import images, requests_for

pytestmark = pytest.mark.usefixtures("no_pauses")
PLACES = ["s3://good/{}/a.tar", "s3://good/{}/photos", "{url}/good/{}/photos", "hf://datasets/a/b/{}/a.tar"]


@pytest.fixture
def clock(monkeypatch):
    """Pauses are as long as usual, but pass at once. For a single thread."""
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.delenv("LOADERBENCH_PATIENCE")
    monkeypatch.setattr(patience, "FIRST_PAUSE", 0.05)
    monkeypatch.setattr(patience, "_said_at", {})
    monkeypatch.setattr(patience, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(patience.stoppable, "sleep", lambda seconds: setattr(clock, "now", clock.now + seconds))
    return clock


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", ["503", "429", "522", "reset", "page", "ranged"])
def test_an_outage_changes_no_batch_and_skips_no_file(server, here, small, make, place, kind):
    loader = make("threads", ImageDataset(place.format(here.name, url=server.url), small.preprocess), on_error="skip")
    server.fail(kind, 400)
    assert torch.equal(images(loader), images(make("threads", small))) and not loader.skipped


@pytest.mark.parametrize("kind", ["503", "page"])
def test_the_addresses_of_a_list_are_waited_for_too(server, files, small, make, kind):
    data = ImageDataset([f"{server.url}/good/photos/{name}" for name in files], small.preprocess)
    server.fail(kind, 400)
    assert torch.equal(images(make("threads", data, on_error="skip")), images(make("threads", small)))


@pytest.mark.parametrize("place", [*PLACES, "hf://datasets/a/b/{}/photos"])
@pytest.mark.parametrize("kind", ["503", "reset"])
def test_opening_rides_out_an_outage(server, here, place, kind):
    server.fail(kind, 20)
    assert len(ImageDataset(place.format(here.name, url=server.url))) == 21


def test_s3s_own_timeout_is_no_refusal(server, jpeg):
    item = ImageDataset("s3://good/photos")._source[0]
    server.fail("RequestTimeout", 20)
    assert item.read() == jpeg


@pytest.mark.parametrize("place", ["s3://good/photos", "{}/good/photos", "{}/good/photos/ant/00.jpg"])
def test_a_server_that_is_still_starting_may_deny_what_it_has(server, jpeg, place):
    item = ImageDataset(place.format(server.url))._source[0]
    server.fail("404,404,404,404,AccessDenied,reset,reset")
    assert item.read() == jpeg


def test_it_waits_five_minutes_says_so_within_one_and_then_blames_no_file(server, clock, caplog):
    item = ImageDataset("s3://good/photos")._source[0]
    server.fail("503", 9999)
    with pytest.raises(OutageError, match=r"ant/00\.jpg cannot be read: it has failed for 33\d s.*HTTP 503"):
        item.read()
    first = caplog.records[0]
    assert "waiting for s3://good/photos/ant/00.jpg: HTTP 503" in first.getMessage()
    assert first.args[-1] > patience.USUAL_SECONDS - 60 and len(caplog.records) <= 12


@pytest.mark.parametrize("seconds", ["0", "3", "330"])
def test_a_file_that_goes_missing_just_after_an_outage_is_bad_whatever_the_patience(
    server, here, clock, monkeypatch, seconds
):
    source = ImageDataset(f"{server.url}/good/{here.name}/photos")._source
    server.fail("503")
    source[1].read()
    monkeypatch.setenv("LOADERBENCH_PATIENCE", seconds)
    (here / "photos/ant/00.jpg").unlink()
    with pytest.raises(BadImageError, match=r"00\.jpg.*does not exist"):
        source[0].read()


def test_a_file_is_not_blamed_sooner_for_little_patience(server, jpeg, clock, monkeypatch):
    monkeypatch.setenv("LOADERBENCH_PATIENCE", "0")
    results = [patience.TryAgain("HTTP 503")] * (patience.TRIES - 1) + [jpeg]
    assert patience.patiently(server.url, mock.Mock(side_effect=results), others_load=lambda: True) == jpeg


def test_the_hubs_rate_limit_is_waited_out_however_long_that_takes(server, here, clock, caplog):
    server.fail("limit", 3)
    assert len(ImageDataset(f"hf://datasets/a/b/{here.name}/a.tar")) == 21
    assert 720 < clock.now - 1000 < 730 and "a rate limit" in caplog.records[0].getMessage()


@pytest.mark.parametrize("kind", ["silence", "dribble"])
def test_a_stalled_answer_is_given_up_and_asked_for_again(server, jpeg, monkeypatch, kind):
    monkeypatch.setattr(client, "SILENT_SECONDS", 1)
    item = ImageDataset("s3://good/photos")._source[0]
    server.fail(kind)
    assert item.read() == jpeg


@pytest.mark.parametrize("location", ["{}/a.tar", "{}/photos/", "s3://good/a.tar", "s3://good/", "hf://datasets/a/b"])
def test_a_wrong_address_fails_at_once(server, clock, monkeypatch, location):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        monkeypatch.setenv("AWS_ENDPOINT_URL", url), monkeypatch.setenv("HF_ENDPOINT", url)
        with pytest.raises(ConnectionError, match="check the address"):
            ImageDataset(location.format(url))
    assert clock.now < 1001


def test_refused_credentials_end_a_run_at_once_and_blame_no_file(server):
    item = ImageDataset("s3://good/photos")._source[0]
    server.fail("InvalidAccessKeyId", 99)

    def fail():
        with pytest.raises(OutageError, match="InvalidAccessKeyId"):
            item.read()

    assert requests_for(server, fail) == 1


@pytest.mark.parametrize("name", ["photos", "a.tar"])
def test_a_failed_look_up_of_credentials_is_made_again(server, here, jpeg, monkeypatch, name):
    import botocore.session

    item, look_up = ImageDataset(f"s3://signed/{here.name}/{name}")._source[0], botocore.session.Session.get_credentials
    failures = iter(range(6))
    s3.forget()
    monkeypatch.setattr(
        botocore.session.Session, "get_credentials", lambda self: look_up(self) if next(failures, 9) == 9 else None
    )
    assert item.read() == jpeg and next(failures, None) is None


def test_a_list_from_all_over_the_web_does_not_wait_for_each_server(server, clock):
    rare = f"http://localhost:{server.port}/down/a.jpg"
    item = ImageDataset([rare, *[f"{server.url}/good/photos/ant/00.jpg"] * 40])._source[0]
    with pytest.raises(OSError, match="on_error"):
        item.read()
    assert clock.now < 1015


def test_a_page_in_the_place_of_a_subfolders_listing_loses_no_class(server):
    server.fail("page,page,page,page,well")
    assert len(ImageDataset(f"{server.url}/good/photos")) == 21


@pytest.mark.parametrize("name", ["a.tar", "list.txt"])
@pytest.mark.parametrize("kind", ["page", "ranged"])
def test_a_page_is_not_opened_as_the_file(server, here, files, monkeypatch, name, kind):
    (here / "list.txt").write_text("\n".join(f"photos/{each}" for each in files))
    monkeypatch.setattr(transport, "_last_good", {})
    server.fail(kind, 3)
    with pytest.raises(FileNotFoundError, match="a web page in its place"):
        ImageDataset(url := f"{server.url}/good/{here.name}/{name}")
    assert len(ImageDataset(url)) == 21
    server.fail(kind, 20)  # now that the server has given files, this is an outage
    assert len(ImageDataset(url)) == 21


def test_a_page_that_goes_between_two_requests_is_no_change_of_the_file(server, here, jpeg):
    item = ImageDataset(f"s3://good/{here.name}/a.tar")._source[0]
    server.fail("ranged")
    assert item.read() == jpeg


def test_an_address_is_resolved_again_when_its_mirror_stays_down(server, here, jpeg):
    item = ImageDataset(f"hf://datasets/a/b/{here.name}/a.tar")._source[0]
    server.fail("failover", 0)
    assert item.read() == jpeg


def test_a_pickled_data_set_knows_which_servers_have_answered(server, monkeypatch):
    data = ImageDataset([f"{server.url}/good/photos/ant/00.jpg"])
    sent = data[0] and pickle.dumps(data)
    monkeypatch.setattr(answered, "_flags", bytearray(len(answered._flags)))
    assert not answered.has_answered(server.url) and pickle.loads(sent) and answered.has_answered(server.url)


@pytest.mark.slow
@pytest.mark.parametrize("given", ["a list", "a table that also holds bytes"])
def test_a_spawned_worker_waits_for_a_server_that_only_earlier_workers_reached(
    server, small, jpeg, make, monkeypatch, given
):
    monkeypatch.setenv("LOADERBENCH_PATIENCE", "1")
    options = {"num_workers": 1, "multiprocessing_context": "spawn"}
    with serving(server.root) as own:
        url = f"{own.url}/good/photos/ant/00.jpg"
        table = pandas.DataFrame({"image": [{"bytes": jpeg, "path": None}, {"bytes": None, "path": url}]})
        data = ImageDataset([url, url] if given == "a list" else table, small.preprocess)
        assert len(images(make("pipeline", data, **options))) == 2
    with pytest.raises(OutageError, match="it has failed for"):
        list(torch.utils.data.DataLoader(data, **options))


def test_a_login_that_is_refused_blames_no_file_and_a_bad_redirect_does(server):
    item = ImageDataset(f"{server.url}/good/photos")._source[0]
    for kind, error in (("401", OutageError), ("nowhere", BadImageError)):
        server.fail(kind)
        with pytest.raises(error, match=r"00\.jpg"):
            item.read()
