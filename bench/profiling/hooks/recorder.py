"""Time the calls to this process's loaders. If anything here fails, the recording stops and the job goes on."""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter, process_time, thread_time
from typing import Any

from . import ADVICE, FOLDER, STEPS, harmless, snapshot
from .counting import images_in
from .device_clock import DeviceClock
from .log import DEVICE, ENOUGH, NEXT, Log, Record
from .origin import Origin, origin_of, rebuilt_from

MOST_SNAPSHOTS = 8
DEVICE_CHOICE = ("VISIBLE_DEVICES", "ZE_AFFINITY_MASK")  # how the names of the variables that renumber devices end


@dataclass(eq=False)
class Made:
    """One loader."""

    origin: Origin
    thread: int
    time: float


@dataclass
class Watched:
    """Alike loaders from one line, each made after the one before was used: a script may make one for each epoch."""

    number: int
    joined: float = 0.0  # when the latest was first used
    batches: int = 0
    in_background: bool = False


@dataclass
class Pass:
    """One iterator."""

    watched: Watched
    number: int
    pid: int
    thread: int  # that made the loader
    collated: bool
    batch_size: int | None
    left: int | None  # samples


def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: Recorder, *arguments: Any) -> Any:
        if self.stopped:
            return None
        try:
            return method(self, *arguments)
        except Exception as error:
            self.stopped = True
            with suppress(Exception):
                self._log.event("fault", reason=harmless.error(error), time=perf_counter())
            return None

    return call


