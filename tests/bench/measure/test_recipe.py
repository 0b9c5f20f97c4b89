"""`--recipe`: every row gets the same one, and the recommended code keeps it."""

import math
import re
import sys
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import loaders
from bench import recipes
from bench.cli import app
from bench.encoders import EncoderSpec
from bench.measure import row_runner
from bench.measure.recipe import TrainingRecipe
from bench.measure.workload import TRAINING, Case, Workload
from bench.reports import comparison, markdown, recipe_table, run, verdict
from bench.reports.snippets import NO_AUGMENTATION, Setup, loader_code, preprocess_code
from bench.results.schema import Results

OWN = """
import loaders, torch
from torchvision import transforms as T

def to(size):
    return T.Compose([T.Resize((size, size)), T.RandomInvert(1), T.ToTensor(), T.Normalize(0.5, 0.25)])

def fixed():
    return to(24)

class Sets:
    views = [to(24), to(8)]

def by_hand(image):
    return torch.rand(1) * to(24)(image)

crops = [T.Compose([T.RandomResizedCrop(size), T.ToTensor()]) for size in (24, 8, 8)]
pillow, number, compiled = T.Resize(8), 3, loaders.compile(to(8))

def plain(dataset, *, batch_size, num_workers, device):
    return torch.utils.data.DataLoader(dataset, batch_size)

def brighter(dataset, *, batch_size, num_workers, device):
    return [images + 3 / 255 / 0.25 for images, _ in torch.utils.data.DataLoader(dataset, batch_size)]

def first_view(dataset, *, batch_size, num_workers, device):
    return [views[0] for views, _ in torch.utils.data.DataLoader(dataset, batch_size)]
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place, random = tmp_path_factory.mktemp("recipe"), np.random.default_rng(0)
    (place / "photos").mkdir()
    for number in range(8):
        blotches = Image.fromarray(random.integers(0, 256, (6, 8, 3), np.uint8))
        blotches.resize((80, 60), Image.Resampling.BICUBIC).save(place / "photos" / f"{number}.jpg")
    (place / "mine.py").write_text(OWN)
    return place


@pytest.fixture(autouse=True)
def paths(place, monkeypatch):
    monkeypatch.chdir(place)
    monkeypatch.syspath_prepend(place)
    yield tuple(sorted(map(str, (place / "photos").iterdir())))
    sys.modules.pop("mine", None)


def measured(*arguments):
    quick = "run --data photos --device cpu --batch-size 4 --num-workers 1 --images 8 --repeats 1 --out out"
    CliRunner().invoke(app, [*quick.split(), *arguments], catch_exceptions=False)
    results = Results.load(Path("out"))
    for window in chain(*(row.alone + row.fed for row in results.rows), *results.encoder.alone.values()):
        window.outside_cores = 0  # other tests may have had the cores, and a busy run recommends nothing
    return results


def executed(lines):
    scope = {"folder": "photos"}
    exec("\n".join(lines), scope)
    return scope


def test_a_users_recipe_is_measured_recorded_and_kept_in_the_recommended_code(paths):
    rows = "imagefolder,threads,mine:brighter"
    results = measured("--recipe", "mine:fixed", "--loaders", rows, "--encoder", "torch.nn:Flatten")
    stock, ours, wrong = results.rows
    assert (stock.pixel_distance, ours.equivalent, wrong.pixel_distance) == (0, True, pytest.approx(3, abs=0.01))
    assert ours.feature_distance < 1e-3 and results.encoder.size == (24, 24)
    assert (results.settings["recipe"], results.recipe.random, results.recipe.native) == ("mine:fixed", False, True)
    assert "recipe: mine:fixed in A, none in B" in " ".join(
        comparison.document(results, results.model_copy(update={"recipe": None})).notes
    )

    (code,) = re.findall(r"```python\n(.*?)```", markdown.markdown(run.document(results)), re.DOTALL)
    scope = executed([code])
    with scope["loader"] as loader:
        images = torch.cat([batch.images.clone() for batch in loader])
    wanted = torch.stack([scope["fixed"]()(Image.open(path)) for path in paths])
    assert scope["data"].transform.native and (images - wanted).abs().mean() * 0.25 * 255 < 0.5


def test_views_feed_the_encoder_and_a_row_that_drops_some_fails():
    rows = "prefetch,pipeline,mine:first_view"
    results = measured("--recipe", "mine:crops", "--loaders", rows, "--encoder", "simulated:1e6")
    *good, bad = results.rows
    assert [(row.error, row.fed[0].images, row.pixel_distance) for row in good] == [(None, 8, None)] * 2
    assert "shape [3, 24, 24], not [3, 24, 24], [3, 8, 8], [3, 8, 8]" in bad.error
    assert "1 of 24 x 24 and 2 of 8 x 8" in run.summary(results)
    assert "their pixels were not" in " ".join(run.document(results).notes)

    good[1].other_recipe = "it blurs"
    assert "prefetch" in verdict.code(results)[-1]
    table = recipe_table.text([results])
    assert re.search(r"\| mine:crops \| [\d,.]+ \(1.00x\) \| .* † \| failed \|", table) and "it blurs" in table


@pytest.mark.parametrize(
    ("name", "compiled"),
    [
        ("baseline", False),
        ("prefetch", False),
        ("imagefolder", False),
        ("mine:plain", False),
        ("threads", True),
        ("pipeline", True),
        ("pixel-cache", True),
    ],
)
def test_only_our_rows_get_the_recipe_compiled(paths, tmp_path, monkeypatch, name, compiled):
    given = []
    monkeypatch.setattr(row_runner, "open_loader", lambda case, dataset, *_: given.append(dataset.transform))
    workload = Workload(paths, EncoderSpec("none"), recipe="mine:fixed")
    row_runner.RowRunner(workload, tmp_path, SimpleNamespace(value=math.inf))._open(
        Case(name, 4, 0), paths, augment=False
    )
    assert type(given[0]).__name__ == ("CompiledTransform" if compiled else "Compose")


@pytest.mark.parametrize("loader", ["threads", "baseline", "mine:plain"])
@pytest.mark.parametrize("name", ["mine:Sets.views", "mine:by_hand", *recipes.PRESETS])
def test_the_recommended_code_runs_and_gives_the_recipes_views(paths, name, loader):
    if name == "timm":
        pytest.importorskip("timm")
    facts = TrainingRecipe(name, paths).facts()
    assert (facts.random, facts.native) == (name != "mine:Sets.views", name != "mine:by_hand")
    setup = Setup(preprocess="", augment=False, recipe=facts, device="cpu")
    scope = executed(loader_code(setup, loader, {"batch_size": 2, "num_workers": 0}))
    images, _ = next(iter(scope["loader"]))
    assert [view.shape[1:] for view in (images if facts.is_list else [images])] == facts.shapes
    assert (type(scope["data"].transform).__name__ == "CompiledTransform") == (loader == "threads")


@pytest.mark.parametrize("augment", [False, True])
def test_the_recommended_code_rebuilds_a_preprocess_and_says_when_it_has_no_augmentation(augment):
    preprocess = loaders.Preprocess((8, 12), fit="crop", mean=(0.1, 0.2, 0.3), std=0.5, dtype=torch.float16)
    setup = Setup(preprocess=preprocess_code(preprocess), augment=augment, recipe=None, device="cpu")
    lines = loader_code(setup, "threads", {"batch_size": 8, "num_workers": 0})
    scope = executed(lines)
    assert (scope["data"].preprocess, scope["data"].augment) == (preprocess, TRAINING if augment else None)
    assert (next(iter(scope["loader"])).indices.tolist() != list(range(8))) == augment
    assert (NO_AUGMENTATION in lines) != augment


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("mine:pillow", "End it with ToTensor"),
        ("mine:number", "must be a transform"),
        ("mine:compiled", "compiled already"),
        ("mine:absent", "no attribute 'absent'"),
    ],
)
def test_what_is_no_recipe_is_refused(paths, name, words):
    with pytest.raises((ValueError, ImportError), match=words):
        TrainingRecipe(name, paths)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--recipe byol", "timm, resnet, simclr, dino"),
        ("--recipe nomodule:x", "nomodule"),
        ("--recipe resnet --augment", "takes the place of --augment"),
        ("--recipe resnet --draft", "Give --draft or --recipe"),
        ("--recipe resnet --loaders nvjpeg", "not measured with a recipe"),
        ("--recipe mine:fixed --loaders tuned-dataloader", "cannot run another recipe"),
        ("--recipe mine:fixed --size 32 --encoder none", "24 x 24 pixels, not 32"),
    ],
)
def test_options_that_do_not_fit_a_recipe_are_refused(arguments, words):
    with pytest.raises((ValueError, ImportError), match=words):
        measured(*arguments.split())
