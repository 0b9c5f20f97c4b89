import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from bench import synthetic
from bench.encoders import EncoderSpec, build, check
from bench.encoders.seeded import calibrate
from bench.integrations import ultralytics
from loaders import Preprocess

from ..integrations.test_ultralytics import NEEDS_YOLO

pytestmark = NEEDS_YOLO
CPU = torch.device("cpu")
FIRST_IMPORT = """
import os, sys, warnings
import cv2, numpy, torch
from PIL import Image
from bench import encoders, synthetic
from bench.integrations import ultralytics as ultralytics_import

assert not {"ultralytics", "timm"} & set(sys.modules)

def refuse_the_network(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        print(event, arguments, flush=True)
        os._exit(1)

def state():
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("YOLO_", "ULTRALYTICS_"))}
    threads = torch.get_num_threads(), cv2.getNumThreads()
    printing = numpy.get_printoptions(), str(torch.ones(99)), warnings.filters[:]
    return Image.open, torch.save, threads, environment, printing

sys.addaudithook(refuse_the_network)
before = state()
ultralytics = ultralytics_import.load()
ultralytics_import.load("data.utils").check_det_dataset(str(synthetic.ensure(2, "data").yaml))
assert state() == before
assert not (ultralytics.settings["sync"] or ultralytics.settings["mlflow"] or ultralytics.utils.AUTOINSTALL)
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A whole detector, and its file as Ultralytics saves it, under a name that Ultralytics would rewrite."""
    detector = ultralytics.load("nn.tasks").DetectionModel("yolov8n.yaml", nc=3, verbose=False)
    calibrate(detector.model[:10], Preprocess(64), (64, 64))
    file = tmp_path_factory.mktemp("yolo") / "last week's.PT"
    torch.save({"model": None, "ema": detector.eval().half(), "train_args": {}}, file)
    return detector.float(), str(file)


def test_ultralytics_is_imported_late_offline_and_leaves_the_process_and_the_users_settings_alone(tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("YOLO_", "OMP_"))}
    environment.update(PYTHONPATH=str(Path(synthetic.__file__).parents[2]), XDG_CONFIG_HOME=str(tmp_path / "config"))
    result = subprocess.run(
        [sys.executable, "-c", FIRST_IMPORT], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=100
    )
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert not (tmp_path / "config/Ultralytics").exists()


def test_what_training_sets_for_the_whole_process_is_undone():
    def state():
        deterministic = torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.deterministic
        return dict(os.environ), deterministic, torch.get_num_threads(), random.getstate(), torch.initial_seed()

    torch_utils, before = ultralytics.load("utils.torch_utils"), state()
    with ultralytics.contained():
        torch_utils.init_seeds(7, deterministic=True)
        torch_utils.select_device("cpu", verbose=False)
        assert state() != before
    assert state() == before


def test_a_checkpoint_gives_ultralytics_own_embedding_of_the_backbone(trained):
    detector, file = trained
    images = torch.rand(2, 3, 64, 96)
    for spec in EncoderSpec(file), EncoderSpec("yolov8n", file):
        encoder = build(spec, CPU)
        torch.testing.assert_close(encoder.model(images), torch.stack(detector(images, embed=[9])))
        assert (encoder.weights, encoder.notes) == (file, [])


def test_the_weights_of_another_yolo_are_refused(trained):
    with pytest.raises(ValueError, match="does not hold the weights of yolo11n"):
        build(EncoderSpec("yolo11n", trained[1]), CPU)


def test_a_damaged_checkpoint_is_refused_and_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("yolov8n.pt").write_text("half a download")
    with pytest.raises(ValueError, match="can't be read as weights"):
        build(EncoderSpec("yolov8n.pt"), CPU)
    assert Path("yolov8n.pt").read_text() == "half a download"


def test_a_state_dict_is_not_called_damaged(tmp_path):
    torch.save(torch.nn.Linear(1, 1).state_dict(), tmp_path / "own.pt")
    with pytest.raises(ValueError, match="holds no YOLO model"):
        build(EncoderSpec(str(tmp_path / "own.pt")), CPU)


@pytest.mark.parametrize(
    "spec, message",
    [
        (EncoderSpec("yolov8n", size=250), "multiple of 32, such as 224 or 256"),
        (EncoderSpec("absent.pt"), "no such weights file"),
        (EncoderSpec("yolov8n", "pretrained"), "must be a .pt file"),
        (EncoderSpec("a.pt", "b.pt"), "holds its own weights"),
    ],
)
def test_a_bad_spec_is_refused(spec, message):
    with pytest.raises((ValueError, OSError), match=message):
        check(spec)


def test_ultralytics_accepts_every_synthetic_image_and_box(tmp_path):
    data = ultralytics.load("data.utils").check_det_dataset(str(synthetic.ensure(10, tmp_path).yaml))
    for split, count in ("train", 8), ("val", 2):
        labels = ultralytics.load("data").YOLODataset(data[split], data=data, augment=False).labels
        assert len(labels) == count
        for label in labels:
            assert {data["names"][int(number)] for number in label["cls"].flat} == {Path(label["im_file"]).parent.name}
