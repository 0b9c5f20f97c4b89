"""The order of copies, events and waits, against a stand-in for each vendor's device module."""

import subprocess
import sys
import threading
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

import loaders
from loaders import devices
from loaders.devices.copy_stream import MAX_QUEUED, STAGED_BATCHES

from ..stand_in import Module, address, consume

pytestmark = pytest.mark.timeout(60)
NORMAL = {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("transfer"), np.random.default_rng(0)
    for number in range(23):
        (folder / str(number % 3)).mkdir(exist_ok=True)
        Image.fromarray(random.integers(0, 256, (20, 24, 3), np.uint8)).save(folder / f"{number % 3}/{number}.jpg")
    return folder


@pytest.fixture(params=["cuda", "xpu", "npu"])
def module(request, monkeypatch):
    return Module(request.param, monkeypatch)


def create(module, data, name="threads", **options):
    return loaders.create(
        name, data, **{"batch_size": 2, "num_workers": 2, "seed": 0, "device": module.device.type, **options}
    )


def images(folder, **options):
    return loaders.ImageDataset(folder, loaders.Preprocess((12, 16), **options))


def on_cpu(data, **options):
    with loaders.create("threads", data, **{"batch_size": 2, "num_workers": 0, "seed": 0, **options}) as loader:
        return list(loader)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.uint8])
def test_batches_equal_the_cpus_with_no_race(module, folder, dtype, memory_format):
    data = images(folder, dtype=dtype, memory_format=memory_format, **({} if dtype == torch.uint8 else NORMAL))
    with create(module, data) as loader:
        for batch, expected in zip(loader, on_cpu(data), strict=True):
            assert batch.images.is_contiguous(memory_format=memory_format)
            assert torch.equal(consume(batch.images), expected.images)
            assert torch.equal(consume(batch.labels), expected.labels)
            assert batch.indices.device.type == "cpu" and batch.paths == expected.paths
    assert module.races == []


@pytest.mark.parametrize("name", ["threads", "pipeline"])
def test_bytes_cross_from_a_few_pinned_buffers_on_a_side_stream_and_workers_stay_off_the_device(module, folder, name):
    with create(module, images(folder, **NORMAL), name) as loader:
        batches = len(list(loader))
    copies = [call for call in module.calls if call.name == "copy"]
    assert [call.detail[0] for call in copies if call.detail[1] == 4].count(torch.uint8) == batches == 12
    assert all(call.detail[2:] == (True, True) and call.stream is not module.default for call in copies)
    staged = Counter(call.thread for call in module.calls if call.name == "pin")["loaders-mover_0"] - 1  # mean and std
    assert staged == STAGED_BATCHES * (1 if name == "threads" else 2)  # the labels, and the images of processes
    assert len(module.pinned) < staged + batches
    assert {call.thread for call in module.calls} == {"MainThread", "loaders-mover_0"}
    assert module.races == []


def test_each_batch_is_copied_then_marked_then_awaited_then_held(module, folder):
    with create(module, images(folder, dtype=torch.uint8), batch_size=23) as loader:
        list(loader)
    order = [(call.name, call.stream is module.default) for call in module.calls if call.name != "pin"]
    side = [("copy", False), ("copy", False), ("record", False), ("event.synchronize", False)]
    consumer = [("wait_event", True), ("record_stream", True), ("record_stream", True), ("record", True)]
    assert order == [*side, *consumer, ("stream.synchronize", False)]


def test_the_next_batch_is_sent_while_the_user_holds_this_one_and_the_user_never_blocks(module, folder):
    with create(module, images(folder)) as loader:
        batches = iter(loader)
        next(batches), next(batches)
        loader._strategy._mover._executor.submit(int).result()
        assert sum(call.name == "copy" and call.detail[0] == torch.uint8 for call in module.calls) == 3
        list(batches)
        assert not [call for call in module.calls if "synchronize" in call.name and call.thread == "MainThread"]


def test_a_buffer_is_not_rewritten_during_its_copy_even_for_batches_that_nobody_takes(module, folder):
    with create(module, images(folder), shuffle=True) as loader:
        for _ in range(2 * STAGED_BATCHES):
            batches = iter(loader)
            next(batches), next(batches)
    assert module.races == []


def test_the_host_stays_a_bounded_way_ahead_of_a_slow_device(module, folder):
    with create(module, images(folder)) as loader:
        for batch in loader:
            consume(batch.images)
            assert module.default.unfinished <= MAX_QUEUED + 3


def test_closing_waits_for_the_copies_and_ends_the_mover(module, folder):
    before = set(threading.enumerate())
    with create(module, images(folder), "pipeline") as loader:
        batch = next(iter(loader))
        assert module.copying
    assert not module.copying
    assert set(threading.enumerate()) <= before
    assert torch.equal(consume(batch.labels), torch.tensor([0, 0]))


def test_without_pin_memory_nothing_is_pinned(module, folder):
    with create(module, images(folder), pin_memory=False) as loader:
        for batch, expected in zip(loader, on_cpu(images(folder)), strict=True):
            torch.testing.assert_close(consume(batch.images), expected.images)
    assert not module.pinned and module.races == []


