"""Tell a dark or flat frame in a data set that uses its whole range from a sensor's data that needs `value_range`.

One file cannot say which it is, so some of the others are asked.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from ..errors import BadImageError, UnknownRangeError
from ..sources.source import Source
from . import any_format, jpeg_header, rgb

MOST_FILES, MOST_VOTES = 64, 15
LEAST_SHARE = 0.8


class RangeSurvey:
    """It reads nothing until it is called, and each process reads the same files."""

    def __init__(self, *sources: Source) -> None:
        self._sources = sources
        self._answer: bool | None = None

    def __call__(self) -> bool:
        """Whether, in each source, nearly all deep pictures keep their levels under the default range."""
        if self._answer is None:
            votes = [found for source in self._sources if (found := list(islice(_votes(source), MOST_VOTES)))]
            self._answer = bool(votes) and all(sum(each) >= LEAST_SHARE * len(each) for each in votes)
        return self._answer


def _votes(source: Source) -> Iterator[bool]:
    """An 8-bit picture, a mask, a blank picture and a bad file say nothing of the range."""
    spread = range(0, len(source.names), len(source.names) // MOST_FILES + 1)
    for start in range(4):  # so that the first votes already come from the whole source
        for index in spread[start::4]:
            with suppress(BadImageError):
                item = source[index]
                if (vote := _keeps_levels(item.name, item.read())) is not None:
                    yield vote


def _keeps_levels(name: str, data: bytes) -> bool | None:
    if data.startswith(jpeg_header.SIGNATURE):
        return None
    try:
        with any_format.as_bad_file(name, data):
            stored, _ = any_format.load(data, exif=False)
            if stored.read_values and rgb.levels_in(rgb.with_8_bits(name, stored, any_format.UPRIGHT)) > rgb.FEW_LEVELS:
                return True
    except UnknownRangeError:
        return False
    return None
