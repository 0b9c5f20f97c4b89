"""Write one of everything that a user can store, with whichever release is on the path.

    PYTHONPATH=RELEASE python tests/compatibility/write_stores.py tests/compatibility/release-COMMIT

Run it once for a release, on Linux. Its output stands for files on users' disks, so it is never written again: when a
test fails on it, mend the code.
"""

import io
import json
import os
import pickle
import re
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path

import cases
import frozen_model
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import surface
import torch
from PIL import Image

import bench
import loaders

sys.path.append(str(Path(__file__).parents[1] / "loaders/sources"))
import server

EXPERIMENT = """\
general:
  device_category: CPU
pipeline: [ended, cut]
ended:
  pipe_step: {type: SearchPipeStep}
  dataset: {data_path: ramps/images, images: 16, num_workers: 1, decoder: turbo}
  model: {name: "simulated:50", size: 16}
  trainer: {epochs: 1}
  search_algorithm: {type: RandomSearch, policy: {num_samples: 2}}
  search_space:
    hyperparameters:
      - {key: dataset.batch_size, type: CATEGORY, range: [2, 4]}
cut:
  pipe_step: {type: SearchPipeStep}
  trainer: {epochs: 1}
  search_algorithm: {type: RandomSearch, policy: {num_samples: 3}}
  search_space:
    hyperparameters:
      - {key: dataset.prefetch_factor, type: INT, range: [1, 64]}
"""
JOB = """\
import torch, torchvision
data = torchvision.datasets.ImageFolder("ramps", torchvision.transforms.ToTensor(), allow_empty=True)
for epoch in range(3):
    for batch in torch.utils.data.DataLoader(data):
        pass
"""
BOSS = """\
general:
  device_category: CPU
pipeline: [cut]
cut:
  pipe_step: {type: SearchPipeStep}
  dataset: {data_path: ramps/images, images: 16, num_workers: 1, batch_size: 4}
  model: {name: "simulated:50", size: 16}
  search_algorithm: {type: BossHpo, policy: {num_samples: 2, total_epochs: 6, max_epochs: 3, repeat_times: 1}}
  search_space:
    hyperparameters:
      - {key: dataset.prefetch_factor, type: INT, range: [1, 64]}
"""
# Rebuilt from the rest, or read by nothing.
LEFT_OUT = (
    "*.html",
    "*.svg",
    "*.xlsx",
    "*.md",
    "*.log",
    "logs",
    "*lock",
    "*-shm",
    "trace.json",
    "__pycache__",
    "*.py",
    "new-cache",
)


def start(line, **variables):
    """Start the command of the release that is imported here."""
    command = [sys.executable, "-m", "bench", *line.split()]
    environment = os.environ | {"PYTHONPATH": str(surface.ROOT), **variables}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def run(line, **variables):
    with start(line, **variables) as process:
        output = process.communicate()[0]
    assert process.returncode == 0, output


def ramp(number, height, width):
    rows, columns = np.mgrid[:height, :width]
    return Image.fromarray(np.dstack([5 * columns, 5 * rows, np.full_like(rows, 20 * number)]).astype(np.uint8))


def write_images():
    for folder in ("photos/cats", "photos/dogs", "ramps/images", "ramps/labels"):
        Path(folder).mkdir(parents=True)
    turned = Image.Exif()
    turned[0x0112] = 6
    ramp(0, 32, 48).save("photos/cats/wide.jpg", quality=90)
    ramp(2, 48, 24).save("photos/cats/tall.png")
    ramp(4, 24, 40).save("photos/cats/turned.jpg", quality=90, exif=turned)
    ramp(6, 40, 40).save("photos/dogs/progressive.jpg", quality=90, progressive=True)
    ramp(8, 30, 44).convert("L").save("photos/dogs/grey.jpg", quality=90)
    ramp(10, 21, 35).convert("RGBA").save("photos/dogs/alpha.png")
    Path(cases.CUT).write_bytes(Path("photos/cats/wide.jpg").read_bytes()[:-60])
    for number in range(10):
        ramp(number, 32 + 2 * number, 50 - number).save(f"ramps/images/{number}.png")
        rows = [f"{number % 3} 0.{30 + 4 * number} 0.5 0.4 0.6\n", "3 0.7 0.25 0.5 0.3\n"]
        Path(f"ramps/labels/{number}.txt").write_text("".join(rows[: 1 + number % 2]))


