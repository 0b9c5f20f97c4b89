"""What `draft=True` costs in accuracy, with a pretrained ResNet-18 on the camera samples."""

from dataclasses import replace

import pytest
import torch

import loaders
from bench.encoders import EncoderSpec, build

timm = pytest.importorskip("timm")

MODEL = "resnet18.a1_in1k"
CROPS = 50  # of each photo, since there are few photos


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("view", ["whole", "crops"])
def test_accuracy_of_draft(benchmark, samples, view):
    model = timm.create_model(MODEL, pretrained=True).eval()
    preprocess = build(EncoderSpec(f"timm:{MODEL}", size=256), torch.device("cpu")).preprocess
    paths = list(loaders.ImageDataset(samples / "camera").paths) * (CROPS if view == "crops" else 1)
    augment = loaders.Augment(crop_scale=(0.25, 1.0), flip=0.5) if view == "crops" else None

    def encode(decoder, draft):
        dataset = loaders.ImageDataset(paths, replace(preprocess, fit="stretch", draft=draft), augment=augment)
        with loaders.create("threads", dataset, batch_size=20, decoder=decoder, seed=0) as loader, torch.no_grad():
            maps = torch.cat([model.forward_features(batch.images) for batch in loader])
            return model.forward_head(maps, pre_logits=True), model.forward_head(maps).argmax(1)

    features, classes = encode("pillow", False)
    drafted, guesses = benchmark.pedantic(encode, ("native", True), rounds=1)
    cosines = torch.cosine_similarity(features, drafted)
    benchmark.extra_info.update(
        images=len(paths),
        mean_cosine=f"{cosines.mean():.6f}",
        least_cosine=f"{cosines.min():.6f}",
        same_top_1=int((classes == guesses).sum()),
    )
