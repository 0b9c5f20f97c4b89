"""Epochs, resuming and the bad-file policy, written once for every strategy."""

from __future__ import annotations

import math
import os
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from torch.utils.data import DistributedSampler, SequentialSampler

from .checks import whole_number
from .contracts import Load, Loaded, Strategy, Task
from .datasets.jobs import Job
from .errors import BadImageError, Skipped
from .options import Options
from .plan import Plan, launched_as
from .skips import MAX_UNREADABLE, Skips

STATE_FORMAT = 1
MAX_EPOCH = 2**32 - 1


@dataclass
class _Position:
    epoch: int
    step: int = 0  # planned batches that the user has passed; prefetched ones don't count
    waiting: bool = True  # no batch has been asked for yet
    withdrawn: bool = False  # its iterator is to run the upcoming epoch instead


class Setup(NamedTuple):
    """How a loader loads its dataset as that now stands."""

    job: Job
    strategy: Strategy
    is_approximate: bool = False


class _Sampler(SequentialSampler):
    """Stands where training frameworks look for a DataLoader's sampler, to tell it the epoch. It gives no indices.

    Under `overfit_batches`, Lightning tries to rebuild any loader with another class of sampler as a DataLoader.
    """

    def __init__(self, loader: Loader) -> None:
        self.set_epoch = loader._announce_epoch
        self.batch_size = loader.batch_size


