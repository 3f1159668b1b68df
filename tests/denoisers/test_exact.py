"""The exact denoiser, against the density that it belongs to."""

import pytest
import torch
from diffusers import DDPMScheduler

from openood_diffnb.denoisers.class_order import misplaced_labels
from openood_diffnb.denoisers.exact import ExactDenoiser
from openood_diffnb.denoisers.generation import travel

PIXELS = (
    torch.tensor([[40, 90], [120, 60], [200, 180], [200, 180], [90, 220], [10, 10]])
    .view(6, 1, 1, 2)
    .byte()
)
LABELS = torch.tensor([0, 1, 0, 0, 0, 1])
IMAGES = PIXELS.double() / 127.5 - 1
EXACT = ExactDenoiser(PIXELS, LABELS, 3)


def log_joint(x, t, images):
    """log N(x; sqrt(abar) x_i, 1 - abar), up to a constant."""
    abar = DDPMScheduler().alphas_cumprod[t].double()
    return -(x[:, None] - abar.sqrt() * images).square().sum((2, 3, 4)) / (2 * (1 - abar)), abar


def noises(count):
    return torch.randn(count, 1, 1, 2, generator=torch.Generator().manual_seed(0))


def landings(x):
    """The share of the samples that ended on each of the images. All must end on one."""
    apart, rows = torch.cdist(x.flatten(1).double(), IMAGES.flatten(1)).min(1)
    assert apart.quantile(0.999) < 0.06  # timestep 0 still has noise of 0.01
    return rows.bincount(minlength=len(IMAGES)) / len(x)


@pytest.mark.parametrize("t", [20, 300, 900])
@pytest.mark.parametrize("label", range(4))
def test_the_prediction_is_the_score_of_the_noised_images(t, label):
    x = noises(7).double().requires_grad_()
    logs, abar = log_joint(x, t, IMAGES[label == LABELS] if label < 2 else IMAGES)
    (score,) = torch.autograd.grad(logs.logsumexp(1).sum(), x)
    predicted = EXACT(noises(7), t, torch.full((7,), label)).double()
    torch.testing.assert_close(predicted, -(1 - abar).sqrt() * score, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("sampler", ["ddim", "pndm", "pf"])
def test_samplers_end_on_the_images_of_the_class_equally_often(sampler):
    shares = landings(travel(EXACT, noises(3000), 999, 0, 200, sampler, labels=[0] * 3000))
    assert shares.tolist() == pytest.approx([0.25, 0, 0.5, 0, 0.25, 0], abs=0.025)  # 3 equals 2


def test_ancestral_sampling_from_part_way_follows_the_posterior():
    torch.manual_seed(0)
    start = torch.tensor([0.0, 0.3]).view(1, 1, 1, 2)
    x = start.expand(3000, -1, -1, -1)
    ends = travel(EXACT, x, 200, 0, 200, "ddpm", [0] * 3000, noise=lambda: torch.randn(x.shape))
    first, third, fourth, fifth = (
        log_joint(start, 200, IMAGES[LABELS == 0])[0].softmax(1)[0].tolist()
    )
    assert landings(ends).tolist() == pytest.approx(
        [first, 0, third + fourth, 0, fifth, 0], abs=0.03
    )


@pytest.mark.parametrize(
    ("order", "misplaced"),
    [
        ([0, 1, 2, 3, 4, 5], 0),
        ([0, 1, 2, 5, 4, 3], 2),
        ([1, 2, 3, 4, 5, 0], 6),
        ([0, 0, 0, 3, 4, 5], 0),
    ],
)
def test_misplaced_labels_are_found(benchmark, classifier, order, misplaced):
    labels = torch.tensor(order)[benchmark.train.labels]
    denoiser = ExactDenoiser(benchmark.train.read(), labels, 6)
    assert len(misplaced_labels(denoiser, classifier)) == misplaced
