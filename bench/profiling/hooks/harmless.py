"""What may be repeated of a job's command and errors. A secret can have any name, so what is not known is hidden."""

from __future__ import annotations

import os
import re
import sys

HIDDEN = "***"
MOST_WORDS = 60

_OPTION = re.compile(r"-[a-zA-Z]|--(?:[a-z]+(?:[-_.][a-z]+)*)?")
_LAUNCHER = re.compile(r"python[\d.]*|torchrun")
_WORD = re.compile(r"\(?([A-Za-z][a-z]{0,15}|\d{1,3}|[A-Za-z]+(?:Error|Exception))\)?[.,:;]?")
_PYTHONS_OWN = re.compile(r"(?:cannot pickle|No module named) '[\w.]+'(?: object)?")


class Refusal(ValueError):
    """Its message is ours, and holds nothing of the job's."""


def command(words: list[str]) -> list[str]:
    """The program, Python, the script or module, and the names of options."""
    kept, is_launching = [], False
    for at, word in enumerate(words):
        name, equals, _ = word.partition("=")
        is_launcher = _LAUNCHER.fullmatch(os.path.basename(word)) and not equals and "://" not in word
        is_module = is_launching and words[at - 1] == "-m" and all(map(str.isidentifier, word.split(".")))
        is_script = word.endswith((".py", ".sh")) and os.path.isfile(word)
        if not at or is_launcher or is_module or is_script:
            kept.append(word)
            is_launching = bool(is_launcher)
        else:
            kept.append(name + f"={HIDDEN}" * len(equals) if _OPTION.fullmatch(name) else HIDDEN)
    return kept


def error(raised: BaseException) -> str:
    return str(raised) if isinstance(raised, Refusal) else f"{type(raised).__name__}: {text(str(raised))}"


def text(message: str) -> str:
    """Plain words and small numbers, unless this process was given them as arguments or variables."""
    if "Original Traceback" in message:  # of a DataLoader's worker, with the cause last
        message = message.strip().splitlines()[-1]
    if found := _PYTHONS_OWN.search(message):
        return found[0]
    given = set(re.split(r"""[\s=:@,;&?'"]+""", " ".join([*sys.argv[1:], *os.environ.values()])))
    kept: list[str] = []
    for word in message.split()[:MOST_WORDS]:
        if (plain := _WORD.fullmatch(word)) and (len(plain[1]) < 4 or plain[1] not in given):
            kept.append(word)
        elif kept[-1:] != [HIDDEN]:
            kept.append(HIDDEN)
    return " ".join(kept)
