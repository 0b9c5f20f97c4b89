"""Find the samples in tars and zips: WebDataset's groups of members, or else images in class folders."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..errors import BadImageError
from . import path_labels, tar_file, targets, zip_file
from .blobs import RemoteBlob
from .classes import of_folders
from .folder import EXTENSIONS
from .index import Indexed, index_all, narrow
from .locations import KINDS, kind_of
from .member_list import as_label, decode_field, field_of, split_field, unpacked_list
from .members import Member, Shards, Zipped
from .read_ahead import start_reading
from .source import Downloads, Found, Wanted
from .urls import is_url

SCANS = {"tar": tar_file.scan, "zip": zip_file.scan}
LABELS_AT_ONCE = 1024

_NOT_OPENED = (*KINDS["zip"], *KINDS["tar"])  # a plain tar within a tar is never a member, but a folder
_NO_IMAGE = "Samples without an image are left out, such as {}."
_PACKED = "Archives within an archive are left out, such as {}. Unpack them, if they hold images."
_MASKS = (
    "Images such as {} are taken for masks of the image with the shorter name, and are left out. If they are, say "
    'which is the picture, as in image="jpg". If not, name them with only one dot, or list them in a manifest.'
)


class Archive:
    """One container. As a sequence, it is the members in `rows`, which are all of them until some are chosen."""

    def __init__(self, indexed: Indexed, inside: str) -> None:
        self._indexed, self._arrays = indexed, indexed.arrays
        self.name, self.is_remote = indexed.blob.name, isinstance(indexed.blob, RemoteBlob)
        self.keys, self.kinds = self._arrays["key"], self._arrays["suffix"]
        self.folders: list[str] = unpacked_list(self._arrays.pop("folders"))
        self.suffixes: list[str] = unpacked_list(self._arrays.pop("suffixes"))
        self.key_count = len(self._arrays["folder"])
        self._stems = self._arrays.pop("stems").tobytes()
        is_inside = np.array([folder.startswith(inside) for folder in self.folders], bool)
        self.rows = np.flatnonzero(is_inside[self._arrays["folder"]][self.keys])
        self._has_dotted_names = False

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Member:
        return self.member(self.rows.item(index))

    def member(self, row: int) -> Member:
        arrays = self._arrays
        zipped = Zipped(*arrays["zipped"][row].tolist()) if "zipped" in arrays else None
        name = f"{self.name}/{self.path(row)}"
        return Member.of(name, self._indexed, arrays["offset"].item(row), arrays["size"].item(row), zipped)

    def path(self, row: int) -> str:
        key, ends, suffix = self.keys.item(row), self._arrays["stem_ends"], self.suffixes[self.kinds.item(row)]
        stem = self._stems[ends.item(key) : ends.item(key + 1)].decode(errors="surrogateescape")
        return f"{self.folders[self._arrays['folder'].item(key)]}{stem}{'.' * bool(suffix)}{suffix}"

    def folder_of_each(self) -> np.ndarray:
        return self._arrays["folder"][self.keys[self.rows]]

    def label_of_each(self, number: int, name: str) -> np.ndarray | list[Any]:
        """Whole numbers if that is what they all are, or else values, with None where there is none."""
        labels, (field, keys) = self._indexed_labels(number), split_field(name)
        if not len(places := np.flatnonzero((rows := self._own_rows(field)) >= 0)):
            return labels
        values = labels if isinstance(labels, list) else labels.tolist()
        for start in range(0, len(places), LABELS_AT_ONCE):
            members = {place: self.member(rows.item(place)) for place in places[start : start + LABELS_AT_ONCE]}
            start_reading(members.values())
            for place, member in members.items():
                values[place] = as_label(member.name, _read_field(member), keys)
        return values

    def _indexed_labels(self, number: int) -> np.ndarray | list[Any]:
        stored, keys = self._arrays[f"label{number}"], self.keys[self.rows]
        if stored.dtype == np.uint8:
            values = unpacked_list(stored)
            return [values[key] for key in keys.tolist()]
        labels = stored[keys]
        return [None if label < 0 else label for label in labels.tolist()] if (labels < 0).any() else labels

    def rows_of(self, field: str) -> np.ndarray:
        """For each chosen member, the row of its sample's `field`, or -1."""
        rows = np.flatnonzero(
            np.isin(self.kinds, [at for at, each in enumerate(self.suffixes) if field_of(each) == field])
        )
        by_key = np.full(self.key_count, -1)
        by_key[self.keys[rows]] = rows
        own = self._own_rows(field)
        return narrow(np.where(own >= 0, own, by_key[self.keys[self.rows]]))

    def _own_rows(self, field: str) -> np.ndarray:
        """`cat.2.cls` belongs to `cat.2.jpg` alone, although WebDataset's key for both is `cat`. -1 for none."""
        fields, stems = [field_of(each) for each in self.suffixes], [each.rpartition(".")[0] for each in self.suffixes]
        is_wanted = np.array([each.endswith(f".{field}") for each in fields], bool)
        if not (self._has_dotted_names and is_wanted.any()):
            return np.full(len(self.rows), -1, np.int8)
        rows = np.flatnonzero(is_wanted[self.kinds]).tolist()
        row_of = {(self.keys.item(row), fields[self.kinds.item(row)]): row for row in rows}
        chosen = zip(self.keys[self.rows].tolist(), self.kinds[self.rows].tolist(), strict=True)
        return np.array([row_of.get((key, f"{stems[kind].lower()}.{field}"), -1) for key, kind in chosen], np.int64)

    def choose_images(self, image: str | None) -> dict[str, str]:
        """Returns a warning for each reason that members were left out, with the name of one such member."""
        suffixes = [suffix.lower() for suffix in self.suffixes]
        keys, kinds = self.keys[self.rows], self.kinds[self.rows]
        is_image = np.array([f".{suffix}".endswith(EXTENSIONS) for suffix in suffixes], bool)[kinds]

        def count(members: np.ndarray) -> np.ndarray:
            return np.bincount(keys[members], minlength=self.key_count)

        if image:
            chosen = np.array([suffix == image for suffix in suffixes], bool)[kinds]
            masks = np.zeros_like(chosen)
        else:
            # `1.seg.png` beside `1.jpg` is its mask, but `cat.1.jpg` and `cat.2.jpg` are two pictures.
            is_plain = np.array(["." not in field_of(suffix) for suffix in suffixes], bool)[kinds]
            plain = is_image & is_plain
            has_masks = _most(count(is_image & ~plain)[keys[is_image]] * count(plain)[keys[is_image]] > 0)
            chosen = plain | (is_image & (count(plain)[keys] == 0)) if has_masks else is_image
            several = count(chosen)[keys[chosen]] > 1
            if _most(several & (plain[chosen] | (count(is_plain & ~is_image)[keys[chosen]] > 0))):
                names = sorted({suffixes[kind] for kind in np.unique(kinds[chosen])})[:5]
                raise ValueError(f"The samples of {self.name} have several images each: {names}. Choose with image=.")
            masks, self._has_dotted_names = is_image & ~chosen, bool((chosen & ~plain).any())
        has_image = count(chosen)[keys] > 0
        usual = np.bincount(kinds[has_image], minlength=len(suffixes)) > max(1, chosen.sum() / 2)
        is_packed = np.array([f".{suffix}".endswith(_NOT_OPENED) for suffix in suffixes], bool)[kinds]
        left_out = {_NO_IMAGE: ~has_image & usual[kinds], _MASKS: masks, _PACKED: is_packed & ~has_image}
        names_of = {why: self.member(self.rows[each].item(0)).name for why, each in left_out.items() if each.any()}
        self.rows = narrow(self.rows[chosen])
        return names_of


