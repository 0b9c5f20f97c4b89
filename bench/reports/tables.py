"""The tables of a run."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..results import busy
from ..results.schema import Results, Row, Window
from ..results.statistics import Ratio, spread
from . import standings
from .document import MISSING, Table, figure, percent
from .standings import gain, label, rate

Columns = dict[str, Callable[[Row], str]]

MB = 1e-6


def main(results: Results) -> Table:
    rows, columns = results.rows, Columns()
    if any(row.alone for row in rows) or not any(row.fed for row in rows):
        columns["Alone, img/s"] = lambda row: speed(row.alone, row)
        columns["Gain"] = lambda row: times(gain(results, row, fed=False))
    if any(row.fed for row in rows):
        training = results.task == "train"
        columns[f"{'Training' if training else 'With encoder'}, img/s"] = lambda row: speed(row.fed, row)
        columns["Gain "] = lambda row: times(gain(results, row, fed=True))
        columns["Data wait"] = lambda row: percent(row.wait_share if row.fed else None)
    columns["Total time"] = lambda row: _duration(total_seconds(results, row))
    columns[f"{results.machine.device.partition(':')[0].upper()} busy"] = lambda row: percent(_share(row.utilisation))
    if results.task == "train":
        columns["Loss"] = lambda row: figure(last(row, "loss"))
        columns["mAP50"] = lambda row: figure(last(row, "map50"))
    table = _table(results, "Throughput", columns)
    best = next(iter(standings.leaders(results)), None)
    table.best = next((at for at, row in enumerate(rows) if row is best and not busy.of_run(results)), None)
    base = standings.reference(results, best or rows[0]) if rows else None
    rounds = "epochs" if results.task == "train" else "interleaved rounds"
    images = "the image" if results.data.found == 1 else f"all {results.data.found:,} images"
    total = "for all epochs" if results.task == "train" else f"one pass over {images} at that rate"
    over = f" Gain is over {_reference(results, base)}, and ~ marks one within the noise." if base else ""
    table.caption = f"Medians of {rounds}, ± half their range.{over} Total time is {total}."
    return table


def _reference(results: Results, base: Row) -> str:
    same_size = [row for row in results.rows if row.batch_size == base.batch_size]
    words = label(results.model_copy(update={"rows": same_size}), base)
    swept = len(same_size) < len(results.rows) and all(
        (other := standings.reference(results, row)) and other.batch_size == row.batch_size for row in results.rows
    )
    return words + " at the same batch size" * swept


def details(results: Results) -> list[Table]:
    latency: Columns = {
        "First batch, ms": lambda row: figure(row.first_batch_seconds, 1e3),
        "Wait p50, ms": lambda row: figure(row.wait_percentile(50), 1e3),
        "Wait p99, ms": lambda row: figure(row.wait_percentile(99), 1e3),
        "Pixel distance": lambda row: figure(row.pixel_distance),
        "Feature distance": lambda row: figure(row.feature_distance),
    }
    cost: Columns = {
        "CPU, ms/image": lambda row: figure(row.cpu_seconds_per_image, 1e3),
        "Peak PSS, MB": lambda row: figure(row.memory_bytes, MB),
        "Device memory, MB": lambda row: figure(row.device_memory_bytes, MB),
        "Watts": lambda row: figure(row.watts),
        "Joules/image": lambda row: figure(row.joules_per_image),
    }
    if results.machine.device == "cpu":
        del cost["Device memory, MB"]  # it is the PSS
    distances = (
        "Pixels: the worst image's mean distance from Pillow's, in levels of 255. Features: the worst 1 - cosine."
    )
    costs = "CPU time and PSS are the loader's alone, where it ran alone. The rest include the encoder."
    if results.task == "train":  # its loaders run one after another, and have no reference
        waits = {name: cell for name, cell in latency.items() if name.startswith("Wait")}
        return [table for table in (_table(results, "Waits and cost", waits | cost), _ranks(results)) if table.rows]
    tables = [_table(results, "Waits and exactness", latency, distances), _table(results, "Cost", cost, costs)]
    return [table for table in (*tables, _stages(results), _rounds(results), _ranks(results)) if table.rows]


def total_seconds(results: Results, row: Row) -> float | None:
    if results.task == "train":
        return sum(window.seconds for window in row.fed) or None
    pace = rate(row.fed if any(other.fed for other in results.rows) else row.alone)
    return results.data.found / pace if pace else None


def last(row: Row, field: str) -> float | None:
    return next((value for window in reversed(row.fed) if (value := getattr(window, field)) is not None), None)


def _table(results: Results, title: str, columns: Columns, caption: str = "") -> Table:
    rows = [[label(results, row), *(cell(row) for cell in columns.values())] for row in results.rows]
    return Table(title, ["Loader", *(name.strip() for name in columns)], rows, caption)


def _stages(results: Results) -> Table:
    names = list(dict.fromkeys(stage for stages in results.stages.values() for stage in stages))
    model = max((rate(windows) or 0 for windows in results.encoder.alone.values()), default=0) / results.world_size
    rows = [
        [decoder, *(figure(stages.get(name), 1e3) for name in names), figure(1 / model if model else None, 1e3)]
        for decoder, stages in results.stages.items()
    ]
    header = ["Decoder", *(f"{name.capitalize()}, ms" for name in names), "Model, ms"]
    return Table("Time for one image", header, rows, "Loading on one core; the model on the whole device.")


def _rounds(results: Results) -> Table:
    def listed(ratio: Ratio | None) -> str:
        return ", ".join(map(figure, ratio.rounds)) if ratio else MISSING

    columns: Columns = {
        "Alone": lambda row: listed(gain(results, row, fed=False)),
        "With the model": lambda row: listed(gain(results, row, fed=True)),
    }
    return _table(results, "Gain, round by round", columns)


def _ranks(results: Results) -> Table:
    rows = []
    for row in results.rows:
        for rank in row.ranks:
            own = row.model_copy(update={"alone": rank.alone, "fed": rank.fed})
            figures = [speed(rank.alone, row), speed(rank.fed, row), percent(own.wait_share)]
            rows.append([label(results, row), str(rank.rank), rank.host, *figures, percent(_share(own.utilisation))])
    header = ["Loader", "Rank", "Host", "Alone, img/s", "With the model, img/s", "Data wait", "Busy"]
    return Table("Each rank", header, rows, "The other tables give totals over all ranks.")


def speed(windows: Sequence[Window], row: Row) -> str:
    if not windows:
        return "failed" if row.error else MISSING
    width = spread(windows)
    return figure(rate(windows)) + ("" if width is None else f" ±{width:.0%}")


def times(ratio: Ratio | None) -> str:
    if ratio is None:
        return MISSING
    return f"{'' if ratio.significant or set(ratio.rounds) == {1} else '~'}{figure(ratio.value)}x"


def _share(utilisation: float | None) -> float | None:
    return None if utilisation is None else utilisation / 100


def _duration(seconds: float | None) -> str:
    if seconds is None or seconds < 600:
        return figure(seconds, 1e3, " ms") if seconds and seconds < 1 else figure(seconds, unit=" s")
    return figure(seconds, 1 / 60, " min") if seconds < 7200 else figure(seconds, 1 / 3600, " h")
