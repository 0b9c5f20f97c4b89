import numpy as np

Span = tuple[float, float, int, int]
Levels = tuple[tuple[float, ...], tuple[float, ...], bytes]

def resize(
    source: np.ndarray,
    out: np.ndarray,
    levels: Levels,
    rows: Span,
    columns: Span,
    kind: int,
    padding: int,
    vector_bits: int = 512,
    /,
) -> None: ...
def normalise(source: np.ndarray, out: np.ndarray, levels: Levels, /) -> None: ...
def instructions() -> str: ...
