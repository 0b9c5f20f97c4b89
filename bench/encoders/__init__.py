"""The models that a loader feeds, each with its own preprocessing."""

from .catalog import build, check
from .spec import Encoder, EncoderSpec

__all__ = ["Encoder", "EncoderSpec", "build", "check"]
