"""How a loader's images become features, fixed for one pass: the fingerprint, and the model run to match it."""

from __future__ import annotations

import os
import random
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import nn

from .. import seeds
from ..codecs.any_format import UPRIGHT
from ..create.loader import Loader
from ..datasets.image import ImageDataset
from ..datasets.wrappers import layers
from ..errors import BadImageError
from ..migrations.resizes import earlier_images
from ..pipeline.compiled import CompiledTransform
from ..stores import keys
from ..stores.keys import digest
from . import comparison, fingerprint, model_code

Model = Callable[[torch.Tensor], torch.Tensor | Mapping[str, Any]]

# Switches under torch.backends that lower float32's precision. Which of them can be read depends on torch's release.
PRECISION_SWITCHES = (
    *("cuda.matmul.allow_tf32", "cudnn.allow_tf32", "cuda.matmul.fp32_precision", "cudnn.conv.fp32_precision"),
    *("mkldnn.matmul.fp32_precision", "mkldnn.conv.fp32_precision"),
)
# Of the outputs of a model from transformers, the first of these that it has is cached.
OUTPUTS = ("image_embeds", "pooler_output", "logits", "last_hidden_state")
PROCESS = os.urandom(4).hex()
RANDOM = "Features of randomly changed images cannot be cached."


def check_model(model: Model, version: str | int | None) -> nn.Module | None:
    """The module behind `model`, if there is one."""
    if not callable(model):
        raise TypeError(f"The model must be a torch.nn.Module or a function, not {type(model).__name__}.")
    if not isinstance(version, str | int | None):
        raise TypeError(f"version must be a string or a whole number, not {version!r}.")
    if version is None and (not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule)):
        raise ValueError(
            'A function or a TorchScript model cannot be fingerprinted in full. Name it, as in version="resnet18-1", '
            "and change that whenever its weights, or a TorchScript model's code, change."
        )
    module = getattr(model, "__self__", model)
    return getattr(module, "_orig_mod", module) if isinstance(module, nn.Module) else None


def decoder_name(loader: Loader) -> str:
    """The decoder as the key has it."""
    name = keys.decoder_name(loader._options.decoder)
    on_device = getattr(loader._strategy, "host_job", loader._job).decodes_on_device
    return f"nvjpeg, {name}" if on_device else name  # the named decoder still takes the files that nvjpeg refuses


