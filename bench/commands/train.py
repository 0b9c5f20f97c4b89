"""`loaderbench train`: compare loaders in real training."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from ..system import torch_import

if TYPE_CHECKING:
    from ..results.schema import Window


def train(
    data: Annotated[Path | None, Option(help="A YOLO data set's yaml.", show_default="built-in")] = None,
    encoder: Annotated[str, Option(help="A YOLO such as yolov8n, from random weights, or FILE.pt.")] = "yolov8n",
    loaders: Annotated[str, Option(help="Names with commas between: ours, or ultralytics-ram.")] = "threads",
    ultralytics: Annotated[bool, Option(help="Also train through Ultralytics' own loader.")] = True,
    epochs: Annotated[int, Option(help="For each loader.")] = 2,
    size: Annotated[int, Option(help="The images' side in pixels, a multiple of 32.")] = 640,
    batch_size: Annotated[int, Option(help="On each rank.")] = 16,
    num_workers: Annotated[int | None, Option(help="On each rank.", show_default="usable cores")] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda, xpu or npu, with an index as in cuda:1.")] = "auto",
    precision: Annotated[str, Option(help="float32, or mixed precision with float16 or bfloat16.")] = "float32",
    ipex: Annotated[bool, Option("--ipex", help="Optimise the model with Intel's extension.")] = False,
    seed: Annotated[int, Option(help="For the starting weights, the order and the augmentations.")] = 0,
    out: Annotated[Path | None, Option(help="For the reports and weights.", show_default="results/runs/TIME")] = None,
) -> None:
    """Train a YOLO through each loader, and record speed, data wait, energy, loss and mAP."""
    torch_import.require()

    from dataclasses import replace

    from .. import reports, training
    from ..system.ranks import joined

    names = [name.strip() for name in loaders.split(",") if name.strip()]
    settings = training.TrainSettings(
        data=data,
        encoder=encoder,
        loaders=tuple(dict.fromkeys([*names, "ultralytics"] if ultralytics else names)),
        epochs=epochs,
        size=size,
        batch_size=batch_size,
        num_workers=num_workers,
        device=device,
        precision=precision,
        ipex=ipex,
        seed=seed,
    )

    def announce(loader: str, epoch: int, window: Window) -> None:
        accuracy = "no objects to validate on" if window.map50 is None else f"mAP50 {window.map50:.3f}"
        typer.echo(
            f"{loader}, epoch {epoch}/{epochs}: {window.rate:,.1f} img/s, loss {window.loss:.3f}, {accuracy}", err=True
        )

    with joined(device) as ranks:
        if ranks.rank:
            results = training.train(settings, ranks=ranks)
        else:
            folder = out or reports.new_folder()
            reports.check_folder(folder)
            try:
                results = training.train(replace(settings, weights_dir=folder / "weights"), announce, ranks)
            finally:
                if out is None and not any(folder.iterdir()):
                    folder.rmdir()
    measured = any(row.fed for row in results.rows)
    if not ranks.rank and (measured or results.complete):
        reports.write(results, folder)
        reports.show(results)
        print(f"Saved in {folder}: open {reports.PAGE} in a browser.")
    # Only the first rank says so, or torchrun would end it before it has written the reports.
    failed = not ranks.rank and any(row.error for row in results.rows)
    raise typer.Exit(130 if not results.complete else 1 if failed else 0)
