"""The presets of `--recipe`, written again in each peer's own language, and how each differs from the original."""

_OPENCV = "its crops are not antialiased"
_DALI_COLOUR = "its colour jitter and greyscale are single linear maps"

DIFFERENCES = {
    (
        "tuned-dataloader",
        "timm",
    ): "it has torchvision's RandAugment, with other operations than timm's and bilinear warps",
    ("albumentations", "timm"): f"{_OPENCV}, and its RandAugment is put together from the nearest operations",
    ("albumentations", "resnet"): f"{_OPENCV}, and its TrivialAugment is put together from the nearest operations",
    ("albumentations", "simclr"): _OPENCV,
    ("albumentations", "dino"): _OPENCV,
    ("dali", "timm"): "it has DALI's RandAugment, with other operations than timm's, and erases other shapes",
    ("dali", "resnet"): "it has DALI's TrivialAugment, whose colour operations differ, and erases other shapes",
    ("dali", "simclr"): _DALI_COLOUR,
    ("dali", "dino"): _DALI_COLOUR,
}
