"""Describe the public names, commands and make targets as plain values, and say what breaks an earlier description."""

import inspect
import pkgutil
import re
import subprocess
from pathlib import Path

import typer

import bench.cli

CALLABLES = [
    *(f"loaders:{name}" for name in ("Preprocess", "Augment", "ImageDataset", "create", "names", "FeatureCache")),
    *(f"loaders:{name}" for name in ("DetectionDataset", "DetectionAugment", "BadImageError")),
    *(f"loaders:{name}" for name in ("Batch", "FeatureBatch", "DetectionBatch", "DetectionBatch.to_original")),
    *(f"loaders:Loader.{name}" for name in ("set_epoch", "state_dict", "load_state_dict", "close")),
    *(f"loaders:FeatureCache.{name}" for name in ("encode", "close")),
    *(f"loaders:{name}" for name in ("compile", "DataLoader.explain", "DataLoader.load_state_dict")),
    "bench:monitor",
]
ROOT = Path(bench.__file__).parents[1]


def parameters(name):
    return [
        {"name": each.name, "kind": each.kind.name.lower()}
        | ({} if each.default is each.empty else {"default": repr(each.default)})
        for each in inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    ]


def commands():
    group = typer.main.get_command(bench.cli.app)
    context = typer.Context(group)
    return {
        name: [entry for option in group.get_command(context, name).params for entry in _spellings(option)]
        for name in group.list_commands(context)
    }


def _spellings(option):
    default = {} if option.required else {"default": repr(option.default)}
    if option.param_type_name == "argument":  # its name is never typed, so it may change
        return [{"name": "ARGUMENT" if option.nargs == 1 else "ARGUMENTS", "kind": "positional", **default}]
    kind = "flag" if option.is_flag else "option"
    return [{"name": name, "kind": kind, **default} for name in (*option.opts, *option.secondary_opts)]


def make_targets():
    listed = subprocess.check_output(["make", "--silent", "--no-print-directory", "help"], cwd=ROOT, text=True)
    return re.findall(r"^([a-z][a-z-]*) ", listed, re.MULTILINE)


def make_variables():
    found = dict(re.findall(r"^(\w+) \?= *(.*)$", (ROOT / "Makefile").read_text(), re.MULTILINE))
    return {name: found.get(name) for name in ("DEVICE", "ENCODER", "DATA", "ARGS", "PYTHON", "TORCH_INDEX")}


def breaks(before, now):
    """Why a call that suited the parameters `before` may not mean the same `now`. Empty if some were only added."""
    required = [(old["name"], old["kind"]) for old in before if "default" not in old]  # they may have become optional
    now = [{"name": new["name"], "kind": new["kind"]} if (new["name"], new["kind"]) in required else new for new in now]
    found = [f"{old} was removed or changed" for old in before if old not in now]
    if not found and [new for new in now if new in before] != before:
        found.append("the order has changed")
    old_places, new_places = ([each for each in side if "positional" in each["kind"]] for side in (before, now))
    if not found and new_places[: len(old_places)] != old_places:
        found.append("a positional parameter has moved")
    added = [new for new in now if new not in before and not new["kind"].startswith("var_")]
    return found + [f"{new} is newly required" for new in added if "default" not in new]
