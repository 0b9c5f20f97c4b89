"""A plain loop with timm's recipe: python timm_loop.py FOLDER STEP_SECONDS.

With STEP_SECONDS above 0 the model is simulated: it sleeps, as a host does for an accelerator. With 0, a small network
trains on the CPU, and competes with the workers.
"""

import sys
import time

import timm.data
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

folder, step_seconds = sys.argv[1], float(sys.argv[2])
torch.set_num_threads(1)
transform = timm.data.create_transform(224, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25)
model = nn.Sequential(nn.Conv2d(3, 16, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 2))
optimiser = torch.optim.SGD(model.parameters(), 0.01)
loader = DataLoader(ImageFolder(folder, transform), batch_size=32, shuffle=True, num_workers=2)

start, seen = time.perf_counter(), 0
for _ in range(2):
    for images, labels in loader:
        seen += len(images)
        if step_seconds:
            time.sleep(step_seconds)
        else:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimiser.step()
print(seen / (time.perf_counter() - start))
