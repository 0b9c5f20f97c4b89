"""The synthetic pictures on disk: written once, and whole or not at all."""

from __future__ import annotations

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock

from loaders.internals import default_workers, whole_number

from .pictures import CLASSES, draw

VERSION = 1
BYTES_PER_IMAGE = 120_000  # with its label and the file system's overhead


@dataclass(frozen=True)
class Synthetic:
    images: Path  # one subfolder per class
    yaml: Path  # the same images as an Ultralytics data set


def ensure(count: int = 1000, root: Path | None = None) -> Synthetic:
    """The data set of `count` images under `root`, generated unless it is there."""
    whole_number("The number of synthetic images", count, 1)
    folder = Path(root or _default_root()).expanduser().absolute() / f"synthetic-v{VERSION}-{count}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if not folder.exists():
                _generate(folder, count)

    data = Synthetic(folder / "images", folder / "data.yaml")
    if sum(1 for _ in data.images.glob("*/*.jpg")) != count or not data.yaml.is_file():
        raise OSError(f"{folder} has lost or gained files since it was generated. Delete it, and it is made again.")
    return data


def _default_root() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("LOADERBENCH_DATASETS") or cache / "loaderbench" / "datasets")


def _generate(folder: Path, count: int) -> None:
    draft = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)  # A killed process leaves one.
    needed, free = count * BYTES_PER_IMAGE, shutil.disk_usage(folder.parent).free
    if needed > free:
        raise OSError(
            f"{count:,} synthetic images need {needed // 10**6:,} MB, and {folder.parent} has {free // 10**6:,} MB "
            "free. Ask for fewer, or set LOADERBENCH_DATASETS to another folder."
        )
    pool = ThreadPoolExecutor(min(8, default_workers()))
    try:
        _write_splits(draft, list(pool.map(partial(_write_picture, draft), range(count))))
        draft.rename(folder)
    finally:
        pool.shutdown(cancel_futures=True)
        shutil.rmtree(draft, ignore_errors=True)


def _write_picture(folder: Path, number: int) -> str:
    picture = draw(number)
    stem = f"{CLASSES[picture.label]}/{number:06}"
    rows = "".join(f"{picture.label} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for x, y, w, h in picture.boxes)
    for name, content in ((f"images/{stem}.jpg", picture.jpeg), (f"labels/{stem}.txt", rows.encode())):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return f"images/{stem}.jpg"


def _write_splits(folder: Path, names: list[str]) -> None:
    """Every fifth image is for validation. Paths are relative, so the folder can be copied or moved."""
    splits = {"train": [name for number, name in enumerate(names) if number % 5 != 4], "val": names[4::5] or names[-1:]}
    for split, members in splits.items():
        (folder / f"{split}.txt").write_text("".join(f"./{name}\n" for name in members))
    classes = "".join(f"  {label}: {name}\n" for label, name in enumerate(CLASSES))
    (folder / "data.yaml").write_text(f"# Synthetic, by loaderbench\ntrain: train.txt\nval: val.txt\nnames:\n{classes}")
