"""`timm:NAME`: any of timm's models, without its classifier."""

from __future__ import annotations

import difflib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from loaders import Preprocess

from . import checkpoints, seeded
from .spec import Encoder, EncoderSpec


class Features(nn.Module):
    def __init__(self, network: Any, *, pooled: bool) -> None:
        super().__init__()
        self.network = network
        self.pooled = pooled

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images) if self.pooled else self.network.forward_features(images)


def check(spec: EncoderSpec) -> None:
    timm, name = _timm(), _name(spec)
    if "/" in name:  # timm would take it, and find out only after downloading that it is not its own
        source = re.sub(r"^(hf[-_]hub|local-dir):", "", name)
        raise ValueError(
            f"{source} is a Hugging Face checkpoint, not the name of a timm model. If it is a CLIP, SigLIP or DINOv2 "
            f"of transformers, choose the encoder {source}. If it is timm's, choose timm:NAME with --weights {source}."
        )
    if not timm.is_model(name):
        close = difflib.get_close_matches(name, timm.list_models()) or ["resnet18"]
        raise ValueError(f"timm has no model {name!r}. Try {', '.join(close)} or another from timm.list_models().")
    architecture, _, tag = name.partition(".")
    if tag and name not in (tagged := timm.list_models(f"{architecture}.*", include_tags=True)):
        raise ValueError(f"timm has no model {name!r}. Choose {', '.join([architecture, *tagged])}.")
    if spec.weights == "pretrained" and not timm.is_model_pretrained(name):
        raise ValueError(f"timm has no pretrained weights for {name}. Give a file, or leave out --weights.")
    if spec.weights and not _downloads(spec.weights):
        if (path := Path(spec.weights).expanduser()).is_dir():
            _refuse_transformers(path / "config.json", spec.weights)
        checkpoints.existing_file(spec.weights)


def build(spec: EncoderSpec) -> Encoder:
    timm = _timm()
    network, weights = _network(spec)
    data = timm.data.resolve_model_data_config(network)
    pads = data["crop_pct"] > 1 or data["crop_mode"] == "border"
    preprocess = Preprocess(
        spec.size or data["input_size"][1:],
        fit="stretch" if data["crop_mode"] == "squash" else "crop",
        interpolation="bilinear" if data["interpolation"] == "bilinear" else "bicubic",
        mean=data["mean"],
        std=data["std"],
        crop_fraction=1.0 if pads else data["crop_pct"],
    )
    model = Features(network, pooled=spec.pooled)
    if not spec.weights:
        seeded.calibrate(network, preprocess, preprocess.size if _fixed_size(spec) else seeded.CALIBRATION_SIZE)
    notes = [f"timm pads the pictures for {spec.name}. Here they fill the input, without a border."] if pads else []
    return Encoder(model, preprocess, spec.name, weights, notes=notes, needs_border=pads)


def _network(spec: EncoderSpec) -> tuple[Any, str]:
    """The model, and where its weights came from."""
    timm, name, weights = _timm(), _name(spec), spec.weights
    options = {"num_classes": 0, "img_size": spec.size if _fixed_size(spec) else None}
    if not weights:
        return timm.create_model(name, **options), "seeded"
    if _downloads(weights):
        if weights != "pretrained":
            from huggingface_hub import hf_hub_download

            with checkpoints.fetching(weights):
                config = hf_hub_download(weights, "config.json")
            _refuse_transformers(Path(config), weights)
        with checkpoints.fetching(name if weights == "pretrained" else weights):
            source = name if weights == "pretrained" else f"hf-hub:{weights}"
            network = timm.create_model(source, pretrained=True, **options)
        found = network.pretrained_cfg["architecture"]
        if found != name.partition(".")[0]:
            raise ValueError(f"{weights} does not hold the weights of {spec.name}. Choose the encoder timm:{found}.")
        return network, network.pretrained_cfg.get("hf_hub_id") or weights

    network, path = timm.create_model(name, **options), checkpoints.existing_file(weights)
    with checkpoints.reading(path):
        state = timm.models.load_state_dict(str(path), weights_only=True)  # not the default in older releases
    heads = network.pretrained_cfg.get("classifier") or ()
    heads = (heads,) if isinstance(heads, str) else heads
    state = {key: tensor for key, tensor in state.items() if key.rpartition(".")[0] not in heads}
    if state.keys().isdisjoint(network.state_dict()):
        _refuse_transformers(path.with_name("config.json"), str(path.parent))
    checkpoints.load_state(network, state, weights, spec.name)
    return network, weights


def _refuse_transformers(config: Path, source: str) -> None:
    content = {}
    with suppress(OSError, ValueError):
        content = json.loads(config.read_bytes())
    if isinstance(content, dict) and "model_type" in content and "architecture" not in content:
        raise ValueError(
            f"{source} is a Hugging Face transformers checkpoint, of the type {content['model_type']}, which timm "
            f"can't load. For CLIP, SigLIP and DINOv2, choose the encoder {source} and leave out --weights."
        )


def _name(spec: EncoderSpec) -> str:
    return spec.name.partition(":")[2]


def _fixed_size(spec: EncoderSpec) -> bool:
    return getattr(_timm().get_pretrained_cfg(_name(spec)), "fixed_input_size", False)


def _downloads(weights: str) -> bool:
    return weights == "pretrained" or checkpoints.is_hub_name(weights)


def _timm() -> Any:
    try:
        import timm.data
    except ModuleNotFoundError as error:
        raise ImportError("timm:NAME needs timm. Install it with: pip install 'loaderbench[timm]'") from error
    return timm
