"""Read and decode each file at full size, and do nothing else. No loader that does so on these cores can be faster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from loaders import ImageDataset, Preprocess
from loaders.internals import DECODERS, LocalFile, Recipe

CHUNK = 4  # few enough that no thread idles long at the end of an epoch
_DECODER = DECODERS["turbo"](Recipe.of(Preprocess(1, exif=False)))


class DecodeOnly:
    def __init__(self, dataset: ImageDataset, *, batch_size: int, num_workers: int, device: torch.device) -> None:
        paths = list(dataset.paths)
        self._batches = [paths[at : at + batch_size] for at in range(0, len(paths), batch_size)]
        self._pool = ThreadPoolExecutor(max(1, num_workers))
        self._device = device

    def __iter__(self) -> Iterator[torch.Tensor]:
        """Batches of the right length that hold nothing."""
        pending = [
            [self._pool.submit(_decode, batch[at : at + CHUNK]) for at in range(0, len(batch), CHUNK)]
            for batch in self._batches
        ]
        for chunks in pending:
            yield torch.empty((sum(chunk.result() for chunk in reversed(chunks)), 0), device=self._device)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _decode(paths: Sequence[str]) -> int:
    for path in paths:
        _DECODER.unpack(path, LocalFile(path).read())
    return len(paths)
