"""What a compiled function does and which names it uses, without its place in a file, its comments or its docstring.

Bytecode is read rather than source: a notebook or `python -c` has no file, and a file may have been edited since it was
imported.
"""

from __future__ import annotations

import dis
import inspect
from bisect import bisect_left
from functools import lru_cache
from itertools import pairwise, takewhile
from types import CodeType
from typing import NamedTuple

from ..stores.keys import digest

# These come and go with line breaks, and with whether an import is compiled together with the function.
_WITHOUT_EFFECT = {"NOP", "EXTENDED_ARG", "PUSH_NULL"}
_SAME_AS = {"LOAD_METHOD": "LOAD_ATTR", "CALL_METHOD": "CALL_FUNCTION"}
_KINDS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE


class Summary(NamedTuple):
    """Of a function, with the functions that are written inside it."""

    digest: str
    globals: frozenset[tuple[str, ...]]  # each with the attributes that follow it, as in ("ops", "pool")
    attributes: frozenset[str]  # on any object
    counters: frozenset[str]  # variables and attributes that it adds or appends to
    imports: frozenset[str]  # modules, and what may be modules; a relative one begins with its dots


@lru_cache(4096)
def summarise(code: CodeType) -> Summary:
    bytecode = dis.Bytecode(code)
    kept = [each for each in bytecode if each.opname not in _WITHOUT_EFFECT]
    offsets = [each.offset for each in kept]
    steps: list[tuple[str, object]] = []
    globals_: set[tuple[str, ...]] = set()
    attributes: set[str] = set()
    counters = _counters(kept)
    imports: set[str] = set()
    for at, each in enumerate(kept):
        name, argument = _SAME_AS.get(each.opname, each.opname), each.argval
        if each.opcode in dis.hasjrel or each.opcode in dis.hasjabs:
            argument = bisect_left(offsets, argument)
        elif each.opcode in dis.hasconst:
            argument = code.co_consts[each.arg or 0]
        if isinstance(argument, CodeType):
            inner = summarise(argument)
            argument = inner.digest
            globals_ |= inner.globals
            attributes |= inner.attributes
            counters |= inner.counters
            imports |= inner.imports
        elif name in ("LOAD_GLOBAL", "LOAD_NAME"):
            following = takewhile(lambda later: later.opname in ("LOAD_ATTR", "LOAD_METHOD"), kept[at + 1 :])
            globals_.add((argument, *(later.argval for later in following)))
        elif name in ("LOAD_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            attributes.add(argument)
        elif name == "IMPORT_NAME":
            module = "." * kept[at - 2].argval + argument
            imports.add(module)
            imports.update(f"{module}{'.' if argument else ''}{member}" for member in kept[at - 1].argval or ())
        steps.append((name, sorted(map(repr, argument)) if isinstance(argument, frozenset) else argument))
    handlers = [
        [bisect_left(offsets, offset) for offset in (entry.start, entry.end, entry.target)]
        for entry in getattr(bytecode, "exception_entries", ())  # Python 3.10 has instructions for them
    ]
    signature = code.co_argcount, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], code.co_flags & _KINDS
    text = digest(signature, steps, handlers).hex()
    return Summary(text, frozenset(globals_), frozenset(attributes), frozenset(counters), frozenset(imports))


def _counters(instructions: list[dis.Instruction]) -> set[str]:
    found = set()
    for first, second in pairwise(each for each in instructions if each.opname not in ("SWAP", "ROT_TWO")):
        adds = first.opname == "INPLACE_ADD" or (first.opname, first.argrepr) == ("BINARY_OP", "+=")
        if adds and second.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"):
            found.add(second.argval)
        elif first.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR") and second.argval == "append":
            found.add(first.argval)
    return found
