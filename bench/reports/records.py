"""A run as one record for each row, in plain numbers, for CSV and xlsx."""

from __future__ import annotations

from ..results.schema import Results, Row
from ..results.statistics import spread
from . import standings, tables


def record(results: Results, row: Row) -> dict[str, object]:
    alone, fed = standings.gain(results, row, fed=False), standings.gain(results, row, fed=True)
    return {
        "row": standings.label(results, row),
        "loader": row.loader,
        "kind": row.kind,
        "cache": row.cache or "none",
        "decoder": row.decoder,
        "batch_size": row.batch_size,
        "num_workers": row.num_workers,
        "loader_images_per_second": row.loader_images_per_second,
        "loader_spread": spread(row.alone),
        "loader_gain": alone and alone.value,
        "encoder_images_per_second": row.encoder_images_per_second,
        "encoder_spread": spread(row.fed),
        "encoder_gain": fed and fed.value,
        "total_seconds": tables.total_seconds(results, row),
        "first_batch_seconds": row.first_batch_seconds,
        "wait_share": row.wait_share,
        "wait_p50_seconds": row.wait_percentile(50),
        "wait_p99_seconds": row.wait_percentile(99),
        "cpu_seconds_per_image": row.cpu_seconds_per_image,
        "peak_pss_bytes": row.memory_bytes,
        "utilisation_percent": row.utilisation,
        "device_memory_bytes": None if results.machine.device == "cpu" else row.device_memory_bytes,
        "watts": row.watts,
        "joules_per_image": row.joules_per_image,
        "pixel_distance": row.pixel_distance,
        "feature_distance": row.feature_distance,
        "equivalent": {True: "yes", False: "no", None: None}[row.equivalent],
        **{field: tables.last(row, field) for field in ("loss", "map50", "map50_95") if results.task == "train"},
        "error": row.error or "",
        "encoder": results.encoder.label,
        "weights": results.encoder.weights,
        "device": results.machine.device_name,
        "data": results.data.source + " (synthetic)" * results.data.synthetic,
        "page_cache": results.page_cache,
        "recipe": results.recipe.name if results.recipe else "none",
    }
