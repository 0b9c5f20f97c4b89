"""An edit to the code that a model runs misses, and nothing else about its source does."""

import importlib
import shutil
import sys

import pytest
import torch

import loaders
from loaders import FeatureCache

SOURCE = """
import argparse, functools, torch
from torch import nn
import edited_helpers

SCALE = 2
SHIFT = torch.tensor([3.0])
POOLS = {"usual": lambda x: x + 4}
args = argparse.Namespace(gain=5, rate=0.1)
EPOCHS = 10
squash, mix = nn.LeakyReLU(0.25), nn.Linear(3, 3, bias=False)
nn.init.constant_(mix.weight, 0.75)
calls, count, grids = [], 0, {}

def inner(x, by=6):
    return x + by + 7

@functools.lru_cache
def constant():
    return 8

@torch.no_grad()
def outer(x):
    return inner(x) if x.dtype not in {"a", "b", "c"} else outer(x)

def times(factor):
    return lambda x: x * factor

def hook(module, given, output, by):
    return output + by + 9

class Helper:
    def __call__(self, x):
        return x + 10

class Base(nn.Module):
    def inherited(self, x):
        return x + 11

class Activation(nn.Sigmoid):
    pass

class Layer(nn.Module):
    def forward(self, x):
        return x + 12

class Net(Base):
    factor = 13
    runs = 0

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(Layer(), Activation())
        self.layers.register_forward_hook(functools.partial(hook, by=14))
        self.helper, self._times, self._private, self.mode = Helper(), times(15), 16, "named"

    @property
    def offset(self):
        return 17

    @staticmethod
    def static(x):
        return x + 18

    def by_named(self, x):
        return x + 19

    def optimiser(self):
        return args.rate, EPOCHS

    def forward(self, images):
        global count
        from edited_late import late
        calls.append(__file__)
        count += 1
        grids[len(images)] = count
        Net.runs += 1
        x = images.mean((2, 3))
        try:
            x = self.layers(self.inherited(self.static(x)))
        except KeyError:
            pass
        x = getattr(self, "by_" + self.mode)(self._times(self.helper(x)))
        x = squash(mix(x))
        x = late(edited_helpers.pool(POOLS["usual"](outer(x))))
        return x * SCALE * self.factor * args.gain + SHIFT + self.offset + self._private + constant()

model = Net().eval()
function = lambda images: model(images) + 20
"""
FILES = {"edited_helpers": "def pool(x):\n    return x + 21\n", "edited_late": "def late(x):\n    return x + 22\n"}

