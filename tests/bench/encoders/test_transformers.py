"""Against each model's own processor and forward pass. CLIP and SigLIP are small ones with random weights."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

import loaders
from bench import encoders, synthetic
from bench.cli import app
from bench.encoders import EncoderSpec

transformers = pytest.importorskip("transformers")

CPU = torch.device("cpu")
LAYERS = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = LAYERS | {"image_size": 32, "patch_size": 8}
BOTH = {"text_config": LAYERS | {"vocab_size": 9, "bos_token_id": 0, "eos_token_id": 1}, "vision_config": VISION}
CROP = {"crop_size": {"height": 32, "width": 32}}
KINDS = {
    "clip": ("CLIP", BOTH | {"projection_dim": 24}, "CLIP", CROP | {"size": {"shortest_edge": 32}}),
    "siglip": ("Siglip", BOTH, "Siglip", {"size": {"height": 32, "width": 32}}),
    "dinov2": ("Dinov2", VISION, "Bit", CROP | {"size": {"shortest_edge": 37}}),
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Of many shapes, so that centre crops fall between pixels in both directions."""
    folder = tmp_path_factory.mktemp("photos")
    for number, path in enumerate(sorted(Path(synthetic.ensure(10, folder / "set").yaml).parent.rglob("*.jpg"))):
        size = (300, 311 + 7 * number)
        Image.open(path).resize(size if number % 2 else size[::-1]).save(folder / f"{number}.jpg", quality=95)
    shutil.rmtree(folder / "set")
    return folder


def saved(folder, kind):
    name, config, processor, options = KINDS[kind]
    torch.manual_seed(0)
    model = getattr(transformers, f"{name}Model")(getattr(transformers, f"{name}Config")(**config)).eval()
    model.save_pretrained(folder)
    getattr(transformers, f"{processor}ImageProcessor")(**options).save_pretrained(folder)
    return model


@torch.no_grad()
def their_features(source, paths):
    model = transformers.AutoModel.from_pretrained(source)
    pixels = transformers.AutoImageProcessor.from_pretrained(source)(list(map(Image.open, paths)), return_tensors="pt")
    return getattr(model, "get_image_features", model)(**pixels).pooler_output


def least_cosine(source, data, out):
    arguments = ["extract", data, "--encoder", source, "--out", out, "--device", "cpu"]
    CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    ours = torch.from_numpy(np.concatenate([np.load(file) for file in sorted(out.glob("features-*.npy"))]))
    with (out / "index.csv").open() as index:
        theirs = their_features(source, [row["path"] for row in csv.DictReader(index)])
    return torch.cosine_similarity(ours, theirs).min()


@pytest.mark.parametrize("kind", KINDS)
def test_extract_gives_the_models_own_features(tmp_path, photos, kind):
    saved(tmp_path / kind, kind)
    assert least_cosine(tmp_path / kind, photos, tmp_path / "out") > 0.9999


@pytest.mark.timeout(600)
def test_a_pretrained_dinov2_gives_its_own_features_by_name(tmp_path, photos):
    try:
        transformers.AutoConfig.from_pretrained("facebook/dinov2-small")
    except OSError:
        pytest.skip("Hugging Face can't be reached")
    assert least_cosine("facebook/dinov2-small", photos, tmp_path) > 0.999


@pytest.mark.parametrize("kind", KINDS)
def test_another_size_and_the_tokens(tmp_path, kind):
    saved(tmp_path, kind)
    encoder = encoders.build(EncoderSpec(f"hf:{tmp_path}", size=48, pooled=False), CPU)
    assert encoder.model(torch.zeros(1, 3, *encoder.preprocess.size)).shape == (1, 36 + (kind != "siglip"), 32)


@pytest.mark.parametrize("kind", KINDS)
def test_the_feature_cache_takes_the_model_as_transformers_loads_it(tmp_path, photos, kind):
    saved(tmp_path / kind, kind)
    data = loaders.ImageDataset(photos, encoders.build(EncoderSpec(str(tmp_path / kind)), CPU).preprocess)
    for hits in (0, 10):
        model = transformers.AutoModel.from_pretrained(tmp_path / kind)
        with loaders.create("threads", data) as loader, loaders.FeatureCache(tmp_path / "cache", model) as cache:
            features = torch.cat([batch.features for batch in cache.encode(loader)])
        assert cache.hits == hits
        assert torch.cosine_similarity(features, their_features(tmp_path / kind, data.paths)).min() > 0.9999


def test_a_checkpoint_that_would_give_other_features_is_refused(tmp_path):
    saved(tmp_path, "dinov2")
    spec, state = EncoderSpec(str(tmp_path)), load_file(tmp_path / "model.safetensors")
    transformers.BitImageProcessor(resample=Image.Resampling.NEAREST).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="resize or crop is not supported"):
        encoders.build(spec, CPU)
    save_file({key: state[key].clone() for key in state if key != "layernorm.weight"}, tmp_path / "fewer")
    os.replace(tmp_path / "fewer", tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r"layernorm\.weight is missing"):
        encoders.build(spec, CPU)
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(ValueError, match=r"of the type bert\. CLIP, SigLIP and DINOv2 work by name"):
        encoders.build(spec, CPU)


def test_a_hugging_face_checkpoint_given_to_timm_is_named_as_one(tmp_path, monkeypatch):
    pytest.importorskip("timm")
    saved(tmp_path, "dinov2")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file: tmp_path / file)
    for name, weights in [
        ("facebook/dinov2-small", None),
        ("hf-hub:facebook/dinov2-small", None),
        ("resnet10t", "facebook/dinov2-small"),
        ("resnet10t", str(tmp_path)),
        ("resnet10t", str(tmp_path / "model.safetensors")),
    ]:
        with pytest.raises(ValueError, match=r"is a Hugging Face .*checkpoint.* choose the encoder (facebook|/)"):
            encoders.build(EncoderSpec(f"timm:{name}", weights), CPU)
