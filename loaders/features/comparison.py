"""Whether features that were computed again are the stored ones, apart from rounding and the model's own noise."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch

FLOAT32_ROUNDING = 5e-5  # deep networks differ by 1e-6 to 1e-5 between kernels
ROUNDING_IN_EPSILONS = 4  # of a shorter type
NOISE_MARGIN = 3  # times the distance that was seen between two runs
NOISE_DEVIATIONS = 6  # above the mean of such distances
NEIGHBOURS = 3  # later runs that each is compared with

Run = Callable[[torch.Tensor], torch.Tensor]


def distance(first: torch.Tensor | None, second: torch.Tensor | None) -> float:
    """Between one image's features, as a share of their length. None stands for no features."""
    if first is None or second is None:
        return 0.0 if first is second else math.inf
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return math.inf
    ours, theirs = _values(first), _values(second)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return math.inf
    ours, theirs = ours[finite], theirs[finite]
    difference = np.square(ours - theirs).sum()
    return math.sqrt(difference / max(np.square(ours).sum(), np.square(theirs).sum())) if difference else 0.0


def rounding(dtypes: Iterable[torch.dtype | None], *, on_cpu: bool) -> float:
    """The distance that another batch size or device may cause in a model that computes with these types."""
    floats = {dtype for dtype in dtypes if dtype and dtype.is_floating_point and dtype.itemsize > 1}
    if not on_cpu:  # accelerators may multiply float32 with float16's precision
        floats.add(torch.float16)
    return max([FLOAT32_ROUNDING, *(ROUNDING_IN_EPSILONS * torch.finfo(dtype).eps for dtype in floats)])


def noise_limit(runs: Sequence[torch.Tensor | None]) -> float:
    """The distance that the noise in these runs on one image can explain, or infinity if they are too few to tell.

    Noise that is spread over many features, as dropout's is, gives nearly the same distance every time. A margin of
    three would then let unrelated features pass.
    """
    apart = [distance(run, later) for at, run in enumerate(runs) for later in runs[at + 1 : at + 1 + NEIGHBOURS]]
    if len(runs) <= NEIGHBOURS or math.inf in apart:
        return math.inf
    return float(np.mean(apart) + NOISE_DEVIATIONS * np.std(apart))


def are_same(
    stored: list[torch.Tensor],
    fresh: torch.Tensor,
    images: torch.Tensor,
    run: Run,
    tolerance: float,
    batch_size: int,
    earlier: Callable[[], torch.Tensor | None],
) -> bool:
    """`fresh` is what `run` gave for `images`. Stored features may also be those of the `earlier` release's images.

    Beyond the tolerance, the image that differs most is encoded again, as a full batch of copies. That shows how much
    the model varies by itself, from run to run and with the batch.
    """
    distances = list(map(distance, stored, fresh))
    if max(distances) > tolerance and (others := earlier()) is not None:
        distances = list(map(min, distances, map(distance, stored, run(others))))
    worst = int(np.argmax(distances))
    if distances[worst] <= tolerance:
        return True
    again = run(torch.cat([images[worst : worst + 1]] * batch_size))
    noise = max(distance(fresh[worst], each) for each in again)
    if distance(again[0], again[-1]) > tolerance and distances[worst] > noise_limit([fresh[worst], *again]):
        return False
    return distances[worst] <= NOISE_MARGIN * noise < math.inf


def _values(features: torch.Tensor) -> np.ndarray:
    features = features.detach().cpu()
    return (torch.view_as_real(features.resolve_conj()) if features.is_complex() else features).double().numpy().ravel()
