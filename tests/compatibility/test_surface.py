"""Public names, commands and make targets may be added, but not removed or reordered. A new default needs a step."""

import inspect
import shutil

import pytest
from torch.utils import _pytree

import bench
import bench.yolo
import loaders

from . import cases, surface

EARLIER_DEFAULTS = {("loaders:create", "seed"): "0"}
EARLIER_OPTIONS = {("run", "--encoder"): "ofa-tiny"}


def test_every_name_and_strategy_is_still_there(released):
    assert set(released["names"]) <= set(loaders.__all__) & set(dir(loaders))
    assert [name for name in loaders.names() if name in released["strategies"]] == released["strategies"]


def test_every_call_keeps_its_meaning(released):
    now = {name: surface.parameters(name) for name in released["parameters"]}
    for (name, parameter), default in EARLIER_DEFAULTS.items():
        assert f"Pass `{parameter}={default}`" in (surface.ROOT / "CHANGELOG.md").read_text()
        now[name] = [each | {"default": default} if each["name"] == parameter else each for each in now[name]]
    found = {name: surface.breaks(old, now[name]) for name, old in released["parameters"].items()}
    assert {name: reasons for name, reasons in found.items() if reasons} == {}


def test_every_command_line_keeps_its_meaning(released):
    now = surface.commands()
    assert released["commands"].keys() <= now.keys()
    for (name, option), default in EARLIER_OPTIONS.items():
        assert f"Pass `{option} {default}`" in (surface.ROOT / "CHANGELOG.md").read_text()
        now[name] = [each | {"default": repr(default)} if each["name"] == option else each for each in now[name]]
    found = {name: surface.breaks(old, now[name]) for name, old in released["commands"].items()}
    assert {name: reasons for name, reasons in found.items() if reasons} == {}


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_every_make_target_and_variable_is_still_there(released):
    assert set(released["make targets"]) <= set(surface.make_targets())
    assert released["make variables"].items() <= surface.make_variables().items()


def test_a_loader_and_its_data_set_keep_their_members(stores):
    data = cases.photos(loaders.Preprocess(8))
    assert (data.classes, data.labels.tolist(), data.paths[4]) == (["cats", "dogs"], [0, 0, 0, 1, 1, 1, 1], cases.CUT)
    with cases.create(data) as loader:
        assert isinstance(loader, loaders.Loader)
        assert loader.dataset is data
        assert (len(loader), loader.batch_size, loader.num_workers) == (2, 4, 2)
        assert (loader.approximate, loader.skipped) == (False, [])
        batch = next(iter(loader))
    images, labels = batch
    assert images is batch.images and labels is batch.labels
    assert _pytree.tree_map(lambda tensor: tensor[:1], batch).indices.tolist() == [0]


def test_errors_are_caught_by_the_same_clauses(stores):
    assert issubclass(loaders.WorkerError, RuntimeError)
    with cases.create(cases.photos(loaders.Preprocess(8)), on_error="raise") as loader, pytest.raises(OSError) as info:
        list(loader)
    assert isinstance(info.value, loaders.BadImageError)
    assert info.value.path == cases.CUT and info.value.reason


def test_a_recording_keeps_its_members():
    with bench.monitor("cpu", interval=0.01) as recording:
        pass
    assert recording.summary()
    names = ("joules", "mean_watts", "mean_utilisation", "peak_memory_bytes", "readings", "missing", "sources")
    assert [name for name in names if not hasattr(recording.trace, name)] == []


def test_the_trainer_is_still_one_that_ultralytics_takes():
    trainer = bench.yolo.Trainer
    assert "DetectionTrainer" in [base.__name__ for base in inspect.getmro(trainer)]
    assert (trainer.loader, trainer.cache_dir) == ("pipeline", None)


SIZE = {"name": "size", "kind": "positional_or_keyword"}
FIT = {"name": "fit", "kind": "keyword_only", "default": "'stretch'"}
MEAN = {"name": "mean", "kind": "keyword_only", "default": "0.0"}
NEW = {"name": "new", "kind": "keyword_only", "default": "None"}
CHANGES = {
    "an added keyword": ([SIZE, NEW, FIT, MEAN], False),
    "an added last place": ([SIZE, NEW | {"kind": SIZE["kind"]}, FIT, MEAN], False),
    "an added first place": ([NEW | {"kind": SIZE["kind"]}, SIZE, FIT, MEAN], True),
    "an added requirement": ([SIZE, FIT, MEAN, {"name": "new", "kind": "keyword_only"}], True),
    "a removal": ([SIZE, FIT], True),
    "another order": ([SIZE, MEAN, FIT], True),
    "another default": ([SIZE, FIT, MEAN | {"default": "0.5"}], True),
    "another kind": ([SIZE | {"kind": "keyword_only"}, FIT, MEAN], True),
}


@pytest.mark.parametrize("change", CHANGES)
def test_only_harmless_additions_pass_the_comparison(change):
    now, harmful = CHANGES[change]
    assert bool(surface.breaks([SIZE, FIT, MEAN], now)) == harmful
