"""`loaderbench experiment`: run the steps of a YAML file."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from ..system import torch_import


def experiment(
    file: Annotated[Path, typer.Argument(help="The experiment, in YAML.", metavar="FILE.yml")],
    resume: Annotated[Path | None, typer.Option(help="The folder of an interrupted run, to go on with.")] = None,
) -> None:
    """Run searches, training and comparisons from one file, each step starting from the best of the one before."""
    torch_import.require()

    from ..experiment import checks, pipeline, schema

    loaded = schema.load(file)
    if resume and not (resume / pipeline.RECORD).is_file():
        raise FileNotFoundError(f"{resume} is not the folder of an experiment: it has no {pipeline.RECORD}.")
    checks.check(loaded, resumed=bool(resume))
    folder = resume or pipeline.new_folder(loaded)
    try:
        pipeline.run(loaded, folder)
    except KeyboardInterrupt:
        print(f"Interrupted. To go on from the stored trials, run again with --resume {folder}", file=sys.stderr)
        raise typer.Exit(130) from None
    print(f"Saved in {folder / 'output'}: each step has a report.html.")
