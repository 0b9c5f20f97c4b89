"""Fast image loaders for PyTorch, with pixels equivalent to Pillow's. Only the names exported here are public."""

import sys

from .batch import Batch, FeatureBatch
from .compiler.transform import compile
from .dataloader.loader import DataLoader
from .datasets.image import ImageDataset
from .detection import DetectionAugment, DetectionBatch, DetectionDataset
from .errors import BadImageError, WorkerError
from .factory import create, names
from .features.cache import FeatureCache
from .loader import Loader
from .transforms.augment import Augment
from .transforms.preprocess import Preprocess

__all__ = [
    "Augment",
    "BadImageError",
    "Batch",
    "DataLoader",
    "DetectionAugment",
    "DetectionBatch",
    "DetectionDataset",
    "FeatureBatch",
    "FeatureCache",
    "ImageDataset",
    "Loader",
    "Preprocess",
    "WorkerError",
    "compile",
    "create",
    "names",
]

# Pickles from release 0.1, such as a checkpoint that holds a Preprocess, name these modules.
for _old, _new in [
    ("preprocess", "transforms.preprocess"),
    ("augment", "transforms.augment"),
    ("dataset", "datasets.image"),
    ("files", "sources.paths"),
]:
    sys.modules[f"{__name__}.{_old}"] = sys.modules[f"{__name__}.{_new}"]
