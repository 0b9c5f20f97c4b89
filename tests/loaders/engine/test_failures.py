"""No hangs: dead and stuck workers, Ctrl-C and a killed parent."""

import ctypes
import errno
import gc
import multiprocessing
import os
import signal
import sys
import threading

import psutil
import pytest

from loaders import ImageDataset, WorkerError, draws
from loaders.engine.buffers import Memory, Slots
from loaders.sources import local

PIDFD_OPEN = 434  # conda builds Python without os.pidfd_open


def worker_pids():
    return {child.pid for child in multiprocessing.active_children()}


def assert_all_end(pids):
    for pid in pids:
        if (descriptor := ctypes.CDLL(None, use_errno=True).syscall(PIDFD_OPEN, pid, 0)) < 0:
            assert ctypes.get_errno() == errno.ESRCH
        else:
            ended = multiprocessing.connection.wait([descriptor], 10)
            os.close(descriptor)
            assert ended


@pytest.fixture
def stuck_file(tmp_path, monkeypatch):
    """A file on a dead network share. A named pipe stands in, which is opened in the way that waits for a writer."""
    os.mkfifo(path := tmp_path / "stuck.jpg")
    monkeypatch.setattr(local, "OPEN_AT_ONCE", os.O_RDONLY)
    yield str(path)
    os.close(os.open(path, os.O_RDWR))  # lets abandoned threads go
    path.unlink()


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
@pytest.mark.parametrize("processes", ["pipeline", "prefetch"])
def test_a_killed_worker_is_named_by_its_signal_and_replaced(make, small, processes, name):
    before = worker_pids()
    loader = make(processes, small)
    list(loader)
    os.kill(victim := min(worker_pids() - before), getattr(signal, name))
    assert_all_end([victim])
    polite = (processes, name) == ("prefetch", "SIGTERM")  # torch's workers take it from their parent as a request
    with pytest.raises(WorkerError, match="exited with status 0" if polite else f"was killed by {name}"):
        list(loader)
    assert worker_pids() == before
    assert len(list(loader)) == 6


def test_a_worker_that_dies_on_a_file_names_it(make, small, monkeypatch, python_reads):
    read = local.read
    monkeypatch.setattr(local, "read", lambda path: os._exit(3) if path == small.paths[9] else read(path))
    with pytest.raises(WorkerError, match=r"exited with status 3\. It was loading .*09\.jpg"):
        list(make("pipeline", small))


def test_a_stuck_worker_times_out_and_names_the_file(make, own_strategy, small, stuck_file, monkeypatch):
    monkeypatch.setattr(sys.modules["loaders.engine.thread_pool"], "JOIN_SECONDS", 0.1)
    before = worker_pids()
    data = ImageDataset([*small.paths[:2], stuck_file, *small.paths], small.preprocess)
    with pytest.raises(WorkerError, match=r"timeout of 0\.7 s\. A worker is stuck on .*stuck\.jpg"):
        list(make(own_strategy, data, timeout=0.7))
    assert worker_pids() == before


@pytest.mark.parametrize("name", ["pipeline", "prefetch"])
def test_a_frozen_worker_times_out_however_much_it_is_sent(make, name):
    before = worker_pids()
    loader = make(name, range(200_000), batch_sampler=(batches := [[0]]), num_workers=1, timeout=0.7)
    list(loader)
    psutil.Process(min(worker_pids() - before)).suspend()
    batches[:] = [list(range(200_000))]  # more than a pipe holds
    with pytest.raises(WorkerError, match="timeout"):
        list(loader)
    assert worker_pids() == before


