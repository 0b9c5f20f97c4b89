"""The backbone of an Ultralytics YOLO, seeded or from a .pt file."""

from __future__ import annotations

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from loaders import Preprocess

from ..integrations import ultralytics
from . import checkpoints, seeded
from .spec import DEFAULT_SIZE, Encoder, EncoderSpec

SCALES = {
    "yolov5": "nsmlx",
    "yolov8": "nsmlx",
    "yolov9": "tsmc",
    "yolov10": "nsmblx",
    "yolo11": "nsmlx",
    "yolo12": "nsmlx",
    "yolo26": "nsmlx",
}
NAMES = [version + scale for version, scales in SCALES.items() for scale in scales]
CHOICES = ", ".join(f"{version}{'/'.join(scales)}" for version, scales in SCALES.items()) + ", a YOLO .pt file"
STRIDE = 32
# A name may go on with another depth and width, as in yolov8n-d0.5-c24.
RESCALED = re.compile(r"(?P<base>\w+)(?:-d(?P<depth>\d+(?:\.\d+)?))?(?:-c(?P<channels>\d+))?")
DEPTHS, CHANNELS = (0.1, 4.0), (4, 256)
FULL_WIDTH = 64  # the first layer's channels at Ultralytics' width multiple of 1


class Backbone(nn.Module):
    """Images to the last feature map [N, C, H/32, W/32], or if `pooled` to its mean [N, C]."""

    def __init__(self, yolo: Any, *, pooled: bool) -> None:
        super().__init__()
        self.layers = yolo.model[: len(yolo.yaml["backbone"])]
        self.pooled = pooled

    def forward(self, images: Tensor) -> Tensor:
        features = self.layers(images)
        return features.mean((2, 3)) if self.pooled else features


def is_name(name: str) -> bool:
    return bool((found := RESCALED.fullmatch(name)) and found["base"] in NAMES)


def rescaled(name: str, depth: float | None, channels: int | None) -> str:
    """The name of this YOLO with another depth multiple, or other channels in its first layer."""
    if depth is None and channels is None:
        return name
    if name not in NAMES or name.startswith("yolov9"):  # its layers' inner widths don't follow the multiple
        versions = ", ".join(f"{version}n" for version in SCALES if version != "yolov9")
        raise ValueError(f"The depth and width of {name} can't be changed. Choose {versions} or a larger one of them.")
    for what, value, (low, high) in (("depth", depth, DEPTHS), ("width", channels, CHANNELS)):
        if value is not None and not low <= value <= high:
            raise ValueError(f"A YOLO's {what} must be from {low} to {high}, not {value}.")
    return name + ("" if depth is None else f"-d{depth:g}") + ("" if channels is None else f"-c{channels}")


def layout(name: str) -> str | dict[str, Any]:
    """What Ultralytics builds the named model from."""
    base, depth, channels = _parts(name)
    if base == name:
        return f"{name}.yaml"
    content = ultralytics.load("nn.tasks").yaml_model_load(f"{base}.yaml")
    usual_depth, usual_width, most_channels = content["scales"][content["scale"]]
    scale = [depth or usual_depth, channels / FULL_WIDTH if channels else usual_width, most_channels]
    return content | {"scales": {content["scale"]: scale}}


def is_checkpoint(name: str) -> bool:
    return name.lower().endswith(".pt")


def check(spec: EncoderSpec) -> None:
    ultralytics.require()
    if is_name(spec.name):
        rescaled(*_parts(spec.name))
    if spec.size and spec.size % STRIDE:
        below = max(STRIDE, spec.size // STRIDE * STRIDE)
        raise ValueError(
            f"size for YOLO must be a multiple of {STRIDE}, such as {below} or {below + STRIDE}, not {spec.size}."
        )
    if is_checkpoint(spec.name) and spec.weights:
        raise ValueError(f"{spec.name} holds its own weights. Leave out --weights.")
    if file := _file(spec):
        if not is_checkpoint(file):
            raise ValueError(f"weights for {spec.name} must be a .pt file on this disk, not {file!r}.")
        checkpoints.existing_file(file)


def build(spec: EncoderSpec) -> Encoder:
    size, file = spec.size or DEFAULT_SIZE, _file(spec)
    if not file:
        model, preprocess = _untrained(spec), Preprocess(size, fit="letterbox")
        seeded.calibrate(model, preprocess)
        return Encoder(model, preprocess, spec.name, "seeded")

    yolo = read_checkpoint(file)
    model = Backbone(yolo, pooled=spec.pooled)
    if any(layer.f != -1 for layer in model.layers):
        raise ValueError(f"{file}: the backbone has skip connections. Wrap the model as package.module:callable.")
    if spec.weights and _kernels(model) != _kernels(_untrained(spec)):
        raise ValueError(f"{file} does not hold the weights of {spec.name}. Give the file itself as the encoder.")
    classifies = isinstance(yolo, ultralytics.load("nn.tasks").ClassificationModel)
    return Encoder(model, Preprocess(size, fit="crop" if classifies else "letterbox"), Path(spec.name).name, file)


def read_checkpoint(file: str) -> Any:
    """The whole model in a .pt file that Ultralytics saved."""
    tasks, path = ultralytics.load("nn.tasks"), checkpoints.existing_file(file)
    with checkpoints.reading(path), tempfile.TemporaryDirectory() as folder:
        # Ultralytics rewrites some paths (it drops quotes, and renames yolov5n.pt) and downloads what it then misses.
        checkpoint, _ = tasks.torch_safe_load(shutil.copyfile(path, Path(folder, "weights.pt")), safe_only=True)
    yolo = checkpoint.get("ema") or checkpoint.get("model")
    if not (isinstance(yolo, tasks.BaseModel) and "backbone" in getattr(yolo, "yaml", ())):
        raise ValueError(f"{file} holds no YOLO model. Give a checkpoint that Ultralytics saved, not a state dict.")
    return yolo


def _parts(name: str) -> tuple[str, float | None, int | None]:
    found = RESCALED.fullmatch(name)
    assert found
    base, depth, channels = found.groups()
    return base, float(depth) if depth else None, int(channels) if channels else None


def _file(spec: EncoderSpec) -> str | None:
    return spec.name if is_checkpoint(spec.name) else spec.weights


def _untrained(spec: EncoderSpec) -> Backbone:
    yolo = ultralytics.load("nn.tasks").DetectionModel(layout(spec.name), verbose=False)
    return Backbone(yolo, pooled=spec.pooled)


def _kernels(model: nn.Module) -> list[tuple[int, ...]]:
    return [module.weight.shape for module in model.modules() if isinstance(module, nn.Conv2d)]
