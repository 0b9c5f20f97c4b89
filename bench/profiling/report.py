"""What a Profile says, as a Document."""

from __future__ import annotations

import shlex
from statistics import median

from ..reports.document import Document, Table, figure, percent
from . import edit
from .advice import LEAST_BATCHES, is_judged, is_limit, leaders
from .schema import Device, Entry, Profile
from .trials.request import COMPILE, DROP_IN

MOST_EPOCHS = 30
DOUBTFUL = 1.75  # A loader this much slower or faster alone than in the job did not meet the same conditions.


def document(profile: Profile) -> Document:
    verdict, code = _verdict(profile)
    return Document(
        title="Is the job waiting for data?",
        summary=_summary(profile),
        table=_table(profile),
        verdict=verdict,
        code=code,
        notes=profile.notes,
        details=[table for entry in leaders(profile) for table in _details(profile, entry)],
        facts=_facts(profile),
    )


def label(profile: Profile, entry: Entry) -> str:
    return f"{entry.name}, rank {entry.rank}" if any(each.rank for each in profile.loaders) else entry.name


def _summary(profile: Profile) -> str:
    ending = {
        "itself": f"ended with status {profile.exit_status}",
        "limit": "was stopped at the limit",
        "signal": "was interrupted",
    }
    return f"{shlex.join(profile.command)} ran for {figure(profile.seconds)} s, and {ending[profile.ended_by]}."


def _table(profile: Profile) -> Table:
    columns = {
        "Loader": lambda entry: label(profile, entry),
        "Workers": lambda entry: str(entry.num_workers),
        "Batches": lambda entry: f"{entry.batches:,}",
        "img/s": lambda entry: figure(entry.images_per_second if entry.batches else None),
        "Data wait": lambda entry: percent(entry.data_wait_share),
        "Device idle": lambda entry: percent(entry.device_idle_share),
        "First batch, s": lambda entry: figure(
            median(epoch.first_batch_seconds for epoch in entry.epochs) if entry.epochs else None
        ),
    }
    caption = "Data wait is the host's. Device idle is the part of it in which the device had no work left."
    if all(entry.device == "cpu" for entry in profile.loaders):
        del columns["Device idle"]
        caption = ""
    rows = [[cell(entry) for cell in columns.values()] for entry in profile.loaders]
    return Table("Loaders", list(columns), rows, caption)


def _verdict(profile: Profile) -> tuple[list[str], list[str]]:
    if not profile.loaders:
        return [
            "No loader was asked for a batch. A job is not watched if it replaces PYTHONPATH, runs Python with -E, -I "
            "or -S, or runs in another container or on another host."
        ], []
    entries = leaders(profile)
    lines = [
        f"{entry.name} is read by a thread that fetches ahead, so its wait says nothing about the training."
        for entry in entries
        if entry.background
    ]
    code: list[str] = []
    if limits := [entry for entry in entries if is_limit(profile, entry)]:
        lines += [_finding(profile, limits[0]), *_stages(limits[0]), *_next_step(limits[0])]
        for entry in limits[1:]:
            lines.append(
                " ".join([f"{entry.name} also loses {percent(entry.lost_share)} of its time.", *_next_step(entry)])
            )
        lines += [doubt for entry in limits if (doubt := _doubt(entry))][:1]
        for entry in limits:
            if entry.advice and entry.advice.after:
                code += [f"# {entry.name}", f"- {entry.advice.before}", f"+ {entry.advice.after}"]
        if any(entry.advice and {DROP_IN, COMPILE} & set(entry.advice.changes) for entry in limits) and code:
            code.insert(0, "+ import loaders")
    elif judged := [entry for entry in entries if is_judged(entry)]:
        lost = sum(entry.lost_share * entry.seconds for entry in judged) / sum(entry.seconds for entry in judged)
        lines.append(f"Loading is not the limit: waiting for data costs {lost:.1%} of the time. Change nothing.")
        if any(entry.model.shares_cores for entry in judged):
            lines.append("The model and the workers share cores, so the workers slow it down without making it wait.")
    elif not lines:
        lines.append(f"No loader gave {LEAST_BATCHES} batches, which is too few to judge.")
    return lines, code


def _finding(profile: Profile, entry: Entry) -> str:
    who = "the loop waits for" if entry.device_idle_share is None else f"{entry.device} stands idle for want of"
    text = f"Loading is the limit at {label(profile, entry)}: {who} data {percent(entry.lost_share)} of the time."
    if entry.lost_share < 0.99:
        ceiling = entry.images / (entry.batches * entry.model.seconds)
        text += f" The model can take {figure(ceiling)} img/s"
        text += ", but it shares its cores with the workers." if entry.model.shares_cores else "."
    return text


