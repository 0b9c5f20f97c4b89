"""PNG, progressive JPEG and WebP: the drop-in, decoding alone beside other decoders, and memory."""

import importlib
import io
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
import pytest
import simplejpeg
import torch
from PIL import Image

import loaders
from bench.measure.batch_digest import digest_of
from bench.measure.workload import Workload
from loaders.codecs import pictures
from loaders.cpus import default_workers

from ..loaders.native.jpegs import picture
from .test_dataloader import Listed, Own, median_ratio
from .test_decoder import ONE_PHOTO

ROUNDS = 7
# With each, the least ratio and how Pillow saves it.
FORMATS = {
    "PNG": (3.5, {"format": "PNG"}),
    "progressive JPEG": (3.5, {"format": "JPEG", "quality": 90, "progressive": True}),
    "WebP": (2.2, {"format": "WEBP", "quality": 90}),
}

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]


@pytest.fixture(scope="module", params=FORMATS)
def saved_again(request, photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("format")
    for number, path in enumerate(photos):
        Image.fromarray(np.asarray(Image.open(path).convert("RGB"))).save(
            folder / str(number), **FORMATS[request.param][1]
        )
    return request.param, sorted(map(str, folder.iterdir()))


@pytest.mark.parametrize("kind", [Listed, Own], ids=["ImageFolder", "own Dataset"])
def test_drop_in(benchmark, target, saved_again, kind):
    name, paths = saved_again
    data = kind(Workload(tuple(paths)).epoch(512))
    options = {"shuffle": True, "num_workers": default_workers(), "persistent_workers": True}
    both = [each(data, 32, **options) for each in (torch.utils.data.DataLoader, loaders.DataLoader)]
    theirs, ours = (torch.manual_seed(0) and list(map(digest_of, loader)) for loader in both)
    assert theirs == ours
    ratio = median_ratio(benchmark, ("torch's img/s", "our img/s"), both)
    target("over torch's DataLoader", ratio, least=FORMATS[name][0])


def decoders_of(name):
    """Those that are installed. `pip install pywuffs pyspng imagecodecs` adds the rest."""
    found = {
        "ours": lambda file: pictures.inspect(file, "native", exif=False).decode(),
        "Pillow": lambda file: Image.open(io.BytesIO(file)).load(),
    }
    if name == "progressive JPEG":
        found["libjpeg-turbo"] = simplejpeg.decode_jpeg
    with suppress(ImportError):
        cv2 = importlib.import_module("cv2")
        found["OpenCV"] = lambda file: cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR)
    with suppress(ImportError):
        codecs = importlib.import_module("imagecodecs")
        found |= {"PNG": {"libpng": codecs.png_decode}, "WebP": {"libwebp": codecs.webp_decode}}.get(name, {})
    with suppress(ImportError):
        found |= {"libspng": importlib.import_module("pyspng").load} if name == "PNG" else {}
    with suppress(ImportError):
        wuffs = importlib.import_module("pywuffs")
        config = wuffs.aux.ImageDecoderConfig()
        config.pixel_format, config.quirks = wuffs.PixelFormat.BGR, {wuffs.ImageDecoderQuirks.IGNORE_CHECKSUM: 1}
        decoder = wuffs.aux.ImageDecoder(config)
        found |= {"Wuffs": lambda file: decoder.decode(file).pixbuf} if name != "WebP" else {}
    return found


def test_decoding_alone(benchmark, saved_again):
    """Whole pictures on one thread. The decoders take short turns, and so share any noise."""
    files, decoders = [Path(path).read_bytes() for path in saved_again[1][:96]], decoders_of(saved_again[0])
    assert all(name == "Pillow" or decode(files[0]).size > 1000 for name, decode in decoders.items())

    def seconds(decode, some):
        start = time.perf_counter()
        for file in some:
            decode(file)
        return time.perf_counter() - start

    def one_round():
        return np.sum([[seconds(each, files[turn::8]) for each in decoders.values()] for turn in range(8)], 0)

    rounds = np.array(benchmark.pedantic(lambda: [one_round() for _ in range(5)]))
    benchmark.extra_info["ours, microseconds a file"] = 1e6 * median(rounds[:, 0]) / len(files)
    for column, name in list(enumerate(decoders))[1:]:
        benchmark.extra_info[f"ours over {name}"] = median(rounds[:, column] / rounds[:, 0])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
@pytest.mark.parametrize("name", FORMATS)
def test_memory_for_48_megapixels(benchmark, target, tmp_path, name):
    """How far one synthetic photo raises a process's peak, the file's own bytes included."""
    files, options = (tmp_path / "small", tmp_path / "large"), FORMATS[name][1] | {"compress_level": 1}
    Image.fromarray(picture(300, 400, 0)).save(files[0], **options)
    grain = 3 if name == "WebP" else 12  # with more, its headers outgrow what WebP allows
    Image.fromarray(np.tile(picture(1500, 2000, 0, grain), (4, 4, 1))).save(files[1], **options)
    benchmark.extra_info["the file, MiB"] = files[1].stat().st_size / 2**20

    def peak(decoder):
        return json.loads(subprocess.check_output([sys.executable, "-c", ONE_PHOTO, decoder, "False", *files]))

    ours, theirs = benchmark.pedantic(lambda: (peak("native"), peak("pillow")))
    benchmark.extra_info["Pillow, MiB"] = theirs
    target("ours, MiB", ours, most=theirs)
