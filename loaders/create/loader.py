"""Epochs, resuming and the bad-file policy, written once for every strategy."""

from __future__ import annotations

import math
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from torch.utils.data import SequentialSampler

from ..checks import whole_number
from ..contracts import Load, Loaded, Strategy, Task
from ..datasets.jobs import Job
from ..errors import BadImageError, Skipped
from ..options import Options
from ..samplers import SampledEpoch
from .plan import Plan
from .skips import MAX_UNREADABLE, Skips

STATE_FORMAT = 1
MAX_EPOCH = 2**32 - 1


@dataclass
class _Position:
    epoch: int
    step: int = 0  # planned batches that the user has passed; prefetched ones don't count
    saved: Mapping[str, Any] | None = None  # what a restored state holds of the user's sampler
    sampled: SampledEpoch | None = None
    waiting: bool = True  # no batch has been asked for yet
    withdrawn: bool = False  # its iterator is to run the upcoming epoch instead


class Setup(NamedTuple):
    """How a loader loads its dataset as that now stands."""

    job: Job
    strategy: Strategy
    is_approximate: bool = False
    has_copies: bool = False  # whether its workers hold copies of the dataset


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
        self._upcoming = self._first = _Position(0)
        self._running: _Position | None = None
        self._restored: _Position | None = None
        self._served: object = None  # stands for the stream that the strategy is working on, and its process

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
        """Whether you have given up Pillow's exact pixels, by `draft=True` or by crops of stored pixels."""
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
        state = {"format": STATE_FORMAT, **self._plan.state(), "epoch": position.epoch, "step": position.step}
        sampler = position.sampled.state(position.step) if position.sampled else position.saved
        return state | self._shape() | ({"sampler": sampler} if sampler and position.step else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `iter()` go on from a saved position, with its seed. The strategy and workers may differ."""
        if state.get("format") != STATE_FORMAT:
            raise ValueError(f"This release reads loader states of format {STATE_FORMAT}, not {state.get('format')!r}.")
        for name, ours in self._shape().items():
            if state.get(name) != ours:
                raise ValueError(f"The state was saved with {name}={state.get(name)!r}, but this loader has {ours!r}.")
        epoch = whole_number("epoch", state.get("epoch"), 0, MAX_EPOCH)
        step = whole_number("step", state.get("step"), 0, None)
        self._plan.restore(state, step)
        if self._job.seed != self._plan.seed:
            self._stop_workers()  # processes hold copies of the old seed
            self._job.seed = self._plan.seed
        self.set_epoch(epoch)
        self._upcoming = self._restored = _Position(epoch, step, state.get("sampler"))

    def close(self) -> None:
        """Stop the workers and free the buffers. Batches that you still hold stay valid."""
        self._close()

    def __enter__(self) -> Loader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _adopt(self, setup: Setup) -> None:
        self._job, self._strategy, self._approximate, self._has_copies = setup
        self._settings = self._job.settings()
        self._contents: object = None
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
            self._upcoming = self._restored = _Position(self._restored.epoch, self._restored.step, self._restored.saved)

    def _epoch(self, load: Load) -> Iterator[Loaded]:
        """Start the next epoch. `load` is `_load`, or something in front of it, such as the feature cache."""
        return self._steps(load, *self._begin())

    def _begin(self) -> tuple[_Position, Iterator[Task]]:
        self._follow_dataset()
        self._plan.check_ranks()
        if not self._can_keep_workers():
            self._stop_workers()
        # Often rank 0 alone looks at a first batch. That must not put it an epoch ahead of the others.
        if self._running is self._first and self._first.step == 1 and self._plan.is_dealt_by_epoch:
            self._upcoming = _Position(0)
        self._running = position = self._upcoming
        self._upcoming = _Position(position.epoch + 1)
        position.sampled = self._plan.sampled(position.step, position.saved)
        return position, self._plan.tasks(position.epoch, position.step, position.sampled)

    def _can_keep_workers(self) -> bool:
        before, self._settings = self._settings, self._job.settings()
        is_same = list(map(id, before)) == list(map(id, self._settings))
        if self._has_copies and self._options.persistent_workers:
            earlier, self._contents = self._contents, self._job.contents()
            is_trusted = self._contents is not None or self._options.persistent_workers == "always"
            is_same &= is_trusted and earlier == self._contents
        return is_same and bool(self._options.persistent_workers)

    def _steps(self, load: Load, position: _Position, tasks: Iterator[Task]) -> Iterator[Loaded]:
        if position.withdrawn:
            position, tasks = self._begin()
        position.waiting = False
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
        self._plan.check_ranks()  # the first rank to start has only now heard from the others
        if self._running is position:
            self._running = None
        if not self._options.persistent_workers:
            self._stop_workers()
        skips.warn(position.epoch)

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
