"""`extract`, `run` and `tune` on data that is not loose files."""

import csv
import io
import json
import threading
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import loaders
from bench.cli import app
from bench.measure import choose_images
from loaders.sources.remote.files import RemoteFile

from ...loaders.sources.containers import write_tar
from ...loaders.sources.server import SECRET, point_clients_at, serving

ENCODER = """
import loaders, torch

class Mean(torch.nn.Module):
    preprocess = loaders.Preprocess(4)

    def forward(self, images):
        return (images.mean((1, 2, 3)) * 255).round()[:, None]
"""


def grey(level):
    Image.new("RGB", (40, 30), (level,) * 3).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture
def url(tmp_path, monkeypatch):
    """Of a tar in which picture n is all of grey level n, and the last is bad. The address holds credentials."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("mean_encoder.py").write_text(ENCODER)
    write_tar(tmp_path / "a.tar", [(f"{'ab'[n % 2]}/{n}.png", grey(n) if n < 8 else b"bad") for n in range(9)])
    with serving(tmp_path) as server:
        point_clients_at(server.url, monkeypatch)
        yield f"http://me:{SECRET}@127.0.0.1:{server.port}/locked/a.tar?token={SECRET}"


def command(*arguments):
    done = CliRunner().invoke(app, [*arguments, "--device", "cpu", "--out", "out"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    assert not any(SECRET.encode() in path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
    return done.output


@pytest.mark.parametrize("is_remote", [False, True])
def test_extract_saves_the_features_and_a_rerun_keeps_them(url, is_remote):
    arguments = ["extract", url if is_remote else "a.tar", "--encoder", "mean_encoder:Mean", "--seeded"]
    assert "Skipped 1" in command(*arguments)
    with open("out/index.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [np.load(f"out/{row['file']}")[int(row["row"])].item() for row in rows] == list(range(8))
    assert [row["class"] for row in rows] == list("abababab")
    assert rows[1]["path"].startswith("http://127" if is_remote else str(Path.cwd() / "a.tar/b/1.png"))
    assert "9 of 9 files were done by an earlier run" in command(*arguments)


def test_extract_asks_for_the_versions_of_listed_addresses_side_by_side(url, monkeypatch):
    def stamp(item):
        together.wait()
        return real(item)

    together, real = threading.Barrier(4, timeout=30), RemoteFile.stamp
    monkeypatch.setattr(RemoteFile, "stamp", stamp)
    for level in range(4):
        Path(f"{level}.png").write_bytes(grey(level))
    Path("list.txt").write_text("".join(f"http://127.0.0.1:{urlsplit(url).port}/good/{n}.png\n" for n in range(4)))
    arguments = ["extract", "list.txt", "--encoder", "mean_encoder:Mean", "--seeded"]
    command(*arguments)
    assert np.load("out/features-000000.npy").tolist() == [[0], [1], [2], [3]]
    assert "4 of 4 files were done by an earlier run" in command(*arguments)


def test_run_measures_a_remote_container_and_records_no_credential(url):
    options = ["--encoder", "none", "--repeats", "1", "--seconds", "0.05", "--batch-size", "4", "--num-workers", "1"]
    said = command("run", "--data", url, "--loaders", "threads", *options)
    assert "read over the network" in said and "page cache" not in said + Path("out/report.md").read_text()
    with open("out/report.csv", encoding="utf-8-sig") as file:
        assert [row["page_cache"] for row in csv.DictReader(file)] == ["none"]
    with pytest.raises(ValueError, match="--cold is for local files"):
        command("run", "--data", url, "--loaders", "threads", "--cold", *options)
    results = json.loads(Path("out/results.json").read_text())
    assert (results["data"]["found"], results["data"]["used"]) == (9, 8)
    assert [(row["error"], row["equivalent"]) for row in results["rows"]] == [(None, True)]
    with pytest.raises(ValueError, match="tuned-dataloader reads only loose files"):
        command("run", "--data", url, "--loaders", "tuned-dataloader", *options)


def test_the_images_that_tune_chooses_load_from_their_container(url):
    chosen = choose_images.choose(*choose_images.find(url), most=5, seconds=0)
    levels = [image.getpixel((0, 0))[0] for image, _ in loaders.ImageDataset(list(chosen.paths))]
    assert levels == [int(Path(path).stem) for path in chosen.paths]
    assert SECRET not in choose_images.identity(url)


@pytest.mark.slow
def test_tune_stores_no_credential_of_a_list_and_goes_on(url):
    for level in range(4):
        Path(f"{level}.png").write_bytes(grey(level))
    Path("list.txt").write_text("".join(url.replace("a.tar", f"{level}.png") + "\n" for level in range(5)))
    for _ in range(2):
        said = command("tune", "--data", "list.txt", "--encoder", "none", "--budget", "5s", "--loaders", "threads")
        assert "4.png" in Path("out/report.md").read_text() and SECRET not in said


def test_images_are_chosen_from_folders_that_are_no_classes(tmp_path):
    for name in ("train/cat/0.png", "train/dog/1.png", "val/cat/2.png", "3.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(grey(0))
    assert len(choose_images.choose(*choose_images.find(tmp_path), most=4, seconds=0).paths) == 4


@pytest.mark.slow
@pytest.mark.parametrize("more", [[], ["--recipe", "resnet"]])
def test_images_that_need_a_value_range_are_timed(url, more):
    Path("deep").mkdir()
    Image.fromarray(np.arange(7000, 7400, dtype=np.uint16).reshape(20, 20)).save("deep/0.png")
    rows = ["--loaders", "threads,decode-only", "--images", "4", "--repeats", "1"]
    command("run", "--data", "deep", "--encoder", "none", *rows, *more)
    results = json.loads(Path("out/results.json").read_text())
    assert not any(row["error"] for row in results["rows"]) and "value_range" in " ".join(results["notes"])
