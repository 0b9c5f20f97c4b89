"""Fine-tune a small model in several frameworks, and write down each loss. It knows nothing of `loaders`.

Usage: fine_tuning.py PHOTOS OUT FRAMEWORK...
"""

import hashlib
import json
import os
import random
import sys
import warnings
from pathlib import Path

import numpy as np
import timm
import timm.data
import torch
from PIL import Image
from torchvision import transforms as T

PHOTOS, OUT = Path(sys.argv[1]), Path(sys.argv[2])
RANKS = int(os.environ.get("WORLD_SIZE", "1"))
losses = []


class Photos(torch.utils.data.Dataset):
    paths = sorted(PHOTOS.rglob("*.jpg"))
    recipe = T.Compose([T.RandomResizedCrop(32), T.ColorJitter(0.3, 0.3), T.ToTensor(), T.Normalize(0.5, 0.25)])

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return {"pixel_values": self.recipe(Image.open(self.paths[index]).convert("RGB")), "labels": index % 3}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = timm.create_model("test_resnet", num_classes=3, drop_rate=0.2)

    def forward(self, pixel_values, labels):
        loss = torch.nn.functional.cross_entropy(self.network(pixel_values), labels)
        losses.append(loss.item())
        return {"loss": loss}


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for _ in range(2):
        for batch in batches:
            optimizer.zero_grad()
            (model(**batch) if isinstance(batch, dict) else model(*batch))["loss"].backward()
            optimizer.step()


def in_timm():
    if RANKS > 1:
        torch.distributed.init_process_group("gloo")
    options = {"auto_augment": "rand-m9", "re_prob": 0.3, "num_workers": 1, "device": torch.device("cpu")}
    loader = timm.data.create_loader(timm.data.ImageDataset(str(PHOTOS)), 32, 3, True, distributed=RANKS > 1, **options)
    train(torch.nn.parallel.DistributedDataParallel(Model()) if RANKS > 1 else Model(), loader)


def in_trainer():
    from transformers import Trainer, TrainingArguments

    options = {"use_cpu": True, "ddp_backend": "gloo" if RANKS > 1 else None, "save_strategy": "no", "report_to": []}
    arguments = TrainingArguments(
        str(OUT), per_device_train_batch_size=7, dataloader_num_workers=1, num_train_epochs=2, **options
    )
    Trainer(Model(), arguments, train_dataset=Photos()).train()


def in_accelerate():
    from accelerate import Accelerator

    train(*Accelerator(cpu=True).prepare(Model(), torch.utils.data.DataLoader(Photos(), 7, True, num_workers=1)))


def in_webdataset():
    import tarfile

    import webdataset

    with tarfile.open(shard := OUT / "photos.tar", "w") as tar:
        for number, path in enumerate(Photos.paths):
            tar.add(path, f"{number}.jpg")
    samples = webdataset.WebDataset([str(shard)], shardshuffle=False).decode("pil").to_tuple("jpg")
    train(
        Model(),
        webdataset.WebLoader(samples.map(lambda each: (Photos.recipe(each[0]), 1)), batch_size=7, num_workers=1),
    )


def in_lightning():
    """It starts the second rank by itself."""
    import lightning.pytorch as lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            return self.model(**batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.05)

    trainer = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=2, barebones=True)
    trainer.fit(Module(), torch.utils.data.DataLoader(Photos(), 4, True, num_workers=1))


def in_ultralytics():
    from ultralytics.cfg import get_cfg
    from ultralytics.data import ClassificationDataset, build_dataloader, build_yolo_dataset

    described = {"names": {0: "thing"}, "nc": 1, "channels": 3}
    detection, segmentation = (get_cfg(overrides={"imgsz": 128, "task": task}) for task in ("detect", "segment"))
    images = str(PHOTOS.parent / "images")
    for data in (
        build_yolo_dataset(detection, images, 4, described),
        build_yolo_dataset(segmentation, images, 4, described),
        ClassificationDataset(str(PHOTOS), detection, augment=True),
    ):
        for batch in build_dataloader(data, 4, 1):
            tensors = [value for value in batch.values() if torch.is_tensor(value)]
            losses.append([hashlib.md5(each.numpy().tobytes()).hexdigest() for each in tensors])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    found = {}
    for framework in sys.argv[3:]:
        random.seed(0), np.random.seed(0), torch.manual_seed(0), losses.clear()
        globals()[f"in_{framework}"]()
        found[framework] = list(losses)
    (OUT / f"losses-{os.environ.get('LOCAL_RANK', 0)}.json").write_text(json.dumps(found))
