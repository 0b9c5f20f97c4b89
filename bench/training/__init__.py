"""Train a detector once through each loader, and measure every epoch. Ultralytics is imported only when that starts."""

from .run import train
from .settings import TrainSettings

__all__ = ["TrainSettings", "train"]
