"""Which line of the user's code made a loader."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

_HOOKS = os.path.dirname(__file__)
_STANDARD = os.path.dirname(os.__file__) + os.sep
# These build a new loader from the attributes of the user's, which is still the one to edit.
_REBUILDERS = ("lightning", "pytorch_lightning", "lightning_fabric", "accelerate")


class Origin(NamedTuple):
    file: str
    line: int
    callers: tuple[int, ...]  # the user's lines above it, which tell the loaders of one helper function apart
    library: str | None  # where the constructor is called, if that is in an installed package
    plain: bool = False  # Accelerate has put torch's own class in the place of the user's


def origin_of(loader: object) -> Origin:
    frames = [frame for frame in _frames() if not _is_plumbing(frame, loader)]
    own = [frame for frame in frames if not _is_installed(frame.f_code.co_filename)] or frames
    nearest, name = frames[0], own[0].f_code.co_filename
    return Origin(
        name if name.startswith("<") else os.path.abspath(name),
        own[0].f_lineno,
        tuple(frame.f_lineno for frame in own[1:2]),
        None if nearest is own[0] else f"{nearest.f_globals.get('__name__')}, line {nearest.f_lineno}",
    )


def rebuilt_from() -> list[tuple[int, bool]]:
    """The ids of the loaders from which a framework is now building another, and whether it is Accelerate."""
    return [
        (id(frame.f_locals.get("dataloader")), package == "accelerate")
        for frame in _frames()
        if (package := str(frame.f_globals.get("__name__")).partition(".")[0]) in _REBUILDERS
        and "dataloader" in frame.f_code.co_varnames[: frame.f_code.co_argcount]
    ]


def _frames() -> Iterator[FrameType]:
    frame = sys._getframe(1).f_back
    while frame:
        yield frame
        frame = frame.f_back


def _is_plumbing(frame: FrameType, loader: object) -> bool:
    code = frame.f_code
    if code.co_filename.startswith(_HOOKS) or frame.f_globals.get("__name__") in ("loaders.create.factory", "typing"):
        return True
    # A subclass's constructor, or the wrapper that Lightning puts around one.
    if code.co_name in ("__init__", "__iter__", "wrapper") and code.co_argcount:
        return frame.f_locals.get(code.co_varnames[0]) is loader
    return False


def _is_installed(file: str) -> bool:
    return file.startswith((_STANDARD, "<frozen")) or "site-packages" in file or "dist-packages" in file
