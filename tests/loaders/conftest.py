"""Fixtures of the contract suite. A new strategy or decoder is covered as soon as it has a name."""

import gc
import multiprocessing
import os
import subprocess
import sys
import textwrap
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from PIL import Image

import loaders
from loaders.codecs import DECODERS

ON_DATALOADER = ("baseline", "prefetch")

# From 3.14 on, each worker would import torch anew and miss a test's patches. Tests of the other methods name them.
if sys.version_info >= (3, 14) and sys.platform == "linux":
    multiprocessing.set_start_method("fork", force=True)


@pytest.fixture(scope="module", params=loaders.names())
def strategy(request):
    return request.param


@pytest.fixture(scope="module", params=[name for name in loaders.names() if name not in ON_DATALOADER])
def own_strategy(request):
    """A strategy that makes the promises on resources."""
    return request.param


@pytest.fixture(scope="module", params=[*ON_DATALOADER, "pipeline", "threads"])
def general_strategy(request):
    """A strategy that takes any Dataset."""
    return request.param


@pytest.fixture(scope="module", params=list(DECODERS))
def decoder(request):
    return request.param


@pytest.fixture(scope="session")
def create(tmp_path_factory):
    """`loaders.create`, with whatever a strategy needs in order to run here."""

    def create(name, dataset, **options):
        if name == "pixel-cache":
            options.setdefault("cache_dir", tmp_path_factory.mktemp("pixels"))
        usual = {"batch_size": 1 if "batch_sampler" in options else 4, "num_workers": 2, "seed": 0}
        return loaders.create(name, dataset, **{**usual, "multiprocessing_context": "fork", **options})

    return create


@pytest.fixture
def make(create):
    """Like `create`; the loader is closed after the test."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(create(*arguments, **options))


@pytest.fixture(scope="session")
def paint():
    """A seeded picture with both broad shapes and fine grain, so that any shift, turn or wrong filter shows."""

    def paint(width, height, seed=0):
        random = np.random.default_rng(seed)
        shapes = Image.fromarray(random.integers(30, 226, (5, 6, 3), np.uint8)).resize((width, height))
        return Image.fromarray((np.asarray(shapes) + random.integers(-30, 30, (height, width, 3))).astype(np.uint8))

    return paint


@pytest.fixture(scope="session")
def photos(tmp_path_factory, paint):
    """21 small JPEGs of mixed shapes, seven in each of three classes."""
    root = tmp_path_factory.mktemp("photos")
    for number in range(21):
        path = root / ("ant", "bee", "cat")[number // 7] / f"{number:02}.jpg"
        path.parent.mkdir(exist_ok=True)
        paint(40 + 7 * number, 130 - 4 * number, number).save(path, quality=90)
    return root


@pytest.fixture(scope="session")
def small(photos):
    """`photos` as 16 x 16 bytes. It is shared, so don't change it."""
    return loaders.ImageDataset(photos, loaders.Preprocess(16, dtype=torch.uint8))


@pytest.fixture
def assert_same_pixels(request):
    """Exactly, unless a tolerance is given, or the test's strategy is nvjpeg, which resizes in floats."""
    is_exact = "nvjpeg" not in request.node.name

    def check(images, expected, most=0 if is_exact else 2, mean=0 if is_exact else 0.3, level=1):
        assert images.shape == expected.shape
        distance = (images.double() - expected.double()).abs().reshape(-1, images.shape[-3:].numel()) / level
        assert distance.max() <= most * 1.001
        assert distance.mean(1).max() <= mean

    return check


@pytest.fixture
def fork():
    """Run `work(pipe)` in a forked process, which spares importing torch again. Returns the process and a pipe."""
    context, children = multiprocessing.get_context("fork"), []

    def start(work):
        def run():
            os.setpgid(0, 0)
            torch.set_num_threads(1)
            work(theirs)

        ours, theirs = context.Pipe()
        children.append(context.Process(target=run))
        with theirs:
            children[-1].start()
        return children[-1], ours

    yield start
    for child in children:
        child.join(10)
        child.kill()
        child.join()


@pytest.fixture
def python(tmp_path):
    """Run a script in a new interpreter."""

    def run(source, *arguments, prefix=()):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source))
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [*prefix, sys.executable, script, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=110, env=environment, check=False)

    return run


@pytest.fixture(scope="module", autouse=True)
def earlier_workers_are_gone():
    """A loader that another module left in a cycle would end its workers while a test here is counting processes."""
    gc.collect()
