"""A folder of stored trials: used by one process at a time, and resumed only with the settings that filled it."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..output.atomic_write import replacing

FORMAT = 1


@contextmanager
def held(folder: Path, record: str, settings: Mapping[str, Any], *, resumed: bool = True) -> Iterator[None]:
    """`record` names the file that keeps `settings`. Unless `resumed`, there are no trials that it must match."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise OSError(f"{folder} is in use by a search that is still running.") from None
    try:
        earlier, now = read(folder / record) if resumed else None, json.loads(json.dumps(settings))
        if earlier is None:
            write(folder / record, now)
        elif changed := [key for key in now | earlier if now.get(key) != earlier.get(key)]:
            raise ValueError(
                f"{folder} holds trials from a run that differs in {', '.join(changed)}, so they can't be compared "
                "with new ones. Undo the change, or start in a new folder."
            )
        yield
    finally:
        lock.release()


def write(path: Path, content: Mapping[str, Any]) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps({"format": FORMAT, **content}, indent=2) + "\n", encoding="ascii")


def read(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        content = json.loads(path.read_bytes())
        newer = (found := content.pop("format")) > FORMAT
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError(f"{path} is damaged, or was not written by loaderbench.") from None
    if newer:
        raise ValueError(f"{path} has format {found}, and this release reads {FORMAT}. Upgrade loaderbench.")
    return content


@contextmanager
def logging_to(path: Path, level: str = "info") -> Iterator[None]:
    """The terminal gets messages of `level` and above, and the file gets all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    log = logging.getLogger("bench")
    terminal, file = logging.StreamHandler(), logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    terminal.setLevel(level.upper())
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.setLevel(logging.DEBUG)
    log.handlers += [terminal, file]
    try:
        yield
    finally:
        log.removeHandler(terminal)
        log.removeHandler(file)
        file.close()
