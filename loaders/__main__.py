"""`python -m loaders train.py`: run a script as Python would, with `loaders.install()` in it and in all that it starts.

It starts Python again, with `startup/` on the import path. The script then has its process to itself, and may still
set variables such as OMP_NUM_THREADS before it imports torch.
"""

from __future__ import annotations

import os
import subprocess
import sys

from .startup import ROOT, SETTING

USAGE = """\
usage: python -m loaders [--quiet] SCRIPT [ARGUMENT ...]
       python -m loaders [--quiet] -m MODULE [ARGUMENT ...]

Run a PyTorch script, unedited. Its DataLoaders give the same batches, with the work on images done in our C.
At the end, a few lines say what was made faster and what was not. --quiet leaves them out."""


def main() -> None:
    command, options = sys.argv[1:], sys.orig_argv[1 : -len(sys.argv)]
    last = options.pop().removesuffix("m") if options else "-"  # Python's own options end in -m, or in such as -um
    options += [last] * (last != "-")
    ranks = []
    is_quiet = False
    while command and (command[0] == "--quiet" or command[0].startswith(("--local-rank=", "--local_rank="))):
        first = command.pop(0)
        is_quiet |= first == "--quiet"
        ranks += [first] * (first != "--quiet")  # which torch.distributed.launch puts first
    if command[:1] in (["-h"], ["--help"]):
        return print(USAGE)
    if not command or command == ["-m"] or (command[0].startswith("-") and command[0] not in ("-m", "-c")):
        print(
            USAGE if not command or command == ["-m"] else f"loaders: {command[0]} is no option of ours.\n{USAGE}",
            file=sys.stderr,
        )
        sys.exit(2)
    if sys.flags.ignore_environment or sys.flags.no_site:
        sys.exit("loaders: Python's -E, -I and -S keep us out of the script. Call loaders.install() in it instead.")
    at = 2 if command[0] in ("-m", "-c") else 1
    command[at:at] = ranks
    folder = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    os.environ[SETTING] = "quiet" if is_quiet else "report"
    if os.name == "nt":  # where exec would return to the shell at once
        sys.exit(subprocess.call([sys.executable, *options, *command]))
    os.environ[ROOT] = str(os.getpid())
    os.execv(sys.executable, [sys.executable, *options, *command])


if __name__ == "__main__":
    main()
