"""The class itself: starting an epoch, and saving and restoring its position."""

from __future__ import annotations

import copy
import warnings
from collections import deque
from collections.abc import Iterable, Mapping
from functools import update_wrapper
from itertools import islice
from typing import Any, TypeVar

import torch
import torch.utils.data
from torch.utils.data import IterableDataset, default_collate

from .. import native, seeds
from ..datasets.joined_classes import check_classes
from ..engine import program_end
from ..engine.shared_batches import plain_states
from ..intercept import Tally
from . import lightning, position
from .explanation import explain
from .fast_dataset import FastDataset
from .fast_path import FastPath, is_known
from .install import has_torchs_iterator, report_on
from .iterators import Counting, Deferred, Epoch, InProcess, OnProcesses
from .position import GlobalsCopy, NotingSampler, OrderSources, Position, ResumedSampler, is_stateful, length_of

T = TypeVar("T")


class DataLoader(torch.utils.data.DataLoader[T]):
    """torch's DataLoader, with its arguments and its very batches, and with the work on images done in our C.

    It reads ImageFolder, timm's ImageDataset and ours by itself. Any other data set runs as it is, while our C stands
    in for its calls to Pillow and torchvision. `explain()` says what happens to yours.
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
            native.warn_if_slow()
        self.__position = Position(is_finished=True)  # of the latest iterator
        self.__restored: Mapping[str, Any] | None = None
        self.__persisting: FastPath | None = None  # that the persistent workers were started with
        self.__checksums: Iterable[tuple[int, int]] = ()
        self.__stand_in: GlobalsCopy | None = None
        self.__seeding_at_load = 0, False
        self.__tally = Tally()

    # Lightning reads the signature, which differs between torch's releases.
    update_wrapper(__init__, torch.utils.data.DataLoader.__init__, assigned=())

    def __iter__(self) -> Any:
        if not has_torchs_iterator(self):
            return super().__iter__()
        report_on(self, self.__tally)
        return self.__start() if self.__restored is None else Deferred(self.__start, self.__len__)

    def explain(self) -> str:
        """How it loads, and what has run in our C so far and what has not."""
        path = self.__fast_path() or FastPath(self.dataset)
        is_used = type(self.dataset) is FastDataset and self.batch_sampler is not None
        return explain(
            path,
            is_used=is_used,
            workers=self.num_workers,
            why_not_in_place=self.__why_not_in_place(),
            tally=self.__tally,
        )

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that you took, as tensors and plain values."""
        if self.__restored is not None:
            return dict(self.__restored)
        now, sources = copy.copy(self.__position), OrderSources(self, self.__stand_in)
        with sources.drawing():
            now.at_save = sources.states(with_samplers=now.is_finished)
        now.worker_states = list(map(plain_states, now.worker_states))
        now.checksum = dict(self.__checksums).get(now.taken)
        state = {"dataloader_format": position.FORMAT, "position": vars(now), "batches": length_of(self._index_sampler)}
        state |= {"is_out_of_order": True} if self.__is_out_of_order() else {}
        return state | ({"dataset": copy.deepcopy(self.dataset.state_dict())} if self.__keeps_own_place() else {})  # type: ignore[attr-defined]

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next `iter()` give the rest of a saved epoch, or the next epoch if that one was finished."""
        if not state_dict:
            return
        saved, batches = position.read(state_dict), length_of(self._index_sampler)
        if not saved.is_finished and state_dict["batches"] != batches and not lightning.trainer_of(self):
            raise _other_length(state_dict, batches)
        if "dataset" in state_dict and not self.__keeps_own_place():
            raise ValueError(
                "The state holds that of its data set. It needs num_workers=0 and a data set that loads one."
            )
        self.__restored = dict(state_dict)
        self.__stand_in, self.__seeding_at_load = None, _seeding_of_torch()

    # Our private names have two underscores, since any other may be a subclass's too.

    # ---- Which way ----

    def __fast_path(self) -> FastPath | None:
        return self.dataset._fast_path() if type(self.dataset) is FastDataset else None

    def __why_not_in_place(self) -> str:
        if (path := self.__fast_path()) is None:
            return "your own code makes them"
        if self.batch_sampler is None:
            return "batch_size is None"
        return path.why_not_in_place() or ("" if self.collate_fn is default_collate else "your collate_fn takes them")

    def __is_out_of_order(self) -> bool:
        return bool(self.num_workers and not getattr(self, "in_order", True))

    # ---- Starting an epoch ----

    def __start(self) -> Counting:
        state, self.__restored = self.__restored, None
        with program_end.loading():
            return self.__start_anew() if state is None else self.__start_from(state)

    def __start_from(self, state: Mapping[str, Any]) -> Counting:
        self.__stop_persistent_workers()
        saved, sources, batches = position.read(state), OrderSources(self), length_of(self._index_sampler)
        if not saved.is_own:
            saved.worker_states = []
        if "dataset" in state:
            self.dataset.load_state_dict(state["dataset"])  # type: ignore[attr-defined]
        sampler = sources.with_epoch
        is_past = sampler is not None and saved.sampler_epoch is not None and sampler.epoch > saved.sampler_epoch
        is_over = saved.is_finished or is_past or bool(saved.taken and lightning.is_starting_an_epoch(self))
        if self.num_workers or saved.draws is False:
            self.__stand_in = _stand_in_for(saved, sources)
        elif not is_over or not self.__was_seeded_again():
            sources.restore(saved.at_save, only_global=True)  # the crops and the model's dropout draw from it in turns
        if not is_over:
            if state["batches"] != batches:
                raise _other_length(state, batches)
            if (state.get("is_out_of_order") or self.__is_out_of_order()) and saved.taken not in (0, batches):
                raise ValueError(
                    "With in_order=False, a state does not say which batches were taken, so resuming would repeat some "
                    f"and miss others. Leave out in_order. {position.RESTART}"
                )
            if sampler is not None and saved.sampler_epoch not in (None, sampler.epoch):
                sampler.set_epoch(saved.sampler_epoch)
            return self.__resume(saved, OrderSources(self, self.__stand_in), replays="dataset" not in state)
        with seeds.globals_kept():
            if not saved.is_finished and saved.taken == state["batches"] == batches:
                saved.checksum = None  # a sampler may draw once more as it ends
                deque(ResumedSampler(self._index_sampler, sources, saved), maxlen=0)
            else:
                sources.restore(saved.at_save)
        self.__position = saved
        return self.__start_anew(has_workers_seed=self.persistent_workers and saved.seed_source is not None)

    def __start_anew(self, *, has_workers_seed: bool = False) -> Counting:
        """Persistent workers keep their seed and their generators from the epoch before, and no new seed is drawn."""
        if self.__stand_in and self.__was_seeded_again():
            self.__stand_in = None
        before, generator = self.__position, self.generator or (self.__stand_in and self.__stand_in.generator)
        now = Position(seed_source=(generator or torch.default_generator).get_state(), draws=before.draws)
        if has_workers_seed or self._iterator is not None:
            now.seed_source, now.worker_states = before.seed_source, list(before.worker_states)
        sampler = NotingSampler(self._index_sampler, OrderSources(self, self.__stand_in), now)
        return self.__run(
            Epoch(self, now, sampler, self.__seeding(now) if has_workers_seed else generator, self.__tally)
        )

    def __resume(self, saved: Position, sources: OrderSources, *, replays: bool) -> Counting:
        if not isinstance(self.dataset, IterableDataset):
            sampler = ResumedSampler(self._index_sampler, sources, saved)
            return self.__run(Epoch(self, saved, sampler, self.__seeding(saved), self.__tally))
        taken = saved.taken if replays else 0
        expected = saved.content if saved.is_own else None
        if replays:
            saved.taken, saved.content = 0, None
        saved.worker_states = []
        with seeds.globals_kept():
            sources.restore(saved.at_first or saved.at_save)
            batches = self.__run(Epoch(self, saved, self._index_sampler, self.__seeding(saved), self.__tally))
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
        if not self.num_workers:
            return InProcess(epoch)
        if isinstance(self._iterator, OnProcesses):
            if self.__persisting and self.__persisting.has_other_settings():
                self.__persisting = None
                warnings.warn(
                    "The data set's transform has changed, but persistent workers keep the one that they started with, "
                    "as they do in torch. Leave out persistent_workers to use the new one.",
                    stacklevel=5,
                )
            self._iterator.restart(epoch)
            return self._iterator
        self.check_worker_number_rationality()
        iterator = OnProcesses(epoch)
        if self.persistent_workers:
            self._iterator, self.__persisting = iterator, self.__fast_path()
        return iterator

    def __stop_persistent_workers(self) -> None:
        iterator, self._iterator = self._iterator, None
        if isinstance(iterator, OnProcesses):
            iterator._shutdown_workers()

    def __seeding(self, at: Position) -> torch.Generator:
        """A generator that gives the workers the seed that they had."""
        generator = torch.Generator(self.generator.device if self.generator else "cpu")
        return generator if at.seed_source is None else generator.set_state(at.seed_source.cpu())

    def __was_seeded_again(self) -> bool:
        """By the user, since the state was loaded."""
        (seed, is_fresh), (then, was_fresh) = _seeding_of_torch(), self.__seeding_at_load
        self.__seeding_at_load = then, was_fresh and is_fresh
        return seed != then or (is_fresh and not was_fresh)

    def __keeps_own_place(self) -> bool:
        """With workers, a data set's state is in their copies of it."""
        return not self.num_workers and is_stateful(self.dataset) and not isinstance(self.dataset, torch.nn.Module)


def _stand_in_for(saved: Position, sources: OrderSources) -> GlobalsCopy | None:
    """The global generator as it was saved, unless the user has restored that too.

    A script that seeds torch as it starts would otherwise get its first epochs' order and crops again after a resume.
    """
    with seeds.globals_kept():
        sources.restore(saved.at_save, only_global=True)
        copied = GlobalsCopy()
    return None if torch.equal(copied.generator.get_state(), torch.get_rng_state()) else copied


def _seeding_of_torch() -> tuple[int, bool]:
    """Its seed, and whether nothing has been drawn since."""
    seed = torch.initial_seed()
    return seed, torch.equal(torch.get_rng_state(), torch.Generator("cpu").manual_seed(seed).get_state())


def _other_length(state: Mapping[str, Any], batches: int | None) -> ValueError:
    return ValueError(f"The state is from an epoch of {state['batches']} batches, and this loader has {batches}.")
