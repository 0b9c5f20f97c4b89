"""Write the fuzzer's first files into a folder."""

import sys
from pathlib import Path

import numpy as np

from ..loaders.native import jpegs, progressive


def assorted():
    yield from jpegs.assorted()
    for number, sampling in enumerate(jpegs.SAMPLINGS):
        yield (
            f"scripted-{sampling}",
            progressive.written(9 + 3 * number, 40 - 3 * number, sampling, number, restarts=(0, 2)),
        )
    for number in range(40):  # target.c reads these as PNGs
        kind = [number * 5, 200 - number * 3, 3 if number % 4 else number // 4, number, 255 * (number % 8 == 0)]
        yield f"png-{number}", bytes(kind) + np.random.default_rng(number).bytes(301)


if __name__ == "__main__":
    for name, file in assorted():
        Path(sys.argv[1], name).write_bytes(file)
