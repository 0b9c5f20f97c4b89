"""`ofa-tiny` to `ofa-huge`, seeded or from a published checkpoint."""

from __future__ import annotations

import json
from dataclasses import asdict, replace
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from torchvision.models.resnet import Bottleneck

from loaders import Preprocess
from loaders.internals import whole_number

from . import checkpoints, seeded
from .ofa_model import GRID, MAX_SIZE, Config, ImageEncoder
from .spec import Encoder, EncoderSpec

# The architecture, and the side of the input
SIZES = {
    "ofa-tiny": (Config(256, 1024, 4, 4, "resnet50"), 256),
    "ofa-medium": (Config(512, 2048, 8, 4, "resnet101"), 256),
    "ofa-base": (Config(768, 3072, 12, 6, "resnet101"), 384),
    "ofa-large": (Config(1024, 4096, 16, 12, "resnet152"), 480),
    "ofa-huge": (Config(1280, 5120, 16, 24, "resnet152"), 480),
}
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
FREE_FIELDS = ("attn_scale_factor", "scale_embedding", "entangle_position_embedding")
# Any other value of these selects an architecture that ImageEncoder is not.
FIXED_FIELDS = {
    "activation_function": "gelu",
    "image_bucket_size": GRID,
    **dict.fromkeys(
        ["encoder_normalize_before", "normformer", "patch_layernorm_embedding", "add_type_embedding"], True
    ),
    **dict.fromkeys(["interpolate_position", "share_attn_bias", "use_ofasys", "use_gamma_feature"], False),
}
FAIRSEQ_NAMES = {"attn_ln": "self_attn_mid_layer_norm", "ffn_layernorm": "ffn_layer_norm"}


def check(spec: EncoderSpec) -> None:
    if spec.size is not None:
        whole_number(f"size for {spec.name}", spec.size, 1, MAX_SIZE)
    if spec.weights and not _hub_name(spec):
        _read_config(_local_files(spec.weights)[0], spec.name)


def build(spec: EncoderSpec) -> Encoder:
    config, size = SIZES[spec.name]
    preprocess = Preprocess(spec.size or size, interpolation="bicubic", mean=0.5, std=0.5)
    if not spec.weights:
        return Encoder(_seeded(config, preprocess, spec.pooled), preprocess, spec.name, "seeded")

    hub_name = _hub_name(spec)
    config_file, weights_file = _hub_files(hub_name) if hub_name else _local_files(spec.weights)
    with torch.device("meta"):
        model = ImageEncoder(_read_config(config_file, spec.name), pooled=spec.pooled)
    source = hub_name or spec.weights
    checkpoints.load_state(model, _image_half(checkpoints.read_state(weights_file), model), source, spec.name)
    return Encoder(model, preprocess, spec.name, source)


def _seeded(config: Config, preprocess: Preprocess, pooled: bool) -> ImageEncoder:
    model = ImageEncoder(config, pooled=pooled)
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding):
            torch.nn.init.normal_(module.weight, std=0.02)  # torch's default of 1 would drown the picture.
        elif isinstance(module, Bottleneck):
            torch.nn.init.constant_(module.bn3.weight, 0.2)  # At 1, a deep random ResNet magnifies rounding errors.
    seeded.calibrate(model.embed_images, preprocess)
    return model


def _hub_name(spec: EncoderSpec) -> str | None:
    if spec.weights == "pretrained":
        return f"OFA-Sys/{spec.name}"
    return spec.weights if spec.weights and checkpoints.is_hub_name(spec.weights) else None


def _hub_files(name: str) -> tuple[Path, Path]:
    with checkpoints.fetching(name):
        return Path(hf_hub_download(name, "config.json")), Path(hf_hub_download(name, "pytorch_model.bin"))


def _local_files(weights: str) -> tuple[Path, Path]:
    folder = Path(weights).expanduser()
    for name in WEIGHT_FILES:
        if (folder / name).is_file() and (folder / "config.json").is_file():
            return folder / "config.json", folder / name
    raise FileNotFoundError(
        f"{weights} is not a folder with config.json and {' or '.join(WEIGHT_FILES)}. "
        "Give such a folder, a hub name like OFA-Sys/ofa-tiny, or the word pretrained."
    )


def _read_config(path: Path, name: str) -> Config:
    try:
        fields = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is not a JSON object: {error}") from error
    config = replace(SIZES[name][0], **{key: fields[key] for key in FREE_FIELDS if key in fields})
    for key, value in {**asdict(config), **FIXED_FIELDS}.items():
        if fields.get(key, value) != value:
            fits = [other for other in SIZES if other != name and SIZES[other][0].d_model == fields.get("d_model")]
            advice = f"Choose the encoder {fits[0]}." if fits else "That architecture is not supported."
            raise ValueError(f"{path} has {key} = {fields[key]!r}, but {name} needs {value!r}. {advice}")
    return config


def _image_half(state: dict[str, torch.Tensor], model: ImageEncoder) -> dict[str, torch.Tensor]:
    """The tensors that `model` has a place for, under its names. The rest are for text and for the decoder."""
    wanted = {f"encoder.{key}": key for key in model.state_dict()}
    renamed = {
        ".".join(FAIRSEQ_NAMES.get(part, part) for part in key.removeprefix("model.").split(".")): tensor
        for key, tensor in state.items()
    }
    return {wanted[key]: tensor for key, tensor in renamed.items() if key in wanted}
