"""A quota such as `flops < 10 and params in [100, 1000]`. It is parsed, and never run as code."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from .sections import choose

UNITS = {"flops": "billion", "params": "thousand", "latency": "ms", "memory": "MiB", "runtime": "hours"}
REFUSED = {
    "device_latency": "Use latency, which is measured on this host.",
    "model_valid": "A model that can't run is a failed trial; leave it out.",
    "affinity": "Limit flops, params or latency.",
}
MAX_LENGTH = 1000
NUMBER = r"\s*([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?)\s*"
BOUND = re.compile(rf"(\w+)\s*([<>]=?){NUMBER}", re.IGNORECASE)
RANGE = re.compile(rf"(\w+)\s+in\s*\[{NUMBER},{NUMBER}\]", re.IGNORECASE)


@dataclass(frozen=True)
class Clause:
    text: str
    name: str
    low: float = -math.inf  # both ends are allowed
    high: float = math.inf


@dataclass(frozen=True)
class Quota:
    clauses: tuple[Clause, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Quota:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"a quota can have {MAX_LENGTH} characters, and this has {len(text):,}.")
        text = " ".join(text.split())
        quota = cls(tuple(map(_clause, re.split(" and ", text, flags=re.IGNORECASE))) if text else ())
        for clause in quota.clauses:
            if max(clause.low, 0) > quota.most(clause.name):
                raise ValueError(f"no value of {clause.name} can meet {text!r}.")
        return quota

    @property
    def names(self) -> set[str]:
        return {clause.name for clause in self.clauses}

    def most(self, name: str) -> float:
        return min((clause.high for clause in self.clauses if clause.name == name), default=math.inf)

    def broken_by(self, figures: Mapping[str, float]) -> str | None:
        """The first clause that these figures break, in words. One whose figure is not among them is passed over."""
        for clause in self.clauses:
            if clause.name in figures and not clause.low <= figures[clause.name] <= clause.high:
                return f"{clause.name} is {figures[clause.name]:,.5g} {UNITS[clause.name]}, outside {clause.text}"
        return None


def _clause(text: str) -> Clause:
    if found := RANGE.fullmatch(text):
        low, high = float(found[2]), float(found[3])
    elif found := BOUND.fullmatch(text):
        sign, bound = found[2], float(found[3])
        if not sign.endswith("="):
            bound = math.nextafter(bound, -math.inf if sign == "<" else math.inf)
        low, high = (-math.inf, bound) if sign.startswith("<") else (bound, math.inf)
    else:
        if text.lower() in REFUSED:
            choose(text, UNITS, REFUSED)
        raise ValueError(f"can't read {text!r}. Write name < x, name > x or name in [low, high], joined by `and`.")
    name = choose(found[1].lower().replace("host_latency", "latency"), UNITS, REFUSED)
    if name == "runtime" and low > 0:
        raise ValueError("runtime takes only an upper limit, as in runtime < 2.")
    return Clause(text, name, low, high)
