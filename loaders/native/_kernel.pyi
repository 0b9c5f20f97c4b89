import numpy as np

Span = tuple[float, float, int, int]
Levels = tuple[tuple[float, ...], tuple[float, ...], bytes]
Placement = tuple[object, int, Span, Span, bool, bool, bool, bool]
Request = tuple[int, bytes, Placement | int]  # an index in the batch, a file, and its place or its random crop's seed
Program = tuple[tuple[str | float, ...], ...]  # each step's name and arguments, as steps/canvas.h lists them

def resize(
    source: np.ndarray, out: np.ndarray, levels: Levels, rows: Span, columns: Span, kind: int, padding: int, /
) -> object:
    """From [H, W, 3] bytes into a [3, h, w] output."""

def normalise(source: np.ndarray, out: np.ndarray, levels: Levels, /) -> object:
    """From [3, h, w] bytes into an output of the same shape."""

def jpeg_header(file: bytes, /) -> tuple[int, int, bool] | None:
    """The height, the width and whether there is EXIF or XMP; None unless this is a JPEG of a kind that we decode."""

def decode_jpeg(file: bytes, factor: int, out: np.ndarray | None, /) -> bool:
    """Into [H, W, 3] bytes or nowhere, at 1/factor of the size, rounded up. False at the least irregularity."""

def decode_and_resize(
    requests: tuple[Request, ...],
    images: np.ndarray,
    levels: Levels,
    kinds: tuple[int, int],
    padding: int,
    crop: tuple[float, ...],
    /,
) -> list[bool]:
    """`decode_jpeg` and then `resize` for each, with no whole picture in between, into [N, 3, h, w] `images`.

    `kinds` are the filters for a full and for a reduced decode. `crop` is the least and most scale, the least and most
    ratio, and the chance of a flip. Where this gives False, the image may be partly written.
    """

def run_steps(
    requests: tuple[tuple[int, bytes | np.ndarray, tuple[Program, ...]], ...],
    outputs: tuple[tuple[np.ndarray, Levels], ...],
    /,
) -> list[bool]:
    """For each index, a JPEG or [H, W, 3] bytes, and a program for each of the [N, 3, h, w] outputs.

    Where this gives False, the JPEG is irregular and the images may be partly written.
    """

def md5(files: tuple[bytes, ...], /) -> list[bytes]:
    """Their digests. It works on eight at a time, and is quickest with the longest first."""

def instruction_sets() -> list[str]:
    """Those that this CPU runs, the fastest first."""

def instructions() -> str:
    """The one in use."""

def use(instructions: str, /) -> None: ...
