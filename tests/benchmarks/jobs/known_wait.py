"""A job whose share of data wait is known, since both the data set and the step only sleep.

python known_wait.py SHARE WORKERS SECONDS. It prints the share and the time that it measured itself.
"""

import json
import os
import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset

PERIOD = 0.04  # for a batch
share, workers, seconds = float(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])


class Slow(Dataset):
    def __len__(self):
        return 8 * round(seconds / PERIOD)

    def __getitems__(self, indices):
        if share:  # Workers load during the step, so together they must take the whole period.
            time.sleep(PERIOD * (workers or share))
        return [(torch.zeros(3, 8, 8), 0) for _ in indices]


if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
start, stepping = time.perf_counter(), 0.0
for _ in DataLoader(Slow(), batch_size=8, num_workers=workers):
    began = time.perf_counter()
    time.sleep(PERIOD * (1 - share))
    if "RANK" in os.environ:
        torch.distributed.all_reduce(torch.zeros(1))
    stepping += time.perf_counter() - began
total = time.perf_counter() - start
sys.stdout.write(
    json.dumps({"rank": int(os.environ.get("RANK", 0)), "share": 1 - stepping / total, "seconds": total}) + "\n"
)
if "RANK" in os.environ:
    torch.distributed.destroy_process_group()
