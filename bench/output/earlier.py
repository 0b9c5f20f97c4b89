"""Keep what an earlier run left under a name that is about to be written."""

from __future__ import annotations

import itertools
import os
import time
from pathlib import Path


def keep(*paths: Path) -> dict[Path, Path]:
    """Rename each file that has any content, from NAME.csv to NAME-TIME.csv, with the time that it was last written.

    Returns each one's new path.
    """
    kept = {}
    for path in paths:
        if path.is_file() and (status := path.stat()).st_size:
            stem = f"{path.stem}-{time.strftime('%Y%m%d-%H%M%S', time.localtime(status.st_mtime))}"
            names = (path.with_stem(f"{stem}-{number}" if number > 1 else stem) for number in itertools.count(1))
            kept[path] = path.rename(next(name for name in names if not os.path.lexists(name)))
    return kept
