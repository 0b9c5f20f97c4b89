"""torch's DataLoader with its own workers, made to fail as our pools do. All use of its private parts is here.

As it comes, it raises from a signal handler wherever the user's code happens to be, cannot end a stopped worker, and
lets a forked child shut down its parent's workers.
"""

from __future__ import annotations

import math
import os
import threading
import time
from typing import Any

from torch.utils.data import DataLoader
from torch.utils.data._utils import signal_handling
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from ..errors import WorkerError
from .scheduler import POLL_SECONDS
from .signals import cause_of_death, ctrl_c_delayed


class WatchedDataLoader(DataLoader[Any]):
    """For persistent workers, or none."""

    def close(self) -> None:
        if isinstance(self._iterator, _Iterator):
            self._iterator._shutdown_workers()

    def _get_iterator(self) -> Any:
        if not self.num_workers:
            return super()._get_iterator()
        self.check_worker_number_rationality()
        with ctrl_c_delayed(self.multiprocessing_context):
            self._iterator = _Iterator(self)  # assigned before a delayed Ctrl-C, so that `close` finds the workers
        return self._iterator


class _Iterator(_MultiProcessingDataLoaderIter):
    def __init__(self, loader: DataLoader[Any]) -> None:
        self._pid = os.getpid()
        self._failed = self._stopped = False
        super().__init__(loader)
        signal_handling._remove_worker_pids(id(self))  # `_get_data` watches them instead
        self._worker_pids_set = False

    def _get_data(self) -> Any:
        deadline = time.monotonic() + (self._timeout or math.inf)
        while (left := deadline - time.monotonic()) > 0:
            try:
                arrived, data = self._try_get_data(min(left, POLL_SECONDS))
            except Exception as error:
                for number, worker in enumerate(self._workers):
                    if not worker.is_alive():
                        self._failed = True
                        raise WorkerError(f"Worker {number} {cause_of_death(worker)}.") from error
                raise
            if arrived:
                return data
            if self._pin_memory and not self._pin_memory_thread.is_alive():
                raise WorkerError("DataLoader's thread for pinning memory has ended.")
        self._failed = True
        raise WorkerError(f"No batch came within the timeout of {self._timeout:g} s.")

    def _shutdown_workers(self) -> None:
        # Modules may be gone when the interpreter drops an iterator.
        if self._stopped or os is None or self._pid != os.getpid():
            return
        if self._failed:
            self._kill()
            # A killed worker may hold the lock of the shared one.
            self._workers_done_event = threading.Event()  # type: ignore[assignment]
        try:
            super()._shutdown_workers()
        finally:
            self._kill()  # a stopped worker outlives SIGTERM, and would block exit
        self._stopped = True

    def _kill(self) -> None:
        for worker in getattr(self, "_workers", ()):
            worker.kill()
            worker.join()
