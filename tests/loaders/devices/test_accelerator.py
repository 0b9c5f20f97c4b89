"""Tests on a real GPU or NPU: the first one present, or the one that LOADERBENCH_DEVICE names."""

import math
import os
import time

import numpy as np
import pytest
import torch
from PIL import Image

import loaders
from loaders import devices

pytestmark = pytest.mark.accelerator
FILES, BATCH, SIDE = 96, 8, 2048
EQUIVALENT = 0.5  # levels, on average over one image


@pytest.fixture(scope="module")
def device():
    device = devices.resolve(os.environ.get("LOADERBENCH_DEVICE", "auto"))
    if device.type == "cpu":
        (pytest.fail if "LOADERBENCH_DEVICE" in os.environ else pytest.skip)("There is no GPU or NPU to test.")
    return device


@pytest.fixture(params=loaders.names())
def name(request, device):
    if request.param == "nvjpeg" and device.type != "cuda":
        pytest.skip("nvjpeg needs an NVIDIA GPU")
    return request.param


@pytest.fixture(scope="module")
def folder(tmp_path_factory, device):
    """Smooth pictures, all different, so that a stale batch is far from the right one and decoders are close."""
    folder, random = tmp_path_factory.mktemp("accelerator"), np.random.default_rng(0)
    for number in range(FILES):
        image = Image.fromarray(random.integers(0, 256, (3, 4, 3), np.uint8)).resize((400 + number, 300))
        exif = Image.Exif()
        exif[0x112] = 1 + number % 8
        (folder / str(number % 5)).mkdir(exist_ok=True)
        path = folder / f"{number % 5}/{number}.jpg"
        image.save(path, exif=exif, subsampling=number % 3, progressive=number % 11 == 0)
    return folder


@pytest.fixture(scope="module")
def products(device):
    """How many matrix products keep this device busy for 50 ms, which is longer than a batch takes to load."""
    square = torch.eye(SIDE, device=device)
    for _ in range(3):  # the first ones load the kernels
        start = time.perf_counter()
        (square @ square)[0, 0].item()
    return math.ceil(0.05 / (time.perf_counter() - start))


@pytest.fixture
def create(tmp_path):
    def create(name, source, device, preprocess, **options):
        extra = {"cache_dir": tmp_path / "cache"} if name == "pixel-cache" else {}
        data = loaders.ImageDataset(source, preprocess)
        return loaders.create(name, data, batch_size=BATCH, num_workers=2, seed=0, device=device, **extra, **options)

    return create


def distances(images, expected):
    return 255 * (images.cpu().float() - expected.float()).abs().mean((1, 2, 3))


@pytest.mark.parametrize("own_stream", [False, True])
def test_every_batch_equals_the_cpus_while_the_device_is_kept_busy(create, name, folder, device, products, own_stream):
    """Each batch is read only behind a long queue of kernels, by when the host has dropped it and loaded others."""
    preprocess, module = loaders.Preprocess(256), torch.get_device_module(device)
    reference = list(create("baseline", folder, "cpu", preprocess))
    images, labels = torch.cat([b.images for b in reference]), torch.cat([b.labels for b in reference])
    kept, sums = [], []
    stream = module.Stream(device) if own_stream else module.current_stream(device)
    with module.stream(stream), create(name, folder, device, preprocess, shuffle=True) as loader:
        weight = torch.eye(SIDE, device=device)
        for epoch in range(4):
            for batch in loader:
                busy = torch.ones(SIDE, SIDE, device=device)
                for _ in range(products if epoch else 0):  # at first the device is idle, and would read too early
                    busy = busy @ weight
                sums.append(busy.mean())  # wrong if a decoder wrote into a block that these kernels use
                kept.append((batch.images.clone(), batch.labels.clone(), batch.indices))
                del batch, busy
    devices.synchronize(device)
    assert len(kept) == 4 * FILES // BATCH and torch.stack(sums).tolist() == pytest.approx([1] * len(kept))
    for their_images, their_labels, indices in kept:
        assert distances(their_images, images[indices]).max() <= EQUIVALENT
        assert torch.equal(their_labels.cpu(), labels[indices])


@pytest.mark.parametrize("name", ["threads", "nvjpeg"])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.uint8])
def test_each_dtype_and_memory_format_is_made_on_the_device(create, name, folder, device, dtype, memory_format):
    if name == "nvjpeg" and device.type != "cuda":
        pytest.skip("nvjpeg needs an NVIDIA GPU")
    if dtype == torch.bfloat16 and not torch.get_device_module(device).is_bf16_supported():
        pytest.skip("the device has no bfloat16")
    normal = {} if dtype == torch.uint8 else {"mean": (0.4, 0.5, 0.6), "std": 1.0}
    preprocess = loaders.Preprocess((96, 128), fit="letterbox", dtype=dtype, memory_format=memory_format, **normal)
    with create(name, folder, device, preprocess) as loader:
        batch = next(iter(loader))
    expected = next(iter(create("baseline", folder, "cpu", preprocess))).images
    assert (batch.images.device, batch.labels.device, batch.images.dtype) == (device, device, dtype)
    assert batch.images.stride() == expected.stride()
    assert distances(batch.images, expected).max() <= EQUIVALENT * (255 if dtype == torch.uint8 else 1)


def test_bad_files_are_skipped_and_the_rest_of_their_batch_is_right(create, name, folder, device, tmp_path):
    whole = (folder / "1/1.jpg").read_bytes()
    bad = {"empty.jpg": b"", "half.jpg": whole[: len(whole) // 2], "mended.jpg": whole[: len(whole) // 2] + b"\xff\xd9"}
    for file, data in bad.items():
        (tmp_path / file).write_bytes(data)
    good, preprocess = [folder / "2/2.jpg", folder / "3/3.jpg"], loaders.Preprocess(64)
    with create(name, [good[0], *(tmp_path / f for f in bad), good[1]], device, preprocess, on_error="skip") as loader:
        [batch] = loader
        assert [os.path.basename(each.path) for each in loader.skipped] == list(bad)
    [expected] = create("baseline", good, "cpu", preprocess)
    assert distances(batch.images, expected.images).max() <= EQUIVALENT


@pytest.mark.parametrize("share", [0.5, 0.95])
def test_nvjpeg_skips_a_cut_file_whose_memory_last_held_the_whole_picture(create, folder, device, tmp_path, share):
    """The decoder's output is not cleared first. If it leaves the missing rows alone, they are not mid-grey."""
    if device.type != "cuda":
        pytest.skip("nvjpeg needs an NVIDIA GPU")
    whole, cut = folder / "2/2.jpg", tmp_path / "cut.jpg"
    cut.write_bytes(whole.read_bytes()[: int(share * whole.stat().st_size)] + b"\xff\xd9")
    files = ([whole] * BATCH + [cut] * BATCH) * 4  # equal sizes, so the allocator hands out the same blocks again
    with create("nvjpeg", files, device, loaders.Preprocess(64), on_error="skip") as loader:
        delivered = [int(index) for batch in loader for index in batch.indices]
    assert delivered == [index for index, file in enumerate(files) if file == whole]


def test_pin_memory_gives_pinned_host_batches(create, folder):
    with create("threads", folder, "cpu", loaders.Preprocess(32), pin_memory=True) as loader:
        assert next(iter(loader)).images.is_pinned()
