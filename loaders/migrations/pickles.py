"""Objects that earlier releases pickled, as in a checkpoint that holds a Preprocess or a data set."""

from __future__ import annotations

import sys
from typing import Any

from ..codecs.options import Decode
from ..codecs.range_survey import RangeSurvey
from ..sources.local import LocalFiles

MOVED = {
    "loaders.preprocess": "loaders.pipeline.preprocess",
    "loaders.transforms.preprocess": "loaders.pipeline.preprocess",
    "loaders.augment": "loaders.pipeline.augment",
    "loaders.transforms.augment": "loaders.pipeline.augment",
    "loaders.dataset": "loaders.datasets.image",
    "loaders.files": "loaders.sources.paths",
}


def register_moved_modules() -> None:
    """A pickle names the module that each class was in."""
    if __name__.startswith("loaders."):  # under a private name, `loaders` is someone else's
        sys.modules.update({old: sys.modules[new] for old, new in MOVED.items()})


def image_dataset(state: dict[str, Any]) -> dict[str, Any]:
    """41fe4f8 had only local files, and neither it nor 40d63e6 had options for decoding."""
    state = {"_fields": {}} | state
    if "paths" in state:
        state["_source"] = LocalFiles(state.pop("paths"))
    if "_source" in state and "_decode" not in state:  # a subclass may never have called __init__
        state["_decode"] = Decode(exif=True, draft=False, survey=RangeSurvey(state["_source"]))
    return state
