"""What a Profile says, as a Document."""

from __future__ import annotations

from statistics import median

from ..reports.document import Document, Table, figure, percent
from . import edit, limits
from .limits import leaders
from .schema import Device, Entry, Profile
from .trials.request import DROP_IN

MOST_EPOCHS = 30
MOST_ROWS = 32
MOST_DETAILED = 8  # loaders
NEAR_CEILING = 0.9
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
        details=[table for entry in leaders(profile)[:MOST_DETAILED] for table in _details(profile, entry)],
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
    return f"{' '.join(profile.command)} ran for {figure(profile.seconds)} s, and {ending[profile.ended_by]}."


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
    if len(profile.loaders) > MOST_ROWS:
        caption = f"These waited most. profile.json has all {len(profile.loaders):,}. {caption}".strip()
    rows = [[cell(entry) for cell in columns.values()] for entry in limits.worst(profile, MOST_ROWS)]
    return Table("Loaders", list(columns), rows, caption)


def _verdict(profile: Profile) -> tuple[list[str], list[str]]:
    if not profile.loaders:
        if profile.ended_by != "itself" or profile.exit_status:
            return ["No loader was asked for a batch before the job ended."], []
        return [
            "No loader was asked for a batch. A job is not watched if it replaces PYTHONPATH, runs Python with -E, -I "
            "or -S, or runs in another container or on another host."
        ], []
    lines = [
        f"{entry.name} is read by a thread that fetches ahead, so its wait says nothing about the training."
        for entry in leaders(profile)
        if entry.background
    ]
    limiting, judged = limits.limiting(profile), limits.judged(profile)
    if limiting:
        worst, *others = limiting
        lines += [_finding(profile, worst), *_stages(worst), *_next_step(worst)]
        for entry in others:
            lines.append(
                " ".join([f"{entry.name} also loses {percent(entry.lost_share)} of its time.", *_next_step(entry)])
            )
        lines += [doubt for entry in limiting if (doubt := _doubt(profile, entry))][:1]
    elif judged and limits.ended_too_soon(profile, longest := max(judged, key=lambda entry: entry.seconds)):
        lines.append(
            f"{longest.name} gave {longest.batches} batches, which is too few to judge: its {longest.num_workers} "
            f"workers load ahead. Let it give at least {limits.LEAST_WAVES * longest.num_workers}."
        )
    elif judged:
        lost = limits.loss(profile, judged)
        lines.append(f"Loading is not the limit: waiting for data costs {lost:.1%} of the time. Change nothing.")
        if sum(limits.excused_seconds(profile, entry) for entry in judged) > 0.01 * profile.loop_seconds:
            lines.append("The job ended within its first epoch, so the first batch counts as it would in a whole one.")
        if any(entry.model.shares_cores for entry in judged):
            lines.append("The model and the workers share cores, so the workers slow it down without making it wait.")
    elif not lines:
        lines.append(f"No loader gave {limits.LEAST_BATCHES} batches, which is too few to judge.")
    return lines, _edits(profile, limiting)


def _edits(profile: Profile, entries: list[Entry]) -> list[str]:
    advised = [(entry.name, entry.advice) for entry in entries if entry.advice]
    command = any(DROP_IN in advice.changes for _, advice in advised) and edit.under_loaders(profile.command)
    edits = [(f"# {name}", f"- {advice.before}", f"+ {advice.after}") for name, advice in advised if advice.after]
    return ([command] if command else []) + [line for lines in edits for line in lines]


def _finding(profile: Profile, entry: Entry) -> str:
    who = "the loop waits for" if entry.device_idle_share is None else f"{entry.device} stands idle for want of"
    text = f"Loading is the limit at {label(profile, entry)}: {who} data {percent(entry.lost_share)} of the time"
    firsts = sum(epoch.first_batch_seconds for epoch in entry.epochs)
    is_start = entry.batches > 2 * len(entry.epochs) and firsts > entry.wait_seconds / 2
    text += ", mostly for an epoch's first batch." if is_start else "."
    if entry.other_ranks_share >= 0.01:
        text += f" That includes {percent(entry.other_ranks_share)} for other ranks' data, inside its steps."
    if entry.lost_share < 0.99 and not limits.share_a_loop(profile):
        text += f" The model can take {figure(_ceiling(entry))} img/s"
        text += ", but it shares its cores with the workers." if entry.model.shares_cores else "."
    return text


