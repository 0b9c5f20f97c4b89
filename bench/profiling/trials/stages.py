"""Where a sample's time goes. The data set runs as it is, with stopwatches around the functions that it calls."""

from __future__ import annotations

import builtins
import gc
import io
import os
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice
from time import perf_counter
from types import FunctionType
from typing import Any
from unittest import mock

import torch
from PIL import Image, ImageFile
from torch.utils.data import default_collate

from loaders.internals import layers

from ..hooks.counting import images_in
from .replica import Replica

SECONDS = 1.0
MOST_SAMPLES = 512
READ, DECODE, BOTH, COLLATE, REST = "read", "decode", "read and decode", "collate", "the rest of the data set's code"
OURS = "read, decode and transform, in our loader"
DECODERS = {
    "cv2": {"imread": BOTH, "imdecode": DECODE},
    "torchvision.io": {"read_file": READ, "read_image": BOTH, "decode_image": BOTH, "decode_jpeg": DECODE},
}


class Stopwatches:
    """Time within an inner stage is not counted in the outer one."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.running: list[str] = []
        self._since = 0.0

    def run(self, name: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        self._charge()
        self.running.append(name)
        try:
            return function(*arguments, **options)
        finally:
            self._charge()
            self.running.pop()

    def timed(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments, **options: self.run(name, function, *arguments, **options)

    def _charge(self) -> None:
        now = perf_counter()
        if self.running:
            self.seconds[self.running[-1]] = self.seconds.get(self.running[-1], 0) + now - self._since
        self._since = now


def measure(replica: Replica) -> dict[str, float]:
    """Seconds for one sample on one core, as in a worker."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return _whole(replica) if replica.request.ours and replica.is_native() else _by_stage(replica)
    finally:
        torch.set_num_threads(threads)


def _whole(replica: Replica) -> dict[str, float]:
    """Our C runs the stages together, a few rows at a time."""
    batch_size = replica.request.batch_size
    indices = random.choices(range(replica.size or 1), k=batch_size * (2 + MOST_SAMPLES // batch_size))
    batches = iter(replica.loader({"num_workers": 0}, indices))
    next(batches)
    start, count = perf_counter(), 0
    for _ in batches:
        count += batch_size
        if perf_counter() - start > SECONDS:
            break
    return {OURS: (perf_counter() - start) / count}


def _by_stage(replica: Replica) -> dict[str, float]:
    dataset, watches = replica.dataset(), Stopwatches()
    collate = replica.settings["collate_fn"] or default_collate
    batch_size = replica.request.batch_size if replica.collated else 1
    with ExitStack() as patches:
        _watch_files(watches, patches)
        steps = _watch_transforms(dataset, watches, patches)
        batches = _batches(dataset, replica.size, batch_size)
        next(_batches(dataset, replica.size, 1))  # imports and lazily opened files are not a sample's cost
        watches.seconds.clear()
        start, count = perf_counter(), 0
        while count < MOST_SAMPLES and perf_counter() - start < SECONDS:
            if not (samples := watches.run(REST, next, batches, None)):
                break
            watches.run(COLLATE, collate, samples if replica.collated else samples[0])
            count += batch_size if replica.collated else images_in(samples[0], None, False)
    order = dict.fromkeys([READ, DECODE, BOTH, *steps, REST, COLLATE])
    return {name: watches.seconds[name] / max(1, count) for name in order if name in watches.seconds}


def _batches(dataset: Any, size: int | None, batch_size: int) -> Iterator[Any]:
    if size is None:
        samples = iter(dataset)
        yield from iter(lambda: list(islice(samples, batch_size)), [])
        return
    while True:
        indices = random.choices(range(size), k=batch_size)
        together = getattr(dataset, "__getitems__", None)
        yield together(indices) if together else [dataset[index] for index in indices]


def _watch_files(watches: Stopwatches, patches: ExitStack) -> None:
    open_image, convert, open_file = Image.open, Image.Image.convert, builtins.open

    def read(file: Any) -> io.BytesIO:
        if hasattr(file, "read"):
            file.seek(0)
            return io.BytesIO(file.read())
        with open_file(file, "rb") as opened:
            return io.BytesIO(opened.read())

    def open_whole(fp: Any, *arguments: Any, **options: Any) -> Any:
        """Pillow reads as it decodes, so the file is read first."""
        if isinstance(fp, str | bytes | os.PathLike | io.BufferedReader):
            fp = watches.run(READ, read, fp)
        return watches.run(DECODE, open_image, fp, *arguments, **options)

    def convert_decoded(*arguments: Any, **options: Any) -> Any:
        return watches.run(DECODE if watches.running == [REST] else watches.running[-1], convert, *arguments, **options)

    patches.enter_context(mock.patch.object(Image, "open", open_whole))
    patches.enter_context(mock.patch.object(Image.Image, "convert", _when_running(watches, convert_decoded, convert)))
    patches.enter_context(mock.patch.object(builtins, "open", watches.timed(READ, open_file)))
    loads = {kind: vars(kind)["load"] for kind in _family(ImageFile.ImageFile) if "load" in vars(kind)}
    for kind, load in loads.items():
        patches.enter_context(mock.patch.object(kind, "load", watches.timed(DECODE, load)))
    for module, names in DECODERS.items():
        for name, stage in names.items():
            if function := getattr(sys.modules.get(module), name, None):
                _replace_everywhere(function, watches.timed(stage, function), patches)


def _replace_everywhere(function: Any, stand_in: Any, patches: ExitStack) -> None:
    """`from torchvision.io import read_image` has put it among the globals of the user's own code."""
    for namespace in gc.get_referrers(function):
        if type(namespace) is dict and "__name__" in namespace:
            for name in [name for name, value in namespace.items() if value is function]:
                namespace[name] = stand_in
                patches.callback(namespace.__setitem__, name, function)


def _when_running(watches: Stopwatches, timed: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **options: (timed if watches.running else plain)(*arguments, **options)


def _family(kind: type) -> Iterator[type]:
    yield kind
    children: list[type] = kind.__subclasses__()
    for child in children:
        yield from _family(child)


def _watch_transforms(dataset: Any, watches: Stopwatches, patches: ExitStack) -> list[str]:
    """Objects stay in their places, since a pipeline may look at them: the stopwatch goes on their class."""
    names: dict[int, str] = {}
    calls: dict[type, Callable[..., Any]] = {}
    seen: Counter[str] = Counter()

    def watch(step: Any) -> Any:
        inner = getattr(step, "transforms", None)
        if type(step).__name__ == "Compose" and isinstance(inner, list):
            inner[:] = map(watch, inner)
        elif callable(step) and id(step) not in names:
            name = step.__name__ if isinstance(step, FunctionType) else type(step).__name__
            seen[name] += 1
            names[id(step)] = name if seen[name] == 1 else f"{name} #{seen[name]}"
            if isinstance(type(step).__call__, FunctionType):
                calls[type(step)] = type(step).__call__
            else:
                return watches.timed(names[id(step)], step)
        return step

    def timed(call: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(self: Any, *arguments: Any, **options: Any) -> Any:
            if id(self) in names:
                return watches.run(names[id(self)], call, self, *arguments, **options)
            return call(self, *arguments, **options)

        return __call__

    for members in layers(dataset):
        for name, value in members.items():
            if not isinstance(value, FunctionType) and ("transform" in name or hasattr(value, "transforms")):
                watch(value)
    for kind, call in calls.items():
        patches.enter_context(mock.patch.object(kind, "__call__", timed(call)))
    return list(names.values())
