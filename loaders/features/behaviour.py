"""Which variant of its fingerprint a model is, found by running it on the probe."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import torch

from . import comparison, probe
from .comparison import FLOAT32_ROUNDING, NOISE_MARGIN, distance
from .encoding import Encoding
from .variants import Variant, Variants

MOST_IMAGES = 4  # in the call with the probe
MOST_RUNS = 8  # to learn the noise of a model that is not deterministic
STEADY = 1.5  # noise is known once its limit is within this many times the largest distance that was seen


class _Runs(NamedTuple):
    """The probe's features, from batches of its copies."""

    rows: list[torch.Tensor | None]

    @property
    def noise(self) -> float:
        return max(distance(self.rows[0], row) for row in self.rows)

    @property
    def limit(self) -> float:
        return comparison.noise_limit(self.rows)


class Behaviour:
    """For one pass."""

    def __init__(self, encoding: Encoding, variants: Variants, batch_size: int) -> None:
        self.variant: Variant | None = None
        self.is_new = False  # whether this pass added the variant
        self._encoding, self._variants, self._batch_size = encoding, variants, batch_size
        self._size = min(MOST_IMAGES, batch_size)  # always the same, so that the rounding is too
        self.samples = max(1, self._size - 1)  # real images that go with the probe
        self._setup = f"{encoding.setup()}, batch {self._size}"

    def identify(self, images: torch.Tensor | None = None, like: torch.Tensor | None = None) -> torch.Tensor | None:
        """Set `variant`, and give the features of `images`. The first variant takes its probe's shape from them."""
        if self._variants.known:
            shape, dtype = self._variants.known[-1].shape, self._variants.known[-1].dtype
        else:
            like = images if like is None else like
            assert like is not None
            shape, dtype = tuple(like.shape[1:]), like.dtype
        self._probe = self._encoding.as_input(probe.tensor(shape, dtype, self._encoding.own_transform))
        fresh = None
        if images is not None and (images.shape[1:], images.dtype) == (shape, dtype) and len(images) < self._size:
            rows = self._try([self._probe, images, *[self._probe] * (self._size - 1 - len(images))])
            if rows is not None:
                fresh, self.variant = rows[1 : 1 + len(images)], self._nearest(_Runs([rows[0]]), self._variants.known)
        if self.variant is None:
            runs = self._run(_Runs([]))
            self.variant = self._match(runs, self._variants.known)
            if self.variant is None:
                self._add(runs)
        return self._encoding.run(images.clone()) if fresh is None and images is not None else fresh

    def start_variant(self) -> None:
        """For a model whose features differ from the stored ones, although not for the probe."""
        self._add(self._run(_Runs([])))

    def is_unchanged(self) -> bool:
        assert self.variant
        return self._repeats(self.variant.features) or bool(self._match(self._run(_Runs([])), [self.variant]))

    def gives(self, stored: list[torch.Tensor], fresh: torch.Tensor, images: torch.Tensor, indices: list[int]) -> bool:
        assert self.variant
        tolerance = max(self._encoding.rounding(images, fresh), NOISE_MARGIN * self.variant.noise)
        earlier = partial(self._encoding.earlier_images, indices)
        return comparison.are_same(stored, fresh, images, self._encoding.run, tolerance, self._batch_size, earlier)

    def _repeats(self, features: torch.Tensor | None) -> bool:
        """The cheapest test, of one image. Rounding or noise may fail it."""
        alone = self._try([self._probe])
        return distance(features, None if alone is None else alone[0]) <= FLOAT32_ROUNDING

    def _add(self, runs: _Runs) -> None:
        # Copies within one batch do not show the noise of a model that draws once for the whole batch.
        if runs.noise > FLOAT32_ROUNDING or not self._repeats(runs.rows[0]):
            for _ in range(MOST_RUNS - 1):
                runs = self._run(runs, one_by_one=runs.noise > FLOAT32_ROUNDING)
                if runs.noise <= FLOAT32_ROUNDING or runs.limit <= STEADY * runs.noise:
                    break
        shape, dtype, self.variant = tuple(self._probe.shape[1:]), self._probe.dtype, None
        while self.variant is None:
            self.variant = self._variants.add(shape, dtype, self._setup, runs.noise, runs.rows[0])
            self.is_new = self.variant is not None
            self.variant = self.variant or self._match(runs, self._variants.known[-1:])

    def _match(self, runs: _Runs, among: list[Variant]) -> Variant | None:
        """A few runs may understate the noise, so a model that was noisy gets more."""
        for _ in range(MOST_RUNS - 1):
            if (found := self._nearest(runs, among)) or all(each.noise <= FLOAT32_ROUNDING for each in among):
                return found
            runs = self._run(runs)
        return self._nearest(runs, among)

    def _nearest(self, runs: _Runs, among: list[Variant]) -> Variant | None:
        """The newest of those that are as near as any. Noise counts only if both have it, since it can be switched."""
        row, near = runs.rows[-self._size :][0], []  # of the last call, since an earlier one may have been a rare draw
        limit = min(runs.limit, NOISE_MARGIN * runs.noise) if runs.limit < math.inf else 0.0
        for variant in reversed(among):
            rounding = FLOAT32_ROUNDING
            if row is not None and variant.setup != self._setup:
                rounding = self._encoding.rounding(self._probe, row)
            noise = min(NOISE_MARGIN * variant.noise, limit)
            if (apart := distance(variant.features, row)) <= max(rounding, noise):
                near.append((max(apart, FLOAT32_ROUNDING, noise), variant))
        return min(near, key=lambda each: each[0])[1] if near else None

    def _run(self, runs: _Runs, *, one_by_one: bool = False) -> _Runs:
        for size in [1] * self._size if one_by_one else [self._size]:
            rows = self._try([self._probe] * size)
            runs = _Runs([*runs.rows, *([None] if rows is None else rows)])
        return runs

    def _try(self, parts: list[torch.Tensor]) -> torch.Tensor | None:
        """None if the model refuses the probe, as one that looks for a face may. Real images then show any fault."""
        self._encoding.check_weights()
        try:
            return self._encoding.run(torch.cat(parts)).to("cpu", copy=True)
        except (MemoryError, torch.OutOfMemoryError, OSError):
            raise
        except Exception:
            return None
