import copy

import pytest
import torch
from diffusers import DDPMScheduler, UNet2DModel
from torch import nn

from benchmarks.lab import counting_passes
from openood_diffnb import DiffNBError, load_denoiser
from openood_diffnb.denoisers.base import Card
from openood_diffnb.denoisers.tapped import TappedUNet
from openood_diffnb.denoisers.unet import UNetDenoiser
from openood_diffnb.denoisers.winograd import WinogradConv2d, use_winograd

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
    with counting_passes(denoiser) as batches:
        torch.testing.assert_close(predict(X, 200), 3 * with_class - 2 * without, atol=1e-4, rtol=0)
        torch.testing.assert_close(predict(X, 100), unet(X, 100, labels).sample, atol=1e-4, rtol=0)
    assert sum(batches) == 15


@pytest.mark.parametrize("target", ["v_prediction", "sample"])
def test_other_targets_become_noise(unconditional, target):
    unet = UNet2DModel.from_pretrained(unconditional, subfolder="unet").requires_grad_(False)
    scheduler = DDPMScheduler(prediction_type=target, clip_sample=False)
    denoiser = UNetDenoiser(unet, scheduler, Card(), "test")
    clean = scheduler.step(unet(X, 400).sample, 400, X).pred_original_sample
    noisy = scheduler.add_noise(clean, denoiser(X, 400), torch.tensor(400))
    torch.testing.assert_close(noisy, X, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "layout",
    [
        {
            "down_block_types": ["DownBlock2D", "AttnDownBlock2D"],
            "up_block_types": ["AttnUpBlock2D", "UpBlock2D"],
            "num_class_embeds": 5,
        },
        {
            "down_block_types": ["AttnDownBlock2D", "DownBlock2D"],
            "up_block_types": ["AttnUpBlock2D"] * 2,
            "downsample_type": "resnet",
            "upsample_type": "resnet",
            "center_input_sample": True,
        },
        {
            "down_block_types": ["ResnetDownsampleBlock2D"] * 2,
            "up_block_types": ["ResnetUpsampleBlock2D"] * 2,
            "class_embed_type": "timestep",
        },
    ],
)
@torch.no_grad()
def test_a_tapped_unet_gives_what_hooks_see(layout):
    unet, seen = UNet2DModel(8, block_out_channels=[8, 16], norm_num_groups=4, **layout), []
    taps = [unet.down_blocks[1].resnets[0], unet.up_blocks[0].resnets[-1], unet.conv_out]
    inputs = X, torch.arange(5) * 100, None if unet.class_embedding is None else torch.arange(5)
    ours = TappedUNet(unet, taps)(*inputs)
    for tap in taps:
        tap.register_forward_hook(lambda _, __, output: seen.append(output))
    unet(*inputs)
    torch.testing.assert_close(ours, seen)
    TappedUNet(unet, taps[:1])(*inputs)
    assert len(seen) == 4  # nothing ran after the tap


def test_a_pair_adds_the_guides_difference_in_one_base_pass(conditional, unconditional, tmp_path):
    base, guide, labels = load_denoiser(unconditional), load_denoiser(conditional), torch.arange(5)
    pair = load_denoiser(f"{unconditional}+{conditional}")
    expected = base(X, 200) + 9 * (guide(X, 200, labels) - guide(X, 200))
    with counting_passes(pair) as batches:
        torch.testing.assert_close(pair.predictor(labels, 8)(X, 200), expected, atol=1e-4, rtol=0)
    assert sum(batches) == len(X)
    torch.testing.assert_close(
        pair(X, 200, labels), base(X, 200) + guide(X, 200, labels) - guide(X, 200)
    )
    pair.write(tmp_path)
    assert load_denoiser(tmp_path).fingerprint == pair.fingerprint
    with pytest.raises(DiffNBError, match=r"unconditional denoiser \+ a conditional"):
        load_denoiser(f"{conditional}+{unconditional}")
