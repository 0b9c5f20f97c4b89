"""`loaderbench tune`: find the best loader settings by measuring."""

from __future__ import annotations

import re
import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ..output.addresses import refuse_as_output
from ..system import torch_import
from .run import listed

UNITS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
SHORTEST, LONGEST = 5, 24 * 3600


def tune(
    data: Annotated[str | None, Option(help="A folder, list, archive, table or URL.", show_default="built-in")] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda, xpu or npu, with an index as in cuda:1.")] = "auto",
    encoder: Annotated[str, Option(help="The model to feed, as for `run`.")] = "ofa-tiny",
    budget: Annotated[str, Option(help="The time for the whole command, such as 60s, 5m or 1h.")] = "60s",
    batch_size: Annotated[int | None, Option(help="Keep this batch size.", show_default="searched")] = None,
    size: Annotated[int | None, Option(help="The images' side in pixels.", show_default="the encoder's")] = None,
    weights: Annotated[str | None, Option(help="The encoder's checkpoint: a file, folder or hub name.")] = None,
    precision: Annotated[str, Option(help="float32, float16 or bfloat16.")] = "float32",
    augment: Annotated[bool, Option("--augment", help="Add training's random resized crop and flip.")] = False,
    out: Annotated[
        Path | None,
        Option(help="The folder for the results. Give it again to resume.", show_default="results/runs/TIME"),
    ] = None,
    recipe: Annotated[
        str | None, Option(help="A training transform: timm, resnet, simclr, dino or module:object.")
    ] = None,
    loaders: Annotated[
        str | None,
        Option(help="Strategies or module:factory, with commas. The first is the one to beat.", show_default="ours"),
    ] = None,
) -> None:
    """Search for the fastest strategy, workers, batch size and prefetch depth, and save them."""
    deadline = time.monotonic() + seconds(budget)
    if sys.platform == "linux":  # the row processes' server can import torch while this process does
        from multiprocessing import forkserver

        forkserver.set_forkserver_preload(["bench.tune.preload"])
        forkserver.ensure_running()

    torch_import.require()

    from loaders.internals import whole_number

    from .. import reports
    from ..encoders import EncoderSpec
    from ..measure.cases import MAX_BATCH
    from ..measure.settings import Settings
    from ..tune import outcome, tuner

    settings = Settings(
        data=data, encoder=EncoderSpec(encoder, weights, size, precision), device=device, augment=augment, recipe=recipe
    )
    if batch_size is not None:
        whole_number("--batch-size", batch_size, 1, MAX_BATCH)
    refuse_as_output(out)
    if out and not (out / tuner.RECORD).exists():
        if out.suffix.lower() == ".json" or out.is_file():
            raise ValueError(f"--out takes a folder, not the file {out}. The settings go in it as {outcome.SETTINGS}.")
        if taken := [name for name in outcome.FILES if (out / name).exists()]:
            raise FileExistsError(f"{out / taken[0]} would be overwritten. Choose another --out.")
    folder = out or reports.new_folder()
    try:
        tuned = tuner.tune(settings, folder, deadline, batch_size, None if loaders is None else listed(loaders))
    except KeyboardInterrupt:
        print(f"Interrupted. To go on from the stored trials, run again with --out {folder}", file=sys.stderr)
        raise typer.Exit(130) from None
    finally:
        if not out and not any(folder.iterdir()):
            folder.rmdir()
    reports.show_document(outcome.save(tuned, folder))
    command = f"loaderbench run{f' --recipe {recipe}' if recipe else ' --augment' * augment} --settings"
    print(f"Saved {folder / outcome.SETTINGS}, for `{command}`. The trials are in {reports.PAGE}.")


def seconds(budget: str) -> float:
    found = re.fullmatch(rf"(\d+\.?\d*|\.\d+) ?({'|'.join(UNITS)})", budget.strip().lower())
    if not found or not SHORTEST <= (value := float(found[1]) * UNITS[found[2]]) <= LONGEST:
        raise ValueError(f"--budget must be a time from {SHORTEST}s to 24h, such as 60s or 5m, not {budget!r}.")
    return value
