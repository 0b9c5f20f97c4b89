"""Train the same starting weights through each loader in turn. Only the training steps of an epoch are timed."""

from __future__ import annotations

import math
import os
import random
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import torch

import loaders
from loaders import DetectionDataset, Preprocess, WorkerError
from loaders.internals import STRATEGIES, LocalFile, Paths, data_yaml, devices

from .. import synthetic
from ..encoders import yolo
from ..integrations import ultralytics
from ..output import earlier
from ..output.addresses import without_credentials
from ..results.combine_ranks import combine
from ..results.schema import Data, EncoderFacts, Rank, Results, Row, Window
from ..system import machine
from ..system.ranks import Ranks, joined
from ..telemetry import Sampler
from ..telemetry.cpu import ProcessTree
from . import learner
from .batches import TENSORS, Ours, Theirs, as_ultralytics, workers_of
from .scoring import score
from .settings import PEERS, TrainSettings

# Given the loader's name, the epoch from 1 and its totals, on every rank.
OnEpoch = Callable[[str, int, Window], None]

NAMED_BAD_FILES = 3


def train(settings: TrainSettings, on_epoch: OnEpoch | None = None, ranks: Ranks | None = None) -> Results:
    """A row for each loader, with a window for each epoch. After Ctrl-C, the results hold the finished epochs."""
    with ExitStack() as stack:
        run = _Run(settings, on_epoch, ranks or stack.enter_context(joined(settings.device)), stack)
        with suppress(KeyboardInterrupt):
            run.warm_up()
            for name in settings.loaders:
                run.add_row(name)
            run.results.complete = True
        return run.results


