"""The user's line, before and after the changes."""

from __future__ import annotations

import ast
import json
import os
import re
import tokenize

from .hooks.harmless import HIDDEN
from .schema import Entry
from .trials.request import DROP_IN, STRATEGY, Changes

POSITIONS_BEFORE_WORKERS = 5
NAMED_BY_TEXT = ("name", "decoder", "device", "multiprocessing_context", "on_error", "pin_memory_device", "shard")


def rewritten(entry: Entry, changes: Changes) -> tuple[str, str] | tuple[None, None]:
    """None where the edit is not on that line, or where it can't be told from the line alone."""
    options = {name: value for name, value in changes.items() if name != DROP_IN}
    if entry.library or STRATEGY in changes or not options:
        return None, None
    try:
        with tokenize.open(entry.file) as file:
            nodes = list(ast.walk(ast.parse(file.read())))
    except (OSError, SyntaxError, ValueError):
        return None, None
    calls = [
        node
        for node in nodes
        if isinstance(node, ast.Call)
        and node.lineno == entry.line
        and ast.unparse(node.func).rpartition(".")[2] in ("DataLoader", "create")
    ]
    if len(calls) != 1:
        return None, None
    call = calls[0]
    unpacks = any(isinstance(each, ast.Starred) for each in call.args) or any(not each.arg for each in call.keywords)
    if unpacks or len(call.args) > POSITIONS_BEFORE_WORKERS:
        return None, None
    _hide_texts(call)
    before = ast.unparse(call)
    keywords = {each.arg: each for each in call.keywords}
    for name, value in options.items():
        if name in keywords:
            keywords[name].value = ast.Constant(value)
        else:
            call.keywords.append(ast.keyword(name, ast.Constant(value)))
    return before, ast.unparse(call)


def _hide_texts(call: ast.Call) -> None:
    """A text in the line may be a token or a signed address, unless it is a path, a key or a loader's own choice."""
    choices = [each.value for each in call.keywords if each.arg in NAMED_BY_TEXT]
    choices += call.args[:1] if ast.unparse(call.func).endswith("create") else []
    choices += [node.slice for node in ast.walk(call) if isinstance(node, ast.Subscript)]
    for node in ast.walk(call):
        if isinstance(node, ast.Constant) and isinstance(text := node.value, str | bytes):
            node.value = text if node in choices or os.path.exists(text) else HIDDEN


def in_words(changes: Changes) -> str:
    words = {
        DROP_IN: "run the script with python -m loaders",
        STRATEGY: f'use the loader "{changes.get(STRATEGY)}"',
    }
    options = [
        f"{name}={json.dumps(value) if type(value) is str else value}"
        for name, value in changes.items()
        if name not in words
    ]
    edits = [words[name] for name in changes if name in words] + [f"set {' and '.join(options)}"] * bool(options)
    return ", and ".join(edits)


def under_loaders(command: list[str]) -> str | None:
    """The job's command with `-m loaders` in it, where its script or module is plain to see."""
    is_launcher = re.fullmatch(r"(python[\d.t]*|torchrun)(\.exe)?", os.path.basename(command[0]))
    at = next((at for at, word in enumerate(command) if at and (word == "-m" or word.endswith(".py"))), None)
    return " ".join([*command[:at], "-m", "loaders", *command[at:]]) if is_launcher and at else None
