"""A part: a fixed run of the data set's images, whose features are saved all at once or not at all.

Its receipt is written last, and says which images the features were made from.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedWriter
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pydantic
import xxhash

from loaders import BadImageError, ImageDataset, Preprocess
from loaders.internals import Skipped, absolute, item_at

from . import full_disk
from .digests import Digests

T = TypeVar("T")

RECEIPTS = "receipts"
ROUND_TRIPS = 32  # at once


class Receipt(pydantic.BaseModel):
    images: int
    stamps: str | None  # quick to compare; None where they would be no proof
    contents: str | None  # still equal once the images were copied or moved; None if one changed while being encoded
    size: int  # of the features' file, in bytes; 0 if every image was skipped, and there is none
    skipped: dict[int, str]  # reasons, by position in the part
    names: list[str] | None = None  # of the images with features. Formats 1 and 2 have none
    device: str | None = None  # the kind that computed the features, if it is known


@dataclass(frozen=True)
class Part:
    folder: Path
    number: int
    indices: range
    all_paths: Sequence[str]
    place: str  # of the data set
    preprocess: Preprocess | None

    @property
    def file(self) -> Path:
        return self.folder / f"features-{self.number:06}.npy"

    @property
    def draft(self) -> Path:
        return self.folder / f".{self.file.name}.draft"

    @property
    def receipt_file(self) -> Path:
        return self.folder / RECEIPTS / f"{self.number:06}.json"

    def saved(self) -> Receipt | None:
        """None unless a part was saved under this number, and its file is still there in full."""
        with suppress(FileNotFoundError, pydantic.ValidationError):
            receipt = Receipt.model_validate_json(self.receipt_file.read_bytes())
            if not receipt.size or receipt.size == self.file.stat().st_size:
                return receipt
        return None

    def receipt(self) -> Receipt | None:
        """Like `saved`, but None if the part had another length then."""
        receipt = self.saved()
        return receipt if receipt and receipt.images == len(self.indices) else None

    def kept(self, skipped: Collection[int] = ()) -> list[int]:
        return [index for at, index in enumerate(self.indices) if at not in skipped]

    def names(self, skipped: Collection[int] = ()) -> list[str]:
        return [short_name(self.all_paths[index], self.place) for index in self.kept(skipped)]

    def out_of_reach(self) -> list[Skipped]:
        """The files that cannot be read now, in places that have saved features."""
        if not (receipt := self.saved()):
            return []
        places = [index for at, index in enumerate(self.indices[: receipt.images]) if at not in receipt.skipped]
        return [failure for failure in self.for_items(_failure, places) if failure]

    def is_done(self) -> bool:
        receipt = self.receipt()
        if receipt is None or receipt.contents is None:
            return False
        # A file that was skipped may have been out of reach, or without its decoder, only for a while.
        if any(_loads(self.all_paths[self.indices[at]], self.preprocess) for at in receipt.skipped):
            return False
        return (not receipt.skipped and receipt.stamps == self.stamps()[0]) or receipt.contents == self.contents()

    def stamps(self) -> tuple[str, bool]:
        """A digest of the images' metadata, and whether any later change to an image is sure to change it."""
        taken = self.for_items(lambda item: item.stamp(), self.indices)
        digest = xxhash.xxh3_128_hexdigest(b"".join(stamp.id if stamp else b"-" for stamp in taken))
        return digest, all(stamp and stamp.proof for stamp in taken)

    def contents(self, known: Digests | None = None) -> str:
        """`known` gives the digests of the images that need not be read."""
        digests = {index: known(index) if known else None for index in self.indices}
        unread = [index for index, digest in digests.items() if not digest]
        digests.update(zip(unread, self.for_items(_digest, unread), strict=True))
        return xxhash.xxh3_128_hexdigest(b"".join(filter(None, digests.values())))

    def remove(self) -> None:
        for file in (self.receipt_file, self.file, self.draft):
            file.unlink(missing_ok=True)

    def for_items(self, function: Callable[[Any], T], indices: Sequence[int]) -> list[T]:
        """A remote item may cost a round trip, even for its stamp."""
        items = [item_at(self.all_paths[index]) for index in indices]
        if not any(getattr(item, "span", None) for item in items):
            return list(map(function, items))
        with ThreadPoolExecutor(ROUND_TRIPS) as pool:
            return list(pool.map(function, items))


