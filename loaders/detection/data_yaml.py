"""Read a YOLO data set's yaml, and find a split's images. Only paths and names are read: `download` is never run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ..sources.folder import EXTENSIONS, is_litter, walk
from ..sources.path_list import read_list
from ..sources.text_file import read_text

MAX_YAML_BYTES = 2 << 20
MAX_CLASSES = 100_000
SPLITS = {"train": ("train",), "val": ("val", "validation"), "test": ("test",)}
_KEYS = {*SPLITS, "path", "names", "nc", "channels"}
_NO_IMAGES = (".txt", ".xml", ".json", ".csv", ".yaml", ".md", ".cache", ".npy", ".db", ".ini")
_NOTHING = ("", "null", "~")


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
    elif source.lower().endswith((".json", ".xml")):
        raise ValueError(
            f"{source}: COCO's JSON and Pascal VOC's XML are not supported. Convert the annotations to YOLO's label "
            "files, and give the data set's yaml or its folder of images."
        )
    else:
        paths = read_list(source, try_working_directory=True)  # where Darknet's lists start from
        yield from (path for path in paths if path.lower().endswith(EXTENSIONS) or _may_be_image(path))


def _may_be_image(path: str) -> bool:
    """A list that `find` or `ls` wrote also has labels and folders. Any other file loads, or is a bad file."""
    return not (path.lower().endswith(_NO_IMAGES) or is_litter(os.path.basename(path)) or os.path.isdir(path))


def _load(file: str) -> dict[str, Any]:
    if not os.path.isfile(file):
        raise FileNotFoundError(f"{file} is not a file. Give the yaml of a YOLO data set.")
    if os.path.getsize(file) > MAX_YAML_BYTES:
        raise ValueError(f"{file} is over {MAX_YAML_BYTES >> 20} MiB, the limit for a data set's yaml.")
    text = read_text(file).replace("\N{NO-BREAK SPACE}", " ").rstrip("\x1a")
    try:
        # BaseLoader leaves every value a string, so a class called `no` or `010` keeps its name.
        loader = yaml.BaseLoader(text)
        root = loader.get_single_node()
        content = loader.construct_document(root) if root else {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise ValueError(f"{file}, line {line}: this is not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(root, yaml.MappingNode):
        raise ValueError(f"{file} does not describe a data set. It needs the keys train, val and names.")
    _refuse_repeats(file, text, [(key, value) for key, value in root.value if _meaning(key) in _KEYS])
    for key, value in root.value:
        if _meaning(key) == "names" and isinstance(value, yaml.MappingNode):
            _refuse_repeats(file, text, value.value)
    return {key.lower(): value for key, value in content.items() if value not in _NOTHING}


def _meaning(key: yaml.Node) -> str:
    return "val" if key.value.lower() in SPLITS["val"] else key.value.lower()


def _refuse_repeats(file: str, text: str, pairs: list[tuple[yaml.Node, yaml.Node]]) -> None:
    """PyYAML lets the last of two keys win. That is harmless only if the first is empty or says the same."""
    seen: dict[str, tuple[int, str]] = {}
    for key, value in pairs:
        line, written = key.start_mark.line + 1, text[value.start_mark.index : value.end_mark.index].strip()
        if _meaning(key) in seen or written not in _NOTHING:
            first_line, first = seen.setdefault(_meaning(key), (line, written))
            if written != first:
                raise ValueError(
                    f"{file}, line {line}: {key.value} already has another value, on line {first_line}. Keep only one."
                )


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