class Recorder:
    def __init__(self) -> None:
        self.stopped = False
        self._folder, self._most_steps = os.environ[FOLDER], int(os.environ.get(STEPS) or 0)
        # By id, since an attribute would show in the loader's pickle, and to frameworks that copy its attributes.
        self._made: dict[int, Made] = {}
        self._start_process()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_process)

    def _start_process(self) -> None:
        self._pid, self._log = os.getpid(), Log(self._folder)
        self._watched: dict[str, Watched] = {}
        self._joined: weakref.WeakKeyDictionary[Made, Watched] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count()
        self._clock: DeviceClock | None = None
        self._clock_failed = False

    @guarded
    def made(self, loader: Any) -> None:
        earlier = [self._made[at].origin._replace(plain=plain) for at, plain in rebuilt_from() if at in self._made]
        origin = earlier[0] if earlier else origin_of(loader)
        self._made[id(loader)] = Made(origin, threading.get_ident(), perf_counter())
        weakref.finalize(loader, self._made.pop, id(loader), None)

    @guarded
    def new_pass(self, loader: Any) -> Pass | None:
        data = sys.modules["torch.utils.data"]
        if data.get_worker_info() or type(loader).__module__.startswith("loaders.engine"):
            return None  # a part of another loader
        if id(loader) not in self._made:  # it was copied or unpickled
            self.made(loader)
        made, sized = self._made[id(loader)], not isinstance(getattr(loader, "dataset", None), data.IterableDataset)
        if made not in self._joined:
            self._joined[made] = self._join(loader, made, sized)
        collated, batch_size = getattr(loader, "batch_sampler", None) is not None, getattr(loader, "batch_size", None)
        left = _length(getattr(loader, "sampler", None)) if sized else None
        return Pass(self._joined[made], next(self._numbers), self._pid, made.thread, collated, batch_size, left)

    @guarded
    def enter(self, current: Pass, kind: int) -> tuple[Record, Any] | None:
        if current.pid != self._pid:
            return None
        watched = current.watched
        if kind == NEXT and not watched.in_background and threading.get_ident() != current.thread:
            watched.in_background = True
            self._log.event("background", loader=watched.number)
        mark = self._on_device(self._mark)
        now = perf_counter()
        record = self._log.call(kind, watched.number, current.number, process_time(), thread_time(), now)
        if self._most_steps and watched.batches >= self._most_steps:
            record.set("end", now)  # which ends the last step
            self._log.tell(ENOUGH)
            self.stopped = True
        return record, mark

    @guarded
    def leave(self, current: Pass, entered: tuple[Record, Any], given: list[Any]) -> None:
        """`given` holds the batch, if there was one."""
        if current.pid != self._pid:
            return
        record, mark = entered
        record.set("end", perf_counter())
        record.set("cpu_end", process_time())
        record.set("own_end", thread_time())
        if given:
            planned = current.batch_size
            if planned and current.left and current.left > 0:
                planned = min(planned, current.left)
                current.left -= planned
            record.set("images", images_in(given[0], planned if current.left is not None else None, current.collated))
            current.watched.batches += 1
        if mark and (clock := self._clock):
            self._on_device(lambda: clock.finish(record, mark))

    def _join(self, loader: Any, made: Made, sized: bool) -> Watched:
        dataset, batch_size = getattr(loader, "dataset", None), getattr(loader, "batch_size", None)
        settings = {
            "dataset": dataset.__class__.__name__,
            "dataset_size": _length(dataset) if sized else None,
            "batch_size": batch_size if isinstance(batch_size, int) else None,
            "num_workers": int(getattr(loader, "num_workers", 0)),
        }
        # Processes with the same key share one copy of the data set: ranks may, and runs with other options may not.
        options = [word for word in sys.argv[1:] if not word.startswith(("--local-rank=", "--local_rank="))]
        keys = (_digest(made.origin[:3], settings, options, number) for number in itertools.count())
        key = next(key for key in keys if key not in self._watched or self._watched[key].joined < made.time)
        if key not in self._watched:
            self._watched[key] = Watched(len(self._watched))
            self._announce(loader, made.origin, key, settings)
        else:
            self._log.event("rebuilt", loader=self._watched[key].number)
        self._watched[key].joined = perf_counter()
        return self._watched[key]

    def _announce(self, loader: Any, origin: Origin, key: str, settings: dict[str, Any]) -> None:
        torch = sys.modules["torch"]
        joined = torch.distributed.is_available() and torch.distributed.is_initialized()
        rank = torch.distributed.get_rank() if joined else os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or 0
        classes = type(loader).__mro__
        iterate = getattr(type(loader), "_get_iterator", None)
        is_installed = getattr(iterate, "__module__", "").endswith(
            ("loaders.dataloader.install", "_loaderbench_startup")
        )
        self._log.event(
            "loader",
            loader=self._watched[key].number,
            key=key,
            pid=self._pid,
            python=sys.executable,
            rank=int(rank),
            file=origin.file,
            line=origin.line,
            library=origin.library,
            type=f"{classes[0].__module__}.{classes[0].__qualname__}",
            plain=origin.plain and not is_installed,
            ours=is_installed
            or type(getattr(loader, "dataset", None)).__module__.startswith("loaders.dataloader")
            or any(each.__module__.partition(".")[0] == "loaders" and hasattr(each, "state_dict") for each in classes),
            threads=torch.get_num_threads(),
            **settings,
        )
        if os.environ.get(ADVICE) and len(self._watched) <= MOST_SNAPSHOTS:
            snapshot.save(loader, os.path.join(self._folder, key))

    def _mark(self) -> Any:
        if not self._clock:
            self._clock = DeviceClock.find()
            if not self._clock:
                return None
            self._log.event("device", name=self._clock.name, choice=device_choice())
            self._log.tell(DEVICE + self._clock.name.replace(":", "-"))
        return self._clock.mark()

    def _on_device(self, action: Callable[[], Any]) -> Any:
        """The host's times are still worth having when a device's events fail."""
        if self._clock_failed:
            return None
        try:
            return action()
        except Exception as error:
            self._clock_failed = True
            self._log.event("device_fault", reason=harmless.error(error))
            return None


def device_choice() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.endswith(DEVICE_CHOICE)}


def _digest(*parts: Any) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _length(sized: Any) -> int | None:
    try:
        return len(sized)
    except Exception:
        return None
