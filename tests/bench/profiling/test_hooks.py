"""One job that uses loaders in many ways, run once. Its own assertions hold with and without the hooks."""

import subprocess
import sys
from itertools import pairwise

import pytest
import torch
from PIL import Image

from bench.profiling.hooks.counting import images_in

pytestmark = pytest.mark.timeout(240)

JOB = """
    import copy, inspect, pickle, sys, threading, time, types
    import torch, loaders
    from torch.utils.data import DataLoader, Dataset, IterableDataset

    class Slow(Dataset):
        def __len__(self):
            return 10
        def __getitem__(self, index):
            time.sleep(0.002)
            return torch.zeros(3, 4, 4), index

    class Stream(IterableDataset):
        def __iter__(self):
            for sample in DataLoader(Slow(), batch_size=None):
                yield {"id": "a", "pixels": sample[0]}

    class Repeating(DataLoader):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.iterator = super().__iter__()
        def __iter__(self):
            for _ in range(len(self)):
                yield next(self.iterator)

    class Mixin:
        def __iter__(self):
            return iter([torch.zeros(5, 3, 4, 4)] * 2)

    class Mixed(Mixin, DataLoader):
        pass

    class Broken(Slow):
        def __getitem__(self, index):
            raise KeyError("its own")

    def make(size):
        return DataLoader(range(size), batch_size=2)  # helper

    torch.manual_seed(0)
    plain = DataLoader(Slow(), batch_size=4, shuffle=True)  # plain
    for _ in range(2):
        print([labels.tolist() for _, labels in plain])
    print(torch.rand(1), sorted(vars(plain)), inspect.signature(DataLoader), len(pickle.dumps(plain)))
    print([entry for entry in sys.path if "profiling" in entry and "startup" in entry])

    kept = DataLoader(Slow(), batch_size=5, num_workers=1, persistent_workers=True)  # kept
    for _ in range(2):
        iterator = iter(kept)
        assert iterator is kept._iterator and len(list(iterator)) == 2
    for _ in range(3):
        list(DataLoader(Slow(), batch_size=5))  # anew
    list(DataLoader(Stream(), batch_size=3, num_workers=1))  # stream
    iterator = iter(Repeating(Slow(), batch_size=2))  # subclass
    assert isinstance(iterator, types.GeneratorType) and iterator and len(list(iterator)) == 5
    iterator.close()
    list(Mixed(Slow()))  # mixin
    assert len(list(Mixin())) == 2
    for size in (2, 5):
        list(DataLoader(Slow(), batch_size=size))  # sweep
    for _ in range(2):
        pair = [DataLoader(Stream(), batch_size=5) for _ in ("train", "val")]  # pair
        list(pair[0]), next(iter(pair[1]))
    list(make(6))
    list(make(8))
    list(copy.deepcopy(plain))  # copied
    list(loaders.create("prefetch", Slow(), batch_size=4, num_workers=1))  # create
    list(loaders.DataLoader(loaders.ImageDataset("photos", loaders.Preprocess(8)), 4, num_workers=1))  # drop-in
    ahead = DataLoader(Slow())  # thread
    thread = threading.Thread(target=list, args=(ahead,))
    thread.start()
    thread.join()
    DataLoader(Slow())
    try:
        list(DataLoader(Broken()))  # broken
    except KeyError as error:
        print(error)

    # A simulated accelerator, which is always two batches behind the host. It has no way to synchronise.
    class Event:
        queued = 0
        def __init__(self, enable_timing):
            pass
        def record(self, stream):
            assert stream == "stream 1"
            self.number = Event.queued = Event.queued + 1
        def query(self):
            return self.number < Event.queued - 4
        def elapsed_time(self, later):
            assert self.query() and later.query()
            return 0.0

    torch.npu = types.SimpleNamespace(
        is_initialized=lambda: True, current_device=lambda: 0, device_count=lambda: 2, Event=Event,
        memory_reserved=lambda index: index, current_stream=lambda index: f"stream {index}",
    )
    class Long(Slow):
        def __len__(self):
            return 40
    import sitecustomize
    import os
    if os.fork() == 0:
        list(DataLoader(Long()))  # forked
        os._exit(0)
    os.wait()
    del torch.npu

    class Hostile(list):
        @property
        def shape(self):
            raise RuntimeError("no shape")
    print(len(list(DataLoader(Slow(), collate_fn=Hostile))), len(list(plain)), sitecustomize.MINE)
    print("to stderr", file=sys.stderr)
    sys.exit(7)
"""


