import pytest
import torch
from PIL import Image

from openood_diffnb import DiffNBError, interpolate, load_denoiser, sample
from openood_diffnb.denoisers.generation import travel

X = torch.randn(5, 3, 8, 8, generator=torch.Generator().manual_seed(0))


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
