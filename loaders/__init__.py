"""Fast image loaders for PyTorch, with Pillow's very pixels. Only the names exported here are public."""

import sys as _sys

# `python -m loaders` only starts another Python, and would wait seconds for torch.
if _sys.argv[:1] != ["-m"] or _sys.orig_argv[-len(_sys.argv)] != "loaders":
    from . import generator_state as _generator_state
    from .batch import Batch, FeatureBatch
    from .create.factory import create, names
    from .create.loader import Loader
    from .dataloader.install import install, uninstall
    from .dataloader.loader import DataLoader
    from .datasets.image import ImageDataset
    from .detection import DetectionAugment, DetectionBatch, DetectionDataset
    from .errors import BadImageError, WorkerError
    from .features.cache import FeatureCache
    from .migrations import pickles as _pickles
    from .pipeline.augment import Augment
    from .pipeline.compiled import compile
    from .pipeline.preprocess import Preprocess

    _generator_state.read_from_copies()
    _pickles.register_moved_modules()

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
    "install",
    "names",
    "uninstall",
]
