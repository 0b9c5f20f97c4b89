"""Encode the parts that are not saved yet, divided among the ranks.

Parts do not depend on the number of ranks, and each has one writer, so any run can go on from any other.
"""

from __future__ import annotations

import os
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import xxhash

import loaders
from loaders.internals import ItemName, expect_missing_files, find, is_url, of_code, of_module, one_of, picks, shown

from .. import encoders
from ..encoders import Encoder, EncoderSpec, user
from ..encoders.spec import PRECISIONS
from ..migrations import extract as migrations
from ..output.progress import Progress
from ..system.ranks import Ranks
from . import losses, output, recheck
from .digests import Digests, digesting
from .parts import Part, Writer


@dataclass(frozen=True)
class Request:
    data: str
    out: Path
    encoder: EncoderSpec
    seeded: bool = False  # whether features without meaning are accepted
    loader: str = "threads"
    batch_size: int = 32
    num_workers: int | None = None
    drop_missing: bool = False  # whether the saved features of files that cannot be read any more may go
    value_range: tuple[float, float] | None = None


def run(request: Request, ranks: Ranks, progress: Progress) -> str | None:
    """Returns a summary on rank 0."""
    folder = request.out
    one_of("--loader", request.loader, [name for name in loaders.names() if name != "pixel-cache"])
    encoders.check(request.encoder)
    earlier_run = output.read_manifest(folder)
    dataset = loaders.ImageDataset(find(request.data))
    if not any(isinstance(path, ItemName) or os.path.exists(path) for path in picks(dataset._source)):
        raise FileNotFoundError(f"None of the images of {shown(request.data)} exists. The first is {dataset.paths[0]}.")
    encoder = _build(request, ranks.device)
    migrations.match_saved_preprocess(encoder, earlier_run.encoder.get("preprocess") if earlier_run else None)
    dataset.preprocess = encoder.preprocess
    wanted = _manifest(request, encoder, dataset)
    # The encoder's variables are left out, since one may hold the rank.
    shared = wanted.names, wanted.encoder | _code(request, encoder, variables=False)
    if any(other != shared for other in ranks.gather(shared)):
        raise ValueError("The ranks see different images, weights or code. Give every machine the same ones.")

    with ExitStack() as stack:
        if ranks.rank == 0:
            stack.enter_context(output.locked(folder))
            wanted = output.begin(folder, wanted, len(dataset))
        every = output.parts_of(folder, wanted := ranks.agree(wanted), dataset, _place(request.data))
        if not (folder / output.MANIFEST).exists():
            raise OSError(f"Rank {ranks.rank} cannot see {folder}. --out must be a folder that all machines share.")
        parts = [part for part in every if part.indices]
        left = _parts_left(parts, dataset, encoder, request, ranks)
        if not request.drop_missing:
            losses.refuse_unreadable(left, folder, ranks)
            replaced = left + every[len(parts) :]
            losses.refuse_unlisted(migrations.saved_names(replaced, folder, earlier_run), parts, folder)
        ranks.gather(None)
        if ranks.rank == 0:
            output.reopen(folder, wanted)
            for part in every[len(parts) :]:
                part.remove()
        ranks.gather(None)
        if ours := left[ranks.rank :: ranks.count]:
            with digesting(dataset) as (twin, digests):
                _encode(_Batches(ours, request.batch_size, digests), twin, encoder, request, ranks.device, progress)
        ranks.gather(None)
        if ranks.rank:
            return None
        skipped = output.finish(folder, parts, dataset)

    if skipped == len(dataset):
        raise ValueError(f"No image could be read. {folder / output.SKIPPED} gives the reasons.")
    earlier = len(dataset) - sum(len(part.indices) for part in left)
    lines = [*encoder.notes, f"Saved the features of {len(dataset) - skipped:,} images; see {folder / output.INDEX}."]
    lines += [f"{earlier:,} of {len(dataset):,} files were done by an earlier run."] if earlier else []
    lines += [f"Skipped {skipped:,}; see {folder / output.SKIPPED}."] if skipped else []
    return "\n".join(lines)


def _parts_left(
    parts: list[Part], dataset: loaders.ImageDataset, encoder: Encoder, request: Request, ranks: Ranks
) -> list[Part]:
    """Every rank stops if the encoder no longer gives the features of the other parts."""

    def load(indices: list[int]) -> loaders.Loader:
        return _loader(request, dataset, [indices], ranks.device, num_workers=0)

    def encode(images: torch.Tensor) -> torch.Tensor:
        assert encoder.model is not None
        return torch.from_numpy(_as_numpy(encoder.model(images)))

    ours = parts[ranks.rank :: ranks.count]
    done = [part for part in ours if part.is_done() and migrations.upgrade_receipt(part, dataset)]
    holds = recheck.still_holds(done, load, encode, PRECISIONS[request.encoder.precision], request.batch_size)
    if not all(ranks.gather(holds)):
        raise ValueError(
            f"{request.out} holds features that the encoder no longer gives for the same images, so something that it "
            "reads has changed. Choose another --out."
        )
    finished = {number for some in ranks.gather([part.number for part in done]) for number in some}
    return [part for part in parts if part.number not in finished]


def _place(data: str) -> str:
    return shown(data) if is_url(data) else os.path.abspath(os.path.expanduser(data))


