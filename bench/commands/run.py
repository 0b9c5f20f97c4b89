"""`loaderbench run`: compare loaders."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ..system import torch_import


def run(
    data: Annotated[str | None, Option(help="A folder, list, archive, table or URL.", show_default="built-in")] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda, xpu or npu, with an index as in cuda:1.")] = "auto",
    encoder: Annotated[
        str | None,
        Option(
            help="mobilenet, ofa-tiny, yolov8n, FILE.pt, timm:NAME, OWNER/NAME, module:callable, simulated:RATE, none.",
            show_default="mobilenet on a CPU, or else ofa-tiny",
        ),
    ] = None,
    loaders: Annotated[
        str | None, Option(help="Names with commas between, or module:factory.", show_default="all that can run")
    ] = None,
    batch_size: Annotated[str | None, Option(help="One number, or several with commas.", show_default="16")] = None,
    num_workers: Annotated[str | None, Option(help="One number, or several.", show_default="usable cores")] = None,
    size: Annotated[int | None, Option(help="The images' side in pixels.", show_default="the encoder's")] = None,
    repeats: Annotated[int | None, Option(help="Rounds.", show_default="5, or fewer with a slow encoder")] = None,
    seconds: Annotated[float, Option(help="About how long each loader is timed in each round.")] = 1.0,
    images: Annotated[int | None, Option(help="Time this many images instead, repeating them if need be.")] = None,
    weights: Annotated[str | None, Option(help="The encoder's checkpoint: a file, folder or hub name.")] = None,
    precision: Annotated[str, Option(help="float32, float16 or bfloat16.")] = "float32",
    compile: Annotated[bool, Option("--compile", help="Run the encoder through torch.compile.")] = False,
    ipex: Annotated[bool, Option("--ipex", help="Optimise the encoder with Intel's extension.")] = False,
    augment: Annotated[bool, Option("--augment", help="Add training's random resized crop and flip.")] = False,
    draft: Annotated[bool, Option("--draft", help="Add rows that decode large JPEGs at reduced size.")] = False,
    cold: Annotated[bool, Option("--cold", help="Drop the images from the page cache before each timing.")] = False,
    settings: Annotated[Path | None, Option(help="Add a row with the settings that `tune` saved.")] = None,
    timeout: Annotated[float, Option(help="Seconds without a batch after which a loader counts as hung.")] = 60.0,
    out: Annotated[Path | None, Option(help="The folder for the reports.", show_default="results/runs/TIME")] = None,
    recipe: Annotated[
        str | None, Option(help="A training transform: timm, resnet, simclr, dino or module:object.")
    ] = None,
) -> None:
    """Compare loaders on your images, alone and feeding an encoder."""
    torch_import.require()

    from rich.console import Console

    from loaders.internals import default_workers, devices

    from .. import reports
    from ..encoders import EncoderSpec, catalog
    from ..measure import cases, harness
    from ..measure.settings import Settings
    from ..output import saved_settings
    from ..output.progress import Progress
    from ..system.ranks import joined

    if encoder is None:
        encoder = catalog.usual(devices.resolve(device), weights)
    spec = EncoderSpec(encoder, weights, size, precision, compile, ipex)
    asked = Settings(
        data=data,
        encoder=spec,
        device=device,
        repeats=repeats,
        seconds=seconds,
        images=images,
        augment=augment,
        recipe=recipe,
        cold=cold,
        timeout=timeout,
    )
    if draft and recipe:
        raise ValueError("--draft is an option of Preprocess, which a recipe replaces. Give --draft or --recipe.")
    saved = saved_settings.load(settings) if settings else {}
    sizes = numbers("--batch-size", batch_size) or [saved.get("batch_size", cases.USUAL_BATCH)]
    workers = numbers("--num-workers", num_workers) or [default_workers()]
    folder = reports.RunFolder(out)
    with joined(device) as ranks:
        names = cases.usual(asked, ranks.device) if loaders is None else listed(loaders)
        names = ranks.agree([cases.checked(name, asked, ranks.device) for name in names])
        rows = cases.expand(names, sizes, workers, draft=draft)
        if saved:
            if ":" in saved["name"]:
                cases.checked(saved["name"], asked, ranks.device)
            rows.append(cases.tuned(saved, sizes[0], workers[0]))
        if out and not ranks.rank:
            reports.check_folder(out)
        with Progress(None if ranks.rank else Console(stderr=True)).shown() as progress:
            results = harness.measure(asked, rows, progress, ranks, None if ranks.rank else folder.save)
    measured = any(row.alone or row.fed for row in results.rows)
    if not ranks.rank and (measured or results.complete):
        folder.finish(results)
        reports.show(results)
        print(f"Saved in {folder.path}: open {reports.PAGE} in a browser.")
    failed = not measured or any(row.error for row in results.rows if loaders or row.kind in ("ours", "user"))
    # Only the first rank says so, or torchrun would end it before it has written the reports.
    raise typer.Exit(130 if not results.complete else 1 if failed and not ranks.rank else 0)


def listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()] or [text]


def numbers(flag: str, text: str | None) -> list[int]:
    try:
        return [] if text is None else [int(part) for part in listed(text)]
    except ValueError:
        raise ValueError(f"{flag} must be a whole number, or several as in 8,16,32, not {text!r}.") from None