def write_caches():
    features = {}
    for case in cases.FEATURES:
        batches, hits, misses = cases.encode(case, frozen_model)
        assert (hits, misses) == (0, cases.PHOTOS), f"{case} shares its entries with another case"
        features[case] = torch.cat([batch.features for batch in batches])
    torch.save(features, "expected/features.pt")
    np.savez_compressed("expected/pixels.npz", **{case: cases.pixels(case) for case in cases.PIXELS})
    assert len(list(Path("cache").rglob("*.pixels"))) == len(cases.PIXELS), "two cases share their pixels"


def write_draws():
    draws = {
        case: cases.two_epochs(cases.ramps(), cases.crops, ranks=ranks, **options)
        for case, (options, ranks) in cases.ORDERS.items()
    }
    draws["mosaics"] = cases.two_epochs(cases.mosaics(), cases.boxes, shuffle=True, seed=5)
    save_json("expected/draws.json", draws)


def write_state():
    with cases.create(cases.ramps(), **cases.ORDERS["large-seed"][0]) as loader:
        loader.set_epoch(1)
        next(iter(loader))
        torch.save({"loader": loader.state_dict()}, "checkpoint.pt")


def write_pickles():
    labelled = cases.photos(loaders.Preprocess(8))
    labelled.labels = [5, 4, 3, 2, 1, 0, 9]
    with cases.create(cases.photos(loaders.Preprocess(8)), batch_size=8) as loader:
        (batch,) = loader
        objects = {"batch": batch, "skipped": loader.skipped, "labelled-dataset": labelled}
    with cases.create(cases.PIXELS["detection"][0]()) as loader:
        objects["detection-batch"] = next(iter(loader))
    objects["feature-batch"] = cases.encode("default", frozen_model)[0][0]
    objects |= {"dataset": cases.ramps(), "detection-dataset": cases.mosaics(), **cases.SETTINGS}
    for name, value in objects.items():
        Path(f"pickles/{name}.pickle").write_bytes(pickle.dumps(value, protocol=4))


def write_runs():
    run(cases.EXTRACT)
    run(
        "run --data ramps/images --device cpu --encoder simulated:2000 --size 16 --batch-size 4 --num-workers 1 "
        "--loaders baseline,threads,pixel-cache,feature-cache --repeats 3 --seconds 0.05 --out run"
    )
    Path("run/report.csv").rename("expected/report.csv")
    run(f"{cases.TUNE} --budget 14s", **cases.ONE_CORE)
    with bench.monitor("cpu", "monitor.csv", interval=0.05):
        time.sleep(0.2)


def write_experiment(name, text):
    """Ctrl-C cuts the third trial of its step `cut`."""
    Path(f"{name}.yml").write_text(text)
    with start(f"experiment {name}.yml") as process:
        while process.poll() is None and not any(Path("tasks").glob("*/workers/cut/3")):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        output = process.communicate()[0]
    assert process.returncode == 130, output
    next(Path("tasks").iterdir()).rename(name)
    Path("tasks").rmdir()


def write_recipes():
    features, hits, _ = cases.compiled_features(frozen_model, "recipe-cache")
    assert not hits
    np.savez_compressed("expected/recipes.npz", features=features, pixels=cases.compiled_pixels("recipe-cache"))
    Path("labels.csv").write_text("file,label,note\nphotos/cats/wide.jpg,cat,one\nphotos/dogs/grey.jpg,dog,two\n")
    for name, value in cases.later_objects().items():
        Path(f"pickles/{name}.pickle").write_bytes(pickle.dumps(value, protocol=4))