class _Run:
    def __init__(self, settings: TrainSettings, on_epoch: OnEpoch | None, ranks: Ranks, stack: ExitStack) -> None:
        self.settings, self.on_epoch, self.ranks = settings, on_epoch, ranks
        learner.check_precision(settings.precision, ranks.device)
        self.hosts = ranks.gather(socket.gethostname())
        started = datetime.now(timezone.utc).isoformat(timespec="seconds")
        yaml = Path(settings.data or synthetic.ensure(settings.images).yaml)
        if not data_yaml.is_yaml(yaml):
            raise ValueError(f"Training needs a YOLO data set's yaml, which names its splits and classes, not {yaml}.")
        pixels = Preprocess(settings.size, fit="letterbox", dtype=torch.uint8)
        self.dataset = DetectionDataset(yaml, pixels, augment=True)
        found = len(self.dataset)
        if settings.train_portion < 1:
            kept = random.Random(0).sample(range(found), max(1, round(found * settings.train_portion)))
            self.dataset.paths = Paths([self.dataset.paths[index] for index in sorted(kept)])
        held_out = DetectionDataset(yaml, pixels, split="val")
        if len(set(sizes := ranks.gather((len(self.dataset), len(held_out))))) > 1:
            raise ValueError(f"The ranks find different numbers of train and val images in {yaml}: {sizes}.")
        self.validation = stack.enter_context(self.plain_loader(held_out, "exact"))
        ultralytics.load()
        stack.enter_context(ultralytics.contained())
        self.model = learner.build_model(settings, self.dataset.classes)
        self.sampler = stack.enter_context(Sampler(str(ranks.device)))
        source, count = yaml.name if settings.data else "the embedded data set", len(self.dataset)
        self.results = Results(
            task="train",
            started=started,
            complete=False,
            world_size=ranks.count,
            settings={key: str(each) if isinstance(each, Path) else each for key, each in asdict(settings).items()},
            machine=machine.describe(ranks.device),
            data=Data(source=source, synthetic=settings.data is None, found=found, used=count),
            encoder=EncoderFacts(
                label=Path(settings.encoder).name,
                weights=settings.encoder if yolo.is_checkpoint(settings.encoder) else settings.weights or "seeded",
                precision=settings.precision,
                size=pixels.size,
            ),
        )

    def plain_loader(self, dataset: DetectionDataset, shard: Any) -> loaders.Loader:
        return loaders.create(
            "threads",
            dataset,
            batch_size=self.settings.batch_size,
            num_workers=workers_of(self.settings),
            device=self.ranks.device,
            seed=0,
            on_error="skip",
            shard=shard,
        )

    def warm_up(self) -> None:
        """Fill the page cache and compile the device's kernels, or the first loader alone would pay for both."""
        for path in self.dataset.paths if len(self.settings.loaders) > 1 else []:
            with suppress(OSError):
                LocalFile(path).read()
        spare = learner.Learner(self.model, self.settings, self.ranks)
        with self.plain_loader(self.dataset, "none") as loader:
            batch = next(iter(loader), None)
        if batch is None:
            path, reason = loader.skipped[0]
            raise ValueError(f"No training image can be loaded. {path}: {reason}.")
        # Kernels are compiled for each shape, and an epoch's last batch may be shorter.
        whole, last = as_ultralytics(batch), math.ceil(len(self.dataset) / self.ranks.count) % self.settings.batch_size
        spare.step(whole, 0)
        if last and not self.settings.drop_last:
            kept = whole["batch_idx"] < last
            spare.step({key: whole[key][:last] if key == "img" else whole[key][kept] for key in TENSORS}, 0)
        if spare.ipex:
            self.results.encoder.ipex = spare.ipex.used
            self.results.notes.append(spare.ipex.note)

    def add_row(self, name: str) -> None:
        row = Row(loader=name, kind="peer", batch_size=self.settings.batch_size, num_workers=workers_of(self.settings))
        if name not in PEERS:
            row.kind, row.decoder = "ours", STRATEGIES[name][1]
        if self.ranks.count > 1:
            row.ranks = [Rank(rank=rank, host=host) for rank, host in enumerate(self.hosts)]
        self.results.rows.append(row)
        seed = self.settings.seed + 1 + self.ranks.rank
        ultralytics.load("utils.torch_utils").init_seeds(seed)  # its loader draws from the global generators
        try:
            with tempfile.TemporaryDirectory(prefix="loaderbench-train-") as scratch:
                batches = (Theirs if name in PEERS else Ours)(
                    name, self.dataset, self.settings, self.ranks, Path(scratch)
                )
                with closing(batches.loader):
                    row.num_workers = batches.loader.num_workers
                    self.fit(row, batches, Path(scratch))
                self.note_bad_files(f"{name} left out", batches.left_out())
        except (OSError, ValueError, WorkerError) as error:
            if self.ranks.count > 1:  # the others are waiting for this rank's gradients, so torchrun must end them
                raise
            row.error = " ".join(without_credentials(str(error)).split())
        self.note_bad_files("Validation left out", [f"{path}: {reason}" for path, reason in self.validation.skipped])

    def fit(self, row: Row, batches: Ours | Theirs, scratch: Path) -> None:
        settings, ranks = self.settings, self.ranks
        training = learner.Learner(self.model, settings, ranks)
        epochs, stretch = settings.epoch_numbers, settings.stretch
        if stretch and stretch.earlier:
            training.load_state(Path(stretch.earlier), stretch.first)
        without_mosaic = settings.epochs - settings.epochs // 10  # Ultralytics' default: the last 10 epochs of 100
        for epoch in epochs:
            if epoch == max(without_mosaic, epochs[0]):
                batches.close_mosaic()
            window = self.timed(batches, training, epoch)
            model = training.end_epoch()
            if epoch == epochs[-1] or (epoch + 1) % settings.valid_interval == 0:
                window.map50, window.map50_95 = score(model, self.validation, ranks, scratch)
            windows = ranks.gather(window)
            total = combine(windows, self.hosts if ranks.device.type == "cpu" else None)
            row.fed.append(total)
            for rank in row.ranks:
                rank.fed.append(windows[rank.rank])
            if total.loss is None:
                row.error = f"the loss was not finite in epoch {epoch + 1}; lower the learning rate, or use float32"
                return
            if settings.weights_dir and not ranks.rank:
                weights = Path(settings.weights_dir, f"{row.loader}.pt")
                if epoch == epochs[0]:
                    earlier.keep(weights)
                learner.save(model, weights, settings.size)
            if stretch and epoch == epochs[-1] and not ranks.rank:
                training.save_state(Path(stretch.state))
            if self.on_epoch:
                self.on_epoch(row.loader, epoch + 1, total)

    def timed(self, batches: Ours | Theirs, training: learner.Learner, epoch: int) -> Window:
        device, tree = self.ranks.device, ProcessTree(os.getpid())
        images, loss = 0, torch.zeros((), device=device)
        waits: list[float] = []
        self.ranks.gather(None)  # the ranks start together
        devices.synchronize(device)
        tree.advance()
        with self.sampler.window() as observed:
            start = time.perf_counter()
            for step, batch in enumerate(_noting_waits(batches, epoch, waits), 1):
                loss += training.step(batch, epoch + step / batches.steps)
                images += len(batch["img"])
                devices.synchronize(device)  # while the device is still busy, a wait would not starve it
            seconds = time.perf_counter() - start
        mean = loss.item() / images
        return Window(
            images=images,
            seconds=seconds,
            waits=waits,
            cpu_seconds=tree.advance()[0],
            telemetry=observed.trace,
            loss=mean if math.isfinite(mean) else None,
        )

    def note_bad_files(self, opening: str, mine: list[str]) -> None:
        bad = sorted({each for theirs in self.ranks.gather(mine) for each in theirs})
        more = "; and more" if len(bad) > NAMED_BAD_FILES else ""
        note = f"{opening} {len(bad):,} bad file(s): {'; '.join(bad[:NAMED_BAD_FILES])}{more}."
        if bad and note not in self.results.notes:
            self.results.notes.append(note)


def _noting_waits(batches: Ours | Theirs, epoch: int, waits: list[float]) -> Iterator[dict[str, Any]]:
    asked = time.perf_counter()
    for batch in batches.epoch(epoch):
        waits.append(time.perf_counter() - asked)
        yield batch
        asked = time.perf_counter()
