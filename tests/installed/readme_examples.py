"""Run the Python examples of the given README in this folder, on synthetic photos that it writes to photos/."""

import re
import sys
from pathlib import Path

import torch
from PIL import Image

# Python 3.14 starts workers that import this file again.
if __name__ == "__main__":
    for number in range(32):
        folder = Path("photos", ("cats", "dogs")[number % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (300, 200), (8 * number, 90, 200)).save(folder / f"{number}.jpg")

    seen = []
    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()).eval()
    model.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    names = {"model": model, "train_step": lambda images, labels: model(images)}
    examples = re.findall(r"```python\n(.*?)```", Path(sys.argv[1]).read_text(encoding="utf-8"), re.DOTALL)
    for example in examples:
        exec(example, names)
    assert sum(seen) >= 32, "no example gave the model its images"
    print("The README's examples ran.")
