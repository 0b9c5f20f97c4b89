"""Known answers, on a clock that the test moves."""

import math
from types import SimpleNamespace

import pytest
import torch

from bench.measure import stopwatch


class Clock:
    now = 0.0

    def perf_counter(self):
        return self.now

    monotonic = perf_counter


class Model(torch.nn.Module):
    def __init__(self, clock, seconds):
        super().__init__()
        self.clock, self.seconds = clock, seconds

    def forward(self, images):
        self.clock.now += self.seconds
        return images


class Feed:
    def __init__(self, clock, start=0.0, model=None):
        self.clock, self.start, self.model = clock, start, model

    def __iter__(self):
        self.clock.now += self.start
        return self.batches()

    def batches(self):
        for size in (8, 8, 8, 4):
            self.clock.now += 0.010
            yield (self.model or (lambda images: images))(torch.zeros(size, 1)), "labels"


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(stopwatch, "time", Clock())
    return stopwatch.time


@pytest.fixture
def watch(clock):
    return stopwatch.Stopwatch(torch.device("cpu"), SimpleNamespace(value=math.inf))


def test_throughput_and_waits_are_the_computed_ones(clock, watch):
    watch.watch(model := Model(clock, 0.030))
    window = watch.epoch(Feed(clock), model)
    assert (window.images, window.seconds) == (28, pytest.approx(0.160))
    assert window.waits == pytest.approx([0.010] * 4)


def test_work_done_in_iter_is_on_the_clock(clock, watch):
    window = watch.epoch(Feed(clock, start=1.0), None)
    assert (window.seconds, window.waits[0]) == pytest.approx((1.040, 1.010))


def test_a_model_that_runs_inside_the_feed_is_no_wait_for_data(clock, watch):
    watch.watch(model := Model(clock, 0.030))
    window = watch.epoch(Feed(clock, model=model), None)
    assert (window.seconds, sum(window.waits)) == pytest.approx((0.160, 0.040))


def test_work_queued_on_the_device_counts_only_if_it_is_the_windows_own(clock, watch, monkeypatch):
    queued = [5.0, 0.5]  # before the window, then at its end

    def synchronize(device):
        clock.now += queued.pop(0)

    monkeypatch.setattr(stopwatch.devices, "synchronize", synchronize)
    assert watch.epoch(Feed(clock), None).seconds == pytest.approx(0.540)
