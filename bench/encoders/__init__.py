"""The models that a loader feeds, each with its own preprocessing."""

from .catalog import build, check
from .spec import Encoder, EncoderSpec
from .timm_models import match_saved_features

__all__ = ["Encoder", "EncoderSpec", "build", "check", "match_saved_features"]
