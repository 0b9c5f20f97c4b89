import sys
from copy import deepcopy
from importlib import metadata

import pytest
import torch

from bench.encoders import EncoderSpec, build
from bench.integrations import ipex

CPU = torch.device("cpu")
needs_ipex = pytest.mark.skipif(ipex.unusable_reason() is not None, reason=f"IPEX: {ipex.unusable_reason()}")


def small_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.Flatten())


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Metadata for a pair of versions, and an IPEX that ends the process when imported, as a mismatched one does."""

    def install(ipex_version, torch_version, source="raise SystemExit(127)"):
        def version(name):
            if found := {ipex.DISTRIBUTION: ipex_version, "torch": torch_version}[name]:
                return found
            raise metadata.PackageNotFoundError(name)

        (tmp_path / "intel_extension_for_pytorch.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, "intel_extension_for_pytorch", raising=False)
        monkeypatch.setattr(metadata, "version", version)

    return install


@pytest.mark.parametrize(
    "ipex_version, torch_version, device, reason",
    [
        ("2.8.0", "2.8.0+cpu", "cpu", None),
        ("2.8.10+xpu", "2.8.0+xpu", "xpu", None),
        (None, "2.8.0", "cpu", "not installed"),
        ("2.1.40+xpu", "2.14.1", "xpu", "needs torch 2.1, and this is torch 2.14.1"),
        ("2.8.0", "2.8.0", "xpu", "build for CPUs"),
        ("2.8.0", "2.8.0", "cuda", "not on cuda"),
    ],
)
def test_usability_is_read_from_metadata_alone(install, ipex_version, torch_version, device, reason):
    install(ipex_version, torch_version)
    found = ipex.unusable_reason(device)
    assert found is None if reason is None else reason in found


def test_a_mismatched_ipex_is_never_imported_and_the_encoder_says_why(install):
    install("2.8.10+xpu", "2.9.0")
    encoder = build(EncoderSpec("torch.nn:Flatten", ipex=True), CPU)
    assert not encoder.ipex
    assert encoder.notes == ["IPEX is not used: IPEX 2.8.10+xpu needs torch 2.8, and this is torch 2.9.0."]


def test_training_goes_on_with_the_originals_when_ipex_fails_to_load(install):
    install("2.8.0", "2.8.0", "raise OSError('libze_loader.so.1:\\n not found')")
    model = small_model()
    optimizer = torch.optim.SGD(model.parameters())
    note = "IPEX is not used: libze_loader.so.1: not found."
    assert ipex.optimize(model, optimizer) == ipex.Optimized(model, optimizer, False, note)


def test_a_model_in_train_mode_needs_its_optimizer():
    with pytest.raises(ValueError, match="train mode with its optimizer"):
        ipex.optimize(small_model())


@needs_ipex
def test_real_ipex_changes_the_encoder_but_not_its_features():
    plain, optimized = (build(EncoderSpec(ipex=flag), CPU) for flag in (False, True))
    assert optimized.ipex
    assert any("intel_extension" in type(module).__module__ for module in optimized.model.modules())
    images = torch.rand(2, 3, 64, 96)
    torch.testing.assert_close(optimized.model(images), plain.model(images), atol=1e-3, rtol=0)


@needs_ipex
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_real_ipex_takes_half_precision_or_says_that_the_hardware_lacks_it(precision):
    encoder = build(EncoderSpec(ipex=True, precision=precision), CPU)
    assert encoder.ipex or "avx" in encoder.notes[-1].lower()
    assert encoder.model(torch.rand(2, 3, 32, 32, dtype=encoder.preprocess.dtype)).isfinite().all()


@needs_ipex
def test_real_ipex_trains_as_plain_torch_does():
    def losses(model, optimizer):
        for _ in range(5):
            optimizer.zero_grad()
            loss = (model(images) - 1).square().mean()
            loss.backward()
            optimizer.step()
            yield loss.item()

    model, images = small_model(), torch.rand(4, 3, 8, 8)
    twin = deepcopy(model)
    result = ipex.optimize(twin, torch.optim.AdamW(twin.parameters(), lr=0.05))
    expected = list(losses(model, torch.optim.AdamW(model.parameters(), lr=0.05)))
    assert result.used and expected[-1] < 0.8 * expected[0]
    assert list(losses(result.model, result.optimizer)) == pytest.approx(expected, rel=1e-3)
