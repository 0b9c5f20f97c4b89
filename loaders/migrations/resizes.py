"""The images that release 0.1 gave, whose resize rounded otherwise. Its features are checked against these."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..datasets.image import renderers_of
from ..draws import SeededDraws
from ..pipeline.compiled import CompiledTransform
from ..pipeline.lazy_image import LazyImage
from ..pipeline.operations import AS_RELEASE_0_1, Operation, Resize


class _EarlierImage(LazyImage):
    may_go_down_first = True

    def add(self, operation: Operation) -> None:
        if isinstance(operation, Resize):
            operation = operation._replace(
                arithmetic=AS_RELEASE_0_1, down_first=operation.down_first and self.may_go_down_first
            )
        super().add(operation)


def earlier_images(loader: Any, indices: Sequence[int]) -> torch.Tensor | None:
    """On the loader's device. None where our C does not resize them, so that they are the same as ever."""
    selection, images = loader._job.selection, []
    for part, item in zip(*selection.items(indices), strict=True):
        dataset = selection.parts[part]
        if not (dataset.preprocess or isinstance(dataset.transform, CompiledTransform)):
            return None
        (renderer,) = renderers_of([dataset], loader._options.decoder)
        if renderer.decoder == "pillow":
            return None
        source = renderer.open(item.name, item.read())
        if source.image_type and not dataset.preprocess:  # a compiled transform got it upright
            source.pixels()
        image = _EarlierImage(source)
        image.may_go_down_first = not dataset.preprocess
        for step in renderer.pipeline.views[0]:
            step.apply(image, SeededDraws(0))
        images.append(torch.as_tensor(image.value()))
    return torch.stack(images).to(loader._options.device)