def _loader(
    request: Request, dataset: loaders.ImageDataset, batches: Any, device: torch.device, num_workers: int | None
) -> loaders.Loader:
    options = {"batch_sampler": batches, "num_workers": num_workers, "device": device}
    return loaders.create(request.loader, dataset, **options, seed=0, on_error="skip")


def _build(request: Request, device: torch.device) -> Encoder:
    encoder = encoders.build(request.encoder, device)
    if encoder.model is None:
        raise ValueError("The encoder none gives no features. Choose another with --encoder.")
    if encoder.needs_border:
        raise ValueError(
            f"timm pads the pictures for {encoder.label}, and extract cannot, so the features would not be timm's. "
            "Choose another model, or use loaders.FeatureCache with timm's transform."
        )
    if (encoder.weights == "seeded" or encoder.simulated) and not request.seeded:
        raise ValueError(
            f"{encoder.label} would run on random weights, so its features would mean nothing. "
            "Give --weights (pretrained, for timm and OFA), or --seeded to go on anyway."
        )
    if request.value_range:
        encoder.preprocess = replace(encoder.preprocess, value_range=request.value_range)
    return encoder


def _manifest(request: Request, encoder: Encoder, dataset: loaders.ImageDataset) -> output.Manifest:
    spec, model = request.encoder, getattr(encoder.model, "_orig_mod", encoder.model)
    # Seeded weights are calibrated by running the model, so their last bits vary with the number of threads.
    untrained = encoder.weights == "seeded" or encoder.simulated
    recipe = {
        "encoder": encoder.label,
        "size": "{} x {}".format(*encoder.preprocess.size),
        "precision": spec.precision,
        "output": "pooled" if spec.pooled else "tokens",
        "weights": "seeded" if untrained else of_module(cast(torch.nn.Module, model)).hex(),
        "preprocess": repr(encoder.preprocess),
        **_code(request, encoder, variables=True),  # not last, so that its line can be deleted from the JSON
        "decoding": "nvjpeg" if request.loader == "nvjpeg" else "cpu",
    }
    shared = os.path.commonpath([os.path.abspath(min(dataset.paths)), os.path.abspath(max(dataset.paths))])
    names = xxhash.xxh3_128()
    for path in dataset.paths:
        names.update(os.fsencode(os.path.abspath(path).removeprefix(shared)) + b"\0")
    place = shown(request.data) if is_url(request.data) else os.path.realpath(os.path.expanduser(request.data))
    return output.Manifest(
        data=place.encode(errors="backslashreplace").decode(),
        names=names.hexdigest(),
        encoder=recipe,
        part_size=output.part_size(len(dataset), request.batch_size),
    )


def _code(request: Request, encoder: Encoder, *, variables: bool) -> dict[str, str]:
    """Only for the user's own encoder: an upgrade of ours, or of timm, must not stop a run from going on."""
    name = request.encoder.name
    is_users = user.is_reference(name) and not name.startswith(("timm:", "hf:")) and not encoder.simulated
    return {"code": of_code(encoder.model, variables=variables).hex()} if is_users else {}


class _Batches:
    """A batch sampler over parts. It opens a part's writer just before the loader first reads from that part."""

    def __init__(self, parts: list[Part], batch_size: int, digests: Digests) -> None:
        self.batch_size = batch_size
        self.writers: deque[Writer] = deque()
        self.images = sum(len(part.indices) for part in parts)
        self._parts, self._digests = parts, digests

    def __len__(self) -> int:
        return sum(len(part.indices[:: self.batch_size]) for part in self._parts)

    def __iter__(self) -> Iterator[range]:
        for part in self._parts:
            self.writers.append(Writer(part, self._digests))
            for start in range(0, len(part.indices), self.batch_size):
                yield part.indices[start : start + self.batch_size]


def _encode(
    batches: _Batches,
    dataset: loaders.ImageDataset,
    encoder: Encoder,
    request: Request,
    device: torch.device,
    progress: Progress,
) -> None:
    assert encoder.model is not None
    writers = batches.writers
    loader = _loader(request, dataset, batches, device, request.num_workers)
    if request.drop_missing:
        expect_missing_files(loader)

    def finish_oldest() -> None:
        writers[0].finish(dict(loader.skipped), device.type)
        writers.popleft()

    phase = f"Encoding {batches.images:,} images in batches of {request.batch_size:,}"
    try:
        with loader, torch.inference_mode(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Skipped \d+ bad")  # the summary counts them
            for batch in progress.over(phase, cast(Sequence[loaders.Batch], loader)):
                indices = batch.indices.tolist()
                while indices[0] not in writers[0].part.indices:  # those parts ended in skipped files
                    finish_oldest()
                writers[0].add(indices, _as_numpy(encoder.model(batch.images)))
                if indices[-1] == writers[0].part.indices[-1]:
                    finish_oldest()
        while writers:
            finish_oldest()
    finally:
        for writer in writers:
            writer.abandon()


def _as_numpy(features: torch.Tensor) -> np.ndarray:
    """NumPy has no bfloat16. float32 holds its values exactly."""
    features = features.cpu()
    return (features.float() if features.dtype == torch.bfloat16 else features).numpy()
