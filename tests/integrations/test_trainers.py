"""Inside Lightning, Accelerate and Hugging Face's Trainer, each rank sees what it sees with torch's DataLoader."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.integration, pytest.mark.timeout(400)]
ROOT = Path(__file__).parents[2]


def run(arguments, ranks, cwd):
    """As torchrun would start it, which spares that one's own import of torch."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    processes = []
    for rank in range(ranks):
        own = (
            {**group, "RANK": rank, "LOCAL_RANK": rank, "GROUP_RANK": 0, "TORCHELASTIC_RUN_ID": "test"}
            if ranks > 1
            else {}
        )
        with open(cwd / f"{rank}.log", "w") as log:
            environment = shared | {name: str(value) for name, value in own.items()}
            processes.append(
                subprocess.Popen([sys.executable, *arguments], env=environment, cwd=cwd, stdout=log, stderr=log)
            )
    try:
        for rank, process in enumerate(processes):
            assert process.wait(380) == 0, (cwd / f"{rank}.log").read_text()[-3000:]
    finally:
        for process in processes:
            process.kill()


@pytest.fixture
def photos(tmp_path):
    from PIL import Image

    for number in range(21):
        (folder := tmp_path / "train" / "abc"[number % 3]).mkdir(parents=True, exist_ok=True)
        Image.effect_noise((40, 30), 50).convert("RGB").save(folder / f"{number}.jpg")
    return tmp_path / "train"


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("framework", ["lightning", "accelerate", "transformers"])
def test_three_epochs_and_a_resume_have_torchs_indices(framework, ranks, photos, tmp_path):
    run([Path(__file__).with_name("trainers.py"), framework, photos, tmp_path], ranks, tmp_path)
    found = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(ranks)]
    for runs in found:
        assert len(runs) == 4 and runs == dict.fromkeys(runs, runs["torch"])
    steps = len(found[0]["ours"]) // 3
    epochs = [
        [index for runs in found for batch in runs["ours"][at * steps :][:steps] for index in batch] for at in range(3)
    ]
    assert all(set(epoch) == set(range(21)) and len(epoch) <= 24 for epoch in epochs)
    assert epochs[0] != epochs[1] != epochs[2]


@pytest.mark.parametrize(
    ("frameworks", "ranks", "summaries"),
    [("timm trainer accelerate webdataset ultralytics", 1, 6), ("timm trainer", 2, 2), ("lightning", 1, 2)],
)
def test_an_unedited_fine_tuning_has_the_same_losses_under_loaders(
    frameworks, ranks, summaries, photos, tmp_path, monkeypatch
):
    for name, value in {"YOLO_OFFLINE": "1", "YOLO_CONFIG_DIR": tmp_path, "NO_ALBUMENTATIONS_UPDATE": "1"}.items():
        monkeypatch.setenv(name, str(value))
    (tmp_path / "images").mkdir(), (tmp_path / "labels").mkdir()
    for path in photos.rglob("*.jpg"):
        (tmp_path / "images" / path.name).write_bytes(path.read_bytes())
        (tmp_path / "labels" / f"{path.stem}.txt").write_text("0 0.2 0.2 0.8 0.3 0.7 0.8 0.3 0.7")
    found = []
    for name, prefix in (("plain", []), ("ours", ["-m", "loaders"])):
        (out := tmp_path / name).mkdir()
        run([*prefix, Path(__file__).with_name("fine_tuning.py"), photos, out, *frameworks.split()], ranks, out)
        found.append({path.name: json.loads(path.read_text()) for path in out.glob("losses-*.json")})
    assert found[0] == found[1] and all(len(losses) >= 4 for each in found[0].values() for losses in each.values())
    for rank in range(ranks):
        log = (out / f"{rank}.log").read_text()
        assert log.count(": 100% of") + log.count(": Our C decoded") == summaries, log[-2000:]
