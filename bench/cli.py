"""The `loaderbench` command. Each subcommand is a module of `commands`, which imports torch only when it runs."""

from __future__ import annotations

import importlib
import os
import pkgutil
import sys
import textwrap

import typer

from . import commands
from .output.addresses import without_credentials

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def loaderbench(context: typer.Context) -> None:
    """Measure image loaders on your own images, model and machine."""
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


for _name in (module.name for module in pkgutil.iter_modules(commands.__path__)):
    _module = importlib.import_module(f".{_name}", commands.__name__)
    app.command(context_settings=getattr(_module, "SETTINGS", None))(getattr(_module, _name))


def _with_fix(usage_error: str) -> str:
    message = " ".join(without_credentials(usage_error).split()).removesuffix(".")
    if "unexpected extra argument" in message:
        # The shell may have made thousands of names from a pattern of shards.
        message = textwrap.shorten(message, 200, placeholder=" ...)")
        return f'{message}. Put a pattern or a name with spaces in quotes, as in "train-*.tar".'
    return f"{message}{'' if message.endswith(('?', '?)')) else '.'} See --help."


def main() -> None:
    """Run the command. Bad input ends in one line; LOADERBENCH_DEBUG=1 shows the traceback."""
    try:
        sys.exit(app(prog_name="loaderbench", standalone_mode=False))
    except Exception as error:
        if os.environ.get("LOADERBENCH_DEBUG"):
            raise
        if hasattr(error, "format_message"):  # a usage error, which typer would draw as a box
            print(f"loaderbench: {_with_fix(error.format_message())}", file=sys.stderr)
            sys.exit(2)
        if isinstance(error, ValueError | OSError | ImportError) or type(error).__name__ == "WorkerError":
            sys.exit(f"loaderbench: {' '.join(without_credentials(str(error)).splitlines())}")
        raise
