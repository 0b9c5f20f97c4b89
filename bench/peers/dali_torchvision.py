"""DALI's stand-ins for torchvision's functions, in the tuned DataLoader. Their `Compose` needs an NVIDIA driver.

Pillow decodes, since they resize its images faster than torchvision's tensors.
"""

from __future__ import annotations

import torch
from nvidia.dali.experimental import dynamic
from nvidia.dali.experimental.torchvision import InterpolationMode
from nvidia.dali.experimental.torchvision.v2 import functional
from PIL import Image, ImageOps
from torchvision.transforms.functional import pil_to_tensor

from loaders.internals import fitted

from .tuned import ByteImages, Tuned, padded


class _ResizedByDali(ByteImages):
    def __getitem__(self, index: int) -> torch.Tensor:
        if dynamic.get_num_threads() != 1:  # the workers already take all the cores
            dynamic.set_num_threads(1)
        image = Image.open(self.paths[index])
        ImageOps.exif_transpose(image, in_place=True)
        size, top, left = fitted(self.preprocess, image.height, image.width)
        mode = InterpolationMode(self.preprocess.interpolation)
        resized = functional.resize(image if image.mode == "RGB" else image.convert("RGB"), list(size), mode)
        return padded(pil_to_tensor(resized), top, left, self.preprocess.size)


class DaliTorchvision(Tuned):
    images = _ResizedByDali
