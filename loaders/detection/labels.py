"""Read an image's label file. A row that Ultralytics refuses, or that is ambiguous, is named with its line."""

from __future__ import annotations

import json

import numpy as np

from ..errors import BadImageError
from ..sources.local import read
from .label_files import label_file

MAX_LABEL_BYTES = 16 << 20
SLACK = 0.01  # labelling tools round, so a fraction may lie this far outside 0 to 1
BOX_OVERHANG = 0.1  # how far a tracker's box may reach out of the image


def read_objects(image: str, classes: int | None, *, had_labels: bool = False) -> np.ndarray:
    """[K, 5] rows of class, cx, cy, w, h, each once. A polygon gives its bounding box; a background gives no rows."""
    path = label_file(image, expected=had_labels)
    lines = [line.split() for line in _text(path).splitlines()] if path else []
    rows: dict[tuple[float, ...], None] = {}
    polygons, longest = None, max(map(len, lines), default=0)
    for number, fields in enumerate(lines, 1):
        if fields:
            try:
                rows[_row(fields, classes, may_be_tracked=longest == 7)] = None
                if polygons not in (None, polygons := len(fields) > 5):
                    raise ValueError("mixes polygons and boxes in one file")
            except ValueError as error:
                raise BadImageError(str(path), f"line {number} {error}") from None
    return np.array(list(rows), np.float32).reshape(-1, 5)


def _text(path: str) -> str:
    data = read(path, MAX_LABEL_BYTES)
    return data.decode(json.detect_encoding(data), "replace").rstrip("\x1a")  # UTF-8 or UTF-16, with or without a BOM


def _row(fields: list[str], classes: int | None, *, may_be_tracked: bool) -> tuple[float, ...]:
    try:
        label, *values = map(float, fields)
    except ValueError:
        raise ValueError(f"should hold numbers with spaces between them, not {' '.join(fields)[:60]!r}") from None
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"has {len(fields)} values, but a row is `class cx cy w h` or a class and a polygon's points")
    if not (label.is_integer() and 0 <= label < (classes or 2**24)):
        allowed = f"the classes are 0 to {classes - 1}" if classes else "a class is a whole number from 0"
        raise ValueError(f"has the class {fields[0][:20]}, but {allowed}")
    if may_be_tracked and len(fields) == 7 and _reads_as_tracked_box(fields, values):
        raise ValueError(
            f"may be a triangle, or a box with a confidence and the track id {fields[-1][:20]}. For a box, keep only "
            "the first five values; for a triangle, write its last point twice"
        )
    if len(values) > 4 and (total := sum(values)) == total:  # min and max would hide a NaN
        left, right, top, bottom = (pick(values[axis::2]) for axis in (0, 1) for pick in (min, max))
        values = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    for value in values:
        if not -SLACK <= value <= 1 + SLACK:
            raise ValueError(f"has the value {value:g}, but positions and sizes are fractions of the image, 0 to 1")
    if min(values[2:]) < 0:
        raise ValueError("has a negative width or height")
    return (label, *values)


def _reads_as_tracked_box(fields: list[str], values: list[float]) -> bool:
    """Trackers write `class cx cy w h confidence id`, and they write the id as they write the class."""
    x, y, width, height, confidence, track = values
    is_id = track.is_integer() and track >= 0 and (fields[-1].isdecimal() or not fields[0].isdecimal())
    fits = all(0 < size / 2 <= min(centre, 1 - centre) + BOX_OVERHANG for centre, size in ((x, width), (y, height)))
    return is_id and fits and 0 < confidence <= 1
