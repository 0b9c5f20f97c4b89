"""A search whose trials are stored as they end, so that it can be resumed. Optuna proposes and prunes.

A sample that is forbidden or over the quota is told to Optuna as pruned, so that TPE learns to avoid it. It never
runs, has no worker number and is not a trial.
"""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from .algorithm import OBJECTIVES
from .quota import Quota
from .space import Sample, Space
from .trial import Figures, Runner, Trial, TrialFailed, Unfit, describe, in_words, ranked

try:
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
    from optuna.trial import TrialState
except ImportError as error:
    raise ImportError("Searching needs Optuna: pip install 'loaderbench[tune]'.") from error

FORMAT = 1
FILE_NAME = "trials.journal"
MOST_REJECTED = 300  # samples in a row

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Plan:
    space: Space
    objectives: Sequence[str]
    sampler: Callable[[int], optuna.samplers.BaseSampler]  # from the number of samples drawn before
    pruner: optuna.pruners.BasePruner
    epochs: int  # of a trial that runs to its end
    samples: float = math.inf
    total_epochs: float = math.inf
    quota: Quota = field(default_factory=Quota)
    fixed: Mapping[str, Any] = field(default_factory=dict)  # the values of keys that a sample leaves out
    first: Sequence[Sample] = ()
    keep: int | None = None  # how many trials are chosen; None is the best one, or the Pareto set


