"""The presets in DALI, on the CPU: a single crop goes into the decoder, and the flip into the normalisation.

It has no postponed annotations, since DALI compiles these functions again to turn each `if` into a branch by sample.
"""

from collections.abc import Iterator
from typing import Any

import torch
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.auto_aug import rand_augment, trivial_augment

from loaders import ImageDataset

from ...recipes import DINO_VIEWS, MEAN, STD
from ..dali import FILTERS, batches_of, epoch, read
from .byte_views import ERASED

RATIO = [3 / 4, 4 / 3]


class Preset:
    def __init__(
        self, preset: str, dataset: ImageDataset, *, batch_size: int, num_workers: int, device: torch.device
    ) -> None:
        self._pipeline = _graph(
            batches_of(dataset, batch_size),
            preset,
            batch_size=batch_size,
            num_threads=max(1, num_workers),
            device_id=None,
            exec_dynamic=True,
        )
        self._pipeline.build()

    def __iter__(self) -> Iterator[tuple[list[torch.Tensor]]]:
        return ((views,) for views in epoch(self._pipeline))


@pipeline_def(enable_conditionals=True)
def _graph(batches: Any, preset: str) -> Any:
    return tuple(_normalised(view) for view in _VIEWS[preset](read(batches)))


def _timm(files: Any) -> list[Any]:
    # timm applies each of its two operations half of the time, so one of DALI's is as much work.
    image = rand_augment.rand_augment(_crop(files, 224, "bicubic"), n=1, m=27, shape=(224, 224))
    return [_erased(image, 0.25)]


def _resnet(files: Any) -> list[Any]:
    return [_erased(trivial_augment.trivial_augment_wide(_crop(files, 176, "bilinear"), fill_value=0), 0.1)]


def _simclr(files: Any) -> list[Any]:
    return [_coloured(_crop(files, 224, "bilinear"), (0.8, 0.8, 0.8, 0.2), 23, 0.5)]


def _dino(files: Any) -> list[Any]:
    image, views = fn.decoders.image(files, output_type=types.RGB), []
    for size, scale, blur, solarize in DINO_VIEWS:
        view = fn.random_resized_crop(
            image, size=size, random_area=list(scale), random_aspect_ratio=RATIO, interp_type=FILTERS["bicubic"]
        )
        view = _coloured(view, (0.4, 0.4, 0.2, 0.1), 9, blur)
        views.append(_solarized(view, solarize) if solarize else view)
    return views


_VIEWS = {"timm": _timm, "resnet": _resnet, "simclr": _simclr, "dino": _dino}


def _crop(files: Any, size: int, interpolation: str) -> Any:
    image = fn.decoders.image_random_crop(
        files, output_type=types.RGB, random_area=[0.08, 1.0], random_aspect_ratio=RATIO
    )
    return fn.resize(image, size=[size, size], interp_type=FILTERS[interpolation])


def _happens(chance: float) -> Any:
    return fn.random.coin_flip(probability=chance, dtype=types.BOOL)


def _coloured(image: Any, jitter: tuple[float, ...], window: int, blur: float) -> Any:
    if _happens(0.8):
        brightness, contrast, saturation = (fn.random.uniform(range=[1 - each, 1 + each]) for each in jitter[:3])
        hue = fn.random.uniform(range=[-360 * jitter[3], 360 * jitter[3]])
        image = fn.color_twist(image, brightness=brightness, contrast=contrast, saturation=saturation, hue=hue)
    if _happens(0.2):
        image = fn.saturation(image, saturation=0.0)
    if _happens(blur):
        image = fn.gaussian_blur(image, window_size=window, sigma=fn.random.uniform(range=[0.1, 2.0]))
    return image


def _solarized(image: Any, chance: float) -> Any:
    if _happens(chance):
        levels = list(range(256))
        image = fn.lookup_table(image, keys=levels, values=[min(at, 255 - at) for at in levels], dtype=types.UINT8)
    return image


def _erased(image: Any, chance: float) -> Any:
    if _happens(chance):
        shape = fn.random.uniform(range=[0.14, 0.58], shape=[2])  # from 2% to a third of the area
        anchor = fn.random.uniform(range=[0.0, 1.0], shape=[2]) * (1 - shape)
        image = fn.erase(image, anchor=anchor, shape=shape, axes=[0, 1], normalized=True, fill_value=list(ERASED))
    return image


def _normalised(image: Any) -> Any:
    mean, std = ([255 * each for each in values] for values in (MEAN, STD))
    return fn.crop_mirror_normalize(image, mirror=fn.random.coin_flip(), mean=mean, std=std, output_layout="CHW")
