"""Vega's search algorithms, as Optuna's samplers and pruners, and the objectives that they can pursue."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, model_validator

from .sections import ONE_OR_MORE, Count, Integer, Misplaced, Section, Whole, among, choose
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
NAS = ("BackboneNas", "CARSAlgorithm", "DartsAlgorithm", "EvolutionAlgorithm", "PruneEA", "QuantEA", "SpNasS", "SpNasP")
REFUSED = {
    "BossHpo": "The nearest is BohbHpo.",
    "PBTHpo": "The nearest is AshaHpo, which stops poor trials early but shares no weights.",
    **dict.fromkeys(NAS, NO_NAS),
}
# Vega's defaults: the number of samples, and the epochs of the whole search.
DEFAULTS = {"RandomSearch": (10, -1), "AshaHpo": (9, 50), "BohbHpo": (40, 81)}
LONGEST_TRIAL = 81


def objective(name: Any) -> str:
    chosen = choose(str(name).strip().replace(" ", "_"), [*OBJECTIVES, *OTHER_NAMES])
    return OTHER_NAMES.get(chosen, chosen)


class Policy(Section):
    refused = {"repeat_times": "Raise total_epochs or num_samples."}

    num_sample: Count | None = None  # Vega spells it so for RandomSearch alone; either spelling does here
    num_samples: Count | None = None
    total_epochs: Annotated[Integer, Field(ge=-1)] | None = None
    min_epochs: Count = 1
    max_epochs: Count | None = None
    eta: Annotated[Count, Field(ge=2)] = 3

    @model_validator(mode="after")
    def _check(self) -> Policy:
        if self.num_sample and self.num_samples:
            raise Misplaced("num_sample and num_samples are the same thing. Give one.", "num_samples")
        if self.total_epochs == 0:
            raise Misplaced("must be 1 or more, or -1 for no limit.", "total_epochs")
        if self.max_epochs and self.min_epochs > self.max_epochs:
            raise Misplaced(f"is above max_epochs, {self.max_epochs}.", "min_epochs")
        return self


class Algorithm(Section):
    refused = {
        "tuner": "BohbHpo always proposes with TPE; leave it out.",
        "range": "Use policy.num_samples.",
        "codec": NO_NAS,
    }

    type: Annotated[str, among(*DEFAULTS, refused=REFUSED)]
    objective_keys: Annotated[list[Annotated[str, BeforeValidator(objective)]], ONE_OR_MORE, Field(min_length=1)] = [
        "throughput"
    ]
    policy: Policy = Policy()
    seed: Annotated[Whole, Field(lt=2**31)] = 0

    @model_validator(mode="before")
    @classmethod
    def _type_first(cls, given: Any) -> Any:
        """An algorithm that we lack has keys that we lack, and its name is the better thing to be told."""
        if isinstance(given, dict) and given.get("type"):
            try:
                choose(given["type"], DEFAULTS, REFUSED)
            except ValueError as error:
                raise Misplaced(str(error), "type") from None
        return given

    @property
    def objectives(self) -> list[str]:
        return list(dict.fromkeys(self.objective_keys))

    @property
    def prunes(self) -> bool:
        """A trial that is poor in one objective may still belong to the Pareto set, so several rule pruning out."""
        return self.type != "RandomSearch" and len(self.objectives) == 1

    @property
    def total_epochs(self) -> float:
        counted = self.policy.num_sample or self.policy.num_samples
        total = self.policy.total_epochs or (-1 if counted else DEFAULTS[self.type][1])
        return math.inf if total == -1 else total

    @property
    def samples(self) -> float:
        usual = DEFAULTS[self.type][0] if self.total_epochs == math.inf else math.inf
        return self.policy.num_sample or self.policy.num_samples or usual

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
        if self.type == "BohbHpo":
            return samplers.TPESampler(seed=seed, n_startup_trials=5)
        return samplers.RandomSampler(seed)

    def pruner(self, epochs: int) -> BasePruner:
        from optuna import pruners

        least, eta = min(self.policy.min_epochs, epochs), self.policy.eta
        if not self.prunes:
            return pruners.NopPruner()
        if self.type == "AshaHpo":
            return pruners.SuccessiveHalvingPruner(min_resource=least, reduction_factor=eta)
        return pruners.HyperbandPruner(min_resource=least, max_resource=epochs, reduction_factor=eta)
