"""`pytest --benchmark-only`. These cases report figures and never judge them; `make test` skips them."""

import pytest

from bench.measure import choose_images
from loaders import devices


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


def pytest_terminal_summary(terminalreporter, config):
    cases = [case for case in config._benchmarksession.benchmarks if case.extra_info]
    if cases:
        terminalreporter.section("extra_info")
    for case in cases:
        terminalreporter.line(case.name, bold=True)
        for name, value in case.extra_info.items():
            terminalreporter.line(f"    {name}: {f'{value:,.5g}' if isinstance(value, float) else value}")
