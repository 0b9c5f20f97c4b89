"""Read and decode each file at full size, and do nothing else. No loader that does so on these cores can be faster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from loaders import ImageDataset
from loaders.internals import decode_only, item_at

CHUNK = 4  # few enough that no thread idles long at the end of an epoch


class DecodeOnly:
    def __init__(
        self, decoder: str, dataset: ImageDataset, *, batch_size: int, num_workers: int, device: torch.device
    ) -> None:
        self._decoder = decoder
        self._options = dataset.preprocess._decode_with() if dataset.preprocess else dataset._decode
        paths = list(dataset.paths)
        self._batches = [paths[at : at + batch_size] for at in range(0, len(paths), batch_size)]
        self._pool = ThreadPoolExecutor(max(1, num_workers))
        self._device = device

    def __iter__(self) -> Iterator[torch.Tensor]:
        """Batches of the right length that hold nothing."""
        pending = [
            [self._pool.submit(self._decode, batch[at : at + CHUNK]) for at in range(0, len(batch), CHUNK)]
            for batch in self._batches
        ]
        for chunks in pending:
            yield torch.empty((sum(chunk.result() for chunk in reversed(chunks)), 0), device=self._device)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _decode(self, paths: Sequence[str]) -> int:
        for path in paths:
            decode_only(path, item_at(path).read(), self._decoder, self._options)
        return len(paths)


native = partial(DecodeOnly, "native")  # the fastest that we have: where ours is not, it hands over to libjpeg-turbo
turbo = partial(DecodeOnly, "turbo")
