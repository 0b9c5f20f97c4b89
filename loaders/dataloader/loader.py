"""The class itself: which way an epoch takes, and saving and restoring its position."""

from __future__ import annotations

import copy
import sys
import warnings
from collections import deque
from collections.abc import Mapping
from functools import update_wrapper
from itertools import islice
from typing import Any, TypeVar

import torch
import torch.utils.data
from torch.utils.data import IterableDataset, default_collate

from .. import seeds
from . import position
from .explanation import explain
from .fast_dataset import FastDataset
from .fast_path import FastPath, is_known
from .iterators import Counting, Deferred, Epoch, InProcess, OnProcesses
from .position import Deciders, NotingSampler, Position, ResumedSampler, is_stateful, length_of
from .threaded import OnThreads

T = TypeVar("T")


class DataLoader(torch.utils.data.DataLoader[T]):
    """torch's DataLoader, with its arguments and its behaviour, and several times as fast on data sets that we know.

    Those are ImageFolder, DatasetFolder, timm's ImageDataset, ours, and a Subset or ConcatDataset of them. Any other
    runs as it does in torch. `explain()` says what happens to yours.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if (
            type(self.dataset) is not FastDataset
            and not isinstance(self.dataset, IterableDataset)
            and is_known(self.dataset)
        ):
            vars(self)["dataset"] = FastDataset(self.dataset)
        self._position = Position(is_finished=True)  # of the latest iterator
        self._restored: Mapping[str, Any] | None = None
        self._persisting: object = None  # how the persistent workers were started

    # Lightning reads the signature, which differs between torch's releases.
    update_wrapper(__init__, torch.utils.data.DataLoader.__init__, assigned=())

    def __iter__(self) -> Any:
        return self._start() if self._restored is None else Deferred(self._start, self.__len__)

    def explain(self) -> str:
        """What is native, what is not, and what would change that."""
        path = self._fast_path() or FastPath(self.dataset)
        is_used = type(self.dataset) is FastDataset and self.batch_sampler is not None
        return explain(path, is_used=is_used, workers=self.num_workers, why_not_threads=self._why_not_threads())

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that you took, as tensors and plain values."""
        if self._restored is not None:
            return dict(self._restored)
        if self.num_workers and not self.in_order:
            warnings.warn("With in_order=False, a resumed epoch may repeat some batches and miss others.", stacklevel=2)
        now, deciders = copy.copy(self._position), Deciders(self)
        if now.is_finished:
            now.at_iter, now.at_first = deciders.states(with_samplers=True), {}
        now.at_first = now.at_first or deciders.states()
        state = {"dataloader_format": position.FORMAT, "position": vars(now), "batches": length_of(self._index_sampler)}
        return state | ({"dataset": copy.deepcopy(self.dataset.state_dict())} if self._keeps_own_place() else {})  # type: ignore[attr-defined]

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next `iter()` give the rest of a saved epoch, or the next epoch if that one was finished."""
        if not state_dict:
            return
        saved, batches = position.read(state_dict), length_of(self._index_sampler)
        if not saved.is_finished and state_dict["batches"] != batches:
            raise ValueError(
                f"The state is from an epoch of {state_dict['batches']} batches, and this loader has {batches}."
            )
        if "dataset" in state_dict and not self._keeps_own_place():
            raise ValueError(
                "The state holds that of its data set. It needs num_workers=0 and a data set that loads one."
            )
        # Lightning counts the batches and never asks past the last, so to it an epoch with none left is over.
        is_over = (
            saved.taken == batches and "lightning" in sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        )
        self._restored = {**state_dict, "is_over": is_over}

    # ---- Which way ----

    def _fast_path(self) -> FastPath | None:
        return self.dataset._fast_path() if type(self.dataset) is FastDataset else None

    def _why_not_threads(self) -> str:
        path = self._fast_path()
        if path is None:
            return "your own code makes each sample"
        if self.batch_sampler is None:
            return "batch_size is None"
        if reason := path.why_not_in_place():
            return reason
        if self.collate_fn is not default_collate:
            return "they run your collate_fn"
        if self.num_workers and self.worker_init_fn is not None:
            return "they run your worker_init_fn"
        if self.prefetch_factor == 0 or (self.timeout and not self.num_workers):
            return "it must refuse these options"
        return "" if self.num_workers < 2 or path.has_mostly_jpegs() else "most files are not JPEGs"

    # ---- Starting an epoch ----

    def _start(self) -> Counting:
        state, self._restored = self._restored, None
        if state is None:
            return self._start_anew(self._position if self._iterator is not None else None)
        self._stop_persistent_workers()
        saved, deciders = position.read(state), Deciders(self)
        if "dataset" in state:
            self.dataset.load_state_dict(state["dataset"])  # type: ignore[attr-defined]
        sampler = deciders.with_epoch
        is_past = sampler is not None and saved.sampler_epoch is not None and sampler.epoch > saved.sampler_epoch
        if not (saved.is_finished or state["is_over"] or is_past):
            if sampler is not None and saved.sampler_epoch not in (None, sampler.epoch):
                sampler.set_epoch(saved.sampler_epoch)
            return self._resume(saved, deciders, replays="dataset" not in state)
        with seeds.globals_kept():
            if saved.is_finished:
                deciders.restore(saved.at_iter)
            elif saved.taken == state["batches"]:  # a sampler may draw once more as it ends
                deque(ResumedSampler(self._index_sampler, deciders, saved), maxlen=0)
        return self._start_anew(saved if self.persistent_workers and saved.seed_source is not None else None)

    def _start_anew(self, before: Position | None) -> Counting:
        """Persistent workers keep their seed from the epoch `before`, and no new one is drawn."""
        source = (self.generator or torch.default_generator).get_state() if before is None else before.seed_source
        now = Position(seed_source=source, restarts=before.restarts + 1 if before else 0)
        sampler = NotingSampler(self._index_sampler, Deciders(self), now)
        return self._run(Epoch(self, now, sampler, self.generator if before is None else self._seeding(now)))

    def _resume(self, saved: Position, deciders: Deciders, *, replays: bool) -> Counting:
        if not isinstance(self.dataset, IterableDataset):
            sampler = ResumedSampler(self._index_sampler, deciders, saved)
            return self._run(Epoch(self, saved, sampler, self._seeding(saved)))
        taken = saved.taken
        with seeds.globals_kept():  # an iterable data set can only be run again up to its place
            deciders.restore(saved.at_first)
            batches = self._run(Epoch(self, saved, self._index_sampler, self._seeding(saved)))
            deque(islice(batches, taken if replays else 0), maxlen=0)
        saved.taken = taken
        return batches

    def _run(self, epoch: Epoch) -> Counting:
        self._position = epoch.position
        kind = OnThreads if not self._why_not_threads() else OnProcesses if self.num_workers else InProcess
        if not (self.persistent_workers and self.num_workers):
            return self._new_iterator(kind, epoch)
        path = self._fast_path()
        if isinstance(self._iterator, Counting) and self._persisting == (kind, path):
            self._iterator.restart(epoch)
        else:
            self._stop_persistent_workers()
            self._iterator, self._persisting = self._new_iterator(kind, epoch), (kind, path)
        return self._iterator

    def _new_iterator(self, kind: type[Counting], epoch: Epoch) -> Counting:
        if kind is OnProcesses:
            self.check_worker_number_rationality()
        return kind(epoch)

    def _stop_persistent_workers(self) -> None:
        iterator, self._iterator = self._iterator, None
        if isinstance(iterator, Counting):
            iterator.close()

    def _seeding(self, at: Position) -> torch.Generator:
        """A generator that gives the workers the seed that they had."""
        generator = torch.Generator(self.generator.device if self.generator else "cpu")
        return generator if at.seed_source is None else generator.set_state(at.seed_source.cpu())

    def _keeps_own_place(self) -> bool:
        """With workers, a data set's state is in their copies of it."""
        return not self.num_workers and is_stateful(self.dataset) and not isinstance(self.dataset, torch.nn.Module)
