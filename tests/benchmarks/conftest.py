"""`pytest --benchmark-only`: the short cases, ending on a table of the loaders. `make test` skips them all.

A case fails on a wrong count or result. A speed that misses its target is reported, and fails nothing.
"""

import pytest
from rich import box
from rich.console import Console
from rich.table import Table

from bench.measure import choose_images
from bench.system import machine
from loaders import devices

LOADERS = "loaders"  # the group whose cases all do the same work, and so can be ranked


@pytest.fixture(scope="session")
def device(request):
    return devices.resolve(request.config.getoption("--device"))


@pytest.fixture(scope="session")
def source(request):
    return request.config.getoption("--data")


@pytest.fixture(scope="session")
def photos(source):
    """Up to 240 good images of --data."""
    return list(choose_images.choose(*choose_images.find(source), most=240, seconds=0).paths)


@pytest.fixture
def target(benchmark):
    """Records a figure beside its target, and returns whether it is met."""

    def record(name, value, *, least=None, most=None):
        met = (least is None or value >= least) and (most is None or value <= most)
        bounds = [f"at {word} {bound:.4g}" for word, bound in (("least", least), ("most", most)) if bound is not None]
        benchmark.extra_info[name] = value
        benchmark.extra_info.setdefault("targets", {})[name] = f"{' and '.join(bounds)}: {'met' if met else 'MISSED'}"
        return met

    return record


def pytest_benchmark_update_machine_info(machine_info):
    """Saved figures are published, so they name the packages' versions, and not the host."""
    del machine_info["node"]
    machine_info["versions"] = machine.describe(devices.resolve("cpu")).versions


def pytest_benchmark_update_commit_info(commit_info):
    """As in `results.json`, only edits to the code count. Those to the published results do not."""
    commit_info["dirty"] = (machine._commit() or "").endswith("-dirty")


@pytest.hookimpl(tryfirst=True)
def pytest_benchmark_group_stats(config):
    """The plugin's own table ranks cases by their seconds, which only says something against an earlier run."""
    return None if config.getoption("benchmark_compare") or config.getoption("benchmark_histogram") else []


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    cases = [case for case in config._benchmarksession.benchmarks if case.extra_info]
    ranked = [case for case in cases if case.group == LOADERS]
    if others := [case for case in cases if case.group != LOADERS]:
        terminalreporter.section("figures")
    for case in others:
        terminalreporter.line(case.name, bold=True)
        figures = dict(case.extra_info)
        targets = figures.pop("targets", {})
        for name, value in figures.items():
            beside = f" (target {targets[name]})" if name in targets else ""
            terminalreporter.line(f"    {name}: {f'{value:,.5g}' if isinstance(value, float) else value}{beside}")
    if ranked:
        terminalreporter.section("loaders")
        terminalreporter.line("They ran one after another. `loaderbench run` interleaves them, for ratios that hold.")
        terminalreporter.write(_table(ranked))


def _table(cases):
    table = Table("Loader", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("img/s", justify="right")
    for case in sorted(cases, key=lambda case: -case.extra_info["images_per_second"]):
        table.add_row(case.extra_info["loader"], f"{case.extra_info['images_per_second']:,.0f}")
    with (console := Console(color_system=None)).capture() as drawn:
        console.print(table)
    return drawn.get()
