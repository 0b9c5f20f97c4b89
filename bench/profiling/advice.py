"""Have changes to the loaders that hold the job up measured, and choose one for each."""

from __future__ import annotations

import math
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from statistics import median

from ..reports.document import printable
from . import edit, limits
from .copies import Copies
from .hooks import harmless
from .passes import Watched
from .prediction import predict
from .schema import Advice, Entry, Profile, Trial
from .trials.request import Answer, Candidate, Request

LEAST_GAIN = 1.05
NEARLY = 0.92  # A smaller edit wins if it gives this much of the best one's speed.
FREE = 0.8  # of its cores, which other programs must leave to the trials
MOST_SECONDS = 180  # for each loader


def add(profile: Profile, loaders: list[Watched], logs: Path, copies: Copies) -> None:
    """`loaders` are in the order of the profile's entries."""
    facts = {id(entry): each.facts for entry, each in zip(profile.loaders, loaders, strict=True)}
    limiting = limits.limiting(profile)
    for entry in limiting or [each for each in limits.leaders(profile) if each.batches >= limits.LEAST_BATCHES][:1]:
        with suppress(OSError):
            print(f"loaderbench: measuring {printable(entry.name)} by itself. Ctrl-C skips this.", file=sys.stderr)
        cpus = profile.usable_cpus / entry.ranks
        key = facts[id(entry)]["key"]
        try:
            descriptor = copies.descriptor(key)
        except LookupError as reason:
            entry.unmeasured = f"its data set could not be copied out of the job ({reason})"
            continue
        request = Request(
            snapshot=descriptor,
            batch_size=max(1, facts[id(entry)]["batch_size"] or round(entry.images / entry.batches)),
            cpus=max(1, math.floor(cpus)),
            ours=facts[id(entry)]["ours"],
            plain=facts[id(entry)]["plain"],
            step_seconds=entry.model.seconds if limiting else None,
            restarts_matter=limits.restarts_matter(profile, entry) and not facts[id(entry)].get("is_rebuilt"),
        )
        apply(entry, _ask(request, facts[id(entry)]["python"], logs / f"{key}.answer"), cpus)


def apply(entry: Entry, answer: Answer, cpus: float) -> None:
    entry.stages, entry.unmeasured = answer.stages, answer.error
    if not answer.candidates:
        return
    now = answer.candidates[0]
    if not now.rounds:
        entry.unmeasured = now.error or answer.error
        return
    entry.trials = [_trial(entry, cpus, now, candidate) for candidate in answer.candidates]
    entry.slowdown = median(predict(entry, cpus, now, now, at).slowdown for at in range(len(now.rounds)))
    entry.busy = median(timing.free_cpus for each in answer.candidates for timing in each.rounds) < FREE * cpus
    # It must win every round, or the gain may be noise.
    good = [(each.gain, each) for each in entry.trials if each.gain and each.gain >= LEAST_GAIN and min(each.gains) > 1]
    if good := [(gain, each) for gain, each in good if each.changes]:
        best = max(gain for gain, _ in good)
        gain, trial = next((gain, each) for gain, each in good if gain >= NEARLY * best)
        before, after = edit.rewritten(entry, trial.changes)
        rate = gain * entry.images_per_second
        entry.advice = Advice(
            changes=trial.changes,
            gain=gain,
            images_per_second=rate,
            capped=trial.capped,
            same_batches=trial.same_batches,
            before=before,
            after=after,
        )


def _trial(entry: Entry, cpus: float, now: Candidate, candidate: Candidate) -> Trial:
    if candidate.error or not candidate.rounds:
        return Trial(changes=candidate.changes, error=candidate.error or "there was no time left for it")
    rounds = range(min(len(now.rounds), len(candidate.rounds)))
    predictions = sorted((predict(entry, cpus, now, candidate, at) for at in rounds), key=lambda each: each.gain)
    middle = predictions[(len(predictions) - 1) // 2]
    period = max(1e-9, median(each.period for each in candidate.rounds))
    return Trial(
        changes=candidate.changes,
        loader_images_per_second=max(epoch.images / epoch.batches for epoch in entry.epochs) / period,
        first_batch_seconds=median(each.first for each in candidate.rounds),
        images_per_second=middle.gain * entry.images_per_second,
        gain=middle.gain,
        gains=[each.gain for each in predictions],
        capped=middle.capped,
        same_batches=candidate.same_batches,
    )


def _ask(request: Request, python: str, answer: Path) -> Answer:
    path = [os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    if Path(python).parent == Path(sys.executable).parent:  # we may be running from a checkout
        path.append(str(Path(__file__).parents[2]))
    with tempfile.TemporaryFile() as stderr:  # without a name, since the data set may print its secrets
        process = subprocess.Popen(
            [python, "-m", f"{__package__}.trials", request.model_dump_json(), answer],
            cwd=answer.parent,
            pass_fds=[request.snapshot],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            start_new_session=True,
        )
        try:
            process.wait(MOST_SECONDS)
            stderr.seek(0)
            last = harmless.text(stderr.read().decode(errors="replace").strip().rpartition("\n")[2])
            reason = f"the process that measures it ended with status {process.returncode} ({last})"
        except subprocess.TimeoutExpired:
            reason = f"it took more than {MOST_SECONDS} s"
        finally:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    result = Answer.model_validate_json(answer.read_bytes()) if answer.exists() else Answer()
    if process.returncode and not result.error and not result.candidates:
        result.error = reason + ("" if answer.exists() else ". loaderbench must be installed in the job's environment")
    return result
