"""The image encoder of a CLIP, SigLIP or DINOv2 from `transformers`, by its hub name or its folder."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from loaders import Preprocess

from . import checkpoints
from .spec import Encoder, EncoderSpec

PREFIX = "hf:"
# By `model_type`, the class that holds the image half alone.
CLASSES = {
    "clip": "CLIPVisionModelWithProjection",
    "clip_vision_model": "CLIPVisionModelWithProjection",
    "siglip": "SiglipVisionModel",
    "siglip_vision_model": "SiglipVisionModel",
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
}
FILTERS: dict[int, Any] = {Image.Resampling.BILINEAR: "bilinear", Image.Resampling.BICUBIC: "bicubic"}


class Features(nn.Module):
    def __init__(self, network: nn.Module, output: str, options: dict[str, bool]) -> None:
        super().__init__()
        self.network, self.output, self.options = network, output, options

    def forward(self, images: Tensor) -> Tensor:
        return getattr(self.network(pixel_values=images, return_dict=True, **self.options), self.output)


def is_name(name: str) -> bool:
    return checkpoints.is_hub_name(name) or Path(name, "config.json").expanduser().is_file()


def check(spec: EncoderSpec) -> None:
    if importlib.util.find_spec("transformers") is None:
        raise ImportError(f"{spec.name} needs transformers. Install it with: pip install 'loaderbench[transformers]'")
    source = _source(spec)
    if spec.weights not in (None, "pretrained"):
        raise ValueError(f"{spec.name} holds its own weights. Leave out --weights.")
    if not checkpoints.is_hub_name(source) and not Path(source, "config.json").is_file():
        raise FileNotFoundError(f"{source} is neither a hub name, OWNER/NAME, nor a folder with a config.json.")


def build(spec: EncoderSpec) -> Encoder:
    import transformers

    source = _source(spec)
    with _loading(source):
        kind = transformers.PretrainedConfig.get_config_dict(source)[0].get("model_type")
    if kind not in CLASSES:
        found = f"a model of the type {kind}" if kind else "not a model of transformers"
        raise ValueError(
            f"{source} is {found}. CLIP, SigLIP and DINOv2 work by name; give one of timm's as timm:NAME with "
            "--weights, and wrap any other as package.module:callable."
        )
    with _loading(source):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        vision, name = getattr(config, "vision_config", config), CLASSES[kind]
        if kind == "clip":  # the vision half's own copy of this is often left at its default
            vision.projection_dim = config.projection_dim
        elif config.architectures == ["CLIPVisionModel"]:  # saved without the projection
            name = "CLIPVisionModel"
        network, report = getattr(transformers, name).from_pretrained(
            source, config=vision, dtype=torch.float32, output_loading_info=True
        )
    if missing := sorted(report["missing_keys"]):  # transformers would go on with random values
        raise ValueError(f"{source} does not hold the weights of a {name}: {missing[0]} is missing.")
    preprocess = _preprocess(processor, source, spec.size)
    pooled = "image_embeds" if name.endswith("WithProjection") else "pooler_output"
    resized = not kind.startswith("dinov2") and preprocess.size != (vision.image_size,) * 2  # DINOv2 needs no telling
    model = Features(
        network, pooled if spec.pooled else "last_hidden_state", {"interpolate_pos_encoding": True} if resized else {}
    )
    return Encoder(
        model, preprocess, source if checkpoints.is_hub_name(source) else Path(source).resolve().name, source
    )


def _preprocess(processor: Any, source: str, size: int | None) -> Preprocess:
    """Another `size` keeps the processor's margin. What Preprocess can't do exactly is refused."""
    resized, cropped = (dict(getattr(processor, name, None) or {}) for name in ("size", "crop_size"))
    resized = {key: value for key, value in resized.items() if value}
    edge = resized.get("shortest_edge")
    fitted: tuple[Any, Any] = (edge, edge) if edge else (resized.get("height"), resized.get("width"))
    crops = getattr(processor, "do_center_crop", False)
    height, width = (cropped["height"], cropped["width"]) if crops else fitted
    known = processor.do_resize and resized.keys() in ({"shortest_edge"}, {"height", "width"}) and (crops or not edge)
    if not (
        known and processor.resample in FILTERS and height <= fitted[0] and height * fitted[1] == width * fitted[0]
    ):
        raise ValueError(
            f"{source} has an image processor whose resize or crop is not supported. "
            "Wrap the model as package.module:callable, with a preprocess of your own."
        )
    fraction = height / fitted[0]
    if math.floor(height / fraction) < fitted[0]:
        fraction = math.nextafter(fraction, 0)
    scale = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    return Preprocess(
        size or (height, width),
        fit="crop" if edge else "stretch",
        interpolation=FILTERS[processor.resample],
        mean=(torch.tensor(mean, dtype=torch.float64) / scale).tolist(),
        std=(torch.tensor(std, dtype=torch.float64) / scale).tolist(),
        crop_fraction=fraction,
        crop_rounding="down",
        alpha="drop",
    )


def _source(spec: EncoderSpec) -> str:
    return str(Path(name).expanduser()) if (name := spec.name.removeprefix(PREFIX)).startswith("~") else name


@contextmanager
def _loading(source: str) -> Iterator[None]:
    """Without the progress bar, and the list of the text half's unused weights."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with checkpoints.fetching(source) if checkpoints.is_hub_name(source) else checkpoints.reading(Path(source)):
            yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
