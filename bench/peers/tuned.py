"""torch's DataLoader, tuned as torchvision's guide to performance advises.

Its decoder is torchvision's or TorchCodec's; the resize is v2's, on uint8; workers persist and send bytes, which are
normalised a batch at a time on the device.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator

import torch
import torchvision.io
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from loaders import ImageDataset
from loaders.internals import PADDING, fitted

from .normalising import Normalise

warnings.filterwarnings("ignore", ".*image decoding.*deprecated")


class ByteImages(Dataset[torch.Tensor]):
    def __init__(self, dataset: ImageDataset) -> None:
        assert dataset.preprocess
        self.paths, self.preprocess = dataset.paths, dataset.preprocess
        self._mode = v2.InterpolationMode(self.preprocess.interpolation)
        self._augment: Callable[[torch.Tensor], torch.Tensor] | None = None
        if (augment := dataset.augment) and augment.crop_scale:
            crop = v2.RandomResizedCrop(self.preprocess.size, augment.crop_scale, augment.crop_ratio, self._mode)
            self._augment = v2.Compose([crop, v2.RandomHorizontalFlip(augment.flip)])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        image = decode(self.paths[index])
        if self._augment:
            return self._augment(image)
        size, top, left = fitted(self.preprocess, *image.shape[1:])
        return padded(F.resize(image, list(size), self._mode, antialias=True), top, left, self.preprocess.size)


class Tuned:
    images = ByteImages

    def __init__(self, dataset: ImageDataset, *, batch_size: int, num_workers: int, device: torch.device) -> None:
        assert dataset.preprocess
        self._device, self._normalise = device, Normalise(dataset.preprocess, batch_size, device)
        self._loader = DataLoader(
            self.images(dataset),
            batch_size,
            num_workers=num_workers,
            persistent_workers=num_workers > 0,
            pin_memory=device.type != "cpu",
        )

    def __iter__(self) -> Iterator[torch.Tensor]:
        for images in self._loader:
            yield self._normalise(images.to(self._device, non_blocking=True))


def padded(image: torch.Tensor, top: int, left: int, size: tuple[int, int]) -> torch.Tensor:
    """The part of that size from (top, left) on, which may reach beyond the image."""
    if image.shape[1:] == size:
        return image
    edges = -left, left + size[1] - image.shape[2], -top, top + size[0] - image.shape[1]
    return torch.nn.functional.pad(image, edges, value=PADDING)


def decode(path: str) -> torch.Tensor:
    if hasattr(torchvision.io, "decode_image"):
        return torchvision.io.decode_image(path, "RGB", apply_exif_orientation=True)
    from torchcodec.decoders import decode_image

    return decode_image(path, mode="RGB")
