"""`mobilenet`: torchvision's MobileNetV3-Small. At 128 pixels, a CPU runs it about as fast as torch loads photos."""

from __future__ import annotations

from torch import nn
from torchvision.models import mobilenet_v3_small

from loaders import Preprocess

from . import seeded
from .spec import Encoder, EncoderSpec

NAME, SIZE = "mobilenet", 128


def check(spec: EncoderSpec) -> None:
    if spec.weights:
        raise ValueError(f"{NAME} is only for timing. For trained weights, use --encoder timm:mobilenetv3_small_100.")


def build(spec: EncoderSpec) -> Encoder:
    whole, preprocess = mobilenet_v3_small(), Preprocess(spec.size or SIZE, fit="crop")
    model = nn.Sequential(whole.features, whole.avgpool, nn.Flatten()) if spec.pooled else whole.features
    seeded.calibrate(model, preprocess)
    return Encoder(model, preprocess, NAME, "seeded")
