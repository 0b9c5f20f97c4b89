"""YOLO data sets. OpenCV is imported only once one is made.

data_yaml --> labels, decode --> scene (where each picture goes) --> paint --> job (one batch)
"""

from .augment import DetectionAugment
from .batch import DetectionBatch
from .dataset import DetectionDataset

__all__ = ["DetectionAugment", "DetectionBatch", "DetectionDataset"]
