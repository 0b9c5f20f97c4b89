import io
import re
import sys
from functools import cache

import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import normalize, to_tensor

from bench.encoders import EncoderSpec, build, check
from bench.encoders.catalog import usual
from bench.synthetic.pictures import draw
from loaders import Preprocess

CPU = torch.device("cpu")
WIDTHS = {"mobilenet": 576, "ofa-tiny": 256, "yolov8n": 256, "timm:resnet10t": 512}
USER_MODULE = """
import torch
from loaders import Preprocess

def make():
    return torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())

ready = make()
ready.preprocess = Preprocess(48, fit="crop", mean=0.5)
number = lambda: 3
function = lambda images: images
one_size = lambda: torch.nn.Linear(7, 7)
no_batch = lambda: torch.nn.Flatten(0)
"""


@cache
def built(name, **options):
    if not name.startswith("ofa"):
        pytest.importorskip("timm" if name.startswith("timm") else "cv2")
    return build(EncoderSpec(name, **options), CPU)


def batch(preprocess, files=None, size=(64, 64)):
    files = files or [io.BytesIO(draw(number).jpeg) for number in range(4)]
    images = torch.stack([to_tensor(Image.open(file).convert("RGB").resize(size)) for file in files])
    return normalize(images, preprocess.mean, preprocess.std).to(preprocess.dtype)


