"""A Preprocess's operations in Pillow and torchvision, as most training code runs them. It needs no C."""

from __future__ import annotations

from PIL import Image

from .operations import Crop, Flip, Program, Resize, Size, is_strip, lies_within


def run(image: Image.Image, size: Size, program: Program) -> Image.Image:
    """`size` is that of the image that the image stands for."""
    if image.size != size[::-1]:
        image = image.resize(size[::-1], Image.Resampling.BILINEAR)
    operations = list(program)
    while operations:
        operation = operations.pop(0)
        if isinstance(operation, Resize):
            crop = operations[0] if operations else None
            if isinstance(crop, Crop) and is_strip(operation, crop.size):
                image = _resize_part(image, operation, crop)
                del operations[0]
            else:
                image = image.resize(operation.size[::-1], operation.filter)
        elif isinstance(operation, Crop):
            # `Image.crop` has a pixel limit, which is below some cameras' photos.
            colour = None if lies_within(operation, image.size[::-1]) else operation.colour
            whole, image = image, Image.new("RGB", operation.size[::-1], colour)
            image.paste(whole, (-operation.left, -operation.top))
        else:
            assert isinstance(operation, Flip) and not operation.is_vertical
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return image


def _resize_part(image: Image.Image, resize: Resize, crop: Crop) -> Image.Image:
    down, across = image.height / resize.size[0], image.width / resize.size[1]
    right, bottom = (crop.left + crop.size[1]) * across, (crop.top + crop.size[0]) * down
    box = crop.left * across, crop.top * down, min(right, image.width), min(bottom, image.height)
    return image.resize(crop.size[::-1], resize.filter, box)