class Loader:
    """An iterable of batches, made by `create`. Each `iter()` starts the next epoch.

    Workers start with the first batch and stop on `close()`, at the end of a `with`, or when the loader is dropped.
    Use a loader from one thread at a time.
    """

    def __init__(self, set_up: Callable[[], Setup], options: Options) -> None:
        self._set_up = set_up
        self._adopt(set_up())
        self._options = options
        self._plan = Plan(self._job.dataset, options)
        self._skipped: dict[str, Skipped] = {}
        self._most_unreadable: float = MAX_UNREADABLE
        self._upcoming = _Position(0)
        self._running: _Position | None = None
        self._restored: _Position | None = None
        self._served: object = None  # stands for the stream that the strategy is working on, and its process
        self._finished: tuple[int, object] | None = None  # the last whole epoch, and the sampler's own epoch then
        self._warned: set[str] = set()

    @property
    def dataset(self) -> Any:
        return self._job.dataset

    @property
    def batch_size(self) -> int:
        return self._options.batch_size

    @property
    def num_workers(self) -> int:
        return self._options.num_workers

    @property
    def sampler(self) -> _Sampler:
        """Only for `loader.sampler.set_epoch(epoch)`, which Lightning calls. It reaches your own sampler too."""
        return _Sampler(self)

    batch_sampler = sampler  # Lightning reads this of any loader that has a sampler, and for DeepSpeed its batch_size

    @property
    def approximate(self) -> bool:
        """Whether you have given up pixels equivalent to Pillow's, by `draft=True` or by crops of stored pixels."""
        return self._approximate

    @property
    def skipped(self) -> list[Skipped]:
        """The files passed over so far, each once, with `path` and `reason`."""
        return list(self._skipped.values())

    def __len__(self) -> int:
        """Batches in an epoch. Skips may leave fewer, except under shard="even"."""
        return len(self._plan)

    def __iter__(self) -> Iterator[Any]:
        return map(self._batch, self._epoch(self._load))

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next `iter()` runs. A restored position within that epoch is kept."""
        epoch = whole_number("epoch", epoch, 0, MAX_EPOCH)
        if epoch != self._upcoming.epoch:
            self._upcoming = _Position(epoch)
        self._running = None
        if self._restored and self._restored.epoch != epoch:
            self._restored = None
        for sampler in self._plan.samplers:
            if tell := getattr(sampler, "set_epoch", None):
                tell(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that you took, as plain values."""
        position = self._running or self._upcoming
        place = {"seed": self._plan.seed, "epoch": position.epoch, "step": position.step}
        return {"format": STATE_FORMAT, **place, **self._shape()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `iter()` go on from a saved position, with its seed. The strategy and workers may differ."""
        if state.get("format") != STATE_FORMAT:
            raise ValueError(f"This release reads loader states of format {STATE_FORMAT}, not {state.get('format')!r}.")
        for name, ours in self._shape().items():
            if state.get(name) != ours:
                raise ValueError(f"The state was saved with {name}={state.get(name)!r}, but this loader has {ours!r}.")
        limits = {"seed": 2**64 - 1, "epoch": MAX_EPOCH, "step": None}
        seed, epoch, step = (whole_number(name, state.get(name), 0, most) for name, most in limits.items())
        if seed != self._plan.seed:
            self._stop_workers()  # processes hold copies of the old seed
            self._plan.seed = self._job.seed = seed
        self.set_epoch(epoch)
        self._upcoming = self._restored = _Position(epoch, step)

    def close(self) -> None:
        """Stop the workers and free the buffers. Batches that you still hold stay valid."""
        self._close()

    def __enter__(self) -> Loader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _adopt(self, setup: Setup) -> None:
        self._job, self._strategy, self._approximate = setup
        self._settings = self._job.settings()
        self._close = weakref.finalize(self, self._strategy.close)

    def _follow_dataset(self) -> None:
        """Between epochs, the user may have given it another transform, or a Subset other indices."""
        self._check_open()
        if self._job.is_outdated():
            setup = self._set_up()
            setup.job.seed = self._plan.seed
            self._served = None
            self._close()
            self._adopt(setup)

    def _batch(self, loaded: Loaded) -> Any:
        """The job is looked up each time, since `_follow_dataset` may replace it after `iter()`."""
        return self._job.batch(loaded)

    def _name(self, index: Any) -> str:
        return self._job.name(index)

    def _shape(self) -> dict[str, Any]:
        """All that must be equal for a saved step to mean the same batches."""
        settings = {name: getattr(self._options, name) for name in ("batch_size", "shuffle", "drop_last", "shard")}
        return {"size": self._plan.size, "world_size": self._plan.place[1], **settings}

    def _announce_epoch(self, epoch: int) -> None:
        """`set_epoch` for Lightning, which calls `iter()` twice before it names the epoch, and may not call it again.

        So the epoch also holds for an iterator that has not begun, and such iterators use up no restored position.
        """
        running = self._running
        self.set_epoch(epoch)
        if running and running.waiting:
            running.withdrawn = True
        if self._restored and self._restored.waiting:
            self._upcoming = self._restored = _Position(self._restored.epoch, self._restored.step)

    def _epoch(self, load: Load) -> Iterator[Loaded]:
        """Start the next epoch. `load` is `_load`, or something in front of it, such as the feature cache."""
        return self._steps(load, *self._begin())

    def _begin(self) -> tuple[_Position, Iterator[Task]]:
        self._follow_dataset()
        before, self._settings = self._settings, self._job.settings()
        if list(map(id, before)) != list(map(id, self._settings)) or not self._options.persistent_workers:
            self._stop_workers()
        self._running = position = self._upcoming
        self._upcoming = _Position(position.epoch + 1)
        return position, self._plan.tasks(position.epoch, position.step)

    def _steps(self, load: Load, position: _Position, tasks: Iterator[Task]) -> Iterator[Loaded]:
        if position.withdrawn:
            position, tasks = self._begin()
        position.waiting = False
        self._warn_of_repeats(position.epoch)
        skips = Skips(self.dataset, self._name, self._skipped, self._most_unreadable)
        step, whole = position.step, position.step == 0
        try:
            for loaded in load(tasks):
                self._apply_policy(loaded, skips)
                if not loaded.indices and self._options.shard == "even":
                    loaded = self._stand_in(position, load, skips)
                step += 1
                ready = [loaded]
                del loaded  # a waiting iterator must not keep a batch that the user has dropped
                if ready[0].indices:
                    position.step = step  # not for empty steps, which a state saved after an outage must try again
                    yield ready.pop()
        except GeneratorExit:  # Lightning, for one, counts the batches and never asks past the last
            skips.warn(position.epoch)
            raise
        if whole:
            skips.check_whole_epoch()
        self._finished = position.epoch, self._sampler_epoch()
        if self._running is position:
            self._running = None
        if not self._options.persistent_workers:
            self._stop_workers()
        skips.warn(position.epoch)

    def _warn_of_repeats(self, epoch: int) -> None:
        """Accelerate and Lightning mend both of these in a DataLoader, so their users do not expect them."""
        if not (self._options.shard or self._options.may_load_all or self._plan.samplers) and (ranks := launched_as()[1]) > 1:
            self._warn_once(
                f"This loader gives its whole data set to each of the {ranks} ranks. To divide it, pass "
                'shard="even" for training or shard="exact" for evaluation. If each rank is meant to load all of '
                "it, say so with a sampler=, such as range(len(dataset))."
            )
        if (theirs := self._sampler_epoch()) is not None and self._finished == (epoch - 1, theirs):
            self._warn_once(
                "The sampler shuffles by its epoch, which has not changed, so it repeats the last epoch's order. "
                "Call loader.set_epoch(epoch) before each epoch."
            )

    def _sampler_epoch(self) -> object:
        known = (each for each in self._plan.samplers if type(each) is DistributedSampler)
        return next((sampler.epoch for sampler in known if sampler.shuffle), None)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=4)

    def _stop_workers(self) -> None:
        self._served = None
        self._strategy.close()

    def _stand_in(self, position: _Position, load: Load, skips: Skips) -> Loaded:
        """Other images for a step whose own were all bad: a rank that missed a step would hang the others."""
        for loaded in load(self._plan.stand_ins(position.epoch, position.step)):
            self._apply_policy(loaded, skips)
            if loaded.indices:
                return loaded
        raise ValueError('No image in the data set can be loaded, so shard="even" cannot fill its steps.')

    def _apply_policy(self, loaded: Loaded, skips: Skips) -> None:
        if loaded.bad and self._options.on_error == "raise":
            raise BadImageError(*next(iter(loaded.bad.values())))
        skips.add(loaded)

    def _load(self, tasks: Iterator[Task]) -> Iterator[Loaded]:
        """One answer for each task, in order.

        A strategy serves one stream at a time. If another stream has taken it over in between, this one takes it
        back and asks again for what it was still owed. So does a forked child, from workers of its own.
        """
        owed: deque[Task] = deque()
        token = object()

        def feed() -> Iterator[Task]:
            yield from list(owed)
            for task in tasks:
                owed.append(task)
                yield task

        while True:
            self._check_open()
            if self._served != (token, os.getpid()):
                self._served = token, os.getpid()
                answers = self._strategy.load(feed())
            try:
                ready = list(islice(answers, 1))
            except Exception:
                self._check_open()  # another thread may have closed it meanwhile, as the program's end does
                raise
            if not ready:
                return
            owed.popleft()
            yield ready.pop()

    def _check_open(self) -> None:
        if not self._close.alive:
            raise ValueError("This loader is closed. Create another.")


def expect_missing_files(loader: Loader) -> None:
    """From now on, no run of missing files is an outage. A lost root or a failing disk still is."""
    loader._most_unreadable = math.inf
