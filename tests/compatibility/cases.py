"""What a user does, written once for the release that stores and the release that opens. It uses only public names.

Paths start from the working directory, which holds a release's files. Add cases, but don't change one that is stored.
"""

import os
from unittest import mock

import numpy as np
import torch
from torchvision import datasets, transforms

import loaders
from loaders import Augment, DetectionAugment, Preprocess

PHOTOS = 6  # readable files in photos/, which also has a cut one
CUT = os.path.join("photos", "dogs", "cut.jpg")
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}

EXTRACT = "extract photos --encoder frozen_model:Sampled --device cpu --batch-size 2 --num-workers 1 --out features"
TUNE = "tune --data ramps/images --encoder none --size 16 --device cpu --out tuned"
# `tune` resumes only on as many cores as it began on. Ranks divide the cores, so this leaves one on any machine.
ONE_CORE = {"LOCAL_WORLD_SIZE": "4096"}


def corner(image):
    return torch.from_numpy(np.array(image)[:8, :8]).permute(2, 0, 1) / 256


# Arguments for ImageDataset, for create and for FeatureCache.
FEATURES = {
    "default": ({"preprocess": Preprocess(8)}, {}, {}),
    "normalised": ({"preprocess": Preprocess((8, 12), **IMAGENET)}, {}, {}),
    "crop": ({"preprocess": Preprocess(8, fit="crop")}, {}, {}),
    "letterbox": ({"preprocess": Preprocess(8, fit="letterbox")}, {}, {}),
    "bicubic": ({"preprocess": Preprocess(8, interpolation="bicubic")}, {}, {}),
    "float16": ({"preprocess": Preprocess(8, dtype=torch.float16)}, {}, {}),
    "bfloat16": ({"preprocess": Preprocess(8, dtype=torch.bfloat16)}, {}, {}),
    "channels-last": ({"preprocess": Preprocess(9, memory_format=torch.channels_last)}, {}, {}),
    "no-exif": ({"preprocess": Preprocess(8, exif=False)}, {}, {}),
    "draft": ({"preprocess": Preprocess(8, draft=True)}, {}, {}),
    "turbo": ({"preprocess": Preprocess(10)}, {"decoder": "turbo"}, {}),
    "pillow": ({"preprocess": Preprocess(8)}, {"decoder": "pillow"}, {}),
    "baseline": ({"preprocess": Preprocess(11)}, {"name": "baseline"}, {}),
    "version": ({"preprocess": Preprocess(8)}, {}, {"version": 2}),
    "transform": ({"transform": corner}, {}, {"version": "corner-1"}),
    "function": ({"preprocess": Preprocess(8)}, {}, {"version": "top-rows-1"}),
}

# A data set, and arguments for create.
PIXELS = {
    "plain": (lambda: photos(Preprocess(8)), {}),
    "flipped": (lambda: photos(Preprocess((8, 12), fit="crop", mean=0.5), augment=Augment(flip=True)), {}),
    "letterbox": (lambda: photos(Preprocess(8, fit="letterbox", interpolation="bicubic", exif=False)), {}),
    "crops": (lambda: photos(Preprocess(8), augment=Augment(crop_scale=(0.3, 1))), {"stored_size": (12, 16)}),
    "turbo": (lambda: photos(Preprocess(10)), {"decoder": "turbo"}),
    "pillow": (lambda: photos(Preprocess(8)), {"decoder": "pillow"}),
    "detection": (lambda: loaders.DetectionDataset("ramps/images", 16), {}),
}

# Arguments for create, and the number of ranks.
ORDERS = {
    "in-order": ({}, 1),
    "shuffled": ({"shuffle": True}, 1),
    "large-seed": ({"shuffle": True, "seed": 2**40 + 7, "drop_last": True}, 1),
    "exact-shards": ({"shuffle": True, "seed": 3, "shard": "exact"}, 3),
    "even-shards": ({"shuffle": True, "seed": 3, "shard": "even"}, 3),
}

SETTINGS = {
    "preprocess": Preprocess(
        (8, 12),
        fit="crop",
        interpolation="bicubic",
        dtype=torch.float16,
        memory_format=torch.channels_last,
        exif=False,
        draft=True,
        **IMAGENET,
    ),
    "augment": Augment(crop_scale=(0.2, 0.9), crop_ratio=(0.5, 2), flip=0.25),
    "detection-augment": DetectionAugment(mosaic=0.75, scale=0.25, hsv_h=0.1, flipud=0.5),
}


def photos(*arguments, **options):
    return loaders.ImageDataset("photos", *arguments, **options)


