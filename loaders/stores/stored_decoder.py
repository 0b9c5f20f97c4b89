"""A source of pixels that decodes each file once, and afterwards only flips, crops and normalises what it stored."""

from __future__ import annotations

import numpy as np
import torch

from ..datasets.image import ImageDataset
from ..decoders import pillow, resize
from ..decoders.any_format import decode
from ..decoders.turbo import TurboDecoder
from ..options import Options
from ..transforms.augment import draw
from ..transforms.geometry import lay_out
from ..transforms.normalise import as_array
from ..transforms.preprocess import Preprocess, height_and_width
from .pixel_store import OpenStore, Stored


class StoredDecoder:
    """Finished pictures are stored as [3, H, W]. Those for random crops are stretched whole, as [H, W, 3]."""

    def __init__(self, preprocess: Preprocess, dataset: ImageDataset, options: Options, open_store: OpenStore) -> None:
        self._preprocess = preprocess
        self._augment = augment = dataset.augment
        self._crops = bool(augment and augment.crop_scale)
        if self._crops and options.stored_size is None:
            raise ValueError(
                "Random crops from stored pixels are approximate. To accept that, pass stored_size=, "
                f"such as {max(preprocess.size) * 3 // 2}; or use threads."
            )
        self._kept = kept = Preprocess(
            height_and_width("stored_size", options.stored_size or 0) if self._crops else preprocess.size,
            fit="stretch" if self._crops else preprocess.fit,  # type: ignore[arg-type]
            interpolation=preprocess.interpolation,  # type: ignore[arg-type]
            dtype=torch.uint8,
            exif=preprocess.exif,
            draft=preprocess.draft,
        )
        self._turbo = TurboDecoder(kept) if options.decoder == "turbo" else None
        self._resizer = resize.Resizer(preprocess)
        height, width = kept.size
        recipe = (
            f"{height} x {width}, {'for approximate crops' if self._crops else kept.fit}, {kept.interpolation}, "
            f"exif={kept.exif}, draft={kept.draft}, {options.decoder}"
        )
        self.store = open_store(recipe, len(dataset) * 3 * height * width)
        self.expecting = self.store.expecting

    def tensor(self, path: str, seed: int) -> torch.Tensor:
        image = torch.empty((3, *self._preprocess.size), dtype=self._preprocess.dtype, device="cpu")
        self.fill(path, seed, as_array(image))
        return image

    def fill(self, path: str, seed: int, out: np.ndarray) -> None:
        pixels, size = self.store.fetch(path, self._render)
        if self._crops:
            # Drawn on the picture's own size, so the crop is the one that every other loader takes.
            rows, columns, flip = lay_out(self._preprocess, self._augment, seed, *size)
            height, width = self._kept.size
            rows, columns = rows.scaled(height / size[0], height), columns.scaled(width / size[1], width)
            self._resizer.resize(pixels, rows, columns, out[:, :, ::-1] if flip else out)
        else:
            flip = self._augment is not None and draw(self._augment, seed, *size)[1]
            self._resizer.normalise(pixels, out[:, :, ::-1] if flip else out)

    def _render(self, path: str, data: bytes) -> Stored:
        kept = self._kept
        pixels = np.empty((*kept.size, 3) if self._crops else (3, *kept.size), np.uint8)
        planes = pixels.transpose(2, 0, 1) if self._crops else pixels
        if self._turbo:
            return Stored(pixels, self._turbo.render(path, data, 0, planes))
        image = decode(path, data, exif=kept.exif)
        resized = pillow.resize(image, lay_out(kept, None, 0, image.height, image.width), kept)
        planes[...] = np.asarray(resized).transpose(2, 0, 1)
        return Stored(pixels, (image.height, image.width))
