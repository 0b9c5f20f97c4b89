"""Our JPEG decoder beside libjpeg-turbo: speed on one thread, for each instruction set, and a worker's memory."""

import io
import json
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
import pytest
import simplejpeg
from PIL import Image

import loaders
from loaders import native
from loaders.native import kernel

from ..loaders.native.jpegs import picture, saved
from ..loaders.native.test_missing import hide_the_native_code

ROUNDS = 9

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

ONE_PHOTO = """
import json, pathlib, re, sys, loaders

def peak():  # not getrusage's, which starts from the parent's
    return int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) / 1024

decoder, draft, small, large = sys.argv[1:]
data = loaders.ImageDataset([small, large], loaders.Preprocess(256, draft=draft == "True"))
batches = iter(loaders.create("threads", data, num_workers=0, prefetch_factor=1, decoder=decoder))
next(batches)
pathlib.Path("/proc/self/clear_refs").write_text("5")  # the peak starts afresh
before = peak()
next(batches)
print(json.dumps(peak() - before))
"""


def files_of(kind, request):
    if kind == "camera":
        return [path.read_bytes() for path in sorted((request.getfixturevalue("samples") / "camera").iterdir())]
    if kind == "flat":
        flat = np.full((1500, 2000, 3), 200, np.uint8)
        return [saved(flat, sampling, optimise=optimise) for sampling in ("444", "420") for optimise in (False, True)]
    files = [Path(path).read_bytes() for path in request.getfixturevalue("photos")]
    files = [file for file in files if kernel.jpeg_header(file)]
    if kind in ("444", "420"):
        return [file for file in files if simplejpeg.decode_jpeg_header(file)[3] == kind]
    if kind == "all":
        return files
    pictures = [Image.open(io.BytesIO(file)).convert("RGB") for file in files[:100]]
    if kind == "64 px":
        return [saved(np.asarray(each.resize((64, 64))), optimise=True) for each in pictures]
    return [saved(np.asarray(each), restart=1) for each in pictures]


@pytest.mark.parametrize("kind", ["all", "444", "420", "camera", "flat", "64 px", "a restart after every MCU"])
def test_decoding_alone(benchmark, request, kind):
    """Whole RGB pictures into one reused buffer. The decoders take short turns, and so share any noise."""
    files, usual = files_of(kind, request), kernel.instructions()
    if not files:
        pytest.skip(f"--data has no {kind} photos")
    shapes = [(*kernel.jpeg_header(file)[:2], 3) for file in files]
    buffer = np.ones(max(map(np.prod, shapes)), np.uint8)
    names = ["libjpeg-turbo", *kernel.instruction_sets()]

    def seconds(name, some):
        if name != "libjpeg-turbo":
            kernel.use(name)
        outs = [(files[at], buffer[: np.prod(shapes[at])].reshape(shapes[at])) for at in some]
        start = time.perf_counter()
        for file, out in outs:
            if name == "libjpeg-turbo":
                simplejpeg.decode_jpeg(file, buffer=buffer)
            else:
                assert kernel.decode(file, 1, out)
        return time.perf_counter() - start

    def one_round():
        turns = np.array_split(range(len(files)), min(len(files), 8))
        return np.sum([[seconds(name, some) for name in names] for some in turns], 0)

    try:
        rounds = np.array(benchmark.pedantic(lambda: [one_round() for _ in range(ROUNDS)]))
    finally:
        kernel.use(usual)
    benchmark.extra_info["files"] = len(files)
    benchmark.extra_info["libjpeg-turbo, microseconds a file"] = 1e6 * median(rounds[:, 0]) / len(files)
    for column, name in enumerate(names[1:], 1):
        benchmark.extra_info[f"{name} over it"] = median(rounds[:, 0] / rounds[:, column])


def test_loading_without_the_native_code(benchmark, photos):
    """What an install without a compiler loses, on one thread."""

    def seconds():
        with loaders.create("threads", loaders.ImageDataset(photos, loaders.Preprocess(256)), num_workers=0) as loader:
            start = time.perf_counter()
            assert sum(len(batch.paths) for batch in loader) == len(photos)
            return time.perf_counter() - start

    def one_round():
        usual = seconds()
        with pytest.MonkeyPatch.context() as patch:
            hide_the_native_code(patch)
            patch.setenv(native._HAS_WARNED, "1")
            return usual / seconds()

    shares = benchmark.pedantic(lambda: [one_round() for _ in range(ROUNDS)])
    benchmark.extra_info["share of the usual speed"] = median(shares)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
def test_memory_for_48_megapixels(benchmark, tmp_path):
    """How far one synthetic photo raises a process's peak, the file's own bytes included."""
    (tmp_path / "small.jpg").write_bytes(saved(picture(300, 400, 0)))
    pixels = np.tile(picture(1500, 2000, 0, 12), (4, 4, 1))
    (tmp_path / "large.jpg").write_bytes(saved(pixels))
    benchmark.extra_info["the file, MiB"] = (tmp_path / "large.jpg").stat().st_size / 2**20

    def measure():
        for decoder, draft in [*product(("native", "turbo"), (False, True)), ("pillow", False)]:
            files = tmp_path / "small.jpg", tmp_path / "large.jpg"
            output = subprocess.check_output([sys.executable, "-c", ONE_PHOTO, decoder, str(draft), *files])
            benchmark.extra_info[f"{decoder}{', draft' * draft}, MiB"] = json.loads(output)

    benchmark.pedantic(measure)