class Search:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self.plan = plan
        self.rejection = ""  # why the last sample was rejected, if too many in a row were
        self.rejected: dict[str, str] = {}  # why each sample was, since the search was opened
        self._lock = threading.Condition()
        self._running = 0
        self._stopped = threading.Event()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._study = _open(plan, folder / FILE_NAME)
        stored = self._study.get_trials(deepcopy=False)
        self._study.sampler = plan.sampler(len(stored))
        for cut in (trial for trial in stored if trial.state == TrialState.RUNNING):
            record = cut.user_attrs.get("trial")
            if record and record["outcome"] != "interrupted":  # killed between its record and Optuna's
                self._tell(cut.number, Trial(**record))
            else:
                self._study.tell(cut.number, state=TrialState.FAIL)
                if record:
                    self._study.enqueue_trial(cut.params)
        # If nothing finished, the user has since mended the cause or raised the timeout: the search starts over.
        begun = any(trial.outcome == "finished" for trial in self.trials)
        if not begun:
            self._study.set_user_attr("void", len(self.trials))
        self._void: int = self._study.user_attrs.get("void", 0)  # the first trials, which count towards no total
        for sample in () if begun else plan.first:
            self._study.enqueue_trial(sample)

    @property
    def trials(self) -> list[Trial]:
        stored = self._study.get_trials(deepcopy=False)
        trials = [Trial(**trial.user_attrs["trial"]) for trial in stored if "trial" in trial.user_attrs]
        return sorted(trials, key=attrgetter("worker"))

    @property
    def ended(self) -> list[Trial]:
        """Those that count towards the plan's totals."""
        return [trial for trial in self.trials[self._void :] if trial.outcome != "interrupted"]

    @property
    def best(self) -> list[Trial]:
        """The Pareto set of the finished candidates, best first by the first objective."""
        return ranked((t for t in self.candidates if t.outcome == "finished"), self.plan.objectives, self.plan.keep)

    @property
    def candidates(self) -> list[Trial]:
        """What `best` is chosen from, as the report lists it."""
        return self.trials

    def run(self, runner: Runner, deadline: float = math.inf, *, owed: bool = False) -> None:
        """Run trials until the plan is spent or `time.monotonic()` passes the deadline. Threads may share the work.

        If one is `owed`, it starts even after the deadline.
        """
        rejected = 0
        while (owed or time.monotonic() < deadline) and not self._stopped.is_set() and (asked := self._ask()):
            proposal, sample = asked
            try:
                reason = self._try(runner, proposal, sample, deadline)
            except BaseException:
                self.stop()  # or a thread that waits for this trial would take it over
                raise
            finally:
                with self._lock:
                    self._release(proposal)
                    self._lock.notify_all()
            rejected, owed = (rejected + 1, owed) if reason else (0, False)
            if reason:
                self.rejected[describe(sample)] = reason
            if reason and rejected == MOST_REJECTED:
                self.rejection = f"{MOST_REJECTED} samples in a row were rejected, the last because {reason}"
                return

    def stop(self) -> None:
        """From another thread. Trials that end from now on count as interrupted, and run again on resuming."""
        self._stopped.set()

    def _ask(self) -> tuple[optuna.Trial, Sample] | None:
        with self._lock:
            ended = self.ended
            spent = sum(max(1, trial.epochs) for trial in ended) + self._running * self.plan.epochs
            if len(ended) + self._running >= self.plan.samples or spent >= self.plan.total_epochs:
                return None
            self._running += 1
            proposal = self._study.ask()
            return proposal, self.plan.space.draw(proposal)

    def _release(self, proposal: optuna.Trial) -> None:
        self._running -= 1

    def _epochs(self, runner: Runner, proposal: optuna.Trial, trial: Trial, deadline: float) -> Generator[Figures]:
        return runner.epochs(trial.sample, trial.worker, deadline)

    def _record(self, proposal: optuna.Trial, worker: int, sample: Sample) -> Trial:
        return Trial(worker, sample)

    def _reject(self, proposal: optuna.Trial, sample: Sample, reason: str) -> str | None:
        log.debug("Rejected %s: %s", describe(sample), reason)
        self._study.tell(proposal, state=TrialState.PRUNED)
        return reason

    def _tell(self, number: int, trial: Trial) -> None:
        if trial.outcome == "finished":
            self._study.tell(number, [trial.figures[name] for name in self.plan.objectives])
        else:
            self._study.tell(number, state=TrialState.PRUNED)

    def _try(self, runner: Runner, proposal: optuna.Trial, sample: Sample, deadline: float) -> str | None:
        """Run the sample, or give the reason why it may not run."""
        plan, started = self.plan, time.monotonic()
        trial: Trial | None = None
        try:
            if plan.space.forbids({**plan.fixed, **sample}):
                raise Unfit("it is forbidden")
            foreseen = runner.foresee(sample, deadline)
            if reason := plan.quota.broken_by(foreseen):
                raise Unfit(reason)
            trial = self._number(proposal, sample)
            with closing(self._epochs(runner, proposal, trial, deadline)) as epochs:
                for epoch, figures in enumerate(epochs, 1):
                    trial = self._judge(proposal, replace(trial, epochs=epoch, figures=foreseen | figures))
                    if trial.outcome != "finished":
                        break
        except Unfit as unfit:
            return self._reject(proposal, sample, str(unfit))
        except TrialFailed as error:
            trial = replace(trial or self._number(proposal, sample), outcome="failed", reason=str(error))
        if self._stopped.is_set():
            return None
        trial = replace(trial, seconds=time.monotonic() - started)
        proposal.set_user_attr("trial", asdict(trial))
        self._tell(proposal.number, trial)
        result = trial.reason or in_words(trial.figures, plan.objectives)
        log.info("Trial %d %s: %s (%s)", trial.worker, trial.outcome, result, describe(sample))
        return None

    def _number(self, proposal: optuna.Trial, sample: Sample) -> Trial:
        with self._lock:
            trial = self._record(proposal, len(self.trials) + 1, sample)
            proposal.set_user_attr("trial", asdict(trial))
        return trial

    def _judge(self, proposal: optuna.Trial, trial: Trial) -> Trial:
        plan = self.plan
        if reason := plan.quota.broken_by(trial.figures):
            return replace(trial, outcome="over quota", reason=reason)
        for name in plan.objectives:
            if not math.isfinite(trial.figures.get(name, math.nan)):
                return replace(trial, outcome="failed", reason=f"there is no reading of {name}")
        if len(plan.objectives) == 1:
            proposal.report(trial.figures[plan.objectives[0]], trial.epochs)
            if proposal.should_prune() and trial.epochs < plan.epochs:
                return replace(trial, outcome="stopped early")
        return replace(trial, outcome="finished")


def _open(plan: Plan, path: Path) -> optuna.Study:
    """A journal and not SQLite, whose locks are unsafe on the network disks that clusters have."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The caller holds the run's folder, so a lock or half a line can only be what a killed process left.
    path.with_name(f"{path.name}.lock").unlink(missing_ok=True)
    with path.open("a+b") as file:
        file.seek(0)
        file.truncate(file.read().rfind(b"\n") + 1)
    try:
        study = optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path)))),
            study_name="search",
            directions=["maximize" if OBJECTIVES[name].maximise else "minimize" for name in plan.objectives],
            pruner=plan.pruner,
            load_if_exists=True,
        )
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error}). Delete it to start this search again.") from None
    if (found := study.user_attrs.get("format", FORMAT)) > FORMAT:
        raise ValueError(f"{path} has format {found}, and this release reads {FORMAT}. Upgrade loaderbench.")
    study.set_user_attr("format", FORMAT)
    return study
