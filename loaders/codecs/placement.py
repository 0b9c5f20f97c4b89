"""How a JPEG, as it is stored, goes into the output. Writing through a view of the output turns and flips it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..pipeline.geometry import Layout, Span, lay_out
from ..pipeline.recipe import Recipe

DRAFT_MARGIN = 2  # a reduced decode leaves this much shrinking to the filter, on average over the two axes

# To stand a stored picture upright: transpose it or not, then mirror its rows or not, and its columns or not.
_TURNS = {
    1: (False, False, False),
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


class Placement(NamedTuple):
    """native/module.c reads these fields in this order."""

    size: tuple[int, int]  # the upright picture's height and width
    factor: int  # decode at 1/factor of the size
    rows: Span  # in the decoded pixels
    columns: Span
    mirror_rows: bool = False
    mirror_columns: bool = False
    transpose_output: bool = False
    transpose_pixels: bool = False  # before the spans apply

    def view(self, out: np.ndarray) -> np.ndarray:
        if self.mirror_rows:
            out = out[:, ::-1]
        if self.mirror_columns:
            out = out[:, :, ::-1]
        return out.transpose(0, 2, 1) if self.transpose_output else out


def place(recipe: Recipe, seed: int, height: int, width: int, orientation: int, may_reduce: bool) -> Placement:
    """For a picture that is stored at this size, with this EXIF orientation."""
    transpose, mirror_rows, mirror_columns = _TURNS[orientation]
    size = (width, height) if transpose else (height, width)
    rows, columns, flip = layout = lay_out(recipe, seed, *size)
    if mirror_rows:
        rows = rows.mirrored(size[0], recipe.resize.size[0])
    if mirror_columns:
        columns = columns.mirrored(size[1], recipe.resize.size[1])
    # Turning afterwards swaps the two passes. That shows in the rounding, unless both shrink well.
    turn_first = transpose and min(rows.shrink, columns.shrink) < 2
    factor = _reduction(layout) if may_reduce else 1
    if factor > 1:
        rows = rows.scaled(1 / factor, math.ceil(size[0] / factor))
        columns = columns.scaled(1 / factor, math.ceil(size[1] / factor))
    if turn_after := transpose and not turn_first:
        rows, columns = columns, rows
    return Placement(size, factor, rows, columns, mirror_rows, mirror_columns != flip, turn_after, turn_first)


def _reduction(layout: Layout) -> int:
    """Only 1/2, 1/4 and 1/8 have SIMD paths; the other ratios are slower than a full decode."""
    # Each axis adds an error that falls with its shrinking, so a wide picture has more to spare than its height shows.
    spare = math.sqrt(2) / math.hypot(1 / layout.rows.shrink, 1 / layout.columns.shrink) / DRAFT_MARGIN
    return next(factor for factor in (8, 4, 2, 1) if factor <= max(spare + 1e-9, 1))
