import numpy as np

from ..transforms.geometry import Span
from ..transforms.normalise import Levels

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