class Writer:
    """Make it before any of the part's images is read. Rows go straight to disk."""

    def __init__(self, part: Part, digests: Digests) -> None:
        self.part, self._digests = part, digests
        self._stamps, self._proof = part.stamps()
        self._written: set[int] = set()
        self._file: BufferedWriter | None = None
        self._sample = np.empty(0)

    def add(self, indices: list[int], features: np.ndarray) -> None:
        with full_disk.writing(self.part.file):
            if self._file is None:
                self._file, self._sample = self.part.draft.open("wb"), features[:0].copy()
                self._write_header(self._file)
            if (features.shape[1:], features.dtype) != (self._sample.shape[1:], self._sample.dtype):
                raise ValueError("The encoder's features must have the same shape and type for every batch.")
            self._file.write(np.ascontiguousarray(features).data)
        self._written.update(indices)

    def finish(self, reasons: Mapping[str, str], device: str) -> None:
        """`reasons` says, by path, why each image that was not added is missing."""
        part, size = self.part, 0
        part.receipt_file.unlink(missing_ok=True)
        if self._file:
            with full_disk.writing(part.file):
                size = self._file.tell()
                self._write_header(self._file)
                replace(self._file, part.file)
        else:
            part.remove()
        skipped = {at: part.all_paths[index] for at, index in enumerate(part.indices) if index not in self._written}
        contents = part.contents(self._digests)
        receipt = Receipt(
            images=len(part.indices),
            stamps=self._stamps if self._proof else None,
            contents=contents if part.stamps()[0] == self._stamps else None,
            size=size,
            skipped={at: reasons[path].encode(errors="backslashreplace").decode() for at, path in skipped.items()},
            names=part.names(skipped),
            device=device,
        )
        save(part.receipt_file, receipt)

    def abandon(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
            self.part.draft.unlink(missing_ok=True)

    def _write_header(self, file: BufferedWriter) -> None:
        """NumPy pads a header so that its length does not depend on the number of rows."""
        header = np.lib.format.header_data_from_array_1_0(self._sample)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, {**header, "shape": (len(self._written), *self._sample.shape[1:])})


def short_name(path: str, place: str) -> str:
    """An image's name, such that it stays the same when the data set at `place` is moved."""
    path, place = absolute(path).replace(os.sep, "/"), place.replace(os.sep, "/")
    root = next((root for root in (place, posixpath.dirname(place)) if path.startswith(f"{root}/")), None)
    name = "/".join(path.split("/")[-2:]) if root is None else path[len(root) + 1 :]
    return name.encode(errors="backslashreplace").decode()


def _digest(item: Any) -> bytes:
    try:
        return xxhash.xxh3_128_digest(item.read())
    except OSError:
        return b"-"


def _failure(item: Any) -> Skipped | None:
    try:
        item.read()
    except BadImageError as error:
        return Skipped(error.path, error.reason)
    return None


def _loads(path: str, preprocess: Preprocess | None) -> bool:
    try:
        ImageDataset([path], preprocess)[0]
    except BadImageError:
        return False
    return True


def save(path: Path, model: pydantic.BaseModel) -> None:
    draft = path.with_name(f".{path.name}.draft")
    try:
        with full_disk.writing(path), draft.open("wb") as file:
            file.write(model.model_dump_json(indent=2).encode() + b"\n")
            replace(file, path)
    finally:
        draft.unlink(missing_ok=True)


def replace(draft: BufferedWriter, path: Path) -> None:
    """Close the draft and give it its name, once its bytes would outlast a power cut."""
    draft.flush()
    os.fsync(draft.fileno())
    draft.close()
    os.replace(draft.name, path)