def ramps():
    """Red rises by 5 levels a column and green by 5 a row, so an output's corners show its crop and its flip."""
    augment = Augment(crop_scale=(0.08, 1), flip=True)
    return loaders.ImageDataset("ramps/images", Preprocess(8, dtype=torch.uint8), augment=augment)


def mosaics():
    return loaders.DetectionDataset("ramps/images", 64, augment=DetectionAugment(mosaic=0.75, flipud=0.25))


def create(dataset, name="threads", **options):
    """The seed is the releases' default."""
    return loaders.create(
        name, dataset, **{"batch_size": 4, "num_workers": 2, "on_error": "skip", "seed": 0, **options}
    )


def encode(case, models, folder="cache"):
    """One pass through the feature cache: its batches, hits and misses. `models` is the module frozen_model."""
    data, options, cached = FEATURES[case]
    model = models.top_rows if case == "function" else models.Sampled().eval()
    with create(photos(**data), **options) as loader, loaders.FeatureCache(folder, model, **cached) as cache:
        return list(cache.encode(loader)), cache.hits, cache.misses


def pixels(case, folder="cache"):
    """One epoch from the pixel cache."""
    dataset, options = PIXELS[case]
    with create(dataset(), "pixel-cache", cache_dir=folder, **options) as loader:
        return torch.cat([batch.images for batch in loader]).numpy()


def crops(batch):
    corners = batch.images[:, :2, ::7, ::7].flatten(1)
    return {"indices": batch.indices.tolist(), "corners": corners.tolist()}


def boxes(batch):
    exact = {name: getattr(batch, name).tolist() for name in ("indices", "classes", "batch_index", "shapes")}
    rounded = {name: getattr(batch, name) for name in ("boxes", "gains", "offsets")}
    rounded["colours"] = batch.images.mean((2, 3))
    return exact | {name: values.double().round(decimals=5).tolist() for name, values in rounded.items()}


def two_epochs(dataset, describe, name="threads", ranks=1, state=None, **options):
    """Each batch as `describe` gives it: rank by rank, then epoch by epoch."""
    if name == "pixel-cache":
        options |= {"cache_dir": "new-cache", "stored_size": 192}
    batches = []
    for rank in range(ranks):
        place = {"RANK": str(rank), "WORLD_SIZE": str(ranks)} if ranks > 1 else {}
        with mock.patch.dict(os.environ, place), create(dataset, name, **options) as loader:
            if state:
                loader.load_state_dict(state)
            batches += [describe(batch) for _ in range(2) for batch in loader]
    return batches


# From here on, what 41fe4f8 did not have.

BUCKET = "s3://good/"  # the stand-in's, over bucket/
CONTAINERS = ("photos.tar", "photos.tar.gz", "photos.zip", "photos.parquet")
PROFILE = "profile --out profile -- python job.py"


def recipe(*, random=False):
    last = [transforms.RandomCrop(8), transforms.RandomHorizontalFlip()] if random else [transforms.CenterCrop(8)]
    return transforms.Compose([transforms.Resize(12), *last, transforms.ToTensor()])


def compiled_features(models, folder="cache"):
    data = photos(transform=loaders.compile(recipe()))
    with create(data) as loader, loaders.FeatureCache(folder, models.Sampled().eval()) as cache:
        return torch.cat([batch.features for batch in cache.encode(loader)]), cache.hits, cache.misses


def compiled_pixels(folder="cache"):
    with create(photos(transform=loaders.compile(recipe())), "pixel-cache", cache_dir=folder) as loader:
        return torch.cat([batch.images for batch in loader]).numpy()


def drop_in(workers):
    """Each image's label is its index."""
    data = loaders.ImageDataset("ramps/images", transform=recipe(random=True))
    data.labels = np.arange(len(data))
    return loaders.DataLoader(data, batch_size=2, shuffle=True, num_workers=workers)


def date_bucket():
    """The stand-in makes each ETag from a date, which git does not keep."""
    for name in CONTAINERS:
        os.utime(os.path.join("bucket", name), (1e9, 1e9))


def in_container(name, place=BUCKET, **options):
    """The data set's classes, labels and pixels."""
    data = loaders.ImageDataset(place + name, Preprocess(8, dtype=torch.uint8), **options)
    with create(data, batch_size=len(data)) as loader:
        ((images, labels),) = loader
    return data.classes, labels.tolist(), images.numpy()


def later_objects():
    """Those that users may pickle, as in a checkpoint."""
    return {
        "compiled": loaders.compile(recipe()),
        "compiled-dataset": photos(transform=loaders.compile(recipe())),
        "drop-in-dataset": loaders.DataLoader(datasets.ImageFolder("photos", recipe())).dataset,
        "manifest-dataset": loaders.ImageDataset("labels.csv", Preprocess(8), label="label", fields=["note"]),
    }