class Field:
    """It is read from the container when it is asked for."""

    def __init__(self, name: str, archives: list[Archive], shards: Shards) -> None:
        field, self._keys = split_field(name)
        self._archives, self._shards = archives, shards
        self._rows = [archive.rows_of(field) for archive in archives]

    def __getitem__(self, index: int) -> Any:
        number, place = self._shards.locate(index)
        if (row := self._rows[number].item(place)) < 0:
            return None
        member = self._archives[number].member(row)
        return decode_field(member.name, _read_field(member), self._keys)


def _read_field(member: Member) -> bytes:
    try:
        return member.read()
    except BadImageError as error:  # on_error is for images, so its advice would mislead
        raise ValueError(f"{error.path}: {error.reason}.") from None


def _open(locations: Sequence[str], kind: str, inside: str, wanted: Wanted) -> list[Archive]:
    """`inside` is a folder within each, with its last slash, or empty."""
    copied = sorted({split_field(name)[0] for name in wanted.fields}) if any(map(is_url, locations)) else []
    found = index_all(locations, partial(SCANS[kind], wanted), (kind, wanted.labels, copied), wanted.downloads)
    return [Archive(indexed, inside) for indexed in found]


def open_whole(location: str, downloads: Downloads | None) -> Archive:
    """For a caller that picks members by their paths."""
    return _open([location], str(kind_of(location)), "", Wanted(downloads=downloads))[0]


