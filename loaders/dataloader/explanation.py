"""The text of `DataLoader.explain()`."""

from __future__ import annotations

from textwrap import indent

from .fast_path import CompiledDataset, FastPath

ADVICE = """\
To run its images and transform in our C, change two lines of the Dataset:
    self.transform = loaders.compile(transform)  # where it is made
    image = self.transform(path)                 # in __getitem__, in place of Image.open and the transform"""


def explain(path: FastPath, *, is_used: bool, workers: int, why_not_in_place: str) -> str:
    parts = list(path.parts.values())
    lines = list(dict.fromkeys(_describe(part, is_used) for part in parts))
    who = f"{workers} worker processes" if workers > 1 else "The worker process" if workers else "The calling thread"
    ending = "" if workers > 1 else "s"
    if why_not_in_place:
        lines.append(f"{who} make{ending} the samples one by one, since {why_not_in_place}.")
    else:
        lines.append(f"{who} write{ending} the images straight into each batch.")
    if any(part.doubt.startswith("it has its own") and _is_users(part.dataset) for part in parts):
        lines.append(ADVICE)
    return "\n".join(lines)


def _is_users(dataset: object) -> bool:
    return type(dataset).__module__.partition(".")[0] not in ("builtins", "numpy", "torch")


def _describe(part: CompiledDataset, is_used: bool) -> str:
    name = type(part.dataset).__name__
    if part.doubt:
        return f"{name} runs as it is: {part.doubt}."
    if not is_used:
        return f"{name} runs as it is."
    if not part.compiled:
        return f"{name} is native, with its Preprocess."
    return f"{name} is read and decoded natively. Its transform:\n{indent(part.compiled.explain(), '  ')}"
