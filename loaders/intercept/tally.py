"""What really ran: how many images were ours from file to tensor, and which calls were left to the libraries."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass, field
from types import FrameType
from typing import NamedTuple

MOST_LISTED = 8
_PACKAGE = __name__.partition(".")[0]
_STANDARD = os.path.dirname(os.__file__) + os.sep


class Fallback(NamedTuple):
    line: str  # the user's file and line, or else the nearest library's
    call: str
    reason: str


@dataclass
class Tally:
    batches: int = 0
    unwatched: int = 0  # those of them that ran without the stand-ins
    images: int = 0  # read from files
    fallen_back: int = 0  # those of them on which a library did some of the work
    unwatched_images: int = 0  # of known data sets, without the stand-ins that would count their fallbacks
    decoded: int = 0  # other images, which our C decoded for OpenCV
    left_to_opencv: int = 0
    other_calls: int = 0  # that our C ran on pixels which it had not decoded
    fallbacks: Counter[Fallback] = field(default_factory=Counter)
    loop_seconds: float = 0  # of the user's loop over the loader
    wait_seconds: float = 0  # those of them in which it waited for a batch
    steps: int = 0  # that were seen between two batches of one epoch

    def add(self, other: Tally) -> None:
        self.batches += other.batches
        self.unwatched += other.unwatched
        self.images += other.images
        self.unwatched_images += other.unwatched_images
        self.decoded += other.decoded
        self.left_to_opencv += other.left_to_opencv
        self.fallen_back += other.fallen_back
        self.other_calls += other.other_calls
        self.fallbacks.update(other.fallbacks)
        self.loop_seconds += other.loop_seconds
        self.wait_seconds += other.wait_seconds
        self.steps += other.steps

    @property
    def left_undecoded(self) -> int:
        """The images that a library decoded."""
        decoding = sum(count for each, count in self.fallbacks.items() if each.call in ("decoding", "torchvision.io"))
        return decoding + self.left_to_opencv

    def lines(self) -> list[str]:
        lines = []
        if self.images:
            share = 100 * (self.images - self.fallen_back) // self.images
            lines.append(f"{share}% of {_count(self.images, 'image')} went from file to tensor in our C.")
        if self.unwatched_images:
            images = _count(self.unwatched_images, "image")
            lines.append(f"Our C loaded {images}. Steps that it lacks ran in their library, and were not counted.")
        if total := self.decoded + self.left_to_opencv:
            images, calls = _count(total, "image"), _count(self.other_calls, "call")
            lines.append(f"Our C decoded {self.decoded:,} of {images} for OpenCV, and ran {calls} on arrays.")
        if not lines and self.other_calls:
            lines.append(
                f"We saw no image file. Our C ran {_count(self.other_calls, 'call')} on pixels from other code."
            )
        if not lines:
            watched = f"{self.batches - self.unwatched:,} of {_count(self.batches, 'batch', 'es')}"
            lines.append(f"We watched {watched}, and saw no work for our C in the thread that loads them.")
        for (line, call, reason), count in self.fallbacks.most_common(MOST_LISTED):
            lines.append(f"  {line}: {call}, {_count(count, 'time')}: {reason}.")
        if (rest := len(self.fallbacks) - MOST_LISTED) > 0:
            lines.append(f"  {_count(rest, 'rarer call')} fell back too.")
        return lines


def fallback_at(frame: FrameType | None, reason: str, call: str = "") -> Fallback:
    """Without `call`, it is named for the function of Pillow's that other code has called."""
    name = "Image.im"
    while frame and (module := str(frame.f_globals.get("__name__"))).startswith(("PIL.", f"{_PACKAGE}.intercept.")):
        name = f"{module[4:]}.{frame.f_code.co_name}" if module.startswith("PIL.") else name
        frame = frame.f_back
    return Fallback(user_line(frame), call or name, reason)


def user_line(frame: FrameType | None) -> str:
    """The nearest that is in no installed package. Within a batch, the search stops at the loader."""
    nearest = None
    while frame:
        module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if module == f"{_PACKAGE}.intercept.interception":
            break
        if not module.startswith((f"{_PACKAGE}.", "_loaderbench_")):
            if not (file.startswith((_STANDARD, "<frozen")) or "-packages" in file):
                return f"{os.path.basename(file)}:{frame.f_lineno}"
            nearest = nearest or f"{module}, line {frame.f_lineno}"
        frame = frame.f_back
    return nearest or "The loader"


def _count(number: int, noun: str, ending: str = "s") -> str:
    return f"{number:,} {noun}{'' if number == 1 else ending}"
