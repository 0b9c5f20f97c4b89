import importlib
import importlib.util
import json
import sys
import types
from dataclasses import asdict, replace
from pathlib import Path

import huggingface_hub.constants
import pytest
import safetensors.torch
import torch

from bench.encoders import EncoderSpec, build, check
from bench.encoders.ofa import SIZES
from bench.encoders.ofa_model import ImageEncoder

CPU = torch.device("cpu")
TINY = SIZES["ofa-tiny"][0]
IMAGES = torch.randn(2, 3, 48, 80, generator=torch.Generator().manual_seed(0))


def randomise(model):
    """Initial values such as c_attn = 1 and identity norms would hide mistakes."""
    generator = torch.Generator().manual_seed(1)
    for key, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            noise = torch.randn(tensor.shape, generator=generator)
            if tensor.ndim > 1:
                tensor.copy_(noise * tensor[0].numel() ** -0.5)
            else:
                tensor.copy_(noise * 0.1 if key.endswith(("bias", "running_mean")) else (noise * 0.2).exp())
    return model.eval().requires_grad_(False)


def publish(folder, state, prefix="encoder.", **fields):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({**asdict(TINY), **fields}))
    others = {"decoder.layer_norm.weight": torch.ones(256)}
    torch.save({**others, **{prefix + key: tensor for key, tensor in state.items()}}, folder / "pytorch_model.bin")
    return str(folder)


@pytest.fixture(scope="module")
def tiny():
    return randomise(ImageEncoder(TINY, pooled=True))


@pytest.fixture(scope="module")
def modelscope():
    """modelscope's OFA module alone: the packages around it need many libraries that the encoder doesn't."""
    pytest.importorskip("transformers")
    found = importlib.util.find_spec("modelscope") or pytest.skip("pip install --no-deps modelscope==1.40.3")
    package = types.ModuleType("ofa_oracle")
    package.__path__ = [str(Path(found.origin).parent / "models/multi_modal/ofa")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "ofa_oracle", package)
        patch.setitem(sys.modules, "fairseq", types.ModuleType("fairseq"))
        patch.setitem(sys.modules, "fairseq.modules", types.SimpleNamespace(LayerNorm=torch.nn.LayerNorm))
        module = importlib.import_module("ofa_oracle.modeling_ofa")
    module.OFAConfig.forced_bos_token_id = None  # transformers 5 no longer defines it
    return module


@pytest.mark.parametrize(
    "fields", [{}, {"attn_scale_factor": 1.0, "scale_embedding": True, "entangle_position_embedding": True}], ids=len
)
def test_tokens_match_modelscope_on_randomised_weights(modelscope, tmp_path, fields):
    config = modelscope.OFAConfig(vocab_size=8, **asdict(replace(TINY, **fields)))
    oracle = randomise(modelscope.OFAEncoder(config))
    ours = build(EncoderSpec(weights=publish(tmp_path, oracle.state_dict(), **fields), pooled=False), CPU).model
    for height, width, tokens in (48, 80, 15), (50, 20, 8), (16, 672, 42):
        images = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(0))
        one_pad_token, present = torch.ones(2, 1, dtype=torch.long), torch.ones(2, dtype=torch.bool)
        expected = oracle(one_pad_token, patch_images=images, patch_masks=present).last_hidden_state[:, :tokens]
        assert (expected[0] - expected[1]).abs().max() > 0.01
        torch.testing.assert_close(ours(images), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "name, count",
    [
        ("ofa-tiny", 12_670_736),
        ("ofa-medium", 42_343_904),
        ("ofa-base", 73_935_080),
        ("ofa-large", 200_744_448),
        ("ofa-huge", 525_252_544),
    ],
)
def test_each_size_has_the_parameters_of_the_published_image_encoder(name, count):
    with torch.device("meta"):
        model = ImageEncoder(SIZES[name][0], pooled=True)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


def test_a_checkpoint_loads_by_hub_name_through_the_hubs_own_cache(tiny, tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--OFA-Sys--ofa-tiny", "a" * 40
    publish(repository / "snapshots" / commit, tiny.state_dict())
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for weights in "OFA-Sys/ofa-tiny", "pretrained":
        encoder = build(EncoderSpec(weights=weights), CPU)
        assert (encoder.weights, encoder.notes) == ("OFA-Sys/ofa-tiny", [])
        torch.testing.assert_close(encoder.model(IMAGES), tiny(IMAGES))
    with pytest.raises(OSError, match="OFA-Sys/ofa-base is not on this disk and could not be fetched"):
        build(EncoderSpec("ofa-base", "pretrained"), CPU)


def test_a_folder_loads_with_fairseq_names_as_safetensors_and_with_a_bom(tiny, tmp_path):
    state = {
        "model.encoder." + key.replace("self_attn_mid_layer_norm", "attn_ln").replace("ffn_layer_", "ffn_layer"): tensor
        for key, tensor in tiny.state_dict().items()
        if "num_batches_tracked" not in key
    }
    safetensors.torch.save_file(state, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(asdict(TINY)), encoding="utf-8-sig")
    torch.testing.assert_close(build(EncoderSpec(weights=str(tmp_path)), CPU).model(IMAGES), tiny(IMAGES))


def test_an_incomplete_or_damaged_checkpoint_is_refused(tiny, tmp_path):
    state = {key: tensor for key, tensor in tiny.state_dict().items() if key != "layers.3.self_attn.c_attn"}
    spec = EncoderSpec(weights=publish(tmp_path, state))
    with pytest.raises(ValueError, match="c_attn is missing"):
        build(spec, CPU)
    (tmp_path / "pytorch_model.bin").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ValueError, match="can't be read as weights"):
        build(spec, CPU)


@pytest.mark.parametrize(
    "fields, message", [({"d_model": 768}, "Choose the encoder ofa-base"), ({"use_ofasys": True}, "not supported")]
)
def test_the_config_of_another_architecture_is_refused(tmp_path, fields, message):
    with pytest.raises(ValueError, match=message):
        check(EncoderSpec(weights=publish(tmp_path, {}, **fields)))


def test_an_image_wider_than_the_position_table_is_refused(tiny):
    with pytest.raises(ValueError, match="at most 672"):
        tiny(torch.zeros(1, 3, 16, 688))
