"""Make every torch DataLoader in this process load as ours does."""

from __future__ import annotations

import os
import sys
import warnings
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from .. import native
from ..engine import program_end
from ..intercept import Tally, user_line, why_not
from .fast_dataset import FastDataset
from .fast_path import is_known
from .iterators import Epoch, InProcess, OnProcesses
from .position import Position

_replaced: list[Any] = []  # torch's method, while ours is in its place
# By the data set's class and the line of the loop, and then by id. They outlive their loaders.
_tallies: dict[str, dict[int, Tally]] = {}
_STARTUP = "_loaderbench_startup"  # the module of `python -m loaders`


def install() -> None:
    """From its next epoch on, every torch DataLoader in this process loads as `loaders.DataLoader` does.

    That includes subclasses and those that a library builds. Their types and attributes stay as they are.
    """
    native.warn_if_slow()
    if _replaced:
        return
    if DataLoader._get_iterator.__module__ not in (DataLoader.__module__, _STARTUP):
        warnings.warn(
            "Other code has replaced DataLoader._get_iterator, so torch's loaders stay as they are.", stacklevel=2
        )
    else:
        _replaced.append(DataLoader._get_iterator)
        DataLoader._get_iterator = iterator_for  # type: ignore[method-assign, assignment]


def uninstall() -> None:
    """Undo `install`. An epoch that has begun goes on as it is, and so do persistent workers."""
    if _replaced:
        DataLoader._get_iterator = _replaced.pop()  # type: ignore[method-assign]


def has_torchs_iterator(loader: DataLoader[Any]) -> bool:
    """False for a subclass that makes its own."""
    return next(kind for kind in type(loader).__mro__ if "_get_iterator" in vars(kind)) is DataLoader


def iterator_for(loader: DataLoader[Any]) -> Any:
    """In the place of `DataLoader._get_iterator`."""
    epoch = Epoch(
        loader,
        Position(draws=False),
        loader._index_sampler,
        loader.generator,
        _tallies_for(loader).setdefault(0, Tally()),
    )
    epoch.is_resumable = False
    is_batched = loader.batch_sampler is not None and not isinstance(epoch.dataset, IterableDataset)
    if epoch.fast is None and is_batched and is_known(epoch.dataset):
        epoch.fast = FastDataset(epoch.dataset)
    with program_end.loading():
        if not loader.num_workers:
            return InProcess(epoch)
        loader.check_worker_number_rationality()
        return OnProcesses(epoch)


def summary() -> list[str]:
    """What happened in the loaders that `install` has reached, and what the user can conclude from that."""
    lines, overall = [], Tally()
    for name, tallies in _tallies.items():
        total = Tally()
        for tally in tallies.values():
            total.add(tally)
        if total.batches:
            first, *fallbacks = total.lines()
            share = total.wait_seconds / (total.loop_seconds or 1)
            waiting = f"  The loop ran for {total.loop_seconds:,.1f} s, and waited for data {share:.0%} of that time."
            lines += [f"{name}: {first}", *fallbacks, *[waiting] * bool(total.steps)]
            overall.add(total)
    return [*lines, _conclusion(overall)] if lines else []


def _conclusion(tally: Tally) -> str:
    """It names no gain, since the script has run only one way."""
    ours, seen = tally.images - tally.fallen_back + tally.decoded, tally.images + tally.decoded + tally.left_to_opencv
    if seen and 2 * ours >= seen:
        found = f"Loading was sped up for {'all' if ours == seen else 'at least half'} of the images that we saw."
    elif tally.unwatched_images:
        found = "Loading was sped up for the data sets that we know."
    elif (decoded := seen - tally.left_undecoded) > 0:
        found = f"Loading was sped up in part: our C decoded {decoded:,} of the {seen:,} images."
    elif seen or tally.other_calls:
        found = "Our C decoded no image, so the gain may be small."
    else:
        return f"Nothing was sped up: {why_not() or 'we saw no work on images'}."
    own_code = f" Your own code ran as it is: {reason}." if (reason := why_not()) else ""
    return f"{found}{own_code} To measure the gain, put `loaderbench profile --` before the plain `python` command."


def report_on(loader: DataLoader[Any], tally: Tally) -> None:
    """A loader of ours has a tally of its own, which `python -m loaders` reports too."""
    if _STARTUP in sys.modules and not any(id(tally) in each for each in _tallies.values()):
        _tallies_for(loader)[id(tally)] = tally


def _tallies_for(loader: DataLoader[Any]) -> dict[int, Tally]:
    if _STARTUP in sys.modules:
        sys.modules[_STARTUP].report_at_exit(sys.modules[__name__])
    return _tallies.setdefault(f"{loader.dataset.__class__.__name__} at {user_line(sys._getframe(1))}", {})


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_tallies.clear)
