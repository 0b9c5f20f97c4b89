import numpy as np

from .decoders.levels import Levels
from .geometry import Span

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
