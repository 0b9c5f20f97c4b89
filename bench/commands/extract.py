"""`loaderbench extract`: save an encoder's features for a folder of images."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ..output.addresses import refuse_as_output
from ..system import torch_import


def extract(
    data: Annotated[str, typer.Argument(help="A folder, list file, archive, table or address.")],
    out: Annotated[Path, Option(help="The folder for the features. A rerun does only what is left.")],
    encoder: Annotated[
        str, Option(help="ofa-tiny to ofa-huge, yolov8n, FILE.pt, timm:NAME, OWNER/NAME or module:callable.")
    ] = "ofa-tiny",
    weights: Annotated[str | None, Option(help="The encoder's checkpoint: a file, folder or hub name.")] = None,
    seeded: Annotated[bool, Option("--seeded", help="Accept untrained weights, whose features mean nothing.")] = False,
    tokens: Annotated[bool, Option("--tokens", help="Save all tokens, or the feature map, unpooled.")] = False,
    drop_missing: Annotated[
        bool, Option("--drop-missing", help="On a rerun, delete the features of images that are gone.")
    ] = False,
    value_range: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="What becomes 0 to 255 in 16-bit and float images.")
    ] = None,
    size: Annotated[int | None, Option(help="The images' side in pixels.", show_default="the encoder's")] = None,
    precision: Annotated[str, Option(help="float32, float16 or bfloat16.")] = "float32",
    device: Annotated[str, Option(help="auto, cpu, cuda, xpu or npu, with an index as in cuda:1.")] = "auto",
    loader: Annotated[str, Option(help="threads, pipeline, nvjpeg, prefetch or baseline.")] = "threads",
    batch_size: Annotated[int, Option(min=1, help="Images in a batch.")] = 32,
    num_workers: Annotated[int | None, Option(min=0, help="Loading workers.", show_default="usable cores")] = None,
    compile: Annotated[bool, Option("--compile", help="Run the encoder through torch.compile.")] = False,
    ipex: Annotated[bool, Option("--ipex", help="Optimise the encoder with Intel's extension.")] = False,
) -> None:
    """Save the features of a folder of images as NumPy files, with a CSV index."""
    refuse_as_output(out)
    torch_import.require()

    from rich.console import Console

    from loaders.internals import UnknownRangeError

    from ..encoders import EncoderSpec
    from ..extract.job import Request, run
    from ..output.progress import Progress
    from ..system.ranks import joined

    spec = EncoderSpec(encoder, weights, size, precision, compile, ipex, pooled=not tokens)
    request = Request(data, out.expanduser(), spec, seeded, loader, batch_size, num_workers, drop_missing, value_range)
    with joined(device) as ranks, Progress(Console(stderr=True) if ranks.rank == 0 else None).shown() as progress:
        try:
            summary = run(request, ranks, progress)
        except UnknownRangeError as error:
            raise ValueError(f"{error} Here, that is --value-range LOW HIGH.") from None
    if summary:
        print(summary)
