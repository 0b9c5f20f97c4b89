"""Run an environment's pip, and turn its failures into one line."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from pathlib import Path


def install(python: Path, *arguments: str, what: str, fix: str) -> None:
    print(f"Installing {what}.", flush=True)
    status, output = _run(python, "install", *arguments)
    if status:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="pip-", suffix=".log", delete=False) as log:
            log.write(output)
        raise OSError(f"pip could not install {what} ({_cause(output)}). {fix} pip's output is in {log.name}.")


def offered(python: Path, package: str, index: str) -> list[str]:
    """The versions on this one index, newest first. There are none if it can't be reached."""
    # pip takes an empty variable for an unset one, and would then use those of its configuration files.
    no_others = {"PIP_EXTRA_INDEX_URL": " ", "PIP_FIND_LINKS": " "}
    for prereleases in ([], ["--pre"]):  # a nightly index has nothing else
        _, output = _run(python, "index", "versions", package, "--index-url", index, *prereleases, **no_others)
        if found := re.search(r"^Available versions: (.+)", output, re.MULTILINE):
            return found[1].strip().split(", ")
        if "Retrying" in output:
            break
    return []


def _run(python: Path, *arguments: str, **variables: str) -> tuple[int, str]:
    done = subprocess.run(
        [python, "-m", "pip", "--disable-pip-version-check", "--no-input", *arguments],
        env={**os.environ, "PIP_QUIET": "0", **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode and done.stdout.rstrip().endswith("No module named pip"):
        raise OSError(f"{python} has no pip. Run `{python} -m ensurepip`, or set VENV to a new folder.")
    return done.returncode, done.stdout


def _cause(output: str) -> str:
    errors = re.findall(r"^ERROR: (?!Exception:)(.+)", output, re.MULTILINE)
    lines = [line for line in errors if not line.startswith("ResolutionImpossible")] or output.strip().splitlines()
    return lines[-1].strip().rstrip(".") if lines else "it said nothing"
