from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import normalize, to_tensor

from bench.encoders import EncoderSpec, build, check
from bench.migrations.extract import match_saved_preprocess
from loaders import ImageDataset, Preprocess

timm = pytest.importorskip("timm")
CPU = torch.device("cpu")
HUB_NAME = "timm/resnet18.a1_in1k"


@pytest.fixture(scope="module")
def classifier():
    try:
        return timm.create_model("resnet18.a1_in1k", pretrained=True).eval().requires_grad_(False)
    except OSError:
        pytest.skip(f"{HUB_NAME} can't be downloaded")


@pytest.mark.parametrize("weights", [HUB_NAME, "pretrained"])
def test_real_weights_give_the_features_that_the_classifier_was_trained_on(classifier, weights):
    encoder = build(EncoderSpec("timm:resnet18", weights), CPU)
    images = torch.rand(2, 3, 64, 64)
    torch.testing.assert_close(classifier.fc(encoder.model(images)), classifier(images))
    assert (encoder.weights, encoder.notes) == (HUB_NAME, [])


def test_real_weights_and_their_normalisation_recognise_a_tench(classifier, samples):
    encoder = build(EncoderSpec("timm:resnet18", HUB_NAME), CPU)
    photo = Image.open(min((samples / "imagenet").rglob("n0*"))).convert("RGB").resize(encoder.preprocess.size)
    images = normalize(to_tensor(photo), encoder.preprocess.mean, encoder.preprocess.std)[None]
    assert classifier.fc(encoder.model(images)).argmax() == 0


def test_hub_weights_of_another_architecture_are_refused(classifier):
    with pytest.raises(ValueError, match="Choose the encoder timm:resnet18"):
        build(EncoderSpec("timm:resnet34", HUB_NAME), CPU)


def test_a_file_loads_whatever_its_classifier_but_only_into_its_own_architecture(tmp_path):
    network, file = timm.create_model("test_resnet", num_classes=3).eval(), str(tmp_path / "tuned.pth")
    torch.save({"state_dict": network.state_dict()}, file)
    images = torch.rand(2, 3, 64, 64)
    features = build(EncoderSpec("timm:test_resnet", file), CPU).model(images)
    torch.testing.assert_close(network.fc(features), network(images))
    with pytest.raises(ValueError, match="does not hold the weights of timm:test_vit"):
        build(EncoderSpec("timm:test_vit", file), CPU)


def test_a_fixed_size_transformer_is_built_for_the_size_asked():
    encoder = build(EncoderSpec("timm:test_vit", size=64, pooled=False), CPU)
    assert encoder.preprocess.size == (64, 64)
    assert encoder.model(torch.rand(1, 3, 64, 64)).shape[1] == 1 + 4 * 4


@pytest.mark.parametrize(
    "spec, message",
    [
        (EncoderSpec("timm:resnet_18"), "Try resnet18"),
        (EncoderSpec("timm:resnet18.best"), "resnet18.a1_in1k"),
        (EncoderSpec("timm:resnet18", "runs/absent.pth"), "no such weights file"),
    ],
)
def test_a_bad_name_or_file_is_refused(spec, message):
    with pytest.raises((ValueError, OSError), match=message):
        check(spec)


def noise(folder):
    for number, shape in enumerate([(333, 500), (500, 375), (251, 251), (90, 131)]):
        pixels = np.random.default_rng(number).integers(0, 256, (*shape, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return sorted(folder.iterdir())


def test_an_encoder_sees_what_timms_own_transform_gives(tmp_path):
    config = timm.data.resolve_model_data_config(timm.create_model("test_vit"))
    assert config["crop_pct"] < 1
    data = ImageDataset(noise(tmp_path), build(EncoderSpec("timm:test_vit"), CPU).preprocess)
    for path, (image, _) in zip(data.paths, data, strict=True):
        torch.testing.assert_close(image, timm.data.create_transform(**config)(Image.open(path)))


@pytest.mark.parametrize(("fit", "mode"), [("crop", "center"), ("stretch", "squash")])
@pytest.mark.parametrize("size", [(224, 224), (57, 57), (96, 161)], ids=str)
def test_crop_fraction_is_timms_crop_pct(tmp_path, size, fit, mode):
    paths = noise(tmp_path)
    for fraction in (0.875, 0.9, 0.95, 0.961, 224 / 232):
        theirs = timm.data.create_transform((3, *size), crop_pct=fraction, crop_mode=mode, normalize=False)
        ours = ImageDataset(paths, Preprocess(size, fit=fit, crop_fraction=fraction, dtype=torch.uint8))
        assert all(torch.equal(ours[at][0], theirs(Image.open(path))) for at, path in enumerate(paths)), fraction


def test_features_saved_without_the_margin_are_continued_without_it_and_with_a_note():
    encoder = build(EncoderSpec("timm:test_vit"), CPU)
    own, notes = encoder.preprocess, len(encoder.notes)
    for saved in (None, repr(own), repr(replace(own, crop_fraction=1, fit="stretch"))):
        match_saved_preprocess(encoder, saved)
        assert (encoder.preprocess, len(encoder.notes)) == (own, notes)
    match_saved_preprocess(encoder, repr(replace(own, crop_fraction=1)))
    assert encoder.preprocess == replace(own, crop_fraction=1)
    assert "without timm's crop_pct" in encoder.notes[-1]
