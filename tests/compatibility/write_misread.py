"""Fill both caches and `extract` from files that a release read wrongly, with whichever release is on the path.

    PYTHONPATH=RELEASE python tests/compatibility/write_misread.py tests/compatibility/release-COMMIT/misread

As with write_stores.py, its output stands for files on users' disks, and is never written again.
"""

import io
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import frozen_model
import numpy as np
import tifffile
from PIL import Image

import loaders

EXTRACT = "extract odd --encoder frozen_model:Sampled --device cpu --batch-size 1 --num-workers 1 --out features"


def write_images():
    rows, columns = np.mgrid[:48, :48]
    levels = np.dstack([5 * columns, 5 * rows, 2 * (rows + columns)]).astype(np.uint8)
    deep = levels.astype(np.uint16) * 257
    Path("odd").mkdir()
    Image.fromarray(levels).save("odd/good.jpg", quality=90)
    Image.fromarray(levels[::-1]).save("odd/good.tif")
    tifffile.imwrite("odd/planar.tif", deep.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    tifffile.imwrite("odd/inverted.tif", deep[..., 0], photometric="miniswhite")
    Image.fromarray((7000 + 8 * columns).astype(np.uint16)).save("odd/thermal.png")
    Image.fromarray(np.dstack([levels, np.zeros_like(rows, np.uint8)])).save("odd/clear.png")
    noisy = io.BytesIO()
    Image.fromarray(np.random.RandomState(0).randint(0, 256, levels.shape, np.uint8)).save(noisy, "JPEG")
    whole = noisy.getvalue().replace(b"JFIF\0\1\1", b"JFIF\0\2\1")
    Path("odd/half.jpg").write_bytes(whole[: len(whole) * 2 // 3] + b"\xff\xd9")


def fill_stores():
    data = loaders.ImageDataset("odd", loaders.Preprocess(8))
    with loaders.create("pixel-cache", data, cache_dir="cache", on_error="skip") as loader:
        list(loader)
    model = frozen_model.Sampled().eval()
    with loaders.create("threads", data, on_error="skip") as loader, loaders.FeatureCache("cache", model) as cache:
        list(cache.encode(loader))
    subprocess.run([sys.executable, "-m", "bench", *EXTRACT.split()], check=True)


def main(out):
    with tempfile.TemporaryDirectory(prefix="stores-", dir="/tmp") as folder:
        shutil.copy(frozen_model.__file__, folder)
        os.chdir(folder)
        write_images()
        fill_stores()
        shutil.copytree(folder, out, ignore=shutil.ignore_patterns(".lock", "__pycache__", "*.py"))
        os.chdir(out)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute())
