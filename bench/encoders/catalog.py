"""From an encoder's name to a model that is ready on its device.

Each family of encoders is a module with `check(spec)` and `build(spec)`, which builds on the CPU. Precision, the
device, IPEX and compiling are applied here, once for all of them.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Protocol, cast

import torch

from loaders import Preprocess
from loaders.internals import height_and_width, one_of

from ..integrations import ipex
from . import mobilenet, ofa, simulated, timm_models, transformers_models, user, yolo
from .seeded import own_random_numbers
from .spec import DEFAULT_SIZE, PRECISIONS, Encoder, EncoderSpec

CHOICES = (
    f"{mobilenet.NAME}, {', '.join(ofa.SIZES)}, {yolo.CHOICES}, timm:NAME, a CLIP, SigLIP or DINOv2 as OWNER/NAME, "
    "package.module:callable, simulated:RATE or none"
)


class Family(Protocol):
    def check(self, spec: EncoderSpec) -> None: ...

    def build(self, spec: EncoderSpec) -> Encoder: ...


class NoEncoder:
    def check(self, spec: EncoderSpec) -> None:
        if spec.weights:
            raise ValueError("The encoder none has no weights. Leave out --weights, or choose an encoder.")

    def build(self, spec: EncoderSpec) -> Encoder:
        return Encoder(None, Preprocess(spec.size or DEFAULT_SIZE), "none", "none")


def usual(device: torch.device, weights: str | None) -> str:
    """For a run that names none. On a CPU, OFA is so slow that all loaders would tie. Weights alone are OFA's."""
    return mobilenet.NAME if device.type == "cpu" and not weights else EncoderSpec.name


def check(spec: EncoderSpec) -> None:
    """Refuse what can be seen to be wrong without building or downloading anything."""
    one_of("precision", spec.precision, PRECISIONS)
    if spec.size is not None:
        height_and_width("size", spec.size)
    _family(spec.name).check(spec)


def build(spec: EncoderSpec, device: torch.device) -> Encoder:
    """The same spec gives the same weights in every process. The global random generator is left as it was."""
    check(spec)
    family, dtype = _family(spec.name), PRECISIONS[spec.precision]
    with own_random_numbers():
        encoder = family.build(spec)
        encoder.preprocess = replace(encoder.preprocess, dtype=dtype)
        if encoder.model is None or encoder.simulated:
            if spec.compile or spec.ipex:
                encoder.notes.append(f"Compiling and IPEX are not used: {spec.name} has no model to optimise.")
            return encoder

        model = encoder.model.eval().requires_grad_(False).to(device, dtype)
        if family in (user, timm_models, transformers_models):
            _try_out(model, encoder, device)
        if encoder.weights == "seeded":
            encoder.notes.append(
                f"{encoder.label} runs on seeded weights: the work is that of the trained model, the features are not."
            )
        if spec.ipex:
            result = ipex.optimize(model, dtype=dtype)
            model, encoder.ipex = result.model, result.used
            encoder.notes.append(result.note)
        if spec.compile:
            # Not model.compile(), which silently does nothing for a bare nn.Sequential.
            model = cast(torch.nn.Module, torch.compile(model))
        encoder.model = model
    return encoder


def _family(name: str) -> Family:
    prefix = name.partition(":")[0]
    if name == "none":
        return NoEncoder()
    if name == mobilenet.NAME:
        return mobilenet
    if name in ofa.SIZES:
        return ofa
    if prefix == "simulated":
        return simulated
    if prefix == "timm":
        return timm_models
    if name.startswith(transformers_models.PREFIX):
        return transformers_models
    if yolo.is_name(name) or (yolo.is_checkpoint(name) and not user.is_reference(name)):
        return yolo
    if user.is_reference(name):
        return user
    if transformers_models.is_name(name):
        return transformers_models
    raise ValueError(f"Unknown encoder {name!r}. Choose {CHOICES}.")


def _try_out(model: torch.nn.Module, encoder: Encoder, device: torch.device) -> None:
    """Only running someone else's model shows whether it takes this size and returns what a benchmark needs."""
    shape = [2, 3, *encoder.preprocess.size]
    try:
        with torch.no_grad():
            output = model(torch.zeros(shape, dtype=encoder.preprocess.dtype, device=device))
    except (RuntimeError, AssertionError, TypeError) as error:
        cause = " ".join(str(error).split())
        raise ValueError(f"{encoder.label} fails on a batch of shape {shape}: {cause}") from error
    if not isinstance(output, torch.Tensor) or output.shape[:1] != (2,):
        found = f"shape {list(output.shape)}" if isinstance(output, torch.Tensor) else f"a {type(output).__name__}"
        raise ValueError(f"{encoder.label} must return one tensor [N, ...], but for 2 images it returned {found}.")
