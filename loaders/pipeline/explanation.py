"""The text of `explain()`."""

from __future__ import annotations

from .. import native
from .pipeline import Pipeline
from .steps.base import StepInfo


def explain(pipeline: Pipeline, decoder: str, *, has_views: bool) -> str:
    steps = [line for lines in pipeline.infos for line in lines if not line.is_group]
    if not native.kernel:
        return (
            "Every step runs as the original: our C code is missing. Reinstall loaderbench with a C compiler at hand."
        )
    theirs = sum(bool(line.reason) and not line.is_uncertain for line in steps)
    rows = [
        f"{theirs} of {len(steps)} steps {'runs' if theirs == 1 else 'run'} as the original."
        if theirs
        else "Every step is native."
    ]
    seen: list[list[StepInfo]] = []
    for number, lines in enumerate(pipeline.infos, 1):
        if has_views:
            rows.append(f"View {number}:" + (f" as view {seen.index(lines) + 1}" if lines in seen else ""))
        if lines not in seen:
            rows += _rows(lines)
        seen.append(lines)
    if decoder == "pillow":
        rows.append("Pillow decodes the JPEGs, since this build of it gives other bytes than our decoder.")
    return "\n".join(rows)


def _rows(lines: list[StepInfo]) -> list[str]:
    """A group whose steps are all native takes one row."""
    rows, hidden_below = [], None
    for at, line in enumerate(lines):
        if hidden_below is not None and line.depth > hidden_below:
            continue
        end = next((later for later in range(at + 1, len(lines)) if lines[later].depth <= line.depth), len(lines))
        is_mixed = any(inner.reason for inner in lines[at + 1 : end])
        hidden_below = None if is_mixed else line.depth
        how = "" if is_mixed else "depends" if line.is_uncertain else "original" if line.reason else "native"
        why = (
            "native, if the step before it gives a Pillow image or a uint8 tensor" if line.is_uncertain else line.reason
        )
        rows.append(f"  {how:<9} {'  ' * line.depth}{line.name}{f': {why}' if why else ''}")
    return rows
