"""Read a YAML file safely, and say where in it a mistake is."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from loaders.internals import read_text

from ..output.addresses import without_credentials
from ..search.sections import PlacedError

MAX_BYTES = 1 << 18
MAX_VALUES = 20_000  # with aliases expanded
MAX_DEPTH = 20
# Text from a web page has no-break spaces where YAML needs plain ones. Those inside a value are kept.
_PASTED_SPACES = re.compile(r"(?:^|(?<=[:,-]))[ \xa0]+", re.MULTILINE)

Place = tuple[str | int, ...]


class Loader(yaml.SafeLoader):
    """With YAML 1.2's numbers. To PyYAML's 1.1, `1e-3` is text and `010` is eight."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, TypeError, LookupError, AttributeError):  # as from the date 2024-13-01, or `!!bool soon`
            problem = f"this is not a valid !!{node.tag.rpartition(':')[2]}. Put text in quotes, without a tag"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


def _integer(_: Loader, node: yaml.ScalarNode) -> int | str:
    """`1:30` stays text, so that the key that holds it is the one to refuse it."""
    try:
        return int(node.value, 0 if "x" in node.value else 10)
    except ValueError:
        return node.value


def _real(loader: Loader, node: yaml.ScalarNode) -> float | str:
    return node.value if ":" in node.value else loader.construct_yaml_float(node)


Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
Loader.add_constructor("tag:yaml.org,2002:int", _integer)
Loader.add_constructor("tag:yaml.org,2002:float", _real)


class Document:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise FileNotFoundError(f"{path} is not a file. Give an experiment's YAML file.")
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"{path} is over {MAX_BYTES >> 10} KiB, too large to be an experiment.")
        self.path = path
        self._lines: dict[Place, int] = {}
        text = _PASTED_SPACES.sub(lambda spaces: " " * len(spaces[0]), read_text(path))
        try:
            loader = Loader(text)
            root = loader.get_single_node()
            if not isinstance(root, yaml.MappingNode):
                raise ValueError("it must hold `pipeline`, a list of step names, and a section for each step")
            self._index(root, ())
            self.content: dict[Any, Any] = loader.construct_document(root)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
            raise ValueError(f"{path}, line {line}: {error.problem}.{hint}") from None
        except RecursionError:
            raise ValueError(f"{path} is nested more than {MAX_DEPTH} deep.") from None
        except (yaml.YAMLError, ValueError) as error:
            raise ValueError(f"{path}: {str(error).splitlines()[0]}.") from None

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        """Give the file, the line and the key to an error in the part of the file at `place`."""
        try:
            yield
        except (ValueError, OSError, ImportError) as error:
            below, message = explain(error)
            raise ValueError(f"{self._where((*place, *below))}: {without_credentials(message)}") from None

    def _where(self, place: Place) -> str:
        known = [self._lines[place[:length]] for length in range(len(place) + 1) if place[:length] in self._lines]
        keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place).lstrip(".")
        return ", ".join([str(self.path), *(f"line {line}" for line in known[-1:]), *([keys] if keys else [])])

    def _index(self, node: yaml.Node, place: Place) -> None:
        if len(self._lines) > MAX_VALUES or len(place) > MAX_DEPTH:
            raise ValueError(f"it has over {MAX_VALUES:,} values, or is nested more than {MAX_DEPTH} deep")
        children: Sequence[tuple[str | int, yaml.Node, yaml.Node]] = ()
        if isinstance(node, yaml.SequenceNode):
            children = [(number, item, item) for number, item in enumerate(node.value)]
        elif isinstance(node, yaml.MappingNode):
            for key, _ in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise yaml.MarkedYAMLError(problem="a key must be a name", problem_mark=key.start_mark)
            children = [(key.value, key, value) for key, value in node.value]
        for name, start, child in children:
            if earlier := self._lines.get((*place, name)):
                problem = f"{name} is already given on line {earlier}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=start.start_mark)
            self._lines[(*place, name)] = start.start_mark.line + 1
            self._index(child, (*place, name))


@contextmanager
def placed(*place: str | int) -> Iterator[None]:
    """An error in the block lies at `place`, below the thing that is being checked."""
    try:
        yield
    except (ValueError, OSError) as error:
        below, message = explain(error)
        raise PlacedError(message, *place, *below) from None


def explain(error: Exception) -> tuple[Place, str]:
    """Where an error lies, below the thing that was checked, and its message."""
    if not isinstance(error, ValidationError):
        return error.place if isinstance(error, PlacedError) else (), str(error)
    first = error.errors()[0]
    if cause := first.get("ctx", {}).get("error"):
        below, message = explain(cause)
        return (*first["loc"], *below), message
    if first["type"] == "missing":
        return first["loc"], "this key is required."
    if first["type"] == "too_short":
        return first["loc"], "this list is empty."
    wanted = "should hold keys and values" if first["type"] == "model_type" else first["msg"].removeprefix("Input ")
    if "parsing" in first["type"]:
        wanted = wanted.partition(", ")[0]
    return first["loc"], f"{wanted}, not {without_credentials(repr(first['input'])):.60}."
