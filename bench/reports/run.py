"""The report of one run."""

from __future__ import annotations

from ..results.schema import Results
from . import tables, verdict
from .caveats import alerts, caveats
from .document import Document, figure
from .standings import NOT_EQUIVALENT, workers

KERNELS = {
    "avx512-vbmi": "our C code uses AVX-512 with VBMI",
    "avx512": "our C code uses AVX-512",
    "avx2": "our C code uses AVX2",
    "neon": "our C code uses NEON",
    "portable": "our C code uses no SIMD",
    "torch": "our C code is not built",
}


def document(results: Results) -> Document:
    action = "training" if results.task == "train" else "feeding"
    model = "alone" if results.encoder.label == "none" else f"{action} {results.encoder.label}"
    return Document(
        title=f"Loaders {model} on {results.machine.device}",
        summary=summary(results),
        table=tables.main(results),
        verdict=verdict.sentences(results),
        code=verdict.code(results),
        notes=list(dict.fromkeys(caveats(results))),
        details=tables.details(results),
        facts=facts(results),
    )


def brief(results: Results) -> Document:
    """For the terminal: the table, the verdict, one next step, and only the notes that change the table's meaning."""
    whole = document(results)
    table = whole.table
    legend = {"~": "a gain within the noise", NOT_EQUIVALENT: "pixels that are not equivalent"}
    cells = " ".join(cell for row in table.rows for cell in row)
    table.caption = " ".join(f"{mark} marks {meaning}." for mark, meaning in legend.items() if mark in cells)
    notes = list(dict.fromkeys(alerts(results)))
    return Document(whole.title, whole.summary, table, verdict.briefly(results), whole.code, notes)


def summary(results: Results) -> str:
    data, machine, rows = results.data, results.machine, results.rows
    sizes, counts = {row.batch_size for row in rows}, {row.num_workers for row in rows if row.loader != "baseline"}
    parts = [
        f"{data.used:,}{f' of {data.found:,}' * (data.used != data.found)} {'synthetic ' * data.synthetic}"
        f"image{'s' * (data.found != 1)} from {data.source}",
        str(results.recipe or f"{results.encoder.size[0]} x {results.encoder.size[1]} {results.encoder.precision}"),
        results.settings.get("augment") and "random crops and flips",
        len(sizes) == 1 and f"batch {min(sizes)}",
        len(counts) == 1 and workers(min(counts)),
        results.world_size > 1 and f"totals of {results.world_size} ranks",
        "read over the network" if data.remote else f"{results.page_cache} page cache",
    ]
    device = "" if machine.device == "cpu" else f"{machine.device_name}; "
    hardware = f"{device}{machine.usable_cpus:g} cores of {machine.cpu}"
    software = f"{pillow(results)}; {KERNELS.get(machine.resize, machine.resize)}"
    sentences = [", ".join(part for part in parts if part), hardware, *[software] * (results.task == "run")]
    return f"{'. '.join(sentences)}."


def pillow(results: Results) -> str:
    versions = results.machine.versions
    return f"Pillow-SIMD {versions['pillow-simd']}" if "pillow-simd" in versions else f"Pillow {versions.get('pillow')}"


def facts(results: Results) -> dict[str, str]:
    machine, encoder = results.machine, results.encoder
    model = [encoder.label, f"weights: {encoder.weights}", encoder.compiled and "compiled", encoder.ipex and "IPEX"]
    sources = {metric: how for row in results.rows for trace in row.traces for metric, how in trace.sources.items()}
    found = {
        "Started": results.started,
        "Machine": f"{machine.system}, {figure(machine.memory_bytes, 2**-30)} GiB",
        "Encoder": ", ".join(part for part in model if part),
        "Preprocessing": results.recipe or encoder.preprocess,
        "Mean file size": results.data.mean_bytes and figure(results.data.mean_bytes, 1e-3, " kB"),
        **{metric.capitalize(): how for metric, how in sources.items()},
        "Versions": ", ".join(f"{name} {version}" for name, version in machine.versions.items()),
        "Commit": machine.commit,
    }
    return {name: str(value) for name, value in found.items() if value}
