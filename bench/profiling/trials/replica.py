"""The job's data set and loader settings, as the hooks saved them, and the loaders that can be built from them."""

from __future__ import annotations

import os
import pickle
import sys
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

import loaders
from loaders.internals import FastPath

from ..hooks import FOLDER
from .request import DROP_IN, STRATEGY, Changes, Request

# The copy is alone, and must not look for the job's other ranks.
LEFT_OUT = (FOLDER, "PYTHONPATH", "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")


class Replica:
    def __init__(self, request: Request) -> None:
        """Takes on the job's folder, import path, arguments and environment, which its data set may rely on."""
        self.request = request
        with open(request.snapshot, "rb", closefd=False) as file:
            file.seek(0)
            job = pickle.load(file)
            self._offset = file.tell()
        os.chdir(job["cwd"])
        os.environ.update({name: value for name, value in job["environ"].items() if name not in LEFT_OUT})
        sys.path[:0], sys.argv = job["path"], job["argv"]
        torch.set_num_threads(job["threads"])
        parts = self._parts()
        self._shared = parts["dataset"]
        self.settings, self.collated = parts["settings"], parts["collated"]
        self.size = None if isinstance(self._shared, IterableDataset) else len(self._shared)

    def dataset(self) -> Any:
        """A new one, which has opened no file that workers would then share."""
        return self._parts()["dataset"]

    def loader(self, changes: Changes, indices: list[int], dataset: Any = None) -> Any:
        """Each epoch loads `indices` as they then stand."""
        settings = self.settings | {name: value for name, value in changes.items() if name in self.settings}
        if dataset is None:
            dataset = self._shared if settings["num_workers"] else self.dataset()
        if "name" in settings:
            name = changes.get(STRATEGY, settings["name"])
            del settings["name"]
            return loaders.create(str(name), dataset, batch_size=self.request.batch_size, sampler=indices, **settings)
        if not settings["num_workers"]:
            settings |= {"prefetch_factor": None, "persistent_workers": False}
        kind = loaders.DataLoader if self.request.ours or DROP_IN in changes else DataLoader
        if self.request.plain and DROP_IN not in changes:
            kind, dataset = DataLoader, kind(dataset).dataset
        batch_size = self.request.batch_size if self.collated else None
        return kind(dataset, batch_size, sampler=None if self.size is None else indices, **settings)

    def is_native(self) -> bool:
        """Whether our loaders read this data set's files themselves."""
        path = FastPath(self._shared)
        if "name" not in self.settings:
            return path.is_of_use
        datasets = [part.dataset for part in path.parts.values()]  # `create` knows fewer, and compiles nothing
        return path.is_of_use and all(
            isinstance(each, loaders.ImageDataset) and (each.preprocess or _is_compiled(each.transform))
            for each in datasets
        )

    def _parts(self) -> dict[str, Any]:
        with open(self.request.snapshot, "rb", closefd=False) as file:
            file.seek(self._offset)
            return dict(pickle.load(file))


def _is_compiled(transform: Any) -> bool:
    return type(transform).__module__.startswith("loaders.")
