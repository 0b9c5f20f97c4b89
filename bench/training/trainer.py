"""Ultralytics' detection trainer, fed by our loader. Importing this module imports Ultralytics."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import yaml

import loaders
from loaders.internals import VENDORS, data_yaml, default_workers

from ..integrations import ultralytics
from ..output.addresses import without_credentials
from .adapter import TrainingLoader, TrainingSet, augment_of
from .read_only import ReadOnlyDataset

_utils = ultralytics.load("utils")
_data = ultralytics.load("data.utils")
DetectionTrainer: Any = ultralytics.load("models.yolo.detect").DetectionTrainer


class Trainer(DetectionTrainer):
    """Training batches come from `loaders`; all else stays Ultralytics' own, but may not write into the data set.

    A subclass may set `loader` to another strategy, and `cache_dir` for `pixel-cache`, which `cache=True` chooses.
    """

    # Processes, since threads would share the GIL with the trainer's kernel launches.
    loader = "pipeline"
    cache_dir: str | os.PathLike[str] | None = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        augment_of(self.args)
        self._ranks = 1 if _utils.RANK == -1 else _utils.WORLD_SIZE
        self._cpu_ranks = self._ranks > 1 and self.device.type == "cpu"
        if self._ranks > 1:  # it would count one host's devices, and no CPUs
            self.world_size = self._ranks
        if self._cpu_ranks:
            torch.set_num_threads(default_workers())

    def get_dataset(self) -> dict[str, Any]:
        """The yaml is read as DetectionDataset reads it, so its `download` is never run."""
        if self.args.task != "detect":
            raise ValueError(
                f'bench.yolo.Trainer trains only detectors, and the task is "{self.args.task}". '
                "Leave out trainer=, and run the script with python -m loaders."
            )
        file = str(self.args.data)
        if os.path.isdir(file):
            file = str(_data.find_dataset_yaml(Path(file)))
        elif not data_yaml.is_yaml(file) or "://" in file:
            raise ValueError(
                f"bench.yolo.Trainer needs a data set's yaml on this disk, not {without_credentials(file)}."
            )
        elif not os.path.exists(os.path.expanduser(file)):  # one that Ultralytics ships, such as coco.yaml
            file = ultralytics.load("utils.checks").check_file(file)
        self._described = data_yaml.describe(file, [_utils.DATASETS_DIR])
        with self._plain_yaml() as self.args.data:
            data = super().get_dataset()
        self.args.data = data["yaml_file"] = os.path.abspath(self._described.file)
        return data

    def build_dataset(self, img_path: Any, mode: str = "train", batch: int | None = None) -> Any:
        """Every data set comes from here, also the one by which `batch=-1` is chosen."""
        arguments = self.args
        if mode == "train":
            fraction = _data.get_split_fraction(arguments.fraction, "train")
            return TrainingSet(img_path, arguments, self._described.classes, fraction)
        model = ultralytics.load("utils.torch_utils").unwrap_model(self.model)
        return ReadOnlyDataset(
            img_path=img_path,
            data=self.data,
            imgsz=arguments.imgsz,
            batch_size=batch,
            augment=False,
            hyp=arguments,
            rect=True,
            stride=max(int(model.stride.max()), 32),
            cache=None if str(arguments.cache).lower() == "disk" else arguments.cache,  # "disk" is beside the images
            single_cls=bool(arguments.single_cls),
            classes=arguments.classes,
            fraction=_data.get_split_fraction(arguments.fraction, arguments.split),
            prefix=_utils.colorstr("val: "),
        )

    def get_validator(self) -> Any:
        validator = super().get_validator()
        validator.build_dataset = self.build_dataset  # for when it has no loader, or an empty one
        return validator

    def get_dataloader(self, dataset_path: Any, batch_size: int = 16, rank: int = 0, mode: str = "train") -> Any:
        if mode != "train":
            return super().get_dataloader(dataset_path, batch_size, rank, mode)
        dataset = self.build_dataset(dataset_path)
        share = len(dataset) if rank == -1 else math.ceil(len(dataset) / self._ranks)
        name = "pixel-cache" if self.args.cache else self.loader
        usual_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "loaderbench")
        loader = loaders.create(
            name,
            dataset,
            batch_size=min(batch_size, share),
            num_workers=min(self.args.workers, default_workers()),
            shuffle=True,
            seed=self.args.seed,
            drop_last=bool(self.args.compile),
            device=self.device if self.device.type in VENDORS else None,
            on_error="skip",
            shard="none" if rank == -1 else "even",
            cache_dir=(self.cache_dir or usual_cache) if name == "pixel-cache" else None,
        )
        return TrainingLoader(loader, share, epoch=lambda: getattr(self, "epoch", 0), warn=_utils.LOGGER.warning)

    def final_eval(self) -> None:
        if not self._cpu_ranks:
            with self._plain_yaml() as self.validator.args.data:  # the validator reads the yaml again
                super().final_eval()
            self.validator.args.data = self.args.data
        elif _utils.RANK == 0:  # its second validation of best.pt assumes that ranks have accelerators
            for checkpoint in filter(Path.exists, (self.last, self.best)):
                ultralytics.load("utils.torch_utils").strip_optimizer(checkpoint)

    @contextmanager
    def _plain_yaml(self) -> Iterator[str]:
        """A yaml that holds only absolute paths and names."""
        splits = {split: self._described.sources(split) for split in ("train", self.args.split)}
        content = {
            split: paths if paths[1:] else paths[0] for split, paths in (self._described.splits | splits).items()
        }
        content["path"] = self._described.root  # COCO's own scoring looks for `annotations` there
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "data.yaml")
            file.write_text(yaml.safe_dump({**content, "names": self._described.classes}), encoding="ascii")
            yield str(file)

    # Ultralytics' DDP is for accelerators. The three methods below let CPU ranks under torchrun join in, over gloo.

    def _setup_ddp(self) -> None:
        if not self._cpu_ranks:
            super()._setup_ddp()
        elif not dist.is_initialized():
            dist.init_process_group("gloo")

    def _setup_train(self) -> None:
        if self._cpu_ranks:
            self.world_size = 1  # until the model is wrapped, which it would do with the index of a device
        super()._setup_train()

    def _build_train_pipeline(self) -> None:
        if self._cpu_ranks:
            self.world_size = self._ranks
            self.model: Any = torch.nn.parallel.DistributedDataParallel(self.model, find_unused_parameters=True)
        super()._build_train_pipeline()
