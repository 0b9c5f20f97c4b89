"""nvJPEG without its hardware decoder, on a stand-in for the card."""

import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from bench.doctor import devices as doctor
from bench.measure import harness
from bench.measure.workload import Case
from bench.system import nvidia_decoder
from bench.system.ranks import Ranks

pytestmark = pytest.mark.skipif(sys.platform != "linux" or bool(torch.version.hip), reason="it is a Linux library")
GPU = torch.device("cuda", 1)


@pytest.fixture
def card(monkeypatch):
    """An H100 in a container that lacks the library."""
    card = SimpleNamespace(major=9, minor=0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(nvidia_decoder, "LIBRARY", "libabsent.so.1")
    return card


@pytest.mark.parametrize(("major", "minor", "lost"), [(7, 5, False), (8, 0, True), (8, 9, False), (10, 0, True)])
def test_only_a_card_with_the_hardware_misses_the_library(card, monkeypatch, major, minor, lost):
    card.major, card.minor = major, minor
    assert nvidia_decoder.is_out_of_reach(GPU) == lost
    monkeypatch.setattr(nvidia_decoder, "LIBRARY", None)  # the program itself, which always loads
    assert not nvidia_decoder.is_out_of_reach(GPU)


def test_doctor_says_how_to_get_the_hardware_decoder(card, monkeypatch):
    monkeypatch.setattr(doctor, "_attempt", Mock())
    *_, finding = doctor._device(GPU, "a driver")
    assert finding.state == "problem" and "libnvcuvid.so.1" in finding.detail and "utility,video" in finding.fix


@pytest.mark.parametrize(("loader", "noted"), [("nvjpeg", True), ("dali-gpu", True), ("threads", False)])
def test_a_run_says_so_if_a_row_is_slowed(card, monkeypatch, loader, noted):
    monkeypatch.setattr(harness, "RowProcess", Mock(side_effect=KeyboardInterrupt))
    run = Mock(ranks=Ranks(GPU))
    with pytest.raises(KeyboardInterrupt):
        harness._Run.measure(run, [Case(loader, 4, 1)])
    assert ("libnvcuvid.so.1" in str(run.note.call_args_list)) == noted
