"""What a loader yields over a DetectionDataset."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from ..batch import Device, moved, pytree_node


@pytree_node
@dataclass(eq=False)
class DetectionBatch:
    """N images and their M boxes. The first four fields are on the loader's device, the rest on the host.

    In a mosaic, the host's fields describe the picture that the mosaic was made for, and not its three partners.
    """

    images: torch.Tensor  # [N, 3, H, W]
    boxes: torch.Tensor  # [M, 4]: cx, cy, w, h as fractions of the output
    classes: torch.Tensor  # [M]
    batch_index: torch.Tensor  # [M]: which image each box belongs to
    shapes: torch.Tensor  # [N, 2]: the upright original's height and width
    gains: torch.Tensor  # [N, 2]: an output's (x, y) is the original's * gain + offset; a flip makes a gain negative
    offsets: torch.Tensor  # [N, 2]
    indices: torch.Tensor
    paths: list[str]

    def to(self, device: Device, non_blocking: bool = False) -> DetectionBatch:
        """A batch with the first four fields on `device`."""
        return moved(self, ("images", "boxes", "classes", "batch_index"), device, non_blocking)

    def to_original(self, corners: torch.Tensor, image: int) -> torch.Tensor:
        """Boxes [K, 4] as x1, y1, x2, y2, from the pixels of `images[image]` to those of its upright original."""
        gain, offset, shape = (field[image].to(corners.device) for field in (self.gains, self.offsets, self.shapes))
        points = ((corners.unflatten(-1, (2, 2)) - offset) / gain).clamp(min=0).minimum(shape.flip(0))
        return torch.cat([points.amin(-2), points.amax(-2)], -1)
