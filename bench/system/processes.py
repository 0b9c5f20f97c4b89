"""Child processes that behave like a user's own script, end with their parent, and say in one line how they failed."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from loaders.internals import default_workers

from ..output.addresses import without_credentials

POLL_SECONDS = 0.2


def start_context() -> Any:
    """On Linux, processes fork from a server that has imported torch, which saves each of them three seconds."""
    context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    if sys.platform == "linux":
        context.set_forkserver_preload(["bench.measure.row_process"])
    return context


def become_ordinary(cpus: tuple[int, ...] | None) -> None:
    """The child's first call. It then runs on `cpus`, if any are given, and leads a process group of its own."""
    multiprocessing.set_start_method(None, force=True)  # else loaders would inherit the parent's way to start workers
    gc.freeze()  # collecting torch's own objects would take a tenth of a second, and copy their shared pages
    if cpus and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cpus)
    share = default_workers()  # torch's own default ignores a container's quota, and torchrun's is 1
    torch.set_num_threads(share if "LOCAL_WORLD_SIZE" in os.environ else min(share, torch.get_num_threads()))
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    else:
        os.setsid()  # Ctrl-C is for the parent
        threading.Thread(target=_end_with_parent, daemon=True).start()


def die_first(pid: int) -> None:
    """When memory runs out, Linux is to kill this process or its children, and not their parent."""
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


def kill_group(pid: int) -> None:
    """Workers whose parent has died are no longer found as its children, but they are still in its group."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def cause_of_death(code: int) -> str:
    if code >= 0:
        return f"its process exited with status {code}"
    name = signal.Signals(-code).name
    return f"its process was killed by {name}{', as when memory runs out' if name == 'SIGKILL' else ''}"


def one_line(error: Exception) -> str:
    """DataLoader puts a worker's whole traceback in its message, with the cause last."""
    lines = without_credentials(str(error)).strip().splitlines() or [""]
    if "Original Traceback" in str(error):
        return lines[-1]
    text = " ".join(" ".join(lines).split())[:500]
    return text if text and isinstance(error, ValueError | OSError | ImportError) else f"{type(error).__name__}: {text}"


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent and sys.platform != "win32"
    parent.join()
    os.killpg(0, signal.SIGKILL)
