"""Damage whole files at random, and compare each way of reading them with its library. Usage: SECONDS FOLDER.

This reaches what target.c cannot: the containers, the inflating, libwebp, and the choice of what is left to Pillow.
"""

import contextlib
import os
import random
import sys
import time
import warnings
import zlib
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from loaders.codecs import any_format

from ..loaders.native import jpegs, pngs, progressive
from ..loaders.native.as_pillow import check
from ..loaders.native.test_png_and_webp import TURNED, UNUSUAL, USUAL, as_webp

IN_OPENCV = [lambda file, flags=flags: cv2.imdecode(np.frombuffer(file, np.uint8), flags) for flags in (1, -1)]
Image.MAX_IMAGE_PIXELS = MOST_PIXELS = 1 << 20  # larger pictures only slow the search


def originals():
    profile = pngs.chunk(b"iCCP", b"name\0\0" + zlib.compress(bytes(200))) + pngs.chunk(b"gAMA", b"\0\0\xb1\x8f")
    jpeg = jpegs.saved(jpegs.picture(20, 30, 0), "420", optimise=True, restart=2)
    return {
        "png": [
            *(
                pngs.written(9, 21, kind, seed, piece=99, before=profile * (seed % 2))
                for seed, kind in enumerate(pngs.OURS)
            ),
            *USUAL.values(),
            *(each for name, each in UNUSUAL.items() if "huge" not in name),
        ],
        "webp": [
            as_webp(20, 33, mode, lossless=lossless, exif=TURNED.tobytes() * lossless)
            for mode in ("RGB", "RGBA")
            for lossless in (False, True)
        ],
        "jpeg": [jpeg, jpegs.with_segment(jpeg, 0xE1, TURNED.tobytes())],
        "progressive": [
            *(progressive.written(17, 20, each, 1, restarts=(0, 2)) for each in jpegs.USUAL),
            jpegs.saved(jpegs.picture(20, 30, 0), progressive=True),
        ],
    }


def damaged(file, draw):
    file = bytearray(file)
    for _ in range(draw.choice([1, 1, 2, 4])):
        at = draw.choice(
            [draw.randrange(len(file)), draw.randrange(min(90, len(file))), max(0, len(file) - draw.randint(1, 40))]
        )
        flipped = bytes([file[at] ^ 1 << draw.randrange(8)])
        file[at : at + draw.choice([1, 1, 1, 1, 0, 4])] = draw.choice(
            [flipped, flipped, draw.randbytes(1), b"\0", b"\xff"]
        )
    return pngs.with_right_checksums(bytes(file)) if file[1:4] == b"PNG" and draw.random() < 0.8 else bytes(file)


def is_small(file):
    with contextlib.suppress(Exception):
        width, height = any_format.open_image(file).size
        return width * height <= MOST_PIXELS
    return True


def main(seconds, folder):
    files, draw, tried, taken = originals(), random.Random(), Counter(), Counter()
    warnings.simplefilter("ignore")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the C libraries complain of each file
    sys.stderr, end = sys.stdout, time.monotonic() + seconds
    while time.monotonic() < end:
        kind = draw.choice(list(files))
        if is_small(file := damaged(draw.choice(files[kind]), draw)):
            try:
                tried[kind], taken[kind] = tried[kind] + 1, taken[kind] + check(file, IN_OPENCV)
            except Exception:
                (path := folder / f"damaged-{zlib.crc32(file):08x}.{kind}").write_bytes(file)
                print(f"This file differs: {path}")
                raise
    print("; ".join(f"{tried[kind]:,} {kind} files, of which we decoded {taken[kind]:,}" for kind in files))


if __name__ == "__main__":
    main(float(sys.argv[1]), Path(sys.argv[2]))
