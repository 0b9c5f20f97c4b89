"""Send the command a copy of a loader's data set and settings, on which the advice is measured after the job.

A forked child does the pickling, so the job does not wait for it, and no `__getstate__` touches the job's own objects.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
import threading
import warnings
from contextlib import suppress
from typing import Any, BinaryIO

from . import harmless

MOST_BYTES = 2**30
MOST_SECONDS = 60
# The copy goes through STEM.pipe. The empty STEM.partial then becomes STEM.whole, or STEM.error with the reason in it.
PIPE, PARTIAL, WHOLE, FAILED = ".pipe", ".partial", ".whole", ".error"
_SETTINGS = ("collate_fn", "num_workers", "prefetch_factor", "persistent_workers", "worker_init_fn", "in_order")


def save(loader: Any, stem: str) -> None:
    """Of several ranks, the first to come does it."""
    if not hasattr(os, "fork"):
        return
    try:
        os.mkfifo(stem + PIPE, 0o600)
    except OSError:
        return
    with suppress(OSError), open(stem + PARTIAL, "xb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about forking with threads, which DataLoader does too
        if child := os.fork():
            threading.Thread(target=_reap, args=(child,), daemon=True).start()
            return
        try:
            _write(loader, stem, file)
        finally:
            os._exit(0)


def _reap(child: int) -> None:
    with suppress(OSError):
        os.waitpid(child, 0)


def _write(loader: Any, stem: str, file: BinaryIO) -> None:
    gc.disable()  # no destructor of the job's may run here
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.alarm(MOST_SECONDS)
    os.setsid()  # Ctrl-C is for the job
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        with open(stem + PIPE, "wb") as pipe:
            import cloudpickle

            job = {"path": sys.path, "cwd": os.getcwd(), "argv": sys.argv, "environ": dict(os.environ)}
            pickle.dump(job | {"threads": sys.modules["torch"].get_num_threads()}, pipe)
            cloudpickle.dump(_parts(loader), _Limited(pipe))
        ending = WHOLE
    except Exception as error:
        file.write(harmless.error(error).encode(errors="replace"))
        ending = FAILED
    file.flush()
    os.rename(stem + PARTIAL, stem + ending)


def _parts(loader: Any) -> dict[str, Any]:
    """The sampler is left out: it may talk to the other ranks."""
    if not hasattr(loader, "collate_fn"):  # from loaders.create
        strategy, dataset, options = loader._set_up.args
        settings = {name: getattr(options, name) for name in (*_SETTINGS[:-1], "decoder", "on_error")}
        return {"dataset": dataset, "settings": {"name": strategy, **settings}, "collated": True}
    collated = loader.batch_sampler is not None
    if not collated and hasattr(loader.sampler, "batch_size"):
        raise harmless.Refusal("its sampler gives the data set whole lists of indices")
    settings = {name: getattr(loader, name) for name in _SETTINGS if hasattr(loader, name)}
    return {"dataset": loader.dataset, "settings": settings, "collated": collated}


class _Limited:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, 0

    def write(self, data: Any) -> int:
        self._size += memoryview(data).nbytes
        if self._size > MOST_BYTES:
            raise harmless.Refusal(f"it takes more than {MOST_BYTES / 2**30:g} GiB")
        return self._file.write(data)