def test_pin_memory_alone_gives_pinned_host_batches(monkeypatch, folder):
    module = Module("cuda", monkeypatch)
    batches = on_cpu(images(folder), pin_memory=True)
    assert all(address(tensor) in module.pinned for batch in batches for tensor in batch)
    assert torch.equal(batches[-1].images, on_cpu(images(folder))[-1].images)
    assert {call.name for call in module.calls} == {"pin"} and module.races == []


def test_any_datasets_tensors_arrive_whatever_their_size_and_strides(module):
    def collate(numbers):
        grid = torch.arange(6.0 * (1 + sum(numbers))).view(-1, 2, 3)
        return {"turned": grid.permute(2, 0, 1), "gaps": [grid[:, :, ::2]], "scalar": grid.sum() > 99, "name": "text"}

    with create(module, range(12), collate_fn=collate) as loader:
        for batch, expected in zip(loader, on_cpu(range(12), collate_fn=collate), strict=True):
            assert torch.equal(consume(batch["turned"]), expected["turned"])
            assert torch.equal(consume(batch["gaps"][0]), expected["gaps"][0])
            assert torch.equal(consume(batch["scalar"]), expected["scalar"]) and batch["name"] == "text"
    assert module.races == []


def test_cached_pixels_arrive_normalised_in_every_epoch(module, folder, tmp_path):
    data = images(folder, **NORMAL)
    with create(module, data, "pixel-cache", cache_dir=tmp_path) as loader:
        for batch, expected in zip([*loader, *loader], 2 * on_cpu(data), strict=True):
            torch.testing.assert_close(consume(batch.images), expected.images)
    assert module.races == []


def test_detection_batches_arrive_with_their_boxes_or_with_none(module, tmp_path):
    for number in range(4):
        Image.new("RGB", (20, 12), (60 * number, 9, 200)).save(tmp_path / f"{number}.png")
    (tmp_path / "3.txt").write_text("1 0.5 0.5 0.2 0.4")
    data = loaders.DetectionDataset(tmp_path, loaders.Preprocess(16, fit="letterbox", **NORMAL))
    with create(module, data) as loader:
        for batch, expected in zip(loader, on_cpu(data), strict=True):
            for name in ("images", "boxes", "classes", "batch_index"):
                torch.testing.assert_close(consume(getattr(batch, name)), getattr(expected, name))
    assert len(batch.boxes) == 1 and module.races == []


def test_good_batches_come_before_a_later_ones_error(module):
    seen = []
    with create(module, [1, 2, 3, 4, 5, 6, None, None]) as loader, pytest.raises(TypeError):
        for batch in loader:
            seen += consume(batch).tolist()
    assert seen == [1, 2, 3, 4, 5, 6]


def test_a_wholly_bad_batch_is_skipped(module, folder):
    good = images(folder).paths
    data = images([good[0], "gone-1.jpg", "gone-2.jpg", "gone-3.jpg", good[1]])
    with create(module, data, on_error="skip") as loader:
        assert [batch.indices.tolist() for batch in loader] == [[0], [4]]


def test_a_restored_seed_reaches_the_workers(module, folder):
    data = loaders.ImageDataset(folder, loaders.Preprocess(8), augment=loaders.Augment(crop_scale=(0.1, 0.5)))
    with create(module, data, seed=7) as saved, create(module, data) as loader:
        loader.load_state_dict(saved.state_dict())
        torch.testing.assert_close(consume(next(iter(loader)).images), on_cpu(data, seed=7)[0].images)


@pytest.mark.parametrize(
    "name, present, message",
    [("gpu", 0, "one of auto, cpu, cuda"), ("xpu", 0, "needs Intel's GPU driver"), ("cuda:2", 2, "is cuda:1")],
)
def test_a_wrong_device_is_refused_with_the_cause(monkeypatch, name, present, message):
    monkeypatch.setattr(devices, "count", lambda kind: present)
    with pytest.raises(ValueError, match=message):
        devices.resolve(name)


@pytest.mark.skipif(hasattr(torch, "npu"), reason="the real torch_npu is loaded")
def test_a_broken_torch_npu_is_named_when_asked_for_and_passed_over_by_auto(monkeypatch, tmp_path):
    (tmp_path / "torch_npu.py").write_text("raise OSError('libhccl.so:\\n not found')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match=r"libhccl.so: not found.*set_env.sh"):
        devices.resolve("npu")
    assert devices.resolve("auto").type != "npu"


@pytest.mark.skipif(hasattr(torch, "npu"), reason="the real torch_npu is loaded")
def test_npu_loads_torch_npu(tmp_path):
    (tmp_path / "torch_npu.py").write_text(
        "import torch, types\n"
        "torch.utils.rename_privateuse1_backend('npu')\n"
        "torch.npu = types.SimpleNamespace(is_available=lambda: 1, device_count=lambda: 2, current_device=lambda: 1)\n"
    )
    script = "import sys, loaders; sys.path.append(sys.argv[1]); print(loaders.devices.resolve('NPU'))"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "npu:1\n"
