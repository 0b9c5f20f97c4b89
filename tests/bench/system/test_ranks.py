"""Joining other ranks, on a stand-in for Ascend's runtime."""

import os
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from bench.system import ranks
from loaders import devices


@pytest.fixture
def opened(monkeypatch):
    """Each card that rank 3 opens, with HCCL's timeout at that moment. Asking which is current opens card 0."""
    cards = []

    def set_device(device):
        cards.append((device.index, os.environ.get("HCCL_EXEC_TIMEOUT")))

    npu = SimpleNamespace(set_device=set_device, current_device=lambda: set_device(SimpleNamespace(index=0)) or 0)
    torch = MagicMock(device=lambda kind, index: SimpleNamespace(type=kind, index=index))
    torch.get_device_module.return_value = npu
    monkeypatch.setattr(devices, "torch", torch)
    monkeypatch.setattr(devices, "count", lambda kind: 4 * (kind == "npu"))
    monkeypatch.setattr(ranks, "torch", torch)
    monkeypatch.setattr(ranks, "dist", MagicMock(rendezvous=lambda *_, **__: iter([(None, 3, 4)])))
    others = {name: value for name, value in os.environ.items() if not name.startswith("HCCL_")}
    monkeypatch.setattr(os, "environ", others | {"WORLD_SIZE": "4", "LOCAL_RANK": "3"})
    return cards


@pytest.mark.parametrize("name", ["npu", "auto"])
def test_a_rank_opens_only_its_own_card(opened, name):
    with ranks.joined(name):
        assert [card for card, _ in opened] == [3]


@pytest.mark.parametrize(("given", "used"), [({}, "17340"), ({"HCCL_EXEC_TIMEOUT": "600"}, "600")])
def test_hccl_waits_as_long_as_it_can_unless_the_user_chose(opened, given, used):
    os.environ.update(given)
    with ranks.joined("npu"):
        assert (opened[-1][1], os.environ["HCCL_CONNECT_TIMEOUT"]) == (used, "7200")


def test_a_device_that_cannot_be_opened_is_bad_input_not_a_crash(opened, monkeypatch):
    monkeypatch.setattr(devices, "make_current", MagicMock(side_effect=RuntimeError("error code is 507033")))
    with pytest.raises(OSError, match=r"npu cannot be opened \(error code is 507033\)"), ranks.joined("npu"):
        pass