class Encoding:
    fingerprint: bytes  # from `begin` on

    def __init__(self, model: Model, version: str | int | None, loader: Loader) -> None:
        job, options = loader._job, loader._options
        if job.selection is None:
            raise TypeError(
                "FeatureCache needs a loader over an ImageDataset, or a Subset or ConcatDataset of some, without "
                "collate_fn."
            )
        dataset = job.selection.parts[0]
        preprocess, augment = dataset.preprocess, dataset.augment
        if any(_making(part) != _making(dataset) for part in job.selection.parts):
            raise ValueError("FeatureCache needs the same preprocess or transform in all the joined data sets.")
        compiled = dataset.transform if isinstance(dataset.transform, CompiledTransform) else None
        if augment and (augment.crop_scale or augment.flip):
            raise ValueError(f"{RANDOM} Leave out augment.")
        if compiled and compiled._pipeline.is_random:
            raise ValueError(f"{RANDOM} Take the random steps out of the transform.")
        if compiled and compiled._has_views:
            raise ValueError("FeatureCache stores one tensor for each image. Compile one transform, not a list.")
        steps = compiled and compiled.fingerprint
        self.own_transform = None if steps else compiled._original if compiled else dataset.transform
        if self.own_transform is not None and version is None:
            raise ValueError('A transform cannot be fingerprinted. Pass version="1", and change it with the transform.')
        self.job, self.source = job, job.selection
        self._loader = loader
        self._image_makers = _image_makers(loader)
        self.model = model
        self._module = module = check_model(model, version)
        self._transform_checked = self.own_transform is None
        self.has_run = False
        self._state = self._current_state()
        self._settings = None if module is None else fingerprint.settings(module)
        self._autocast = {
            kind: torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
            for kind in sorted({"cpu", options.device.type, *(tensor.device.type for tensor in self._tensors())})
            if torch.amp.is_autocast_available(kind)
        }
        name = type(module).__name__ if module is not None else getattr(model, "__qualname__", type(model).__name__)
        # Stored entries are found by these values, so a change here loses them.
        self.without_code = digest(
            version,
            None if module is None else fingerprint.of_module(module),
            "" if isinstance(model, nn.Module) else fingerprint.describe(model),
            fingerprint.describe(preprocess and [type(preprocess).__qualname__, keys.settings_of(preprocess)]),
            # A transform's repr shows some changes, such as another size, that the user may forget to version.
            decoder_name(loader) if preprocess else steps or re.sub(r" at 0x\w+", "", repr(dataset.transform)),
            self._autocast,
            _lowered_precision(),
            *_reading(dataset),
        )
        pixels = "{} x {}".format(*preprocess.size) if preprocess else "a transform"
        self.title = f"{name}, {pixels}, {options.device.type}" + ("" if version is None else f", version {version}")

    def begin(self) -> None:
        """A pass starts with its first batch, which may be asked for long after the settings were read."""
        settings, self._settings = self._settings, None
        if settings and self._module is not None and settings != fingerprint.settings(self._module):
            raise ValueError("The model's settings changed after encode(). Call encode() again after changing them.")
        code = model_code.of_code(self.model), model_code.of_code(self.own_transform, variables=False)
        self.fingerprint = digest(self.without_code, code)

    def check_dataset(self) -> None:
        """Refuse images that may not be the ones that the keys stand for."""
        if list(map(id, _image_makers(self._loader))) != list(map(id, self._image_makers)):
            raise ValueError("The data set changed after encode(). Finish a pass before changing it.")

    def check_transform(self, index: int) -> None:
        """Refuse a transform that draws random numbers. It is tried on a miss, so that a hit reads nothing."""
        if not self._transform_checked:
            with suppress(BadImageError), seeds.globals_kept():
                before = _generators()
                first, second = (fingerprint.describe(self.job.dataset[index][0]) for _ in range(2))
                if first != second or _generators() != before:
                    raise ValueError(f"{RANDOM} Take the random steps out of the transform.")
                self._transform_checked = True

    def check_weights(self) -> None:
        if self._current_state() != self._state:
            raise ValueError("The model's weights changed during encode(). Call encode() again after changing them.")

    def setup(self) -> str:
        """While this stays the same, so does the rounding. Kernels that are chosen by timing may differ in each run."""
        device = self._loader._options.device
        if hasattr(self.model, "_orig_mod") or (device.type != "cpu" and torch.backends.cudnn.benchmark):
            return f"process {PROCESS}"
        if device.type == "cpu":
            hardware = f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
        else:
            hardware = torch.get_device_module(device).get_device_name(device)
        return f"torch {torch.__version__}, {hardware}"

    def rounding(self, images: torch.Tensor, features: torch.Tensor) -> float:
        dtypes = [images.dtype, features.dtype, *self._autocast.values(), *(each.dtype for each in self._tensors())]
        return comparison.rounding(dtypes, on_cpu=self._loader._options.device.type == "cpu")

    def earlier_images(self, indices: list[int]) -> torch.Tensor | None:
        return earlier_images(self._loader, indices)

    def as_input(self, images: torch.Tensor) -> torch.Tensor:
        return images.to(self._loader._options.device)

    def run(self, images: torch.Tensor) -> torch.Tensor:
        """The model's output, under the autocast that was fingerprinted."""
        self.check_weights()
        with ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            for kind, dtype in self._autocast.items():
                if dtype or torch.is_autocast_enabled(kind):
                    stack.enter_context(torch.autocast(kind, dtype, enabled=dtype is not None))
            if not self.has_run:
                stack.enter_context(model_code.noting_scratch(self.model))
                if self._module is not None:
                    stack.enter_context(fingerprint.noting_scratch(self._module))
            features = _features(self.model, images)
        self.has_run, self._state = True, self._current_state()  # forward() may write its own buffers
        if not isinstance(features, torch.Tensor) or features.shape[:1] != images.shape[:1] or not features.numel():
            found = f"shape {list(features.shape)}" if torch.is_tensor(features) else f"a {type(features).__name__}"
            raise ValueError(
                f"The model must return one tensor [N, ...], but for {len(images)} images it gave {found}."
            )
        return features

    def _tensors(self) -> list[torch.Tensor]:
        return [] if self._module is None else list(self._module.parameters())

    def _current_state(self) -> list[object]:
        """Cheap to take at every batch. Changed by an optimiser's step, `load_state_dict`, `to` or BatchNorm."""
        state: list[object] = []
        for module in self._module.modules() if self._module is not None else ():
            if getattr(module, "training", False):
                raise ValueError(
                    f"{type(module).__name__} is in train mode, where features vary from run to run. Call model.eval()."
                )
            for tensor in (*module._parameters.values(), *module._buffers.values()):
                if tensor is not None:
                    state.append((id(tensor), tensor.dtype, tensor.is_inference() or tensor._version))
        return state


def _features(model: Any, images: torch.Tensor) -> Any:
    """A whole CLIP or SigLIP from transformers takes text first, and has a method for images alone."""
    takes_text = type(model).__module__.startswith("transformers.") and hasattr(model, "get_text_features")
    output = model.get_image_features(pixel_values=images) if takes_text else model(images)
    if isinstance(output, Mapping) and type(output).__module__.startswith("transformers."):
        return next((output[name] for name in OUTPUTS if name in output), output)
    return output


def _image_makers(loader: Loader) -> list[object]:
    """The objects that decide an index's image. Only a job that runs the user's code reads the data set as it goes."""
    job = loader._job
    names = ("indices", "dataset", "datasets", "_source", "preprocess", "augment", "transform") if job.draws else ()
    return [job, *(layer.get(name) for layer in layers(job.dataset) for name in names)]


def _making(dataset: ImageDataset) -> tuple[object, ...]:
    """Two compiled transforms count as one if they have the same fingerprint."""
    transform = dataset.transform
    steps = transform.fingerprint if isinstance(transform, CompiledTransform) else None
    return dataset.preprocess, dataset.augment, steps or id(transform), dataset._decode


def _reading(dataset: ImageDataset) -> list[object]:
    """The options beside `transform=` that are not at their defaults."""
    options = [each for each in dataset._decode.fingerprint if each not in UPRIGHT.fingerprint]
    compiled = dataset.transform if isinstance(dataset.transform, CompiledTransform) else None
    return [*options, *(compiled._options.items() if compiled else ())]


def _lowered_precision() -> list[str]:
    lowered = []
    for switch in PRECISION_SWITCHES:
        with suppress(AttributeError, RuntimeError):
            if (value := attrgetter(switch)(torch.backends)) not in (False, "none", "ieee"):
                lowered.append(f"{switch}={value}")
    return lowered


def _generators() -> tuple[Any, ...]:
    return random.getstate(), fingerprint.describe([np.random.get_state(), torch.get_rng_state()])
