import copy
import json

import pytest
import torch
from diffusers import DDPMScheduler, UNet2DModel
from torch import nn

from openood_diffnb import DiffNBError, interpolate, load_denoiser, sample
from openood_diffnb.diffusion.denoiser import Card, Denoiser
from openood_diffnb.diffusion.generation import travel
from openood_diffnb.diffusion.loading import save_denoiser
from openood_diffnb.diffusion.winograd import WinogradConv2d, use_winograd

X = torch.randn(5, 3, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("shape", [(8, 96, 8, 8), (2, 128, 16, 20), (30, 96, 4, 4), (9, 96, 6, 6)])
def test_winograd_equals_direct_convolution(shape):
    torch.manual_seed(0)
    direct = nn.Conv2d(shape[1], 100, 3, padding=1).requires_grad_(False)
    fast, x = copy.deepcopy(direct), torch.randn(shape)
    use_winograd(fast)
    torch.testing.assert_close(fast(x), direct(x), atol=5e-5, rtol=0)
    assert isinstance(fast, WinogradConv2d)
    assert (fast._kernels is not None) == (shape[-1] % 4 == 0)
    assert fast.state_dict().keys() == direct.state_dict().keys()


def test_guidance_is_the_papers_formula(conditional):
    denoiser = load_denoiser(conditional)
    unet = UNet2DModel.from_pretrained(conditional, subfolder="unet").requires_grad_(False)
    labels = torch.arange(5)
    with_class, without = unet(X, 200, labels).sample, unet(X, 200, torch.full((5,), 6)).sample
    predict = denoiser.predictor(labels, guidance=2, unguided_below=150)
    torch.testing.assert_close(predict(X, 200), 3 * with_class - 2 * without, atol=1e-4, rtol=0)
    torch.testing.assert_close(predict(X, 100), unet(X, 100, labels).sample, atol=1e-4, rtol=0)
    assert denoiser.passes == 15


@pytest.mark.parametrize("target", ["v_prediction", "sample"])
def test_other_targets_become_noise(unconditional, target):
    unet = UNet2DModel.from_pretrained(unconditional, subfolder="unet").requires_grad_(False)
    scheduler = DDPMScheduler(prediction_type=target, clip_sample=False)
    denoiser = Denoiser(unet, scheduler, Card(), "test")
    clean = scheduler.step(unet(X, 400).sample, 400, X).pred_original_sample
    noisy = scheduler.add_noise(clean, denoiser(X, 400), torch.tensor(400))
    torch.testing.assert_close(noisy, X, atol=1e-4, rtol=0)


@pytest.mark.parametrize("sampler", ["pndm", "pf", "pf+"])
def test_guided_inversion_comes_back(conditional, sampler):
    denoiser = load_denoiser(conditional)
    options = {"steps": 12, "sampler": sampler, "labels": [1, 2], "guidance": 1}
    back = travel(denoiser, travel(denoiser, X[:2], 0, 120, **options), 120, 0, **options)
    assert (back - X[:2]).abs().mean() < 0.02


@pytest.mark.parametrize("mode", ["symmetric", "asymmetric"])
def test_interpolation_joins_the_two_images(unconditional, random_pixels, mode):
    denoiser = load_denoiser(unconditional)
    denoiser.forward = lambda x, t, _: denoiser.schedule.scales(t, x)[1] * x  # exact for N(0, 1)
    first, second = random_pixels(2)
    frames = interpolate(denoiser, first, second, 3, mode, steps=100, sampler="pf+").int()
    assert (frames[0] - first).abs().max() <= 2
    assert (frames[2] - second).abs().max() <= 2
    assert (frames[1] - first).abs().max() > 20


def test_sampling_commands_write_pictures(diffnb, conditional, folders, tmp_path):
    from PIL import Image

    diffnb(
        "sample", conditional, "--count", 3, "--label", 2, "--steps", 2, "--out", tmp_path / "s.png"
    )
    pair = folders / "new/0.png", folders / "new/1.png"
    diffnb(
        "interpolate", conditional, *pair, "--frames", 4, "--steps", 2, "--out", tmp_path / "i.png"
    )
    assert [Image.open(tmp_path / name).width for name in ("s.png", "i.png")] == [32, 42]
    with pytest.raises(DiffNBError, match="has 6 classes"):
        sample(load_denoiser(conditional), 1, labels=[6])


def test_a_saved_copy_is_the_same_denoiser(conditional, tmp_path):
    denoiser = load_denoiser(conditional)
    save_denoiser(denoiser, tmp_path)
    assert load_denoiser(tmp_path).fingerprint == denoiser.fingerprint
    card = tmp_path / "denoiser.json"
    card.write_text(json.dumps({**json.loads(card.read_text()), "format": 99}))
    with pytest.raises(DiffNBError, match="format 99"):
        load_denoiser(tmp_path)


def test_pickled_unet_weights_are_refused(unconditional, tmp_path):
    unet = UNet2DModel.from_pretrained(unconditional, subfolder="unet")
    unet.save_pretrained(tmp_path, safe_serialization=False)
    with pytest.raises(DiffNBError, match="safetensors"):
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