def _ceiling(entry: Entry) -> float:
    return entry.images / max(entry.batches * entry.model.seconds, 1e-9)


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
        text = "No change that we can try " + ("made it clearly faster." if len(entry.trials) > 1 else "applies to it.")
        if entry.dataset_size is None and entry.num_workers <= 1:
            return [f"{text} Divide the data set's samples by get_worker_info(), and then try more workers."]
        return [f"{text} Start with the largest stage, or with more cores."]
    limit = ""
    if advice.capped:
        reached = advice.images_per_second >= NEAR_CEILING * _ceiling(entry)
        limit = f", at which the model {'is' if reached else 'and the first batch of an epoch are'} the limit"
    text = (
        f"For {entry.name}, {edit.in_words(advice.changes)}. Expect {advice.gain:.2f} times the speed, "
        f"{figure(advice.images_per_second)} img/s{limit}."
    )
    if DROP_IN in advice.changes:
        text += (
            " Under python -m loaders, the batches that we compared were the same, bit for bit."
            if advice.same_batches
            else " The batches could not be compared, since a seed does not repeat them under torch either."
        )
    if advice.changes.keys() & {"num_workers", "persistent_workers"}:
        text += " As in torch, a change to the workers can give other random crops from the same seed."
    if entry.library and set(advice.changes) != {DROP_IN}:
        text += f" The loader is built in {entry.library}, so you may have to build it yourself."
    return [text]


def _doubt(profile: Profile, entry: Entry) -> str | None:
    if entry.busy:
        return "This is unsure: other programs were using the cores. Profile again when the machine is quiet."
    if entry.slowdown and not 1 / DOUBTFUL < entry.slowdown < DOUBTFUL:
        how = f"{max(entry.slowdown, 1 / entry.slowdown):.1f} times as {'fast' if entry.slowdown > 1 else 'slow'}"
        return (
            f"This is unsure: by itself {entry.name} was {how} as in the job. The machine's load or the page cache "
            "may have changed, or the model may compete with it."
        )
    if entry.advice and limits.share_a_loop(profile):
        return "This is unsure: several loaders feed one loop, so another may take over the wait. Profile it again."
    return None


def _details(profile: Profile, entry: Entry) -> list[Table]:
    name, tables = label(profile, entry), []
    if entry.trials:
        rows = [
            [
                edit.in_words(trial.changes) or "as it is",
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
    if entry.stalls and any(entry is each for each in limits.limiting(profile)):
        rows = [
            [f"Epoch {stall.epoch}, batch {stall.batch}", figure(stall.start), figure(stall.seconds, 1000)]
            for stall in entry.stalls[:5]
        ]
        tables.append(Table(f"Longest stalls of {name}", ["Batch", "At, s", "Wait, ms"], rows))
    return tables


def _facts(profile: Profile) -> dict[str, str]:
    facts = {"Started": f"{profile.started:%Y-%m-%d %H:%M} UTC", "Usable cores": f"{profile.usable_cpus:g}"}
    for entry in leaders(profile)[:MOST_DETAILED]:
        size = "" if entry.dataset_size is None else f" of {entry.dataset_size:,} samples"
        unmeasured = f". Not measured by itself: {entry.unmeasured}" if entry.unmeasured else ""
        facts[entry.name] = f"{entry.type} over {entry.dataset}{size}{unmeasured}"
    for device in profile.devices:
        facts |= _sensors(device)
    return facts


def _sensors(device: Device) -> dict[str, str]:
    missing = {metric: f"n/a: {reason}" for metric, reason in device.missing.items()}
    return {f"{device.name} {metric}": text for metric, text in (device.sources | missing).items()}
