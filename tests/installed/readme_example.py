"""Run the given README's train.py in this folder under `python -m loaders`, on synthetic photos that it writes."""

import re
import subprocess
import sys
from pathlib import Path

from PIL import Image

for number in range(32):
    folder = Path("photos", ("cats", "dogs")[number % 2])
    folder.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (300, 200), (8 * number, 90, 200)).save(folder / f"{number}.jpg")

readme = Path(sys.argv[1]).read_text(encoding="utf-8")
Path("train.py").write_text(re.search(r"```python\n(# train.py\n.*?)```", readme, re.DOTALL)[1])
done = subprocess.run([sys.executable, "-m", "loaders", "train.py"], capture_output=True, text=True)
print(done.stderr, end="")
assert done.returncode == 0 and "128 images" in done.stderr and "Loading was sped up for" in done.stderr
