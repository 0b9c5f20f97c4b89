"""The answer to "what do I change?", in plain words."""

from __future__ import annotations

import math
from statistics import fmean

from ..results.busy import of_run as was_busy
from ..results.schema import Results, Row, Window, middle
from ..results.statistics import paired
from . import standings
from .document import figure, percent
from .snippets import Setup, loader_code
from .standings import label, rate

BUSY = 0.70
STARVED = 0.25  # of the time spent waiting for data
NEAR_CEILING = 0.75  # a row that reaches less is not bound by the model alone
CLEAR_GAIN = 1.1  # nor is one that another loader beats by more
SHARED_CORES = "the cores that the model and the loader share"
SLOW_START = 1.1  # how much faster long epochs must look before it is worth saying
STAGES = {
    "read": "reading",
    "decode": "decoding",
    "resize": "resizing",
    "transform": "transforming",
    "transfer": "transfer",
}


def briefly(results: Results) -> list[str]:
    """What limits the best loader, and the one thing to do."""
    if withheld := _withheld(results):
        return withheld
    best = standings.leaders(results)[0]
    lines = [_ceiling(results, best), _bound(results, best), _choice(results, best, standings.usual(results, best))]
    return [line for line in lines if line]


def sentences(results: Results) -> list[str]:
    if withheld := _withheld(results):
        return withheld
    best = standings.leaders(results)[0]
    usual = standings.usual(results, best)
    shown = [usual, best] if usual and usual is not best else [best]
    lines = [
        _ceiling(results, best),
        *(_bound(results, row) for row in shown),
        *(_idle(results, row) for row in shown),
        _choice(results, best, usual),
        *(_slow_start(results, row) for row in shown),
        _cores(results, best),
        _caches(results, best),
    ]
    return [line for line in lines if line]


def code(results: Results) -> list[str]:
    """For the best of our own rows."""
    ours = results.model_copy(update={"rows": [row for row in results.rows if row.kind == "ours"]})
    best = next(iter(standings.leaders(ours)), None)
    if results.task != "run" or not best or not results.encoder.preprocess or best.loader == "feature-cache":
        return []
    if was_busy(results):
        return []
    preprocess = results.encoder.preprocess[:-1] + ", draft=True)" if best.draft else results.encoder.preprocess
    arguments = {"batch_size": best.batch_size, "num_workers": best.num_workers, **best.options}
    if best.cache:
        arguments["cache_dir"] = "cache/"
    augment, device = bool(results.settings.get("augment")), results.machine.device.partition(":")[0]
    remark = [] if best is standings.leaders(results)[0] else ["# The best of loaderbench's own loaders:"]
    setup = Setup(
        preprocess=preprocess, augment=augment, recipe=results.recipe, device=device, ranks=results.world_size
    )
    return remark + loader_code(setup, best.loader, arguments)


def bound_by(results: Results, row: Row) -> str:
    """The model, an epoch's start, or the slowest stage of loading. Where we can't see the stages, "loading"."""
    ceiling, alone = _encoder_rate(results, row), rate(row.alone)
    keeps_up = not (alone and ceiling) or alone >= ceiling
    # Without workers, loading and the model take turns, and the longer turn is the one to shorten.
    starved = STARVED if row.num_workers else 0.5
    if row.fed and keeps_up:
        # A loader that takes the model's cores or its GIL slows the steps themselves, and no wait shows it.
        if (row.wait_share or 0) < starved:
            if not _is_held_back(results, row):
                return "the model"
            if not row.num_workers:
                return "loading and the model, which take turns"
            return SHARED_CORES if _shares_cores(results) else "loading, which delays the model"
        if (middle((sum(w.waits) - _start(w)) / (w.seconds - _start(w)) for w in row.fed) or 0) < starved:
            return "the start of each epoch"
        if alone and row.num_workers and _shares_cores(results):
            return SHARED_CORES
    profiled = row.cache != "warm" and row.loader != "nvjpeg" and not row.draft
    stages = results.stages.get(row.decoder or "", {}) if profiled else {}
    return STAGES[max(stages, key=stages.__getitem__)] if stages else "loading"


def _withheld(results: Results) -> list[str]:
    if busy := was_busy(results):
        return [
            f"{busy} The figures do not show what the loaders can do, so there is no verdict.",
            "Run again when it is quiet.",
        ]
    if not standings.leaders(results):
        return ["No loader finished with pixels equivalent to Pillow's, so none is recommended."]
    return []


def _is_held_back(results: Results, row: Row) -> bool:
    reached = paired(row.fed, results.encoder.alone.get(row.batch_size, []))
    rivals = [other for other in standings.contenders(results) if other.batch_size == row.batch_size]
    gains = [ratio.value for other in rivals if (ratio := paired(other.fed, row.fed)) and ratio.significant]
    return bool(reached and reached.value < NEAR_CEILING) or max(gains, default=0) > CLEAR_GAIN