def write_drop_in_states():
    """After two batches of the second epoch, with the labels of the rest of it."""
    for workers in (0, 2):
        torch.manual_seed(3)
        loader = cases.drop_in(workers)
        list(loader)
        batches = iter(loader)
        next(batches), next(batches)
        state = loader.state_dict()
        torch.save({"loader": state, "rest": [labels.tolist() for _, labels in batches]}, f"drop-in-{workers}.pt")


def write_containers():
    Path("bucket").mkdir()
    files = [path for path in sorted(Path("photos").glob("*/*")) if str(path) != cases.CUT]
    for name, mode in (("photos.tar", "w"), ("photos.tar.gz", "w:gz")):
        with tarfile.open(f"bucket/{name}", mode, format=tarfile.USTAR_FORMAT) as tar:
            for file in files:
                member = tarfile.TarInfo(str(file))
                member.size = file.stat().st_size
                tar.addfile(member, io.BytesIO(file.read_bytes()))
    with zipfile.ZipFile("bucket/photos.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in files:
            archive.write(file)
    columns = {"image": [file.read_bytes() for file in files], "label": [file.parent.name for file in files]}
    pq.write_table(pa.table(columns), "bucket/photos.parquet")
    cases.date_bucket()
    with server.serving("bucket") as running, pytest.MonkeyPatch.context() as patch:
        server.point_clients_at(running.url, patch)
        patch.setenv("LOADERBENCH_CACHE", "user-cache")
        found = {name: cases.in_container(name, cache_size=1 << 20) for name in cases.CONTAINERS}
    np.savez_compressed("expected/containers.npz", **{name: pixels for name, (_, _, pixels) in found.items()})


def write_profile():
    Path("job.py").write_text(JOB)
    run(cases.PROFILE, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def write_surface():
    described = {
        "names": loaders.__all__,
        "strategies": loaders.names(),
        "parameters": {name: surface.parameters(name) for name in surface.CALLABLES},
        "commands": surface.commands(),
        "make targets": surface.make_targets(),
        "make variables": surface.make_variables(),
    }
    save_json("expected/surface.json", described)
    save_json("expected/versions.json", {"torch": torch.__version__})


def save_json(path, content):
    """With each innermost list or object on one line."""
    text = re.sub(r"[\[{]\n[^\[\]{}]*[\]}]", lambda found: " ".join(found[0].split()), json.dumps(content, indent=1))
    Path(path).write_text(text + "\n")


def check_anonymous(folder):
    places = (Path.home(), Path(sys.prefix), surface.ROOT, Path(__file__).parent)
    words = [*map(str, places), socket.gethostname()]
    private = re.compile(b"|".join(rb"(?<!\w)%b(?!\w)" % re.escape(word.encode()) for word in words))
    for file in folder.rglob("*"):
        if file.is_file() and (found := private.search(file.read_bytes())):
            sys.exit(f"{file} holds {found[0]!r}, which names this machine. Don't commit it.")


def main(out):
    if out.exists():
        sys.exit(f"{out} exists, and a release's files are never written again. Choose another folder.")
    # Some stores keep their images' absolute paths, so these must say nothing about the machine.
    with tempfile.TemporaryDirectory(prefix="stores-", dir="/tmp") as folder:
        shutil.copy(frozen_model.__file__, folder)
        os.chdir(folder)
        Path("expected").mkdir()
        Path("pickles").mkdir()
        write_images()
        write_surface()
        write_caches()
        write_draws()
        write_state()
        write_pickles()
        write_runs()
        write_experiment("experiment", EXPERIMENT)
        write_experiment("boss", BOSS)
        write_recipes()
        write_drop_in_states()
        write_containers()
        write_profile()
        shutil.copytree(folder, out, ignore=shutil.ignore_patterns(*LEFT_OUT))
        os.chdir(out)
    check_anonymous(out)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
