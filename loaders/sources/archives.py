"""Find the samples in tars and zips: WebDataset's groups of members, or else images in class folders."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from unicodedata import normalize

import numpy as np

from ..errors import BadImageError
from ..migrations.indexes import is_archive_current
from . import glance, tar_file, targets, zip_file
from .archive_folders import by_folder
from .blobs import Blob, RemoteBlob
from .columns import is_label_name
from .folder import EXTENSIONS
from .index import Indexed, index_all, narrow
from .locations import KINDS, kind_of
from .member_list import as_label, decode_field, field_of, split_field, unpacked_list
from .member_roles import middle_of, roles_of
from .members import MAX_INFLATED_BYTES, Member, Shards, Zipped
from .read_ahead import start_reading
from .source import Downloads, Found, Wanted
from .urls import is_url, without_query

SCANS = {"tar": tar_file.scan, "zip": zip_file.scan}
LABELS_AT_ONCE = 1024

_NOT_OPENED = (*KINDS["zip"], *KINDS["tar"])  # a plain tar within a tar is never a member, but a folder
_NO_IMAGE = "Samples without an image are left out, such as {}."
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
        inside = normalize("NFC", inside)  # a Mac stores accents decomposed
        is_inside = np.array([normalize("NFC", folder).startswith(inside) for folder in self.folders], bool)
        self.rows = np.flatnonzero(is_inside[self._arrays["folder"]][self.keys])
        self._stands_alone = np.zeros(len(self.rows), bool)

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

    def keep(self, chosen: np.ndarray) -> None:
        self.rows, self._stands_alone = narrow(self.rows[chosen]), self._stands_alone[chosen]

    def image_count(self) -> int:
        return int(self._ending_in(EXTENSIONS).sum())

    def named(self, stem: str) -> list[str]:
        """The paths of the members with that stem."""
        if stem.encode() not in self._stems:
            return []
        paths = map(self.path, self.rows[~self._ending_in(EXTENSIONS)].tolist())
        return [path for path in paths if path.rpartition("/")[2].startswith(f"{stem}.")]

    def _ending_in(self, endings: tuple[str, ...]) -> np.ndarray:
        return np.array([f".{each.lower()}".endswith(endings) for each in self.suffixes], bool)[self.kinds[self.rows]]

    def label_of_each(self, number: int, name: str) -> np.ndarray | list[Any]:
        """Whole numbers if that is what they all are, or else values, with None where there is none."""
        labels, (field, keys) = self._indexed_labels(number), split_field(name)
        rows = self._own_rows(field)
        rows = np.where(rows >= 0, rows, self._longer_rows(field))
        if not len(places := np.flatnonzero(rows >= 0)) and not self._stands_alone.any():
            return labels
        values = labels if isinstance(labels, list) else labels.tolist()
        values = [None if alone else value for value, alone in zip(values, self._stands_alone.tolist(), strict=True)]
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
        own = self._own_rows(field)
        return narrow(np.where(own >= 0, own, self._shared_rows(field)))

    def _shared_rows(self, field: str) -> np.ndarray:
        """Those with the same key."""
        rows = np.flatnonzero(
            np.isin(self.kinds, [at for at, each in enumerate(self.suffixes) if field_of(each) == field])
        )
        by_key = np.full(self.key_count, -1)
        by_key[self.keys[rows]] = rows
        return np.where(self._stands_alone, -1, by_key[self.keys[self.rows]])

    def _own_rows(self, field: str) -> np.ndarray:
        """`cat.2.cls` belongs to `cat.2.jpg` or `cat.2.input.jpg` alone, although WebDataset's key is `cat`."""
        fields, middles = list(map(field_of, self.suffixes)), list(map(middle_of, self.suffixes))
        is_wanted = np.array([each.endswith(f".{field}") for each in fields], bool)
        if not (is_wanted.any() and any(middles[kind] for kind in np.unique(self.kinds[self.rows]))):
            return np.full(len(self.rows), -1, np.int8)
        rows = np.flatnonzero(is_wanted[self.kinds]).tolist()
        row_of = {(self.keys.item(row), fields[self.kinds.item(row)]): row for row in rows}
        names = [(f"{middle}.{field}", f"{middle.rpartition('.')[0]}.{field}") for middle in middles]
        chosen = zip(self.keys[self.rows].tolist(), (names[kind] for kind in self.kinds[self.rows]), strict=True)
        return np.array([row_of.get((key, full), row_of.get((key, cut), -1)) for key, (full, cut) in chosen], np.int64)

    def _longer_rows(self, field: str) -> np.ndarray:
        """`s0.output.cls` labels `s0.input.jpg`, where that has no `s0.cls`."""
        none = np.full(len(self.rows), -1, np.int8)
        if not (longer := {field_of(each) for each in self.suffixes if field_of(each).endswith(f".{field}")}):
            return none
        middles = {middle_of(self.suffixes[kind]) for kind in np.unique(self.kinds[self.rows])}
        longer = {each for each in longer if each[0].isalpha() and each.removesuffix(f".{field}") not in middles}
        is_unlabelled = self.rows_of(field) < 0
        found = {each: np.where(is_unlabelled, self.rows_of(each), -1) for each in sorted(longer)}
        found = {each: rows for each, rows in found.items() if (rows >= 0).any()}
        if len(found) > 1:
            raise ValueError(f"The samples of {self.name} have several labels: {[*found][:5]}. Choose with label=.")
        return next(iter(found.values()), none)

    def choose_images(self, image: str | None) -> dict[str, str]:
        """Returns a warning for each reason that members were left out, with the name of one such member."""
        keys, kinds = self.keys[self.rows], self.kinds[self.rows]
        roles = roles_of(self.name, [suffix.lower() for suffix in self.suffixes], keys, kinds, image)
        has_image = np.bincount(keys[roles.picture], minlength=self.key_count)[keys] > 0
        if not image:
            for row in self.rows[self._ending_in(_NOT_OPENED) & ~has_image].tolist():
                _refuse_packed(self.member(row))
        usual = np.bincount(kinds[has_image], minlength=len(self.suffixes)) > max(1, roles.picture.sum() / 2)
        left_out = {_NO_IMAGE: ~has_image & usual[kinds], _MASKS: roles.mask & (not image)}
        names_of = {why: self.member(self.rows[each].item(0)).name for why, each in left_out.items() if each.any()}
        self._stands_alone = roles.stands_alone
        self.keep(roles.picture)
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


