import numpy as np

# Its inflated data, its height and width, the bits of a value, the channels, and its palette's RGB bytes if it has one.
Png = tuple[bytes | np.ndarray, tuple[int, int], int, int, bytes]
# An index in the batch; a JPEG, a Png, or [H, W, 3] bytes; the size of the picture that they stand for; the factor by
# which a JPEG is reduced; and a tuple of operations for each output.
Request = tuple[int, bytes | Png | np.ndarray, tuple[int, int], int, tuple[tuple[object, ...], ...]]

def jpeg_header(file: bytes, /) -> tuple[int, int, bool] | None:
    """The height, the width and whether there is EXIF or XMP; None unless this is a JPEG of a kind that we decode."""

def jpeg_cannot_fail(file: bytes, /) -> bool:
    """Whether libjpeg-turbo is sure to give a picture, even if a damaged one. It is found without decoding."""

def decode(file: bytes | Png, factor: int, out: np.ndarray | None, /) -> bool:
    """Into [H, W, 3] bytes or nowhere, at 1/factor of the size, rounded up. False at the least irregularity."""

def unfilter(png: Png, out: np.ndarray, /) -> bool:
    """Its rows in their own format, one after another. `out` may be its data. False if a row has no known filter."""

def read_files(paths: tuple[bytes, ...], limit: int, /) -> list[bytes | None]:
    """None for any that is not a regular file of at most `limit` bytes, or fails in any way."""

def split_floats(pixels: np.ndarray, planes: np.ndarray, /) -> None:
    """From [H, W, 3] floats to [3, H, W]."""

def run(requests: tuple[Request, ...], outputs: tuple[tuple[np.ndarray, object], ...], /) -> list[bool]:
    """Write each picture's views into the [N, 3, h, w] outputs, each of which comes with its Levels.

    Where this gives False, the file is irregular and the images may be partly written.
    """

def standardise(floats: np.ndarray, out: np.ndarray, numbers: bytes, /) -> None:
    """(x - mean) / deviation. `numbers` has 48 means and 48 deviations, which repeat, for each equal part."""

def look_up(levels: np.ndarray, table: bytes, /) -> None:
    """In place."""

def md5(files: tuple[bytes, ...], /) -> list[bytes]:
    """Their digests. It works on eight at a time, and is quickest with the longest first."""

def twister(seed: int, count: int, /) -> bytes:
    """The first 32-bit words of a torch generator with that seed."""

def instruction_sets() -> list[str]:
    """Those that this CPU runs, the fastest first."""

def instructions() -> str:
    """The one in use."""

def use(instructions: str, /) -> None: ...
