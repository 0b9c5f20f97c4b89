"""Vega's search algorithms, as Optuna's samplers and pruners, and the objectives that they can pursue."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, model_validator

from .sections import ONE_OR_MORE, Count, Integer, PlacedError, Real, Section, Whole, among, choose
from .space import NO_NAS

if TYPE_CHECKING:
    from optuna.pruners import BasePruner
    from optuna.samplers import BaseSampler


class Objective(NamedTuple):
    heading: str
    maximise: bool


OBJECTIVES = {
    "throughput": Objective("img/s", True),
    "mAP": Objective("mAP50-95", True),
    "mAP50": Objective("mAP50", True),
    "joules_per_image": Objective("J/image", False),
    "memory": Objective("Memory (MiB)", False),
    "latency": Objective("Latency (ms)", False),
    "flops": Objective("GFLOPs", False),
    "params": Objective("Params (thousands)", False),
}
OTHER_NAMES = {"accuracy": "mAP", "host_latency": "latency"}
NAS = ("CARSAlgorithm", "DartsAlgorithm", "EvolutionAlgorithm", "PruneEA", "QuantEA", "SpNasS", "SpNasP")
REFUSED = dict.fromkeys(NAS, NO_NAS)
# Vega's defaults: the number of samples, and the epochs of the whole search.
DEFAULTS = {
    "RandomSearch": (10, -1),
    "AshaHpo": (9, 50),
    "BohbHpo": (40, 81),
    "BossHpo": (40, 81),
    "PBTHpo": (16, -1),
    "BackboneNas": (100, -1),
}
COUNTS = ("num_sample", "num_samples", "total_epochs", "max_epochs")
# The keys of `policy` that each type takes.
POLICIES = {
    **dict.fromkeys(("RandomSearch", "AshaHpo", "BohbHpo"), (*COUNTS, "min_epochs", "eta")),
    "BossHpo": (*COUNTS, "min_epochs", "repeat_times"),
    "PBTHpo": ("total_epochs", "config_count", "each_epochs", "total_rungs"),
    "BackboneNas": (*COUNTS, "num_mutate", "random_ratio"),
}
SCHEDULED = ("BossHpo", "PBTHpo", "BackboneNas")  # these decide themselves what runs next, and Optuna only draws
LONGEST_TRIAL = 81
RANDOM_FIRST = 5  # samples before TPE proposes


def objective(name: Any) -> str:
    chosen = choose(str(name).strip().replace(" ", "_"), [*OBJECTIVES, *OTHER_NAMES])
    return OTHER_NAMES.get(chosen, chosen)


class Policy(Section):
    num_sample: Count | None = None  # Vega spells it so for RandomSearch alone; either spelling does here
    num_samples: Count | None = None
    total_epochs: Annotated[Integer, Field(ge=-1)] | None = None
    min_epochs: Count = 1
    max_epochs: Count | None = None
    eta: Annotated[Count, Field(ge=2)] = 3
    repeat_times: Count = 2
    config_count: Annotated[Count, Field(ge=2, le=1000)] | None = None
    each_epochs: Count | None = None
    total_rungs: Count | None = None
    num_mutate: Count = 1
    random_ratio: Annotated[Real, Field(ge=0, le=1)] = 0.2

    @model_validator(mode="after")
    def _check(self) -> Policy:
        if self.num_sample and self.num_samples:
            raise PlacedError("num_sample and num_samples are the same thing. Give one.", "num_samples")
        if self.total_epochs == 0:
            raise PlacedError("must be 1 or more, or -1 for no limit.", "total_epochs")
        if self.max_epochs and self.min_epochs > self.max_epochs:
            raise PlacedError(f"is above max_epochs, {self.max_epochs}.", "min_epochs")
        return self


class Range(Section):
    min_sample: Count | None = None  # so many samples are random, before any is proposed from the results
    max_sample: Count | None = None

    @model_validator(mode="after")
    def _check(self) -> Range:
        if self.min_sample and self.max_sample and self.min_sample > self.max_sample:
            raise PlacedError(f"is above max_sample, {self.max_sample}.", "min_sample")
        return self


class Algorithm(Section):
    refused = {"tuner": "BohbHpo and BossHpo always propose with TPE; leave it out."}

    type: Annotated[str, among(*DEFAULTS, refused=REFUSED)]
    objective_keys: Annotated[list[Annotated[str, BeforeValidator(objective)]], ONE_OR_MORE, Field(min_length=1)] = [
        "throughput"
    ]
    policy: Policy = Policy()
    range: Range = Range()
    codec: Annotated[str, among("BackboneNasCodec")] | None = None
    keep: Annotated[Count, Field(le=1000)] | None = None
    seed: Annotated[Whole, Field(lt=2**31)] = 0

    @model_validator(mode="before")
    @classmethod
    def _type_first(cls, given: Any) -> Any:
        """An algorithm that we lack has keys that we lack, and its name is the better thing to be told."""
        if isinstance(given, dict) and given.get("type"):
            try:
                choose(given["type"], DEFAULTS, REFUSED)
            except ValueError as error:
                raise PlacedError(str(error), "type") from None
        return given

    @model_validator(mode="after")
    def _check(self) -> Algorithm:
        own = POLICIES[self.type]
        for key in sorted(self.policy.model_fields_set - set(own)):
            raise PlacedError(f"{self.type} does not take it. Choose from {', '.join(own)}.", "policy", key)
        if self.type == "PBTHpo" and self.range.model_fields_set:
            raise PlacedError("PBTHpo does not take it. Use policy.config_count.", "range")
        if self.range.max_sample and (self.policy.num_sample or self.policy.num_samples):
            raise PlacedError("policy.num_samples is the same thing. Give one.", "range", "max_sample")
        if self.type in ("BossHpo", "PBTHpo") and len(self.objectives) > 1:
            message = f"{self.type} ranks by one objective. For several, choose BohbHpo, RandomSearch or BackboneNas."
            raise PlacedError(message, "objective_keys")
        return self

    @property
    def counted(self) -> int | None:
        """The number of samples, if the file gives it."""
        return self.policy.num_sample or self.policy.num_samples or self.range.max_sample

    @property
    def objectives(self) -> list[str]:
        return list(dict.fromkeys(self.objective_keys))

    @property
    def prunes(self) -> bool:
        """A trial that is poor in one objective may still belong to the Pareto set, so several rule pruning out."""
        return self.type in ("AshaHpo", "BohbHpo") and len(self.objectives) == 1

    @property
    def total_epochs(self) -> float:
        total = self.policy.total_epochs or (-1 if self.counted else DEFAULTS[self.type][1])
        return math.inf if total == -1 else total

    @property
    def samples(self) -> float:
        usual = DEFAULTS[self.type][0] if self.total_epochs == math.inf else math.inf
        return self.counted or usual

    def epochs(self, usual: int) -> int:
        """Those of a trial that runs to its end: the highest rung that the whole budget can pay for `eta` times."""
        policy = self.policy
        if policy.max_epochs or not self.prunes or self.total_epochs == math.inf:
            return policy.max_epochs or usual
        rung = policy.min_epochs
        while rung * policy.eta**2 <= self.total_epochs and rung < LONGEST_TRIAL:
            rung *= policy.eta
        return rung

    def sampler(self, drawn: int) -> BaseSampler:
        """`drawn` moves the seed on, or a resumed search would draw its first samples again."""
        from optuna import samplers

        seed = self.seed + drawn
        if self.type in ("BohbHpo", "BossHpo"):
            return samplers.TPESampler(seed=seed, n_startup_trials=self.range.min_sample or RANDOM_FIRST)
        return samplers.RandomSampler(seed)

    def pruner(self, epochs: int) -> BasePruner:
        from optuna import pruners

        least, eta = min(self.policy.min_epochs, epochs), self.policy.eta
        if not self.prunes:
            return pruners.NopPruner()
        if self.type == "AshaHpo":
            return pruners.SuccessiveHalvingPruner(min_resource=least, reduction_factor=eta)
        return pruners.HyperbandPruner(min_resource=least, max_resource=epochs, reduction_factor=eta)
