"""The text of `DataLoader.explain()`."""

from __future__ import annotations

from textwrap import indent

from ..intercept import Tally, why_not
from .fast_path import CompiledDataset, FastPath


def explain(path: FastPath, *, is_used: bool, workers: int, why_not_in_place: str, tally: Tally) -> str:
    parts = list(path.parts.values())
    lines = list(dict.fromkeys(_describe(part, is_used) for part in parts))
    who = f"{workers} worker processes" if workers > 1 else "The worker process" if workers else "The calling thread"
    ending = "" if workers > 1 else "s"
    if why_not_in_place:
        lines.append(f"{who} make{ending} the samples one by one, since {why_not_in_place}.")
    else:
        lines.append(f"{who} write{ending} the images straight into each batch.")
    if why_not_in_place and (reason := why_not()):
        lines.append(f"Our C does not stand in for any call that your code makes: {reason}.")
    elif why_not_in_place:
        lines.append("Our C stands in for the library calls that it can.")
    return "\n".join(
        [*lines, *(tally.lines() if tally.batches else ["Load some batches, and this will say what ran."])]
    )


def _describe(part: CompiledDataset, is_used: bool) -> str:
    name = type(part.dataset).__name__
    if part.doubt:
        return f"{name} gives its own samples: {part.doubt}."
    if not is_used:
        return f"{name} gives its own samples."
    if not part.compiled:
        return f"{name} is native, with its Preprocess."
    return f"{name} is read and decoded natively. Its transform:\n{indent(part.compiled.explain(), '  ')}"
