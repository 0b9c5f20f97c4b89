"""Find the labels among the cells beside the paths of a list, which has no header to name them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import islice, zip_longest

from . import splits, targets
from .columns import IMAGE_NAMES, is_image, is_label_name
from .csv_rows import FILE_NAME
from .path_list import BETWEEN_CELLS, Listed
from .source import Wanted
from .spreadsheet import as_labels

SAMPLED_ROWS = 1000
MAX_WORDS = 3  # in a class name. More make a caption
FEW_ROWS = 20  # which may well have a class each


def labels_of(listed: Listed, title: str, wanted: Wanted) -> targets.Targets:
    """A lone number or name beside each path is its label. Masks and the rows' own numbers are passed over."""
    classes = wanted.classes
    count, none = len(listed.names), targets.none_for(len(listed.names), classes)
    rows = [listed.others[row] for row in range(0, count, 1 + count // SAMPLED_ROWS)]
    if not any(rows):
        rows = list(islice(filter(None, listed.others), 1)) + [""] * len(rows)
    cells = list(zip_longest(*(row.split(BETWEEN_CELLS) for row in rows), fillvalue=""))
    found = [at for at, column in enumerate(cells) if any(column) and not _are_files(column)]
    ids = [at for at in found[:1] if at < listed.cells_before and _are_ids(cells[at])]
    if ids and not found[1:] and not _all_differ(_column(listed, ids[0])):  # small classes, which the sample missed
        ids = []
    if ids and (found[1:] or _count_up(cells[ids[0]])):
        del found[0], ids[0]
    if not found:
        return none
    at = found[0]
    if not (found[1:] or ids or _names_no_label(listed.heading)) and _are_labels(cells[at], listed.delimiter):
        values = as_labels(_column(listed, at), listed.delimiter, classes or ())
        if classes or not _are_other_names(values):
            return targets.of_values(values, f"The labels of {title}", classes, strict=wanted.strict_labels)
    doubt = (
        f"All images of {title} get the label -1, since the cells beside its paths are not plainly one label each. "
        "To use some, save it as a CSV with a header, and name them with label= or fields=."
    )
    return none._replace(doubts=[doubt])


def _column(listed: Listed, at: int) -> list[str]:
    return ["".join(row.split(BETWEEN_CELLS)[at : at + 1]) for row in listed.others]


def _all_differ(cells: Sequence[object]) -> bool:
    return len(set(cells)) == len(cells)


def _are_other_names(values: Sequence[object]) -> bool:
    """Such as each file's checksum, or its split."""
    if not all(isinstance(value, str) for value in values):
        return False
    return (len(values) > FEW_ROWS and _all_differ(values)) or all(map(splits.is_split, set(map(str, values))))


def _are_files(cells: Sequence[str]) -> bool:
    names = (cell for cell in cells if isinstance(targets.number_in(cell), str))
    return 2 * sum(is_image(cell) or bool(FILE_NAME.fullmatch(cell[:300])) for cell in names) > sum(map(bool, cells))


def _are_ids(cells: Sequence[str]) -> bool:
    kinds = {type(targets.number_in(cell)) for cell in cells if cell}
    return _all_differ(cells) and float not in kinds and (str not in kinds or len(cells) > FEW_ROWS)


def _count_up(cells: Sequence[str]) -> bool:
    return list(cells) == sorted(cells, key=lambda cell: (len(cell), cell))


def _are_labels(cells: Sequence[str], delimiter: str) -> bool:
    values = as_labels(cells, delimiter, ())
    names = [value for value in values if isinstance(value, str)]
    are_names = all(name.isdecimal() or re.search(r"[^\W\d]", name) for name in names)
    are_captions = 2 * sum(len(name.split()) > MAX_WORDS for name in names) > len(names)
    return 2 * sum(map(bool, cells)) >= len(cells) and are_names and not are_captions


def _names_no_label(heading: str) -> bool:
    """As `file width` does."""
    words = heading.lower().split()
    return len(words) == 2 and words[0] in IMAGE_NAMES and not is_label_name(words[1])