def _stages(entry: Entry) -> list[str]:
    if not (total := sum(entry.stages.values())):
        return []
    if len(entry.stages) == 1:
        return [f"A sample takes {figure(total, 1000)} ms."]
    largest = sorted(entry.stages.items(), key=lambda stage: -stage[1])[:3]
    parts = ", ".join(f"{name} {percent(seconds / total)}" for name, seconds in largest)
    return [f"A sample takes {figure(total, 1000)} ms: {parts}."]


def _next_step(entry: Entry) -> list[str]:
    if not entry.trials:
        return [f"No change was measured: {entry.unmeasured.rstrip('.')}."] if entry.unmeasured else []
    if not (advice := entry.advice):
        return ["No change that we can try made it clearly faster. Start with the largest stage, or with more cores."]
    text = (
        f"At {entry.name}, {edit.in_words(entry, advice.changes)}. Expect {advice.gain:.2f} times the speed, "
        f"{figure(advice.images_per_second)} img/s{', at which the model is the limit' * advice.capped}."
    )
    if entry.library and set(advice.changes) != {COMPILE}:
        text += f" The loader is built in {entry.library}, so you may have to build it yourself."
    return [text]


def _doubt(entry: Entry) -> str | None:
    if entry.busy:
        return "This is unsure: other programs were using the cores. Profile again when the machine is quiet."
    if entry.slowdown and not 1 / DOUBTFUL < entry.slowdown < DOUBTFUL:
        how = f"{max(entry.slowdown, 1 / entry.slowdown):.1f} times as {'fast' if entry.slowdown > 1 else 'slow'}"
        return (
            f"This is unsure: by itself {entry.name} was {how} as in the job. The machine's load or the page cache "
            "may have changed, or the model may compete with it."
        )
    return None


def _details(profile: Profile, entry: Entry) -> list[Table]:
    name, tables = label(profile, entry), []
    if entry.trials:
        rows = [
            [
                edit.in_words(entry, trial.changes) or "as it is",
                figure(trial.loader_images_per_second),
                figure(trial.images_per_second),
                f"{trial.gain:.2f} ({trial.gains[0]:.2f} to {trial.gains[-1]:.2f})" if trial.gain else "failed",
            ]
            for trial in entry.trials
        ]
        best = next(
            (at for at, t in enumerate(entry.trials) if entry.advice and t.changes == entry.advice.changes), None
        )
        caption = " ".join(
            [
                "Each was timed on the job's data set after the job had ended. A gain is the median of the rounds.",
                *(f"Failed: {trial.error}" for trial in entry.trials if trial.error),
            ]
        )
        header = ["Change", "Alone, img/s", "Expected in the job, img/s", "Gain"]
        tables.append(Table(f"Changes tried for {name}", header, rows, caption, best))
    if entry.epochs:
        rows = [
            [
                str(number),
                f"{epoch.batches:,}",
                figure(epoch.images / epoch.seconds),
                percent(epoch.wait_seconds / epoch.seconds),
                figure(epoch.first_batch_seconds),
            ]
            for number, epoch in enumerate(entry.epochs[:MOST_EPOCHS])
        ]
        caption = f"profile.json has all {len(entry.epochs):,}." if len(entry.epochs) > MOST_EPOCHS else ""
        header = ["Epoch", "Batches", "img/s", "Data wait", "First batch, s"]
        tables.append(Table(f"Epochs of {name}", header, rows, caption))
    if entry.stalls and is_limit(profile, entry):
        rows = [
            [f"Epoch {stall.epoch}, batch {stall.batch}", figure(stall.start), figure(stall.seconds, 1000)]
            for stall in entry.stalls[:5]
        ]
        tables.append(Table(f"Longest stalls of {name}", ["Batch", "At, s", "Wait, ms"], rows))
    return tables


def _facts(profile: Profile) -> dict[str, str]:
    facts = {"Started": f"{profile.started:%Y-%m-%d %H:%M} UTC", "Usable cores": f"{profile.usable_cpus:g}"}
    for entry in leaders(profile):
        size = "" if entry.dataset_size is None else f" of {entry.dataset_size:,} samples"
        unmeasured = f". Not measured by itself: {entry.unmeasured}" if entry.unmeasured else ""
        facts[entry.name] = f"{entry.type} over {entry.dataset}{size}{unmeasured}"
    for device in profile.devices:
        facts |= _sensors(device)
    return facts


def _sensors(device: Device) -> dict[str, str]:
    missing = {metric: f"n/a: {reason}" for metric, reason in device.missing.items()}
    return {f"{device.name} {metric}": text for metric, text in (device.sources | missing).items()}
