import csv
import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import bench
from bench.cli import app
from bench.extract import output, recheck
from loaders.sources import local

# Picture n is all of grey level n. The encoder gives that back, and logs what it was shown.
ENCODER = """
import os, signal, torch, loaders
from pathlib import Path

class Grey(torch.nn.Module):
    preprocess = loaders.Preprocess(4)

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(1.0))

    def forward(self, images):
        levels = (images.float().mean((2, 3)) * 255).round()
        shown = [int(level) for level in levels[:, 0] if level]
        if Path("scale").exists():
            return levels * float(Path("scale").read_text())
        if Path("stop").exists() and int(Path("stop").read_text()) in shown:
            Path("stop").unlink()
            if "RANK" in os.environ:
                Path("saved-before").write_text(" ".join(os.listdir("out/receipts")))
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError("interrupted")
        with open("log", "a") as log:
            log.write("".join(f"{level} {os.environ.get('RANK', 0)}\\n" for level in shown))
        return levels.to(images.dtype) * self.gain
"""
ARGUMENTS = ["--encoder", "grey_encoder:Grey", "--out", "out", "--device", "cpu", "--batch-size", "2"]

pytestmark = pytest.mark.slow


def grey(path, level):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (5, 5), (level,) * 3).save(path)


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """Pictures 1 to 21, in six parts of four."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(output, "USUAL_PARTS", 6)
    Path("grey_encoder.py").write_text(ENCODER)
    for level in range(1, 22):
        grey(f"data/{'=cat' if level < 9 else 'dog'}/{level:02}.bmp", level)


def extract(*more, data="data"):
    """The log is left with the images that were encoded after the check of the saved ones."""

    def checked(*arguments):
        holds = still_holds(*arguments)
        assert len(encoded()) <= 4
        Path("log").write_text("")
        return holds

    Path("log").write_text("")
    still_holds = recheck.still_holds
    with mock.patch.object(recheck, "still_holds", checked):
        return CliRunner().invoke(app, ["extract", data, *ARGUMENTS, *map(str, more)], catch_exceptions=False).stdout


def encoded():
    return [int(line.split()[0]) for line in Path("log").read_text().splitlines()]


def table(name):
    with open(f"out/{name}", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def assert_complete(levels):
    """The files hold these levels once each, in order, and the index pairs each with its own picture."""
    features = np.concatenate([np.load(file) for file in sorted(Path("out").glob("features-*.npy"))])
    assert features.tolist() == [[level] * 3 for level in levels]
    index = table("index.csv")
    assert [np.load(f"out/{row['file']}")[int(row["row"]), 0] for row in index] == list(levels)
    assert [np.asarray(Image.open(row["path"]))[0, 0, 0] for row in index] == list(levels)
    assert not list(Path("out").rglob("*.draft"))


def test_the_output_is_format_3(tmp_path):
    Path("data/=cat/02.bmp").write_text("not a picture")
    assert "Saved the features of 20 images" in extract()
    assert_complete([1, *range(3, 22)])
    first = {"path": str(tmp_path / "data/=cat/03.bmp"), "file": "features-000000.npy", "row": "1", "label": "0"}
    assert table("index.csv")[1] == {**first, "class": "'=cat"}
    reason = "it is not an image in a known format"
    assert table("skipped.csv") == [{"path": str(tmp_path / "data/=cat/02.bmp"), "reason": reason}]
    manifest = json.loads(Path("out/extract.json").read_text())
    assert list(manifest) == ["format", "data", "names", "encoder", "part_size", "parts"]
    assert (manifest["format"], manifest["part_size"], manifest["parts"]) == (3, 4, 6)
    assert list(manifest["encoder"]) == [
        "encoder",
        "size",
        "precision",
        "output",
        "weights",
        "preprocess",
        "code",
        "decoding",
    ]
    receipt = json.loads(Path("out/receipts/000000.json").read_text())
    assert list(receipt) == ["images", "stamps", "contents", "size", "skipped", "names", "device"]
    assert (receipt["names"], receipt["device"]) == (["=cat/01.bmp", "=cat/03.bmp", "=cat/04.bmp"], "cpu")
    assert (receipt["images"], receipt["size"], receipt["skipped"]) == (4, 128 + 3 * 3 * 4, {"1": reason})


@pytest.mark.skipif(sys.platform != "linux", reason="forked workers inherit the counting")
@pytest.mark.parametrize("loader", ["threads", "pipeline", "prefetch"])
def test_each_file_is_read_once_by_a_worker(monkeypatch, loader, python_reads):
    def read(path, *rest):
        here = (os.getpid(), threading.get_ident()) == main
        with open("reads", "a") as log:
            log.write(f"{path} {here}\n")
        return real(path, *rest)

    real, main = local.read, (os.getpid(), threading.get_ident())
    with monkeypatch.context() as patch:
        patch.setattr(local, "read", read)
        extract("--loader", loader, "--num-workers", 2)
    reads = [line for line in Path("reads").read_text().splitlines() if ".bmp" in line]
    assert len(reads) == len(set(reads)) == 21 and all(line.endswith("False") for line in reads)
    for path in Path("data").rglob("*.bmp"):  # so that only the workers' digests can show that nothing has changed
        os.utime(path, (1, 1))
    assert "21 of 21 files were done" in extract()


def test_a_rerun_does_only_what_is_left():
    Path("stop").write_text("11")
    with pytest.raises(OSError, match="interrupted"):
        extract()
    assert not Path("out/index.csv").exists()
    assert "8 of 21 files were done by an earlier run" in extract("--batch-size", 3)
    assert encoded() == list(range(9, 22))
    assert_complete(range(1, 22))
    extract()
    assert encoded() == []


def test_edited_images_and_damaged_parts_are_done_again():
    extract()
    before = os.stat("data/=cat/02.bmp")
    grey("data/=cat/02.bmp", 99)
    os.utime("data/=cat/02.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.truncate("out/features-000002.npy", 130)
    Path("out/receipts/000005.json").write_text("{")
    extract()
    assert encoded() == [1, 99, 3, 4, 9, 10, 11, 12, 21]
    assert_complete([1, 99, *range(3, 22)])


def test_a_copy_of_the_images_needs_no_work():
    extract()
    shutil.copytree("data", "copy")
    shutil.rmtree("data")
    extract(data="copy")
    assert encoded() == []
    assert_complete(range(1, 22))


def test_the_output_follows_a_folder_that_shrinks_and_grows():
    extract()
    for level in range(15, 22):
        Path(f"data/dog/{level}.bmp").unlink()
    extract("--drop-missing")
    assert_complete(range(1, 15))
    grey("data/dog/30.bmp", 30)
    extract()
    assert encoded() == [13, 14, 30]
    assert_complete([*range(1, 15), 30])


def as_format_2():
    for path in Path("out/receipts").iterdir():
        receipt = json.loads(path.read_text())
        path.write_text(json.dumps({name: receipt[name] for name in receipt.keys() - {"names", "device"}}))


@pytest.mark.parametrize("is_older", [False, True])
@pytest.mark.parametrize("lost", ["=cat", "dog"])
@pytest.mark.parametrize("added", [0, 20])
def test_a_class_folder_that_was_emptied_loses_no_features(lost, added, is_older):
    extract()
    if is_older:
        as_format_2()
    os.rename(f"data/{lost}", "unmounted")
    os.mkdir(f"data/{lost}")
    for level in range(30, 30 + added):
        grey(f"data/fox/{level}.bmp", level)
    with pytest.raises(OSError, match=f"{len(os.listdir('unmounted'))} of the images .* {lost}/.*--drop-missing"):
        extract()
    os.rename("unmounted", f"data/{lost}")
    assert_complete(range(1, 22))


def test_a_renamed_class_folder_is_no_loss():
    extract()
    os.rename("data/dog", "data/hound")
    assert "21 of 21 files were done" in extract()


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_features_that_the_encoder_no_longer_gives_are_never_kept_or_mixed(is_interrupted):
    extract()
    if is_interrupted:
        Path("out/features-000003.npy").unlink()
    before = {path: path.read_bytes() for path in Path("out").rglob("*.*")}
    Path("scale").write_text("1.01")
    with pytest.raises(ValueError, match=r"no longer gives.*another --out"):
        extract()
    assert {path: path.read_bytes() for path in Path("out").rglob("*.*")} == before


def test_deep_images_need_a_value_range():
    Path("deep").mkdir()
    Image.fromarray(np.arange(7000, 7025, dtype=np.uint16).reshape(5, 5)).save("deep/0.png")
    with pytest.raises(ValueError, match="--value-range LOW HIGH"):
        extract(data="deep")
    extract("--value-range", 7000, 7255, data="deep")
    assert np.load("out/features-000000.npy").tolist() == [[12] * 3]


def test_whole_parts_of_bad_files_are_listed_and_can_be_mended():
    bad = [f"data/=cat/0{level}.bmp" for level in range(3, 9)] + ["data/dog/21.bmp"]
    for path in bad:
        Path(path).write_bytes(b"")
    assert "Skipped 7" in extract()
    assert_complete([1, 2, *range(9, 21)])
    assert [row["path"] for row in table("skipped.csv")] == list(map(os.path.abspath, bad))
    grey("data/dog/21.bmp", 21)
    extract()
    assert encoded() == [21]
    assert len(table("skipped.csv")) == 6


def test_a_skipped_file_is_encoded_once_it_can_be_decoded(monkeypatch):
    grey("data/dog/22.png", 22)
    with monkeypatch.context() as patch:
        patch.delitem(Image.OPEN, "PNG")
        assert "Skipped 1" in extract()
    extract()
    assert encoded() == [21, 22]
    assert_complete(range(1, 23))


def test_features_are_kept_while_the_listed_images_are_out_of_reach():
    Path("list.txt").write_text("data/dog/09.bmp\ndata/dog/10.bmp\n")
    extract(data="list.txt")
    os.rename("data", "unmounted")
    with pytest.raises(FileNotFoundError, match=r"None of the images of list\.txt exists"):
        extract(data="list.txt")
    os.rename("unmounted", "data")
    assert_complete([9, 10])


@pytest.mark.parametrize("added", ["", "data/dog/12.bmp\n"])
def test_features_of_some_missing_images_go_only_when_asked(added):
    listed = "data/dog/09.bmp\ndata/dog/10.bmp\ndata/dog/11.bmp\n"
    Path("list.txt").write_text(listed)
    extract(data="list.txt")
    Path("list.txt").write_text(listed + added)
    os.rename("data/dog/11.bmp", "away")
    with pytest.raises(OSError, match=r"1 of the images cannot be read now.*11\.bmp.*--drop-missing"):
        extract(data="list.txt")
    os.rename("away", "data/dog/11.bmp")
    assert_complete([9, 10, 11])
    os.unlink("data/dog/11.bmp")
    for flags in (["--drop-missing"], []):
        assert "Skipped 1" in extract(*flags, data="list.txt")
    assert_complete([9, 10, 12] if added else [9, 10])


def test_a_long_run_of_missing_images_is_an_outage_unless_they_are_to_be_dropped():
    Path("list.txt").write_text("data/dog/09.bmp\n" + "".join(f"data/dog/gone-{n}.bmp\n" for n in range(400)))
    with pytest.raises(OSError, match="files in a row cannot be read"):
        extract(data="list.txt")
    assert "Skipped 400" in extract("--drop-missing", data="list.txt")


def test_an_image_that_was_always_missing_stops_no_rerun():
    for first in ("", "data/dog/09.bmp\n"):
        Path("list.txt").write_text(first + "never.bmp\ndata/dog/10.bmp\n")
        assert "Skipped 1" in extract(data="list.txt")
    assert_complete([9, 10])


def test_bfloat16_is_saved_as_float32():
    extract("--precision", "bfloat16")
    assert np.load("out/features-000000.npy").dtype == np.float32
    assert_complete(range(1, 22))


def test_other_features_are_never_mixed_in():
    extract()
    torch.save({"gain": torch.tensor(2.0)}, "other.pt")
    grey("others/1.bmp", 50)
    with pytest.raises(ValueError, match="made with size 4 x 4, not 8 x 8"):
        extract("--size", 8)
    with pytest.raises(ValueError, match="made with weights"):
        extract("--weights", "other.pt")
    with pytest.raises(ValueError, match="other images"):
        extract(data="others")
    with output.locked(Path("out")), pytest.raises(OSError, match="Another extract"):
        extract()
    Path("out/extract.json").write_text('{"format": 4}')
    with pytest.raises(ValueError, match="has format 4, and this release reads up to 3"):
        extract()
    Path("out/extract.json").unlink()
    with pytest.raises(FileExistsError, match="Choose another --out"):
        extract()
    assert_complete(range(1, 22))


@pytest.fixture
def edit():
    def edit(old, new):
        Path("grey_encoder.py").write_text(ENCODER.replace(old, new))
        sys.modules.pop("grey_encoder", None)
        shutil.rmtree("__pycache__", ignore_errors=True)

    yield edit
    sys.modules.pop("grey_encoder", None)


def test_features_of_an_edited_encoder_are_never_mixed_in(edit):
    Path("stop").write_text("11")
    with pytest.raises(OSError, match="interrupted"):
        extract()
    edit(".mean(", ".amax(")
    with pytest.raises(ValueError, match=r"other code.*another --out"):
        extract()
    edit("        levels =", "        # A comment.\n\n        levels =")
    assert "8 of 21 files were done by an earlier run" in extract()


def test_deleting_the_line_of_the_code_lets_an_edited_encoder_go_on(edit):
    extract()
    lines = Path("out/extract.json").read_text().splitlines(keepends=True)
    Path("out/extract.json").write_text("".join(line for line in lines if '"code"' not in line))
    edit(".mean(", ".amax(")
    assert "21 of 21 files were done by an earlier run" in extract()


def test_an_output_of_format_1_is_adopted_by_the_first_code_only(edit):
    extract()
    manifest = json.loads(Path("out/extract.json").read_text())
    del manifest["encoder"]["code"], manifest["encoder"]["decoding"]
    Path("out/extract.json").write_text(json.dumps(manifest | {"format": 1}))
    assert "21 of 21 files were done by an earlier run" in extract()
    assert json.loads(Path("out/extract.json").read_text())["format"] == 3
    edit(".mean(", ".amax(")
    with pytest.raises(ValueError, match="other code"):
        extract()


def test_features_from_nvjpeg_and_from_the_cpu_are_never_mixed():
    extract()
    with pytest.raises(ValueError, match="made with decoding cpu, not nvjpeg"):
        extract("--loader", "nvjpeg")


@pytest.mark.parametrize(
    ("lost", "room"),
    [("extract.json", 100), ("features-000001.npy", 150), ("receipts/000001.json", 200), ("index.csv", 900)],
)
def test_a_full_disk_is_explained_and_the_run_can_go_on(lost, room):
    if lost != "extract.json":
        extract()
        Path("out", lost).unlink()
    if lost.startswith("receipts"):
        for level in range(5, 9):  # their reasons make the receipt the larger file
            Path(f"data/=cat/0{level}.bmp").write_text("no picture")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))  # a limit on the size of files stands in for the disk
    try:
        with pytest.raises(OSError, match=f"out/{lost}: there is no space left.*Free some space"):
            extract()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(Path("out").rglob("*.draft"))
    assert "Saved the features" in extract()


def test_seeded_weights_must_be_asked_for():
    real = ["--encoder", "ofa-tiny", "--size", 32, "--tokens", "--batch-size", 32]
    with pytest.raises(ValueError, match=r"random weights.*Give --weights .* or --seeded"):
        extract(*real)
    assert not Path("out").exists()
    assert "seeded weights" in extract(*real, "--seeded")
    assert np.load("out/features-000000.npy", mmap_mode="r").shape == (21, 4, 256)


def test_a_model_whose_pictures_timm_pads_is_refused(monkeypatch):
    timm = pytest.importorskip("timm")
    usual = timm.data.resolve_model_data_config
    monkeypatch.setattr(timm.data, "resolve_model_data_config", lambda model: usual(model) | {"crop_pct": 1.15})
    with pytest.raises(ValueError, match="timm pads the pictures"):
        extract("--encoder", "timm:test_resnet", "--size", 32, "--seeded")
    assert not Path("out").exists()


def test_killing_a_rank_under_torchrun_loses_and_repeats_nothing():
    for level in range(22, 151):  # 38 parts of four
        grey(f"data/fox/{level:03}.bmp", level)
    Path("data/dog/13.bmp").write_bytes(b"")
    Path("stop").write_text("79")  # halfway through a part of rank 1
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = f"--nproc-per-node 2 --max-restarts 1 --master-addr 127.0.0.1 --master-port {port} -m bench extract data"
    environment = {**os.environ, "PYTHONPATH": str(Path(bench.__file__).parents[1]), "GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch.split(), *ARGUMENTS],
        capture_output=True,
        text=True,
        timeout=110,
        env=environment,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Saved the features of 149 images") == 1
    assert_complete([level for level in range(1, 151) if level != 13])

    saved = [int(name[:6]) for name in Path("saved-before").read_text().split() if name.endswith(".json")]
    times = Counter(encoded())
    assert len(saved) >= 9
    assert sum(times[level] - 1 for level in times if (level - 1) // 4 in saved) <= 4  # each rank checks two
    assert times[77] == 2  # the kill did cost the half-written part
    assert {line.split()[1] for line in Path("log").read_text().splitlines()} == {"0", "1"}
