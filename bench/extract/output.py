"""The output folder: what it was made from, its parts, and the two lists that are written once all parts are saved."""

from __future__ import annotations

import csv
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import pydantic

from loaders import ImageDataset
from loaders.internals import absolute, picks

from ..output import sheets
from . import full_disk
from .parts import RECEIPTS, Part, Receipt, save

FORMAT = 3
MANIFEST, INDEX, SKIPPED = "extract.json", "index.csv", "skipped.csv"
USUAL_PARTS = 64  # an interruption loses at most one part on each rank
LARGEST_PART = 4096
OPTIONAL = ("decoding", "code")  # a manifest without these takes those of the next run whose features agree


class _Versioned(pydantic.BaseModel):
    format: int = FORMAT


class Manifest(_Versioned):
    data: str
    names: str  # a digest of the images' paths below the folder that they share
    encoder: dict[str, str]  # all that decides an image's features
    part_size: pydantic.PositiveInt
    parts: int = 0  # the most that the folder may hold


def part_size(images: int, batch_size: int) -> int:
    return batch_size * math.ceil(min(images / USUAL_PARTS, LARGEST_PART) / batch_size)


def read_manifest(folder: Path) -> Manifest | None:
    """None for a folder that is free to take features."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. --out takes a folder.")
    path = folder / MANIFEST
    if not path.exists():
        for pattern in (INDEX, SKIPPED, RECEIPTS, "features-*.npy"):
            if taken := next(folder.glob(pattern), None):
                raise FileExistsError(f"{taken} exists, without {MANIFEST}. Choose another --out.")
        return None
    try:
        text = path.read_bytes()
        if (found := _Versioned.model_validate_json(text).format) > FORMAT:
            raise ValueError(f"{path} has format {found}, and this release reads up to {FORMAT}. Upgrade loaderbench.")
        return Manifest.model_validate_json(text)
    except pydantic.ValidationError as error:
        raise ValueError(f"{path} is damaged, or was not written by loaderbench. Choose another --out.") from error


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    lock = filelock.FileLock(folder / ".lock")
    try:
        with full_disk.writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
    except filelock.Timeout:
        raise OSError(f"Another extract is writing to {folder}. Wait for it, or choose another --out.") from None
    try:
        yield
    finally:
        lock.release()


def begin(folder: Path, wanted: Manifest, images: int) -> Manifest:
    """Start the folder, or go on with it. Other features than those wanted are never mixed in or overwritten."""
    earlier = read_manifest(folder)
    if not any(folder.glob("features-*.npy")) and not any(folder.glob(f"{RECEIPTS}/*.json")):
        earlier = None  # as after a run that stopped for want of an option
    if earlier:
        for name, value in wanted.encoder.items():
            found = earlier.encoder.get(name, value if name in OPTIONAL else None)
            if found != value and name == "code":
                raise ValueError(
                    f"{folder} holds features made with other code: the encoder, a variable that it reads or Python's "
                    "release has changed. Choose another --out. If you are sure that the features are the same, delete "
                    f'the line "code" from {folder / MANIFEST} to go on.'
                )
            if found != value:
                raise ValueError(
                    f"{folder} holds features made with {name} {found}, not {value}. Choose another --out."
                )
        if earlier.data != wanted.data and earlier.names != wanted.names:
            raise ValueError(f"{folder} holds the features of other images, from {earlier.data}. Choose another --out.")
    size = (earlier or wanted).part_size
    parts = max(math.ceil(images / size), earlier.parts if earlier else 0)
    manifest = wanted.model_copy(update={"part_size": size, "parts": parts})
    if not earlier:
        save(folder / MANIFEST, manifest)
    with full_disk.writing(folder / RECEIPTS):
        (folder / RECEIPTS).mkdir(exist_ok=True)
    return manifest


def parts_of(folder: Path, manifest: Manifest, dataset: ImageDataset, place: str) -> list[Part]:
    """The last ones are empty if the data set has shrunk."""
    everything, size = range(len(dataset)), manifest.part_size
    paths = picks(dataset._source)
    return [
        Part(folder, number, everything[number * size : (number + 1) * size], paths, place, dataset.preprocess)
        for number in range(manifest.parts)
    ]


def skipped_before(folder: Path) -> set[str]:
    """The absolute paths that the last complete run skipped."""
    with suppress(OSError, ValueError, csv.Error), (folder / SKIPPED).open(encoding="utf-8", newline="") as file:
        return {row[0] for row in csv.reader(file) if row}
    return set()


def reopen(folder: Path, manifest: Manifest) -> None:
    """The index says that the features are complete, so it must go before any of them change."""
    if manifest != read_manifest(folder):
        save(folder / MANIFEST, manifest)
    for name in (INDEX, SKIPPED):
        (folder / name).unlink(missing_ok=True)


def finish(folder: Path, parts: list[Part], dataset: ImageDataset) -> int:
    """Write the two lists. Returns the number of skipped images."""

    def receipts() -> Iterator[tuple[Part, Receipt]]:
        for part in parts:
            if (receipt := part.receipt()) is None:
                raise OSError(f"{part.file} is missing. Run the command again, with an --out that all machines share.")
            yield part, receipt

    def skipped() -> Iterator[sheets.Row]:
        for part, receipt in receipts():
            for at, reason in receipt.skipped.items():
                yield absolute(dataset.paths[part.indices[at]]), reason

    def kept() -> Iterator[sheets.Row]:
        for part, receipt in receipts():
            name = part.file.name
            for row, index in enumerate(index for at, index in enumerate(part.indices) if at not in receipt.skipped):
                label = dataset.labels[index].tolist()
                is_class = isinstance(label, int) and 0 <= label < len(dataset.classes)
                yield (
                    absolute(dataset.paths[index]),
                    name,
                    row,
                    " ".join(map(str, label)) if isinstance(label, list) else label,
                    dataset.classes[label] if is_class else "",
                )

    with full_disk.writing(folder / SKIPPED):
        sheets.write(folder / SKIPPED, ("path", "reason"), skipped())
    with full_disk.writing(folder / INDEX):
        sheets.write(folder / INDEX, ("path", "file", "row", "label", "class"), kept())
    return sum(len(receipt.skipped) for _, receipt in receipts())
