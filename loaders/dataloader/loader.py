"""The class itself: which way an epoch takes, and saving and restoring its position."""

from __future__ import annotations

import copy
import traceback
import warnings
from collections import deque
from collections.abc import Iterable, Mapping
from functools import update_wrapper
from itertools import islice
from typing import Any, TypeVar

import torch
import torch.utils.data
from torch.utils.data import IterableDataset, default_collate

from .. import current_sample, native, seeds
from ..datasets.joined_classes import check_classes
from . import position
from .explanation import explain
from .fast_dataset import FastDataset
from .fast_path import FastPath, is_known
from .iterators import Counting, Deferred, Epoch, InProcess, OnProcesses
from .position import NotingSampler, OrderSources, Position, ResumedSampler, is_stateful, length_of
from .threaded import OnThreads

T = TypeVar("T")


class DataLoader(torch.utils.data.DataLoader[T]):
    """torch's DataLoader, with its arguments and its behaviour, and several times as fast on data sets that we know.

    Those are ImageFolder, DatasetFolder, timm's ImageDataset, ours, and a Subset or ConcatDataset of them. Any other
    runs as it does in torch. `explain()` says what happens to yours.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        check_classes(self.dataset)
        if (
            type(self.dataset) is not FastDataset
            and not isinstance(self.dataset, IterableDataset)
            and is_known(self.dataset)
        ):
            vars(self)["dataset"] = FastDataset(self.dataset)
            native.warn_if_missing()
        self.__position = Position(is_finished=True)  # of the latest iterator
        self.__restored: Mapping[str, Any] | None = None
        self.__persisting: object = None  # how the persistent workers were started
        self.__checksums: Iterable[tuple[int, int]] = ()
        self.__stand_in: torch.Generator | None = None  # for the global generator, after a resume
        self.__seed_at_load = 0

    # Lightning reads the signature, which differs between torch's releases.
    update_wrapper(__init__, torch.utils.data.DataLoader.__init__, assigned=())

    def __iter__(self) -> Any:
        if type(self)._get_iterator is not torch.utils.data.DataLoader._get_iterator:  # a subclass has its own
            return super().__iter__()
        return self.__start() if self.__restored is None else Deferred(self.__start, self.__len__)

    def explain(self) -> str:
        """What is native, what is not, and what would change that."""
        path = self.__fast_path() or FastPath(self.dataset)
        is_used = type(self.dataset) is FastDataset and self.batch_sampler is not None
        return explain(path, is_used=is_used, workers=self.num_workers, why_not_threads=self.__why_not_threads())

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that you took, as tensors and plain values."""
        if self.__restored is not None:
            return dict(self.__restored)
        now, sources = copy.copy(self.__position), OrderSources(self, self.__stand_in)
        with sources.drawing():
            now.at_save = sources.states(with_samplers=now.is_finished)
        now.checksum = dict(self.__checksums).get(now.taken)
        state = {"dataloader_format": position.FORMAT, "position": vars(now), "batches": length_of(self._index_sampler)}
        state |= {"is_out_of_order": True} if self.__is_out_of_order() else {}
        return state | ({"dataset": copy.deepcopy(self.dataset.state_dict())} if self.__keeps_own_place() else {})  # type: ignore[attr-defined]

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next `iter()` give the rest of a saved epoch, or the next epoch if that one was finished."""
        if not state_dict:
            return
        saved, batches = position.read(state_dict), length_of(self._index_sampler)
        if not saved.is_finished and state_dict["batches"] != batches:
            raise ValueError(
                f"The state is from an epoch of {state_dict['batches']} batches, and this loader has {batches}."
            )
        if "dataset" in state_dict and not self.__keeps_own_place():
            raise ValueError(
                "The state holds that of its data set. It needs num_workers=0 and a data set that loads one."
            )
        # Lightning counts the batches and never asks past the last, so to it an epoch with none left is over.
        self.__restored = {**state_dict, "is_over": saved.taken == batches and _is_within_lightning()}
        self.__stand_in, self.__seed_at_load = None, torch.initial_seed()

    # Our private names have two underscores, since any other may be a subclass's too.

    # ---- Which way ----

    def __fast_path(self) -> FastPath | None:
        return self.dataset._fast_path() if type(self.dataset) is FastDataset else None

    def __why_not_threads(self) -> str:
        path = self.__fast_path()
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

    def __is_out_of_order(self) -> bool:
        return bool(self.num_workers and not getattr(self, "in_order", True) and self.__why_not_threads())

    # ---- Starting an epoch ----

    def __start(self) -> Counting:
        state, self.__restored = self.__restored, None
        if state is not None:
            return self.__start_from(state)
        return self.__start_anew(self.__position if self._iterator is not None else None)

    def __start_from(self, state: Mapping[str, Any]) -> Counting:
        self.__stop_persistent_workers()
        saved, sources = position.read(state), OrderSources(self)
        self.__stand_in = _stand_in_for(saved, sources)
        if "dataset" in state:
            self.dataset.load_state_dict(state["dataset"])  # type: ignore[attr-defined]
        sampler = sources.with_epoch
        is_past = sampler is not None and saved.sampler_epoch is not None and sampler.epoch > saved.sampler_epoch
        if not (saved.is_finished or state["is_over"] or is_past):
            if (state.get("is_out_of_order") or self.__is_out_of_order()) and saved.taken not in (0, state["batches"]):
                raise ValueError(
                    "With in_order=False, a state does not say which batches were taken, so resuming would repeat some "
                    f"and miss others. Leave out in_order. {position.RESTART}"
                )
            if sampler is not None and saved.sampler_epoch not in (None, sampler.epoch):
                sampler.set_epoch(saved.sampler_epoch)
            return self.__resume(saved, OrderSources(self, self.__stand_in), replays="dataset" not in state)
        with seeds.globals_kept():
            if saved.is_finished:
                sources.restore(saved.at_save)
            elif saved.taken == state["batches"]:  # a sampler may draw once more as it ends
                saved.checksum = None
                deque(ResumedSampler(self._index_sampler, sources, saved), maxlen=0)
        return self.__start_anew(saved if self.persistent_workers and saved.seed_source is not None else None)

    def __start_anew(self, before: Position | None) -> Counting:
        """Persistent workers keep their seed from the epoch `before`, and no new one is drawn."""
        if self.__stand_in and torch.initial_seed() != self.__seed_at_load:  # the user has seeded torch since
            self.__stand_in = None
        generator = self.generator or self.__stand_in
        source = (generator or torch.default_generator).get_state() if before is None else before.seed_source
        now, path = Position(seed_source=source, restarts=before.restarts + 1 if before else 0), self.__fast_path()
        if self.generator and not self.num_workers and path and path.is_random:
            now.draw_seed = current_sample.draw_seed()
        sampler = NotingSampler(self._index_sampler, OrderSources(self, self.__stand_in), now)
        return self.__run(Epoch(self, now, sampler, generator if before is None else self.__seeding(now)))

    def __resume(self, saved: Position, sources: OrderSources, *, replays: bool) -> Counting:
        if not isinstance(self.dataset, IterableDataset):
            sampler = ResumedSampler(self._index_sampler, sources, saved)
            return self.__run(Epoch(self, saved, sampler, self.__seeding(saved)))
        taken = saved.taken if replays else 0
        expected = saved.content if saved.is_own else None
        if replays:
            saved.taken, saved.content = 0, None
        with seeds.globals_kept():
            sources.restore(saved.at_first or saved.at_save)
            batches = self.__run(Epoch(self, saved, self._index_sampler, self.__seeding(saved)))
            deque(islice(batches, taken), maxlen=0)
        if taken and expected is None:
            warnings.warn(
                f"To resume, the iterable data set was run again for {taken} batches. The state has no labels or names "
                "of this rank's to compare them with, so they are taken to be the same samples as before.",
                stacklevel=2,
            )
        elif taken and expected != saved.content:
            self.__stop_persistent_workers()
            raise ValueError(
                f"The iterable data set does not repeat its first {taken} batches, so resuming would repeat some "
                "samples and miss others. Seed its shuffle, or give it a state_dict and load_state_dict and use "
                f"num_workers=0. {position.RESTART}"
            )
        return batches

    def __run(self, epoch: Epoch) -> Counting:
        self.__position, self.__checksums = epoch.position, getattr(epoch._index_sampler, "checksums", ())
        kind = OnThreads if not self.__why_not_threads() else OnProcesses if self.num_workers else InProcess
        if not (self.persistent_workers and self.num_workers):
            return self.__new_iterator(kind, epoch)
        path = self.__fast_path()
        if isinstance(self._iterator, Counting) and self.__persisting == (kind, path):
            self._iterator.restart(epoch)
        else:
            self.__stop_persistent_workers()
            self._iterator, self.__persisting = self.__new_iterator(kind, epoch), (kind, path)
        return self._iterator

    def __new_iterator(self, kind: type[Counting], epoch: Epoch) -> Counting:
        if kind is OnProcesses:
            self.check_worker_number_rationality()
        return kind(epoch)

    def __stop_persistent_workers(self) -> None:
        iterator, self._iterator = self._iterator, None
        if isinstance(iterator, Counting):
            iterator.close()

    def __seeding(self, at: Position) -> torch.Generator:
        """A generator that gives the workers the seed that they had."""
        generator = torch.Generator(self.generator.device if self.generator else "cpu")
        return generator if at.seed_source is None else generator.set_state(at.seed_source.cpu())

    def __keeps_own_place(self) -> bool:
        """With workers, a data set's state is in their copies of it."""
        return not self.num_workers and is_stateful(self.dataset) and not isinstance(self.dataset, torch.nn.Module)


def _stand_in_for(saved: Position, sources: OrderSources) -> torch.Generator | None:
    """The global generator as it was saved, unless the user has restored that too.

    A script that seeds torch as it starts would otherwise get its first epochs' order and crops again after a resume.
    """
    with seeds.globals_kept():
        sources.restore(saved.at_save, only_global=True)
        state = torch.get_rng_state()
    return None if torch.equal(state, torch.get_rng_state()) else torch.Generator("cpu").set_state(state)


def _is_within_lightning() -> bool:
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(name.partition(".")[0] in ("lightning", "pytorch_lightning") for name in callers)
