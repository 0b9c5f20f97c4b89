"""`loaderbench cache`: show, verify or clear a cache directory."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from ..system import torch_import


def cache(
    directory: Annotated[
        Path | None,
        typer.Argument(help="The folder given to FeatureCache, or as cache_dir. By default, your own cache folder."),
    ] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Check every entry; exit with 1 if any is damaged.")] = False,
    clear: Annotated[bool, typer.Option("--clear", help="Delete the caches, and nothing else in the folder.")] = False,
) -> None:
    """Show what a cache holds, verify it or clear it."""
    directory = directory and directory.expanduser()
    if verify and clear:
        raise ValueError("Give --verify or --clear, not both.")
    if directory and not directory.exists():
        raise FileNotFoundError(f"{directory} does not exist.")

    torch_import.require()

    from loaders.internals import cache_contents

    own, limit = cache_contents.users_folder()
    is_named, directory = bool(directory), directory or own
    stores = cache_contents.stores(directory)
    if not stores:
        inner = cache_contents.is_store(directory)
        print(f"{directory} holds no cache." + (f" Give the folder above it, {directory.parent}." if inner else ""))
        if (verify and is_named) or (clear and inner):  # nothing was checked, or the cache is still there
            raise typer.Exit(1)
    damaged = False
    for store in stores:
        size = decimal(cache_contents.size_on_disk(store))
        if clear:
            cache_contents.clear(store)
            print(f"Cleared {store} ({size}).")
            continue
        print(f"{store}: format {cache_contents.format_of(store)}, {size} on disk")
        groups, trouble = cache_contents.read(store, verify=verify)
        for group in groups:
            state = "" if group.damaged is None else f", {group.damaged:,} damaged"
            title = "".join(letter if letter.isprintable() else "?" for letter in group.title)
            print(f"  {group.entries:,} entries{state}, {decimal(group.size)}: {title}")
        if trouble:
            print(f"  The database cannot be read: {trouble}.")
        damaged = damaged or bool(trouble) or any(group.damaged for group in groups)
    if stores and not clear and directory.resolve() == own.resolve():
        print(f"Indexes and copies that no job uses are deleted past {decimal(limit)} (LOADERBENCH_CACHE_LIMIT).")
    if damaged:
        print("What is damaged is computed again when it is next needed. --clear starts afresh.")
        raise typer.Exit(1)