@pytest.fixture(scope="module")
def result(shared_workspace):
    shared_workspace.add_photos(6)
    (shared_workspace.folder / "path").mkdir()
    (shared_workspace.folder / "path" / "sitecustomize.py").write_text("MINE = 'mine'")
    return shared_workspace.run(JOB, "--no-advice")


@pytest.fixture
def entry(result, shared_workspace):
    def find(comment, suffix=""):
        (found,) = [each for each in result.loaders if each["name"] == shared_workspace.name_of(comment) + suffix]
        return found

    return find


def test_the_job_prints_and_ends_as_it_does_alone(result, shared_workspace, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", f"path:{request.config.rootpath}")
    alone = subprocess.run([sys.executable, "job.py"], cwd=shared_workspace.folder, capture_output=True, text=True)
    assert (result.status, result.stdout) == (alone.returncode, alone.stdout)
    assert result.status == result.exit_status == 7
    assert result.stdout.endswith("10 3 mine\n")
    assert "to stderr" in result.stderr


@pytest.mark.parametrize(
    ("comment", "epochs", "batches", "images"),
    [
        ("plain", 2, 6, 20),
        ("kept", 2, 4, 20),
        ("anew", 3, 6, 30),
        ("stream", 1, 4, 10),
        ("subclass", 1, 5, 10),
        ("mixin", 1, 2, 10),
        ("helper", 1, 3, 6),
        ("copied", 1, 3, 10),
        ("create", 1, 3, 10),
        ("drop-in", 1, 2, 6),
        ("forked", 1, 40, 40),
        ("broken", 0, 0, 0),
    ],
)
def test_each_loader_is_counted_once_under_the_line_that_made_it(entry, comment, epochs, batches, images):
    found = entry(comment)
    assert (len(found["epochs"]), found["batches"], found["images"]) == (epochs, batches, images)


def test_loaders_that_are_unused_or_part_of_another_are_left_out(result, entry):
    assert entry("helper", " #2")["images"] == 8
    assert len(result.loaders) == 19


def test_one_line_gives_a_row_to_each_loader_that_differs_or_exists_beside_another(entry):
    assert [entry("sweep", suffix)["batches"] for suffix in ("", " #2")] == [5, 2]
    assert [entry("pair", suffix)["images"] for suffix in ("", " #2")] == [20, 10]


def test_the_wait_includes_the_data_sets_time(entry):
    assert entry("plain")["wait_seconds"] >= 20 * 0.002
    assert all(epoch["first_batch_seconds"] >= 4 * 0.002 for epoch in entry("plain")["epochs"])


def test_a_thread_that_fetches_ahead_is_marked(entry, result):
    assert entry("thread")["background"] and not entry("plain")["background"]
    assert "says nothing about the training" in result.page


def test_a_busy_device_is_not_idle_while_the_host_waits(entry, result):
    found = entry("forked")
    assert (found["device"], found["device_idle_share"]) == ("npu:1", 0)
    assert found["data_wait_share"] > 0
    assert entry("plain")["device_idle_share"] is None
    assert "Device idle" in result.stderr


def test_a_fault_in_the_hooks_is_only_a_note(result):
    (note,) = result.notes
    assert "RuntimeError: no shape" in note


def test_the_trace_has_a_track_for_each_loader_whose_spans_never_overlap(result):
    events = result.trace["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert list(tracks.values()) == [entry["name"] for entry in result.loaders]
    for tid, entry in zip(tracks, result.loaders, strict=True):
        spans = sorted((e for e in events if e["ph"] == "X" and e["tid"] == tid), key=lambda e: (e["ts"], e["dur"]))
        assert all(one["ts"] + one["dur"] <= next_one["ts"] for one, next_one in pairwise(spans))
        assert sum(span.get("args", {}).get("images", 0) for span in spans) == entry["images"]
    assert any(event["ph"] == "C" for event in events)


@pytest.mark.parametrize(
    ("batch", "planned", "collated", "images"),
    [
        ([[torch.zeros(6, 3, 4, 4)] * 2, torch.zeros(6)], 8, True, 6),
        (((torch.zeros(3, 4, 4),) * 5, ({},) * 5), None, True, 5),
        ([(torch.zeros(3, 4, 4), 0)] * 5, 5, True, 5),
        ({"ids": torch.zeros(7), "pixels": torch.zeros(7, 3, 4, 4)}, None, True, 7),
        ([torch.zeros(9, 28, 28), torch.zeros(9)], None, True, 9),
        ([Image.new("RGB", (1, 1))] * 4, None, True, 4),
        ([torch.zeros(3, 4, 4), 0], None, False, 1),
    ],
)
def test_images_are_counted_in_any_form_of_batch(batch, planned, collated, images):
    assert images_in(batch, planned, collated) == images