def fingerprint(model):
    state = {key: tensor.numpy().tobytes() for key, tensor in model.state_dict().items()}
    public = [{k: repr(v) for k, v in vars(module).items() if not k.startswith("_")} for module in model.modules()]
    return hash(repr(public)), hash(tuple(state.items()))


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text(USER_MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("my_models", None)


@pytest.mark.parametrize("name", WIDTHS)
def test_seeded_features_tell_pictures_apart_whatever_their_batch(name):
    encoder = built(name)
    images = batch(encoder.preprocess)
    before = fingerprint(encoder.model)
    features = encoder.model(images)
    assert features.shape == (4, WIDTHS[name])
    assert 0.05 < features.abs().mean() < 20
    assert torch.pdist(features).min() > 0.05 * features.norm(dim=1).mean()
    torch.testing.assert_close(encoder.model(images[1:2]), features[1:2], atol=1e-3, rtol=1e-3)
    assert fingerprint(encoder.model) == before
    assert encoder.weights == "seeded" and "seeded" in encoder.notes[0]


@pytest.mark.parametrize("name", WIDTHS)
def test_seeded_features_tell_real_photos_apart(name, samples):
    encoder = built(name)
    features = encoder.model(batch(encoder.preprocess, sorted((samples / "coco/images/train").iterdir())[:6]))
    assert torch.pdist(features).min() > 0.05 * features.norm(dim=1).mean()


@pytest.mark.parametrize("name", ["ofa-tiny", "yolov8n"])
def test_seeded_weights_depend_on_neither_the_global_seed_nor_the_threads_and_change_neither(name):
    expected, threads = fingerprint(built(name).model), torch.get_num_threads()
    other = 1 if threads > 1 else 2
    state = torch.manual_seed(123).get_state()
    torch.set_num_threads(other)
    try:
        assert fingerprint(build(EncoderSpec(name), CPU).model) == expected
        assert torch.get_num_threads() == other
        assert torch.equal(torch.get_rng_state(), state)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(
    "name, precision, shape, mean_over",
    [
        ("ofa-tiny", "bfloat16", (4, 4, 256), 1),
        ("yolov8n", "float16", (4, 256, 1, 1), (2, 3)),
    ],
)
def test_the_unpooled_map_in_half_precision_averages_to_the_features(name, precision, shape, mean_over):
    full, half = built(name), built(name, precision=precision, pooled=False)
    features = half.model(batch(half.preprocess, size=(32, 32)))
    assert (features.shape, features.dtype) == (shape, getattr(torch, precision))
    expected = full.model(batch(full.preprocess, size=(32, 32)))
    assert (features.float().mean(mean_over) - expected).norm() < 0.05 * expected.norm()


def test_each_encoder_has_its_own_preprocessing():
    assert built("ofa-tiny").preprocess == Preprocess(256, interpolation="bicubic", mean=0.5, std=0.5)
    assert built("yolov8n").preprocess == Preprocess(256, fit="letterbox")
    imagenet = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
    expected = Preprocess(176, fit="crop", interpolation="bicubic", crop_fraction=0.875, **imagenet)
    assert built("timm:resnet10t").preprocess == expected


def test_none_has_no_model_and_says_that_there_is_nothing_to_compile():
    encoder = build(EncoderSpec("none", precision="float16", compile=True), CPU)
    assert (encoder.model, encoder.weights) == (None, "none")
    assert encoder.preprocess == Preprocess(256, dtype=torch.float16)
    assert "not used" in encoder.notes[0]


def test_compile_hands_the_model_to_the_compiler(user_module):
    graphs = []
    plain, compiled = (build(EncoderSpec("my_models:make", compile=flag), CPU).model for flag in (False, True))
    images = batch(Preprocess(64))
    with torch.compiler.set_stance(force_backend=lambda graph, inputs: graphs.append(graph) or graph.forward):
        torch.testing.assert_close(compiled(images), plain(images))
    assert len(graphs) == 1


def test_a_users_model_is_found_in_the_working_directory_and_may_bring_its_preprocessing(user_module):
    encoder = build(EncoderSpec("my_models:make"), CPU)
    assert (encoder.weights, encoder.preprocess, encoder.model.training) == ("user's", Preprocess(256), False)
    assert build(EncoderSpec("my_models:ready", size=32), CPU).preprocess == Preprocess(32, fit="crop", mean=0.5)


def test_a_users_model_takes_a_state_dict_that_fits_it(user_module):
    torch.save({"0.weight": torch.zeros(4, 3, 3, 3), "0.bias": torch.arange(4.0)}, "own.pth")
    model = build(EncoderSpec("my_models:make", "own.pth"), CPU).model
    assert model(torch.ones(1, 3, 8, 8)).tolist() == [[0, 1, 2, 3]]
    torch.save({"0.weight": torch.zeros(4, 3, 3, 3), "0.bias": torch.zeros(5)}, "own.pth")
    with pytest.raises(ValueError, match=re.escape("0.bias is [5], not [4]")):
        build(EncoderSpec("my_models:make", "own.pth"), CPU)


@pytest.mark.parametrize(
    "attribute, message",
    [
        ("absent", "has no attribute 'absent'"),
        ("number", "must be a torch.nn.Module"),
        ("function", "called with no arguments"),
        ("one_size", "fails on a batch of shape"),
        ("no_batch", "must return one tensor"),
    ],
)
def test_a_users_model_that_breaks_the_contract_is_refused(user_module, attribute, message):
    with pytest.raises((ValueError, ImportError), match=message):
        build(EncoderSpec(f"my_models:{attribute}"), CPU)


@pytest.mark.parametrize(
    "spec, message",
    [
        (EncoderSpec("ofa"), "ofa-tiny, ofa-medium.*yolov8n.*simulated:RATE"),
        (EncoderSpec(precision="half"), "float32, float16, bfloat16"),
        (EncoderSpec(size=673), "1 to 672"),
        (EncoderSpec("none", size=0), "size must be"),
        (EncoderSpec(weights="absent"), "not a folder with config.json"),
        (EncoderSpec("none", "a.pt"), "has no weights"),
        (EncoderSpec("simulated:10", "a.pt"), "has no weights"),
        (EncoderSpec("absent.models:make"), "no module 'absent'"),
        *[(EncoderSpec(f"simulated{rate}"), "simulated:2000") for rate in ("", ":0", ":-1", ":nan", ":inf", ":fast")],
    ],
)
def test_a_bad_spec_gets_one_line_with_the_cause(spec, message):
    with pytest.raises((ValueError, OSError, ImportError), match=message) as caught:
        check(spec)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name, package, extra", [("yolov8n", "ultralytics", "yolo"), ("timm:vgg11", "timm", "timm")])
def test_a_missing_extra_gets_its_install_line(monkeypatch, name, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, "timm.data", raising=False)
    with pytest.raises(ImportError, match=re.escape(f"pip install 'loaderbench[{extra}]'")):
        check(EncoderSpec(name))


def test_a_bare_run_takes_a_light_model_only_on_a_cpu_and_without_weights():
    assert usual(CPU, None) == "mobilenet"
    assert usual(CPU, "pretrained") == usual(torch.device("cuda"), None) == "ofa-tiny"
