"""Small synthetic files, under the names that the manual's examples use."""

import io
import json
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import loaders

IMAGES = 4
CLASSES = ("cats", "dogs")
SIZE = (96, 64)


def write(root):
    random = np.random.default_rng(0)
    names = [f"{CLASSES[number % 2]}/{number // 2 + 1}.jpg" for number in range(IMAGES)]
    for name in names:
        pixels = random.integers(0, 256, (SIZE[1], SIZE[0], 3), np.uint8)
        Image.fromarray(pixels).save(new(root / "train" / name))
    jpegs = [(root / "train" / name).read_bytes() for name in names]

    shutil.copytree(root / "train", root / "photos")
    shutil.copytree(root / "train/dogs", root / "val/dogs")
    shutil.copytree(root / "train", root / "scraped")
    (root / "scraped/cats/cut.jpg").write_bytes(jpegs[0][:1000])
    Image.new("P", SIZE).save(root / "mask.png")
    Image.new("I;16", SIZE, 4095).save(new(root / "scans/1.png"))
    Image.new("RGBA", SIZE).save(new(root / "aerial/1.png"))

    (root / "photos.txt").write_text("".join(f"photos/{name}\n" for name in names))
    (root / "labels.csv").write_text("file,breed\n" + "".join(f"{name},{name[:3]}\n" for name in names))
    for number, jpeg in enumerate(jpegs):
        write_shard(
            root / f"train-{number:04}.tar", number, {"jpg": jpeg, "cls": b"%d" % (number % 2), "txt": b"A pet"}
        )
    table = pa.table({"image": jpegs, "label": [number % 2 for number in range(IMAGES)]})
    pq.write_table(table, new(root / "data/train-0.parquet"), compression="none")

    for number, jpeg in enumerate(jpegs):
        new(root / f"boxes/images/{number}.jpg").write_bytes(jpeg)
        new(root / f"boxes/labels/{number}.txt").write_text(f"{number % 2} 0.5 0.5 0.4 0.4\n")
    (root / "data.yaml").write_text(f"path: boxes\ntrain: images\nval: images\nnames: {json.dumps(CLASSES)}\n")


def new(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_shard(path, key, members):
    with tarfile.open(path, "w") as tar:
        for ending, content in members.items():
            header = tarfile.TarInfo(f"{key}.{ending}")
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))


def fill_cache(root):
    data = loaders.ImageDataset(root / "photos", loaders.Preprocess(8))
    with loaders.create("pixel-cache", data, cache_dir=root / "cache") as loader:
        list(loader)
