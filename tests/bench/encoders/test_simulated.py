import pytest
import torch

from bench.encoders import EncoderSpec, build, simulated


class Clock:
    """Each reading takes 0.1 ms, and each sleep ends late."""

    now = 0.0
    overshoot = 0.002

    def read(self):
        self.now += 0.0001
        return self.now

    def sleep(self, seconds):
        self.now += seconds + self.overshoot

    def time(self, model, *batch_sizes):
        start = self.now
        for count in batch_sizes:
            model(torch.zeros(count, 3, 4, 4))
        return self.now - start


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(simulated, "perf_counter", clock.read)
    monkeypatch.setattr(simulated, "sleep", clock.sleep)
    return clock


@pytest.fixture
def encoder():
    return build(EncoderSpec("simulated:1000"), torch.device("cpu"))


def test_it_is_labelled_as_simulated(encoder):
    assert (encoder.label, encoder.simulated, encoder.weights) == ("simulated:1000", True, "none")
    assert "simulated" in encoder.notes[0]


def test_it_keeps_its_rate_although_every_sleep_overshoots(encoder, clock):
    assert clock.time(encoder.model, *[16, 4] * 100) == pytest.approx(2, rel=0.002)


def test_waiting_for_the_loader_earns_no_credit(encoder, clock):
    clock.time(encoder.model, 100)
    clock.now += 60
    assert clock.time(encoder.model, 100) == pytest.approx(0.1, rel=0.01)


def test_a_long_stall_does_not_speed_up_the_next_measurement(encoder, clock):
    clock.overshoot = 60
    clock.time(encoder.model, 100)
    clock.overshoot = 0
    assert clock.time(encoder.model, *[100] * 50) == pytest.approx(5, rel=0.015)


@pytest.mark.parametrize("size", [(1, 1), (19, 640), (256, 256)])
def test_features_follow_the_image_and_outlive_its_buffer(encoder, size):
    images = torch.rand(2, 3, *size) + 1
    features = encoder.model(images)
    assert features.shape == (2, 256)
    assert torch.equal(encoder.model(images[1:])[0], features[1])
    images.zero_()
    assert not torch.equal(features[0], features[1])