EDITS = {
    "forward": (".mean(", ".amax("),
    "a global number": ("SCALE = 2", "SCALE = 1"),
    "a global tensor": ("[3.0]", "[1.0]"),
    "a global layer's setting": ("0.25", "0.5"),
    "a global layer's weights": ("0.75", "0.5"),
    "a function in a dictionary": ("x + 4", "x - 4"),
    "a setting that forward reads": ("gain=5", "gain=1"),
    "a default": ("by=6", "by=1"),
    "a function behind a decorated one": ("+ 7", "- 7"),
    "a cached function": ("return 8", "return 1"),
    "a hook": ("+ 9", "- 9"),
    "a callable attribute": ("+ 10", "- 10"),
    "a base class": ("+ 11", "- 11"),
    "which class is the base": ("nn.Sigmoid", "nn.Tanh"),
    "a layer": ("+ 12", "- 12"),
    "a class attribute": ("= 13", "= 1"),
    "a hook's argument": ("by=14", "by=1"),
    "a closure": ("x * factor", "x / factor"),
    "the constructor": ("16,", "1,"),
    "a property": ("return 17", "return 1"),
    "a static method": ("+ 18", "- 18"),
    "a method with a computed name": ("+ 19", "- 19"),
    "another module": ("+ 21", "- 21"),
    "a module that forward imports": ("+ 22", "- 22"),
}
HARMLESS = {
    "comments and blank lines": ("        x = images", "        # Pool.\n\n\n        x = images"),
    "a docstring": ("        global count", '        """Features."""\n        global count'),
    "a broken line": ("images.mean((2, 3))", "images.mean(\n(2,\n3)\n)"),
    "a function that is not called": ("class Helper", "def unused():\n    return 1\n\nclass Helper"),
    "a setting that forward does not read": ("rate=0.1", "rate=0.2"),
    "a variable that forward does not read": ("EPOCHS = 10", "EPOCHS = 20"),
}


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Run the source as a notebook would, without a file. Its helpers are files, in a new folder each time."""

    def define(old="", new="", place="code"):
        assert not old or "".join([SOURCE, *FILES.values()]).count(old) == 1
        folder = tmp_path / str(len(sys.path)) / place
        folder.mkdir(parents=True)
        for name, text in FILES.items():
            (folder / f"{name}.py").write_text(text.replace(old, new))
            sys.modules.pop(name, None)
        monkeypatch.syspath_prepend(folder)
        namespace = {"__name__": f"cell_{len(sys.path)}", "__file__": str(folder / "cell.py")}
        exec(SOURCE.replace(old, new), namespace)
        return namespace

    yield define
    for name in FILES:
        sys.modules.pop(name, None)


@pytest.fixture
def misses(originals, store, over):
    def misses(model, loader=None, **options):
        with FeatureCache(store, model, **options) as cache:
            list(cache.encode(loader or over(originals, batch_size=12)))
        return cache.misses

    return misses


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_to_the_code_misses(define, misses, edit):
    assert misses(define()["model"]) == 24
    assert misses(define(*EDITS[edit])["model"]) == 24
    assert misses(define()["model"]) == 0


@pytest.mark.parametrize("edit", HARMLESS)
def test_an_edit_without_effect_hits(define, misses, edit):
    misses(define()["model"])
    assert misses(define(*HARMLESS[edit])["model"]) == 0


@pytest.mark.parametrize("edit", [("+ 20", "- 20"), EDITS["forward"]])
def test_an_edit_to_a_function_or_the_model_that_it_calls_misses(define, misses, edit):
    assert [misses(define(*each)["function"], version=1) for each in ((), (), edit)] == [24, 0, 24]


@pytest.mark.parametrize("name", ["model", "function"])
def test_variables_that_the_model_writes_cause_no_miss(define, misses, name):
    namespace = define()
    assert misses(namespace[name], version=1) == 24
    namespace["calls"].clear()
    assert [misses(namespace[name], version=1) for _ in range(2)] == [0, 0]


def test_counters_do_not_tell_a_model_that_has_run_from_a_fresh_one(define, misses):
    misses(define()["model"])
    namespace = define()
    namespace["model"](torch.zeros(1, 3, 8, 8))
    namespace["grids"].clear()
    assert misses(namespace["model"]) == 0


def test_a_method_that_is_replaced_between_passes_misses(originals, store, over, define):
    namespace = define()
    loader, cache = over(originals), FeatureCache(store, namespace["model"])
    list(cache.encode(loader))
    batches = cache.encode(loader)
    namespace["Layer"].forward = lambda self, x: x
    list(batches)
    assert cache.misses == 48


def test_an_edit_to_an_installed_package_misses(define, misses):
    edits = [("", ""), ("", ""), EDITS["another module"]]
    assert [misses(define(*edit, place="site-packages")["model"]) for edit in edits] == [24, 0, 24]


def test_the_code_that_runs_counts_and_not_the_file(tmp_path, monkeypatch, misses):
    file = tmp_path / "edited_on_disk.py"
    file.write_text("def encode(images):\n    return images.mean((2, 3))\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module(file.stem)
    try:
        file.write_text(file.read_text().replace("mean", "amax"))
        misses(module.encode, version=1)
        shutil.rmtree(tmp_path / "__pycache__", ignore_errors=True)
        assert misses(importlib.reload(module).encode, version=1) == 24
    finally:
        del sys.modules[file.stem]


def test_another_release_of_torch_hits(misses, monkeypatch):
    misses(torch.nn.Flatten().eval())
    other = eval("lambda self, images: images.flatten(1)", vars(torch.nn.modules.flatten))
    monkeypatch.setattr(torch.nn.Flatten, "forward", other)
    assert misses(torch.nn.Flatten().eval()) == 0


def test_a_patch_to_one_of_torchs_layers_misses(misses, monkeypatch):
    misses(torch.nn.Flatten().eval())
    monkeypatch.setattr(torch.nn.Flatten, "forward", lambda self, images: -images.flatten(1))
    assert misses(torch.nn.Flatten().eval()) == 24


def test_an_edit_to_a_transform_misses(originals, model, misses):
    from torchvision.transforms import Compose, Lambda, ToTensor

    def through(step):
        data = loaders.ImageDataset(originals, transform=Compose([ToTensor(), Lambda(step)]))
        return misses(model, loaders.create("baseline", data, batch_size=24), version=1)

    assert [through(lambda x: x + 1), through(lambda x: x + 1), through(lambda x: x - 1)] == [24, 0, 24]


def test_another_process_with_another_hash_seed_hits(originals, store, define, misses, python):
    namespace = define()
    misses(namespace["model"])
    result = python(
        f"{SOURCE}\nimport loaders\n"
        f"cache = loaders.FeatureCache({str(store)!r}, model)\n"
        f"data = loaders.ImageDataset({str(originals)!r}, loaders.Preprocess(8))\n"
        "list(cache.encode(loaders.create('threads', data)))\n"
        "print(cache.hits)\n",
        prefix=("env", "PYTHONHASHSEED=7"),
    )
    assert result.stdout == "24\n", result.stderr