def _start(window: Window) -> float:
    """How much longer the first batch took to come than the others."""
    return max(0.0, window.waits[0] - fmean(window.waits[1:])) if len(window.waits) > 1 else 0.0


def _slow_start(results: Results, row: Row) -> str | None:
    """A window pays for its first batch once a second, and a real job once an epoch."""
    measured, alone, ceiling = rate(row.fed), rate(row.alone), _encoder_rate(results, row)
    if not (measured and alone and ceiling and row.num_workers):
        return None
    if _shares_cores(results):
        ceiling = 1 / (1 / ceiling + (row.cpu_seconds_per_image or 0) / results.machine.usable_cpus)
    steady = min(alone, ceiling, middle(w.images / (w.seconds - _start(w)) for w in row.fed) or 0)
    if steady < SLOW_START * measured:
        return None
    return (
        f"With {label(results, row)}, {percent(middle(_start(w) / w.seconds for w in row.fed))} of these short epochs "
        f"is the wait for the first batch. In long ones it could reach {figure(steady)} img/s; raise --seconds to see."
    )


def _shares_cores(results: Results) -> bool:
    return results.machine.device == "cpu" and not results.encoder.simulated


def _encoder_rate(results: Results, row: Row) -> float | None:
    return rate(results.encoder.alone.get(row.batch_size, []))


def _ceiling(results: Results, best: Row) -> str | None:
    ceiling = _encoder_rate(results, best)
    kind = "simulated encoder" if results.encoder.simulated else "encoder"
    cores = ", on cores that it must share with the loader" * _shares_cores(results)
    return (
        f"The {kind} alone takes {figure(ceiling)} img/s{cores}. That is the ceiling for any loader."
        if ceiling
        else None
    )


def _bound(results: Results, row: Row) -> str:
    text, cause = f"With {label(results, row)}, the run is bound by ", bound_by(results, row)
    text += cause
    if cause in STAGES.values():
        stages = results.stages[row.decoder or ""]
        text += f" ({', '.join(f'{STAGES[stage]} {figure(time, 1e3)} ms' for stage, time in stages.items())} an image)"
    if not row.fed:
        return f"{text}."
    reached = paired(row.fed, results.encoder.alone.get(row.batch_size, []))
    share = f"reaches {percent(reached.value)} of the ceiling and " if reached else ""
    if reached and reached.value > 1:  # only noise gets past a ceiling
        share = "keeps up with the encoder alone and "
    return f"{text}: it {share}waits for data {percent(row.wait_share)} of the time."


def _idle(results: Results, row: Row) -> str | None:
    if results.encoder.simulated:
        device, busy = "the simulated device", None if row.wait_share is None else 1 - row.wait_share
    else:
        device, busy = results.machine.device, None if row.utilisation is None else row.utilisation / 100
    if not row.fed or busy is None or busy >= BUSY:
        return None
    blameless = bound_by(results, row) == "the model" and (row.wait_share or 0) < (1 - busy) / 3
    advice = " Loading is not the cause: try a larger batch." if blameless else ""
    return f"Low utilisation: with {label(results, row)}, {device} is only {percent(busy)} busy.{advice}"


def _choice(results: Results, best: Row, usual: Row | None) -> str:
    text = f"Use {label(results, best)}"
    if not usual or usual is best:
        return f"{text}."
    fed, alone, other = paired(best.fed, usual.fed), paired(best.alone, usual.alone), label(results, usual)
    if fed and fed.significant:
        return f"{text}: with the encoder it is {figure(fed.value)} times as fast as {other}."
    spare = f"alone it is {figure(alone.value)} times as fast as {other}" if alone and alone.significant else ""
    if fed and spare:
        return f"{text}: {spare}, although with this encoder the two can't be told apart."
    return f"{text}: {spare}." if spare else f"{text} or {other}: these rounds can't tell them apart."


def _cores(results: Results, best: Row) -> str | None:
    ceiling, cost = _encoder_rate(results, best), best.cpu_seconds_per_image
    if not (ceiling and cost and best.alone):
        return None
    cores, have = ceiling * cost / results.world_size, f"{results.machine.usable_cpus:g}"
    if _shares_cores(results):
        return f"At the encoder's pace, loading needs {figure(cores)} cores; it shares {have} with the model."
    needed = math.ceil(cores)
    return (
        f"Keeping this device busy takes about {needed} core{'s' * (needed != 1)} for loading; there are {have} here."
    )


def _caches(results: Results, best: Row) -> str | None:
    gains = {
        label(results, row): ratio.value
        for row in results.rows
        if row.cache == "warm" and row.equivalent is not False and not row.error and row is not best
        if (ratio := paired(row.windows, best.windows)) and ratio.significant and ratio.value > 1
    }
    listed = " and ".join(f"{name} is {figure(value)} times as fast" for name, value in gains.items())
    memory = " --cold does not drop the caches' own files from memory." if results.settings.get("cold") else ""
    return f"For a second pass over the same images, {listed}.{memory}" if gains else None
