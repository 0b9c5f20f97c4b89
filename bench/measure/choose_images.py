"""Choose the images that every row of a run loads."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from loaders import BadImageError, Preprocess
from loaders.internals import (
    Renderer,
    SeededDraws,
    UnknownRangeError,
    decodes_jpeg,
    is_decoded_natively,
    is_url,
    item_at,
    picks,
    pipeline_of,
    shown,
)
from loaders.internals import find as find_images

from .. import synthetic
from ..results.schema import Data

FEWEST = 16
NAMED_BAD_FILES = 3
SIXTEEN_BITS = 0.0, 65535.0


@dataclass
class Sample:
    paths: tuple[str, ...]
    data: Data
    notes: list[str]
    value_range: tuple[float, float] | None  # for an encoder that has none, if an image needs one


def find(source: str | os.PathLike[str] | None) -> tuple[Sequence[str], Data]:
    """All the images of `source`, or else of the embedded data set. `item_at` reads one, wherever it is kept."""
    images = find_images(synthetic.ensure().images if source is None else source).source
    paths, remote = picks(images), getattr(images, "is_remote", False)
    name = "the embedded data set" if source is None else shown(os.fspath(source))
    if source is not None and not is_url(name):
        name = Path(source).absolute().name or name
    return paths, Data(source=name, synthetic=source is None, remote=remote, found=len(paths), used=0)


def identity(source: str) -> str:
    """The same from any working directory, and without credentials."""
    return shown(source) if is_url(source) else str(Path(source).resolve())


def choose(paths: Sequence[str], data: Data, *, most: int | None, seconds: float) -> Sample:
    """A seeded random sample of good images: `most` of them, or as many as the reference loads in about `seconds`.

    Each one is loaded here once. That finds the bad files, which peers could not skip, and warms the page cache.
    """
    preprocesses = (Preprocess(256, value_range=each) for each in (None, SIXTEEN_BITS))
    decoder, ranged = (Renderer(pipeline_of(each), each._decode_with(), "pillow") for each in preprocesses)
    end, value_range = time.perf_counter() + seconds, None
    good: dict[str, bool] = {}  # with whether our JPEG decoder takes it
    size_of: dict[str, int] = {}
    bad: list[BadImageError] = []
    for index in np.random.default_rng(0).permutation(len(paths)):
        # Stopping only at a power of two gives most runs on a machine the very same images.
        full = len(good) >= FEWEST and len(good).bit_count() == 1 and time.perf_counter() > end
        if len(good) == most or (most is None and full):
            break
        try:
            try:
                decoder.tensor(item_at(path := paths[int(index)]), SeededDraws(0))
            except UnknownRangeError:  # the range decides no speed
                ranged.tensor(item_at(path), SeededDraws(0))
                value_range = SIXTEEN_BITS
            good[path], size_of[path] = is_decoded_natively(file := item_at(path).read()), len(file)
        except BadImageError as error:
            bad.append(error)
    named = "; ".join(f"{error.path}: {error.reason}" for error in bad[:NAMED_BAD_FILES])
    if not good:
        raise ValueError(f"No image in {data.source} can be loaded. {named}.")
    more = "; and more" if len(bad) > NAMED_BAD_FILES else ""
    left_out = f"{len(bad):,} bad file(s) were left out of every row: {named}{more}." if bad else None
    notes = [left_out] if left_out else []
    if value_range:
        notes += ["Some images need a value_range. They are timed with (0, 65535), unless the encoder has its own."]
    if decodes_jpeg and (declined := [path for path, taken in good.items() if not taken]):
        notes += [
            f"The native decoder declines {len(declined):,} of the {len(good):,} images, such as "
            f"{os.path.basename(declined[0])}. It takes regular JPEG, PNG and WebP files; the others load more slowly."
        ]
    sizes = {"used": len(good), "mean_bytes": fmean(size_of.values()), "left_out": left_out}
    return Sample(tuple(good), data.model_copy(update=sizes), notes, value_range)
