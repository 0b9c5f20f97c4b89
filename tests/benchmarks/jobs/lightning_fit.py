"""A Lightning job with torchvision's usual recipe: python lightning_fit.py FOLDER STEP_SECONDS, as for timm_loop.py."""

import sys
import time

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

folder, step_seconds = sys.argv[1], float(sys.argv[2])
torch.set_num_threads(1)


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 16, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.seen = 0

    def train_dataloader(self):
        steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        data = ImageFolder(folder, transforms.Compose([*steps, transforms.Normalize(0.5, 0.25)]))
        self.start = time.perf_counter()
        return DataLoader(data, batch_size=32, shuffle=True, num_workers=2)

    def training_step(self, batch):
        images, labels = batch
        self.seen += len(images)
        if step_seconds:
            time.sleep(step_seconds)
            images = images[:, :, :8, :8]
        return nn.functional.cross_entropy(self.net(images), labels)

    def on_train_end(self):
        print(self.seen / (time.perf_counter() - self.start))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
lightning.Trainer(max_epochs=2, accelerator="cpu", **quiet).fit(Classifier())
