"""Fast image loaders for PyTorch, with Pillow's very pixels. Only the names exported here are public."""

from .batch import Batch, FeatureBatch
from .create.factory import create, names
from .create.loader import Loader
from .dataloader.loader import DataLoader
from .datasets.image import ImageDataset
from .detection import DetectionAugment, DetectionBatch, DetectionDataset
from .errors import BadImageError, WorkerError
from .features.cache import FeatureCache
from .migrations import pickles as _pickles
from .pipeline.augment import Augment
from .pipeline.compiled import compile
from .pipeline.preprocess import Preprocess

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

_pickles.register_moved_modules()
