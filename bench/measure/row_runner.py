"""What runs inside a row's process: one encoder, and one loader at a time."""

from __future__ import annotations

import gc
import itertools
import math
import shutil
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from loaders import ImageDataset, Preprocess
from loaders.internals import devices

from .. import encoders
from ..reports.snippets import preprocess_code
from ..results.schema import EncoderFacts, RecipeFacts, Window
from ..system import malloc
from ..system.pagecache import evict
from . import stage_times
from .build_loader import FEATURE_CACHE, open_loader, takes_compiled, views_of
from .recipe import TrainingRecipe
from .stopwatch import Stopwatch
from .workload import TRAINING, Case, Workload

COMPARED_IMAGES = 64
RANDOM_IMAGES = 4  # enough to see their shapes


@dataclass
class Description:
    facts: EncoderFacts
    preprocess: Preprocess
    notes: list[str]
    recipe: RecipeFacts | None


@dataclass
class WarmUp:
    first_batch_seconds: float  # from creating the loader
    rate: float  # a rough one, good only for choosing an epoch's length


class RowRunner:
    def __init__(self, workload: Workload, folder: Path, waiting_since: Any) -> None:
        self._workload, self._folder, self._waiting_since = workload, folder, waiting_since
        self._device = devices.resolve(workload.device)
        devices.make_current(self._device)
        self._stopwatch = Stopwatch(self._device, waiting_since)
        self._stack = ExitStack()
        self._feed: Iterable[Any] = ()
        self._inputs: dict[int, list[torch.Tensor]] = {}
        tried = workload.paths[:COMPARED_IMAGES]
        self._recipe = TrainingRecipe(workload.recipe, tried, workload.value_range) if workload.recipe else None

    @cached_property
    def _encoder(self) -> encoders.Encoder:
        self._waiting_since.value = math.inf
        spec = self._workload.encoder
        if self._recipe:
            size = self._recipe.shapes[0][1:]
            if spec.size and size != (spec.size, spec.size):
                raise ValueError(f"The recipe gives {size[0]} x {size[1]} pixels, not {spec.size}. Leave out --size.")
            spec = replace(spec, size=size[0]) if size[0] == size[1] else spec
        encoder = encoders.build(spec, self._device)
        if self._workload.value_range and not encoder.preprocess.value_range:
            encoder.preprocess = replace(encoder.preprocess, value_range=self._workload.value_range)
        self._stopwatch.dtype = encoder.preprocess.dtype if self._recipe else None
        if encoder.model is not None:
            self._stopwatch.watch(encoder.model)
        return encoder

    @property
    def _preprocess(self) -> Preprocess:
        return self._workload.preprocess or self._encoder.preprocess

    @property
    def _model_uses_heap(self) -> bool:
        encoder = self._encoder
        return malloc.GLIBC and self._device.type == "cpu" and encoder.model is not None and not encoder.simulated

    def describe(self) -> Description:
        encoder, spec = self._encoder, self._workload.encoder
        facts = EncoderFacts(
            label=encoder.label,
            weights=encoder.weights,
            simulated=encoder.simulated,
            precision=spec.precision,
            compiled=spec.compile and encoder.model is not None and not encoder.simulated,
            ipex=encoder.ipex,
            size=encoder.preprocess.size,
            preprocess=preprocess_code(encoder.preprocess),
        )
        notes = encoder.notes + ([malloc.NOTE] if self._model_uses_heap else [])
        return Description(facts, encoder.preprocess, notes, self._recipe.facts() if self._recipe else None)

    def stages(self) -> dict[str, dict[str, float]]:
        preprocess, threads = self._preprocess, torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            if self._recipe:
                return stage_times.of_recipe(self._workload, self._recipe)
            return stage_times.profile(self._workload, preprocess, self._device)
        finally:
            torch.set_num_threads(threads)

    def reference_features(self, batch_size: int) -> np.ndarray:
        """Of the first batch, from the reference's pixels. It also warms the encoder up for this batch size."""
        samples = map(self._reference, self._workload.epoch(batch_size))
        self._inputs[batch_size] = [torch.stack(view).to(self._device) for view in zip(*samples, strict=True)]
        return self._features(self._inputs[batch_size])

    def encoder_window(self, batch_size: int, batches: int) -> Window:
        with self._steadied(fed=True):
            return self._stopwatch.epoch(itertools.repeat((self._inputs[batch_size],), batches), self._encoder.model)

    def pixel_distance(self, case: Case) -> float | None:
        """The worst of the first images' mean distances from the reference, in levels of 255."""
        recipe, preprocess = self._recipe, self._preprocess
        is_random = recipe and recipe.is_random
        paths = self._workload.paths[: RANDOM_IMAGES if is_random else COMPARED_IMAGES]
        views = self._check(case, list(paths))
        shapes, wanted = [view.shape[1:] for view in views], recipe.shapes if recipe else [(3, *preprocess.size)]
        if shapes != wanted:
            given, right = (", ".join(str(list(shape)) for shape in each) for each in (shapes, wanted))
            raise ValueError(f"its images have shape {given}, not {right}.")
        if is_random:
            return None
        levels = recipe.levels if recipe else 255 * torch.tensor(preprocess.std).view(3, 1, 1)
        distances = [
            ((view[at].cpu().float() - reference.float()).abs() * levels).mean().item()
            for at, path in enumerate(paths)
            for view, reference in zip(views, self._reference(path), strict=True)
        ]
        return float(np.nan_to_num(distances, nan=255, posinf=255).max())

    def feature_distance(self, case: Case, reference: np.ndarray) -> float | None:
        """The first batch's worst 1 - cosine. It also warms the encoder up."""
        views = [view.to(self._device) for view in self._check(case, self._workload.epoch(len(reference)))]
        features = _flat(views[0]) if case.loader == FEATURE_CACHE else self._features(views)
        if self._recipe and self._recipe.is_random:
            return None
        cosines = torch.cosine_similarity(torch.from_numpy(features), torch.from_numpy(reference), eps=1e-30)
        return 0.0 if np.array_equal(features, reference) else max(0.0, 1 - cosines.nan_to_num(-1).min().item())

    def prepare(self, case: Case, images: int, distinct: int | None, fed: bool) -> WarmUp:
        """Build the loader, and run an untimed epoch without the encoder. It fills a warm cache."""
        self._case, self._paths = case, self._workload.epoch(images, distinct)
        if self._workload.preprocess is None or case.loader == FEATURE_CACHE:
            self._encoder  # noqa: B018  Building it is no part of the time to the first batch.
        with self._steadied(fed):  # workers start here, and inherit the heap's settings
            start = time.perf_counter()
            self._open(case, self._paths, augment=self._workload.augment)
            opened = time.perf_counter() - start
            window = self._epoch(None)
        first = window.waits[0]
        if case.cache == "warm":
            window = self._epoch(None)
        # Without the start, which may be most of a short epoch; but batches that came with the first one aren't free.
        return WarmUp(opened + first, window.images / max(window.seconds - window.waits[0], window.seconds / 4))

    def ready(self) -> None:
        """All that must happen before a window's clock starts."""
        if self._case.cache == "cold":
            self._open(self._case, self._paths, augment=self._workload.augment)
        if self._workload.cold:
            evict(self._paths)

    def window(self, fed: bool) -> Window:
        with self._steadied(fed):
            return self._epoch(self._encoder.model if fed and self._case.loader != FEATURE_CACHE else None)

    def close(self) -> None:
        self._feed = ()
        self._stack.close()
        gc.collect()  # a DataLoader's workers end only when it is collected

    def _steadied(self, fed: bool) -> AbstractContextManager[None]:
        return malloc.reused() if fed and self._model_uses_heap else nullcontext()

    def _open(self, case: Case, paths: list[str], *, augment: bool) -> None:
        self.close()
        preprocess = replace(self._preprocess, draft=case.draft)
        model = self._encoder.model if case.loader == FEATURE_CACHE else None
        if case.cache != "warm":
            shutil.rmtree(self._folder / "cache", ignore_errors=True)
        self._waiting_since.value = time.monotonic()
        if recipe := self._recipe:
            transform = recipe.compiled if takes_compiled(case.loader) else recipe.original
            dataset = ImageDataset(paths, transform=transform, value_range=self._workload.value_range)
        else:
            dataset = ImageDataset(paths, preprocess, augment=TRAINING if augment else None)
        folder = self._folder / "cache"
        self._feed = open_loader(case, dataset, self._device, model, folder, self._stack, self._workload.recipe)

    def _epoch(self, model: torch.nn.Module | None) -> Window:
        window = self._stopwatch.epoch(self._feed, model)
        _expect(len(self._paths), window.images)
        return window

    def _check(self, case: Case, paths: list[str]) -> list[torch.Tensor]:
        """Each view of all the loader's images, without `augment`; a warm cache's second epoch."""
        self._open(case, paths, augment=False)
        for _ in range(2 if case.cache == "warm" else 1):
            batches = []
            for batch in self._feed:
                batches.append([view.clone() for view in views_of(batch)])
                self._waiting_since.value = time.monotonic()
        self.close()
        self._waiting_since.value = math.inf
        _expect(len(paths), sum(len(views[0]) for views in batches))
        return [torch.cat(view) for view in zip(*batches, strict=True)]

    def _reference(self, path: str) -> list[torch.Tensor]:
        return self._recipe.views(path) if self._recipe else [ImageDataset([path], self._preprocess)[0][0]]

    def _features(self, views: list[torch.Tensor]) -> np.ndarray:
        model, dtype = self._encoder.model, self._stopwatch.dtype
        assert model is not None
        with torch.inference_mode():
            return np.hstack([_flat(model(view.to(dtype) if dtype else view)) for view in views])


def _flat(features: torch.Tensor) -> np.ndarray:
    return features.reshape(len(features), -1).cpu().double().numpy()


def _expect(wanted: int, given: int) -> None:
    if given != wanted:
        raise ValueError(f"it gave {given:,} images in an epoch of {wanted:,}.")
