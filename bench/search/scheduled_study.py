"""A stored search whose trials are the turns that a schedule orders.

    ended trials --> schedule --> orders --> one thread for each runner --> ended trials

A thread that finds every order taken waits for a trial to end, since that may bring new ones.
"""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

from .schedule import Order, Schedule, TurnRunner
from .space import Sample
from .study import MOST_REJECTED, Plan, Search, TrialState, optuna
from .trial import Figures, Runner, Trial


class ScheduledSearch(Search):
    def __init__(self, plan: Plan, folder: Path, schedule: Schedule) -> None:
        super().__init__(plan, folder)
        self.schedule = schedule
        self._taken: dict[int, tuple[Order, Sample]] = {}  # by Optuna's number
        self._refused: list[Sample] = []
        self._discarded: set[int] = set()
        self._exhausted = False
        # The schedule orders an interrupted turn again by itself, so whatever is queued would go to the wrong one.
        for _ in self._study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
            self._study.tell(self._study.ask(), state=TrialState.FAIL)

    @property
    def candidates(self) -> list[Trial]:
        return sorted(self.schedule.standing(self.ended), key=lambda trial: trial.worker)

    def _ask(self) -> tuple[optuna.Trial, Sample] | None:
        with self._lock:
            while not self._stopped.is_set():
                taken = {(order.member, order.turn) for order, _ in self._taken.values()}
                orders = self.schedule.pending(self.ended, self._exhausted)
                order = next((order for order in orders if (order.member, order.turn) not in taken), None)
                if order is None and not taken:
                    break
                if order is None:
                    self._lock.wait()
                elif asked := self._draw(order):
                    self._taken[asked[0].number] = order, asked[1]
                    return asked
                else:
                    self._exhausted = True
        return None

    def _draw(self, order: Order) -> tuple[optuna.Trial, Sample] | None:
        place = order.member, order.turn
        cut = [t.sample for t in self.trials[self._void :] if (t.member, t.turn) == place]
        wanted = next((each for each in (*cut[-1:], *order.samples) if each not in self._refused), None)
        if not self.plan.space.hyperparameters or (order.parent and wanted is None):
            return self._study.ask(), order.samples[-1]
        proposal, sample = self._propose(wanted)
        if order.parent or not self.schedule.distinct:
            return proposal, sample
        seen = [*(t.sample for t in self.ended), *(each for _, each in self._taken.values()), *self._refused]
        if sample not in seen:
            return proposal, sample
        self._study.tell(proposal, state=TrialState.FAIL)
        # In a study that is not stored, since most draws from a nearly exhausted space are thrown away.
        spare = optuna.create_study(sampler=optuna.samplers.RandomSampler(proposal.number))
        drawn = (self.plan.space.draw(spare.ask()) for _ in range(MOST_REJECTED))
        new = next((each for each in drawn if each not in seen), None)
        return None if new is None else self._propose(new)

    def _propose(self, wanted: Sample | None) -> tuple[optuna.Trial, Sample]:
        if wanted:
            self._study.enqueue_trial(wanted)
        proposal = self._study.ask()
        return proposal, self.plan.space.draw(proposal)

    def _release(self, proposal: optuna.Trial) -> None:
        del self._taken[proposal.number]

    def _record(self, proposal: optuna.Trial, worker: int, sample: Sample) -> Trial:
        order, _ = self._taken[proposal.number]
        return Trial(worker, sample, member=order.member, turn=order.turn, parent=order.parent)

    def _reject(self, proposal: optuna.Trial, sample: Sample, reason: str) -> str | None:
        order, _ = self._taken[proposal.number]
        if (order.parent or not self.plan.space.hyperparameters) and sample == order.samples[-1]:
            # Nothing else may take this turn, so its member is out.
            trial = replace(self._number(proposal, sample), outcome="over quota", reason=reason)
            proposal.set_user_attr("trial", asdict(trial))
            self._tell(proposal.number, trial)
            return None
        self._refused.append(sample)
        return super()._reject(proposal, sample, reason)

    def _epochs(self, runner: Runner, proposal: optuna.Trial, trial: Trial, deadline: float) -> Generator[Figures]:
        turns = cast(TurnRunner, runner)
        with self._lock:
            ended = self.ended
            needed = set({t.member: t.worker for t in ended if t.outcome == "finished"}.values())
            needed |= {order.parent for order in self.schedule.pending(ended, self._exhausted)}
            for worker in {t.worker for t in ended} - needed - self._discarded:
                turns.discard(worker)
                self._discarded.add(worker)
        return turns.turn(trial.sample, trial.worker, deadline, self._taken[proposal.number][0])
