"""Read a YOLO data set's yaml, and find a split's images. Only paths and names are read: `download` is never run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ..sources.folder import EXTENSIONS, walk
from ..sources.path_list import read_list, read_text

MAX_YAML_BYTES = 2 << 20
MAX_CLASSES = 100_000
SPLITS = {"train": ("train",), "val": ("val", "validation"), "test": ("test",)}


class Description(NamedTuple):
    file: str
    root: str  # absolute
    splits: dict[str, list[str]]  # absolute folders and list files, which may not exist
    classes: list[str]

    def sources(self, split: str) -> list[str]:
        if split not in self.splits:
            raise ValueError(f"{self.file} has no {split!r} split. It has: {', '.join(self.splits) or 'none'}.")
        for source in self.splits[split]:
            if not os.path.exists(source):
                raise FileNotFoundError(
                    f"{self.file}: the {split} images are not at {source}. Fetch them, or correct `path` and `{split}`."
                )
        return self.splits[split]


def is_yaml(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith((".yaml", ".yml"))


def describe(path: str | os.PathLike[str], other_roots: Sequence[Path] = ()) -> Description:
    """A relative `path` key is tried against the yaml's folder, the working directory and then `other_roots`."""
    file = os.path.expanduser(path)
    content = _load(file)
    if content.get("channels", "3") != "3":
        raise ValueError(f"{file}: channels must be 3, since images are read as RGB.")
    if "kpt_shape" in content:
        raise ValueError(f"{file} describes poses (it has kpt_shape). Only boxes and polygons can be read.")
    named = {}
    for split, keys in SPLITS.items():
        if value := next((content[key] for key in keys if key in content), None):
            named[split] = [_path(file, split, each) for each in (value if isinstance(value, list) else [value])]
    root = _path(file, "path", content.get("path", "."))
    bases = [Path(file).parent, *([Path.cwd(), *other_roots] if "path" in content else [])]
    roots = [(base / root).resolve() for base in bases]
    choices = [(str(top), {split: [_locate(top, name) for name in named[split]] for split in named}) for top in roots]
    found = (choice for choice in choices if any(map(os.path.exists, chain(*choice[1].values()))))
    return Description(file, *next(found, choices[0]), _classes(file, content))


def find_images(sources: Iterable[str | os.PathLike[str]]) -> list[str]:
    """The sorted, absolute paths of the images in some folders, list files and image files."""
    return sorted(os.path.abspath(path) for source in sources for path in _images(os.path.expanduser(source)))


def _images(source: str) -> Iterator[str]:
    if os.path.isdir(source):
        yield from walk(source)
    elif source.lower().endswith(EXTENSIONS):
        yield source
    elif not os.path.exists(source):
        raise FileNotFoundError(f"{source} does not exist. Give a data set's yaml, a folder or a list of images.")
    else:
        folder = os.path.join(os.path.dirname(source), "")
        for path in read_list(source):
            if path.lower().endswith(EXTENSIONS):
                as_written = path.removeprefix(folder)  # Darknet's lists start from the working directory
                yield as_written if not os.path.exists(path) and os.path.exists(as_written) else path


def _load(file: str) -> dict[str, Any]:
    if not os.path.isfile(file):
        raise FileNotFoundError(f"{file} is not a file. Give the yaml of a YOLO data set.")
    if os.path.getsize(file) > MAX_YAML_BYTES:
        raise ValueError(f"{file} is over {MAX_YAML_BYTES >> 20} MiB, the limit for a data set's yaml.")
    try:
        # BaseLoader leaves every value a string, so a class called `no` or `010` keeps its name.
        content = yaml.load(read_text(file).replace("\N{NO-BREAK SPACE}", " "), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{file} does not describe a data set. It needs the keys train, val and names.")
    return {key.lower(): value for key, value in content.items() if value not in ("", "null", "~")}


def _path(file: str, key: str, value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{file}: {key} must be a path, not a {type(value).__name__}.")
    return os.path.expanduser(value.replace("\\", "/"))


def _locate(root: Path, name: str) -> str:
    path = (root / name).resolve()
    if name.startswith("../") and not path.exists():  # Roboflow's exports begin with a step up that is not there
        return str((root / name[3:]).resolve())
    return str(path)


def _classes(file: str, content: dict[str, Any]) -> list[str]:
    names, count = content.get("names"), content.get("nc")
    if count is not None:
        digits = count.removesuffix(".0") if isinstance(count, str) else ""
        if not (digits.isdecimal() and len(digits) < 10 and 0 < (count := int(digits)) <= MAX_CLASSES):
            raise ValueError(f"{file}: nc must be a whole number from 1 to {MAX_CLASSES:,}.")
        names = names or [f"class_{number}" for number in range(count)]
    if isinstance(names, dict):
        if missing := [number for number in range(len(names)) if str(number) not in names]:
            raise ValueError(f"{file}: names must be numbered from 0 to {len(names) - 1}, and {missing[0]} is missing.")
        names = [names[str(number)] for number in range(len(names))]
    if not (names and isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ValueError(f"{file} needs `names`, a list of the classes' names, or `nc`, their number.")
    if count not in (None, len(names)):
        raise ValueError(f"{file}: nc is {count}, but there are {len(names)} names.")
    return names