def find_in_archives(locations: Sequence[str], kind: str, inside: str, wanted: Wanted) -> Found:
    archives = _open(locations, kind, inside, wanted)
    title = archives[0].name + (f"/{inside.rstrip('/')}" if inside else "")
    image = wanted.image and wanted.image.lower().lstrip(".")
    for name in [*filter(None, [image]), *wanted.labels]:
        _require(split_field(name)[0], archives, title)
    left_out = {why: name for archive in reversed(archives) for why, name in archive.choose_images(image).items()}
    if not any(archives):
        raise ValueError(f"{title} holds no images. {_contents(archives)}")
    if empty := [archive.name for archive in archives if not archive and not inside]:
        left_out.setdefault(_NO_IMAGE, empty[0])
    for why, name in left_out.items():
        warnings.warn(why.format(name), stacklevel=2)
    for name in wanted.fields:
        if not any((archive.rows_of(split_field(name)[0]) >= 0).any() for archive in archives):
            raise ValueError(f"No image of {title} has a member {name!r}. {_contents(archives)}")
    shards = Shards(archives, is_remote=any(archive.is_remote for archive in archives))
    fields = {name: Field(name, archives, shards) for name in wanted.fields}
    return Found(shards, *_targets([archive for archive in archives if archive], kind, inside, title, wanted), fields)


def _targets(archives: list[Archive], kind: str, inside: str, title: str, wanted: Wanted) -> targets.Targets:
    names = wanted.labels or ["cls"]
    columns = [_joined([each.label_of_each(*label) for each in archives]) for label in enumerate(names)]
    where = f"The labels ({', '.join(names)}) of {title}"
    for name, column in zip(wanted.labels, columns, strict=False):
        if isinstance(column, list) and column.count(None) == len(column):
            raise ValueError(f"No sample of {title} has a value for the label {name!r}.")
    if isinstance(wanted.label, tuple):
        return targets.of_columns(columns, where, wanted.classes)
    if not isinstance(columns[0], list) or columns[0].count(None) < len(columns[0]):
        return targets.of_values(columns[0], where, wanted.classes)
    return _by_folder(archives, kind, inside, title, wanted.classes)


def _by_folder(
    archives: list[Archive], kind: str, inside: str, title: str, classes: list[str] | None
) -> targets.Targets:
    """Folders that wrap all the images are passed through. A tar within a tar counts as a folder."""
    places = [archive.folder_of_each() for archive in archives]
    used = [[archive.folders[at] for at in np.unique(each)] for archive, each in zip(archives, places, strict=True)]
    parts = {
        folder: [part.removesuffix(".tar") for part in folder[len(inside) :].split("/")[:-1]]
        for folders in used
        for folder in folders
    }
    wrappers = os.path.commonprefix(list(parts.values()))  # noqa: RUF071 (they are lists of names)
    depth = len(wrappers)
    if classes and not any(each[depth] in classes for each in parts.values() if len(each) > depth):
        depth = max((at for at, name in enumerate(wrappers) if name in classes), default=depth)  # a split of one class
    name_of = {folder: each[depth] for folder, each in parts.items() if len(each) > depth}
    names = sorted(set(name_of.values()))
    containers = [archive.name for archive in archives]
    # An archive for each class may or may not wrap its images in a folder of its own name.
    own = zip(path_labels.names_of(containers), used, strict=True)
    if (archives[1:] or not inside) and all(name_of.get(each, name) == name for name, inner in own for each in inner):
        is_flat = not all(each in name_of for inner in used for each in inner)
        found = path_labels.of_containers(containers, list(map(len, archives)), kind, classes)
        if is_flat and (found.labels[0] >= 0 or (found.doubts and not names)):
            return found
    numbers, doubts = of_folders("/".join([title, *wrappers[:depth]]), names, classes)
    if classes and wrappers and not names:
        doubts.append(f"All images of {title} get the label -1, as their folder {wrappers[-1]!r} is not in classes=.")
    label_of = dict(zip(names, numbers, strict=True))
    labels = [
        np.array([label_of.get(name_of.get(folder, "/"), -1) for folder in archive.folders], np.int64)[each]
        for archive, each in zip(archives, places, strict=True)
    ]
    if names and (flat := [name for name, each in zip(containers, labels, strict=True) if each.max() < 0]):
        doubts.append(f"The images of {flat[0]} get the label -1: unlike the others, they are in no class folder.")
    return targets.Targets(np.concatenate(labels), names if classes is None else classes, doubts)


def _joined(pieces: list[Any]) -> Any:
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate(pieces)
    return [value for piece in pieces for value in (piece if isinstance(piece, list) else piece.tolist())]


def _require(field: str, archives: list[Archive], title: str) -> None:
    if not any(f".{field_of(suffix)}".endswith(f".{field}") for archive in archives for suffix in archive.suffixes):
        raise ValueError(f"No sample of {title} has a member {field!r}. {_contents(archives)}")


def _contents(archives: list[Archive]) -> str:
    suffixes = sorted({suffix for archive in archives for suffix in archive.suffixes})
    if not suffixes:
        return "It is empty."
    example = next(archive.path(0) for archive in archives if len(archive.keys))
    nested = " Unpack the archives within it first." * any(each.endswith(("zip", "gz", "tar")) for each in suffixes)
    return f"Its members end in {', '.join(suffixes[:8])}, as in {example}.{nested}"


def _most(flags: np.ndarray) -> bool:
    return bool(2 * flags.sum() > len(flags))
