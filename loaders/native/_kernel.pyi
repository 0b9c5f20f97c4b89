import numpy as np

# An index in the batch; a JPEG, or [H, W, 3] bytes; the size of the picture that they stand for; the factor by which a
# JPEG is reduced; and a tuple of operations for each output.
Request = tuple[int, bytes | np.ndarray, tuple[int, int], int, tuple[tuple[object, ...], ...]]

def jpeg_header(file: bytes, /) -> tuple[int, int, bool] | None:
    """The height, the width and whether there is EXIF or XMP; None unless this is a JPEG of a kind that we decode."""

def decode_jpeg(file: bytes, factor: int, out: np.ndarray | None, /) -> bool:
    """Into [H, W, 3] bytes or nowhere, at 1/factor of the size, rounded up. False at the least irregularity."""

def run(requests: tuple[Request, ...], outputs: tuple[tuple[np.ndarray, object], ...], /) -> list[bool]:
    """Write each picture's views into the [N, 3, h, w] outputs, each of which comes with its Levels.

    Where this gives False, the JPEG is irregular and the images may be partly written.
    """

def standardise(floats: np.ndarray, out: np.ndarray, numbers: bytes, /) -> None:
    """(x - mean) / deviation. `numbers` has 48 means and 48 deviations, which repeat, for each equal part."""

def md5(files: tuple[bytes, ...], /) -> list[bytes]:
    """Their digests. It works on eight at a time, and is quickest with the longest first."""

def twister(seed: int, count: int, /) -> bytes:
    """The first 32-bit words of a torch generator with that seed."""

def instruction_sets() -> list[str]:
    """Those that this CPU runs, the fastest first."""

def instructions() -> str:
    """The one in use."""

def use(instructions: str, /) -> None: ...
