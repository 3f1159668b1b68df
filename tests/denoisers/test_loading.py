import json
import os
import shutil
from pathlib import Path

import diffusers
import pytest
import torch
from diffusers import DDPMScheduler, UNet2DModel

from openood_diffnb import DiffNBError, load_denoiser

X = torch.randn(5, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def test_a_saved_copy_is_the_same_denoiser(conditional, tmp_path):
    denoiser = load_denoiser(conditional)
    denoiser.write(tmp_path)
    assert load_denoiser(tmp_path).fingerprint == denoiser.fingerprint
    card = tmp_path / "denoiser.json"
    card.write_text(json.dumps({**json.loads(card.read_text()), "format": 99}))
    with pytest.raises(DiffNBError, match="format 99"):
        load_denoiser(tmp_path)


def test_the_original_ddim_layout_converts(tmp_path):
    """Every tensor of a two-level network in that layout lands in its diffusers counterpart."""
    state = {"label_emb.weight": torch.randn(4, 128)}

    def layer(name, *shape):
        state.update({f"{name}.weight": torch.randn(shape), f"{name}.bias": torch.randn(shape[0])})

    def block(name, inputs):
        layer(f"{name}.norm1", inputs), layer(f"{name}.conv1", 32, inputs, 3, 3)
        layer(f"{name}.norm2", 32), layer(f"{name}.conv2", 32, 32, 3, 3)
        layer(f"{name}.temb_proj", 32, 128)
        if inputs != 32:
            layer(f"{name}.nin_shortcut", 32, inputs, 1, 1)

    layer("temb.dense.0", 128, 32), layer("temb.dense.1", 128, 128), layer("norm_out", 32)
    layer("conv_in", 32, 3, 3, 3), layer("conv_out", 3, 32, 3, 3)
    layer("down.0.downsample.conv", 32, 32, 3, 3), layer("up.1.upsample.conv", 32, 32, 3, 3)
    for name in ("down.0.block.0", "down.1.block.0", "mid.block_1", "mid.block_2"):
        block(name, 32)
    for name in ("up.0.block.0", "up.0.block.1", "up.1.block.0", "up.1.block.1"):
        block(name, 64)
    for name in ("mid.attn_1", "down.1.attn.0", "up.1.attn.0", "up.1.attn.1"):
        layer(f"{name}.norm", 32)
        for part in ("q", "k", "v", "proj_out"):
            layer(f"{name}.{part}", 32, 32, 1, 1)
    torch.save({f"module.{name}": value for name, value in state.items()}, tmp_path / "a.ckpt")

    denoiser = load_denoiser(tmp_path / "a.ckpt")
    coarse = denoiser.unet.up_blocks[0]
    assert denoiser.label_count == 4
    assert torch.equal(coarse.resnets[1].conv1.weight, state["up.1.block.1.conv1.weight"])
    assert torch.equal(coarse.attentions[0].to_k.weight, state["up.1.attn.0.k.weight"][..., 0, 0])


@pytest.fixture
def unet(unconditional):
    return UNet2DModel.from_pretrained(unconditional, subfolder="unet")


@pytest.mark.parametrize(
    ("weights", "schedule", "given", "options"),
    [
        ("unet", "scheduler", ".", {}),
        ("unet", "scheduler", "unet", {}),
        (".", ".", ".", {"safe_serialization": False}),
        ("unet", "scheduler", ".", {"variant": "fp16"}),
        ("checkpoint-500/unet", "scheduler", "checkpoint-500", {}),
        ("checkpoint-500/unet_ema", "scheduler", "checkpoint-500/unet_ema", {}),
    ],
)
def test_the_schedule_is_found_in_every_layout(unet, tmp_path, weights, schedule, given, options):
    scheduler = diffusers.EulerDiscreteScheduler(
        500, beta_schedule="squaredcos_cap_v2", prediction_type="v_prediction"
    )
    unet.save_pretrained(tmp_path / weights, **options)
    scheduler.save_pretrained(tmp_path / schedule)
    abar = scheduler.alphas_cumprod[300]
    expected = abar.sqrt() * unet(X, 300).sample + (1 - abar).sqrt() * X
    torch.testing.assert_close(load_denoiser(tmp_path / given)(X, 300), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("ScoreSdeVeScheduler", {}, "ScoreSdeVe"),
        ("EDMEulerScheduler", {}, "EDMEuler"),
        ("CMStochasticIterativeScheduler", {}, "CMStochastic"),
        ("FlowMatchEulerDiscreteScheduler", {}, "FlowMatch"),
        ("UniPCMultistepScheduler", {"prediction_type": "flow_prediction"}, "flow_prediction"),
        ("DPMSolverMultistepScheduler", {"use_flow_sigmas": True}, "a flow"),
    ],
)
def test_another_noise_process_is_refused(unet, tmp_path, kind, options, message):
    unet.save_pretrained(tmp_path / "unet")
    getattr(diffusers, kind)(**options).save_pretrained(tmp_path / "scheduler")
    with pytest.raises(DiffNBError, match=message):
        load_denoiser(tmp_path)


def test_nothing_is_assumed_about_a_foreign_unet(unet, tmp_path):
    unet.save_pretrained(tmp_path / "unet")
    with pytest.raises(DiffNBError, match="which noise schedule"):
        load_denoiser(tmp_path)
    DDPMScheduler().save_pretrained(tmp_path / "scheduler")
    (tmp_path / "vqvae").mkdir()
    for given in (tmp_path, tmp_path / "unet"):
        with pytest.raises(DiffNBError, match="latents"):
            load_denoiser(given)
    (tmp_path / "vqvae").rmdir()
    UNet2DModel.from_config(unet.config, class_embed_type="timestep").save_pretrained(
        tmp_path / "unet"
    )
    with pytest.raises(DiffNBError, match="class_embed_type=timestep"):
        load_denoiser(tmp_path)


def test_pickled_code_in_unet_weights_never_runs(unet, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    unet.save_config(tmp_path), DDPMScheduler().save_pretrained(tmp_path)
    torch.save({"conv_in.weight": Payload()}, tmp_path / "diffusion_pytorch_model.bin")
    with pytest.raises(DiffNBError, match="not a usable"):
        load_denoiser(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_another_denoisers_weights_are_refused(conditional, unconditional, tmp_path):
    folder = shutil.copytree(conditional, tmp_path / "mixed")
    shutil.copytree(Path(unconditional, "unet"), folder / "unet", dirs_exist_ok=True)
    with pytest.raises(DiffNBError, match="checksum"):
        load_denoiser(folder)