def test_a_stuck_thread_and_open_loaders_do_not_block_exit(python, photos, stuck_file, tmp_path):
    script = """
        import os, sys, loaders
        loaders.sources.local.OPEN_AT_ONCE = os.O_RDONLY
        photos, stuck, cache = sys.argv[1:]
        data = loaders.ImageDataset(photos, loaders.Preprocess(16))
        options = {"num_workers": 2, "multiprocessing_context": "fork"}
        running = [iter(loaders.create(name, data, cache_dir=cache, **options)) for name in loaders.names()]
        data = loaders.ImageDataset([data.paths[0], stuck], data.preprocess)
        running += [iter(loaders.create(name, data, **options)) for name in ("pipeline", "threads")]
        print({len(next(batches).paths) for batches in running})
    """
    done = python(script, photos, stuck_file, tmp_path / "pixels")
    assert (done.returncode, done.stdout, done.stderr) == (0, "{1}\n", "")


@pytest.mark.parametrize("stuck", [False, True], ids=["queues full", "worker stuck"])
def test_workers_end_with_a_killed_parent(create, small, fork, stuck_file, stuck):
    def work(pipe):
        data = ImageDataset([*small.paths[:4], *[stuck_file] * stuck, *small.paths], small.preprocess)
        batches = iter(create("pipeline", data))
        next(batches)
        pipe.send(worker_pids())
        pipe.recv()

    parent, pipe = fork(work)
    pids = pipe.recv()
    parent.kill()
    assert len(pids) == 2
    assert_all_end(pids)


def test_ctrl_c_stops_the_workers_quietly(create, own_strategy, small, fork, capfd):
    def work(pipe):
        def endless():
            yield from range(21)
            pipe.send("running")
            while True:
                yield from range(21)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        gc.freeze()
        try:
            for _ in create(own_strategy, small, sampler=endless()):
                pass
        except KeyboardInterrupt:
            pass
        pipe.send((psutil.Process().children(), threading.active_count()))

    process, pipe = fork(work)
    assert pipe.recv() == "running"
    os.killpg(process.pid, signal.SIGINT)
    assert pipe.poll(30)
    assert pipe.recv() == ([], 1)
    assert capfd.readouterr().err == ""


def python_calls_in(action):
    """Python discards a Ctrl-C that is raised in a finaliser, so those of batches and samples must run none."""
    calls = []
    gc.disable()
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        action()
    finally:
        sys.setprofile(None)
        gc.enable()
    return calls


def test_a_dropped_batch_frees_its_slot_and_can_swallow_no_ctrl_c():
    slots = Slots(Memory(1, 64, shared=False))
    held = [slots.lend(slots.take(), 64)]
    assert slots.take() is None
    assert python_calls_in(held.clear) == []
    assert slots.take() == 0


def test_a_finished_sample_hands_on_its_generator_and_can_swallow_no_ctrl_c():
    held = [draws.SeededDraws(1)]
    generator = held[0].numpy
    assert python_calls_in(held.clear) == []
    assert draws.SeededDraws(2).numpy is generator


def test_a_closed_loader_says_so(make, strategy, small):
    loader = make(strategy, small)
    batches = iter(loader)
    next(batches)
    loader.close()
    loader.close()
    for use in (lambda: next(batches), lambda: iter(loader)):
        with pytest.raises(ValueError, match="This loader is closed"):
            use()


def test_a_loader_closed_in_the_middle_of_a_step_says_so_too(make, own_strategy, small):
    """Another thread may close it at any moment. Here the sampler does, which is asked for indices during a step."""

    class Closing(list):
        def __iter__(self):
            for index in super().__iter__():
                if closing.is_set():
                    loader.close()
                yield index

    closing = threading.Event()
    loader = make(own_strategy, small, sampler=Closing([0] * 500))
    batches = iter(loader)
    next(batches)
    closing.set()
    with pytest.raises(ValueError, match="This loader is closed"):
        list(batches)


def test_a_forked_child_leaves_its_parents_workers_alone(make, own_strategy, small, fork):
    loader = make(own_strategy, small)
    batches = iter(loader)
    first = next(batches)
    kept = first.images.clone()

    def work(pipe):
        steps = len(list(loader))
        loader.close()
        pipe.send(steps)

    assert fork(work)[1].recv() == 6
    assert len(list(batches)) == 5
    assert first.images.equal(kept)
