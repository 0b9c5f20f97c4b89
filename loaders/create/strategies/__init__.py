"""Ways to run a job. Each name has a function that builds it, and its usual decoder."""

from __future__ import annotations

from collections.abc import Callable

from ...contracts import Strategy
from ...datasets.jobs import Job
from ...options import Options
from .dataloader import OnDataLoader
from .nvjpeg import nvjpeg
from .pipeline import pipeline
from .pixel_cache import pixel_cache
from .threads import threads

STRATEGIES: dict[str, tuple[Callable[[Job, Options], Strategy], str]] = {
    "baseline": (OnDataLoader, "pillow"),
    "prefetch": (OnDataLoader, "pillow"),
    "pipeline": (pipeline, "native"),
    "threads": (threads, "native"),
    "pixel-cache": (pixel_cache, "native"),
    "nvjpeg": (nvjpeg, "native"),
}
ON_PROCESSES = ("prefetch", "pipeline")