def _refuse_packed(member: Member) -> None:
    try:
        kind = "zip" if member.name.lower().endswith(KINDS["zip"]) else "tar"
        is_harmless = member.size < MAX_INFLATED_BYTES and glance.image_names(io.BytesIO(member.read()), kind) == []
    except BadImageError:
        is_harmless = False
    if not is_harmless:
        raise ValueError(
            f"{member.name} is an archive within an archive, whose images cannot be read. Unpack it, or to leave it "
            'out, say which members are meant, as in image="jpg".'
        )


def open_all(locations: Sequence[str], kind: str, inside: str, wanted: Wanted) -> list[Archive]:
    """`inside` is a folder within each, with its last slash, or empty."""
    copied = sorted({split_field(name)[0] for name in wanted.fields}) if any(map(is_url, locations)) else []
    settings = (kind, wanted.labels, copied, *([wanted.encoding] if kind == "zip" and wanted.encoding else []))
    scan = partial(SCANS[kind], wanted)
    found = index_all(locations, scan, settings, wanted.downloads, is_archive_current, _compressed_bytes)
    zip_file.warn_of_assumed_names(found)
    return [Archive(indexed, inside) for indexed in found]


def _compressed_bytes(blob: Blob) -> int:
    """At least: a compressed tar must be unpacked whole."""
    return 0 if without_query(blob.name).lower().endswith((".tar", ".zip")) else blob.size


def open_whole(location: str, downloads: Downloads | None, encoding: str | None = None) -> Archive:
    """For a caller that picks members by their paths."""
    return open_all([location], str(kind_of(location)), "", Wanted(downloads=downloads, encoding=encoding))[0]


def has_members(archives: list[Archive], name: str) -> bool:
    ending = f".{split_field(name)[0]}"
    return any(f".{field_of(suffix)}".endswith(ending) for archive in archives for suffix in archive.suffixes)


def find_in_archives(archives: list[Archive], kind: str, inside: str, wanted: Wanted) -> Found:
    title = archives[0].name + (f"/{inside.rstrip('/')}" if inside else "")
    image = wanted.image and wanted.image.lower().lstrip(".")
    for name in [*filter(None, [image]), *wanted.labels]:
        if not has_members(archives, name):
            raise ValueError(f"No sample of {title} has a member {split_field(name)[0]!r}. {_contents(archives)}")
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
    labels = _targets([archive for archive in archives if archive], kind, inside, title, wanted)  # it may drop images
    shards = Shards(archives, is_remote=any(archive.is_remote for archive in archives))
    fields = {name: Field(name, archives, shards) for name in wanted.fields}
    return Found(shards, *labels, fields)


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
    found = by_folder(archives, kind, inside, title, wanted)
    if not found.doubts and (found.labels < 0).all() and (likely := _likely_label(archives[0], wanted)):
        doubt = f"All images of {title} get the label -1, since it has no .cls files. If {likely!r} holds the labels,"
        return found._replace(doubts=[f"{doubt} pass label={likely!r}."])
    return found


def _likely_label(archive: Archive, wanted: Wanted) -> str | None:
    """A member such as `0.label`, or such a key in the first sample's JSON."""
    names = [name for name in map(field_of, archive.suffixes) if is_label_name(name) and archive.rows_of(name)[0] >= 0]
    if "json" not in wanted.fields and (row := archive.rows_of("json").item(0)) >= 0:
        with suppress(ValueError):
            value = decode_field((member := archive.member(row)).name, _read_field(member), [])
            names += [f"json.{key}" for key in value if is_label_name(key)] if isinstance(value, dict) else []
    return next((name for name in names if name not in wanted.fields), None)


def _joined(pieces: list[Any]) -> Any:
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate(pieces)
    return [value for piece in pieces for value in (piece if isinstance(piece, list) else piece.tolist())]


def _contents(archives: list[Archive]) -> str:
    suffixes = sorted({suffix for archive in archives for suffix in archive.suffixes})
    if not suffixes:
        return "It is empty."
    example = next(archive.path(0) for archive in archives if len(archive.keys))
    nested = " Unpack the archives within it first." * any(each.endswith(("zip", "gz", "tar")) for each in suffixes)
    return f"Its members end in {', '.join(suffixes[:8])}, as in {example}.{nested}"
