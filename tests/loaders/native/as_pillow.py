"""Whatever a file holds, each of our ways to read it must give what the library that it stands for gives."""

import io
import warnings

import numpy as np
import torch
from PIL import Image

from loaders.codecs import any_format, pictures
from loaders.intercept import Interception, Tally, why_not


def outcome(call, *arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            found = call(*arguments)
        except Exception as error:
            return type(error), str(error).partition(" at 0x")[0]
    found = found.numpy() if isinstance(found, torch.Tensor) else found
    return (found.dtype, found.shape, found.tobytes()) if isinstance(found, np.ndarray) else found


def in_pillow(file):
    """The step at which it raises counts too."""
    image = Image.open(io.BytesIO(file))
    if failure := outcome(lambda: image.load() and None):
        return "loading", failure
    facts = image.mode, image.size, repr(image.info), image.getpalette(), image.fp, getattr(image, "private_chunks", 0)
    part = image.convert("RGB").crop((image.width // 3, image.height // 2, image.width, image.height))
    return facts, part.tobytes(), image.tobytes()


def check(file, others=()):
    """`others` are more readers to run with and without our stand-ins. Returns whether the file bypassed Pillow."""
    for read in () if why_not() else (in_pillow, *others):
        is_same = Interception().run(Tally(), outcome, read, file) == outcome(read, file)
        assert is_same, read
    found = pictures.inspect(file, "native", exif=False, drops_alpha=True)
    pixels = found.decode(to_keep=True) if found else None
    if pixels is not None:
        is_same = outcome(np.asarray, pixels) == outcome(
            lambda: np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))
        )
        assert is_same, "as a known data set reads it"
    ours = outcome(pictures.upright_pixels, "a", file, "native", any_format.UPRIGHT)
    is_same = ours == outcome(pictures.upright_pixels, "a", file, "turbo", any_format.UPRIGHT)
    assert is_same, "as an ImageDataset reads it"
    return pixels is not None
