"""Check that the installed package has its native code, and that its decoder gives libjpeg-turbo's bytes."""

import io
import platform
import sysconfig
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

from loaders import native

assert native.kernel, native.why_missing
library = Path(native.kernel.__file__).resolve()
assert library.is_relative_to(Path(sysconfig.get_path("platlib")).resolve()), f"{library} is not the installed one"

file = io.BytesIO()
Image.fromarray(np.random.default_rng(0).integers(0, 256, (150, 203, 3), np.uint8)).save(file, "JPEG")
expected = simplejpeg.decode_jpeg(file.getvalue())
for name in (names := native.kernel.instruction_sets()):
    native.kernel.use(name)
    pixels = np.zeros_like(expected)
    assert native.kernel.decode(file.getvalue(), 1, pixels) and np.array_equal(pixels, expected), name

# Python 3.11 aborts here if a build with later headers hands out None without a reference.
for _ in range(1_000_000):
    native.kernel.jpeg_header(b"")

print(f"Python {platform.python_version()}: {library.name} decodes exactly with {', '.join(names)}.")
