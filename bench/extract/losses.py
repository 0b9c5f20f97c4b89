"""Whether a rerun would delete the features of images that are out of reach, as after a lost mount."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from loaders.internals import absolute

from ..system.ranks import Ranks
from . import output
from .parts import Part


def refuse_unlisted(saved: Counter[str], parts: list[Part], folder: Path) -> None:
    """`saved` has the names of the images whose features are about to be replaced or removed."""
    if saved and (gone := saved - Counter(name for part in parts for name in part.names())):
        raise OSError(
            f"{gone.total():,} of the images with features in {folder} are no longer in the data set, such as "
            f"{min(gone)}. Bring them back, or give --drop-missing to delete their features."
        )


def refuse_unreadable(left: list[Part], folder: Path, ranks: Ranks) -> None:
    """Stop every rank if doing these parts again would turn saved features into skips."""
    known = output.skipped_before(folder)  # an added image moves these into places that have features
    ours = [
        file
        for part in left[ranks.rank :: ranks.count]
        for file in part.out_of_reach()
        if absolute(file.path) not in known
    ]
    if files := [file for some in ranks.gather(ours) for file in some]:
        raise OSError(
            f"{len(files):,} of the images cannot be read now, and going on could delete their features from {folder}. "
            f"One is {files[0].path}: {files[0].reason}. Bring them back, or give --drop-missing to skip them."
        )
