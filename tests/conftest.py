import gc
import os
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

TESTS = Path(__file__).parent
# The packages of our extras, and those that only the tests use.
OPTIONAL = {
    "botocore",
    "cryptography",
    "cv2",
    "moto",
    "openpyxl",
    "pandas",
    "pi_heif",
    "polars",
    "pyarrow",
    "timm",
    "ultralytics",
}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def samples():
    """The folder of real sample files, which may not be redistributed with the project."""
    if not os.environ.get("LOADERBENCH_SAMPLES"):
        pytest.skip("LOADERBENCH_SAMPLES is not set")
    return Path(os.environ["LOADERBENCH_SAMPLES"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def user_cache(tmp_path_factory):
    """Indexes of the tests' containers must not pile up in the developer's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOADERBENCH_CACHE", str(folder := tmp_path_factory.mktemp("user-cache")))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def offline_ultralytics(request):
    """Otherwise a test that unpickles a YOLO model could start it online, for all later tests."""
    if find_spec("ultralytics") and any(item.path.is_relative_to(TESTS / "bench") for item in request.session.items):
        from bench.integrations import ultralytics

        ultralytics.load()


@pytest.fixture
def python_reads(monkeypatch):
    """Python reads each local file, as it does any on which our C has failed. A test can then watch or break that."""
    monkeypatch.setattr("loaders.sources.local.FILES_AT_ONCE", 1)


def skip_if_optional(error):
    while error and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__
    if error and error.name in OPTIONAL and not find_spec(error.name):
        pytest.skip(f"{error.name} is not installed", allow_module_level=True)


class Module(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            skip_if_optional(error)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        skip_if_optional(error)
        raise


pytest_runtest_setup = pytest_runtest_call


def pytest_collection_finish():
    """Each collection, and so each forked worker, would otherwise go through all that torch has imported."""
    gc.freeze()


def pytest_addoption(parser):
    group = parser.getgroup("loaderbench", "options for --benchmark-only")
    group.addoption("--device", default="cpu", help="auto, cpu, cuda, xpu or npu")
    group.addoption("--data", help="a folder of images or a list file; the embedded data set by default")
    group.addoption("--long", action="store_true", help="also run the long cases; naming a file runs its own")


def pytest_ignore_collect(collection_path, config):
    """With --benchmark-only, the other tests are not even imported."""
    if config.getoption("benchmark_only") and collection_path.parent == TESTS and collection_path.name != "benchmarks":
        return True
    return None


def pytest_itemcollected(item):
    """A new interpreter takes seconds to import torch."""
    if "python" in item.fixturenames:
        item.add_marker("slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("benchmark_only"):
        return
    named = {(config.invocation_params.dir / each.partition("::")[0]).resolve() for each in config.args}

    def is_wanted(item):
        is_short = not item.get_closest_marker("long")
        return "benchmark" in item.fixturenames and (is_short or config.getoption("--long") or item.path in named)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
