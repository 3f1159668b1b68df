from itertools import pairwise

import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler, PNDMScheduler

from openood_diffnb import DiffNBError
from openood_diffnb.diffusion.interpolation import slerp
from openood_diffnb.diffusion.samplers import clipped, pf_adaptive, run_sampler
from openood_diffnb.diffusion.schedule import Schedule

SCHEDULE = Schedule(DDPMScheduler().alphas_cumprod)
MEAN, STD = 0.3, 0.5
X = torch.randn(3, 1, 4, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def gaussian(x, t):
    """The exact noise prediction for data from N(MEAN, STD^2)."""
    signal, spread = SCHEDULE.scales(t, x)
    return spread * (x - signal * MEAN) / (signal**2 * STD**2 + spread**2)


def exact_flow(x, start, end):
    """For Gaussian data the flow keeps each point's standard score."""
    (a, s), (b, r) = SCHEDULE.scales(start, x), SCHEDULE.scales(end, x)
    return b * MEAN + (x - a * MEAN) * ((b**2 * STD**2 + r**2) / (a**2 * STD**2 + s**2)).sqrt()


def wiggly(x, t):
    return torch.sin(x + float(t) / 100)


def error(sampler, start, end, steps):
    result = run_sampler(sampler, gaussian, X, SCHEDULE.grid(start, end, steps), SCHEDULE)
    return (result - exact_flow(X, start, end)).abs().max().item()


def follow(scheduler, timesteps, **options):
    x = X
    for t in timesteps:
        x = scheduler.step(wiggly(x, t), t, x, **options).prev_sample
    return x


def test_ddim_matches_diffusers_from_part_way():
    scheduler = DDIMScheduler(clip_sample=False)
    scheduler.set_timesteps(50)
    ours = run_sampler("ddim", wiggly, X, SCHEDULE.grid(300, 0, 15), SCHEDULE)
    torch.testing.assert_close(ours, follow(scheduler, range(300, 0, -20)), atol=1e-4, rtol=1e-4)


def test_clipping_matches_diffusers():
    scheduler = DDIMScheduler(clip_sample=True)
    scheduler.set_timesteps(50)
    theirs = follow(scheduler, range(300, 0, -20), use_clipped_model_output=True)
    ours = run_sampler("ddim", clipped(wiggly, SCHEDULE), X, SCHEDULE.grid(300, 0, 15), SCHEDULE)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_the_linear_schedule_is_diffusers():
    times = np.arange(1000)
    np.testing.assert_allclose(Schedule.linear().sigma(times), SCHEDULE.sigma(times), rtol=1e-3)


def test_ddpm_matches_diffusers():
    scheduler = DDPMScheduler(clip_sample=False)
    scheduler.set_timesteps(50)
    theirs = follow(scheduler, range(300, 0, -20), generator=torch.Generator().manual_seed(1))
    random = torch.Generator().manual_seed(1)

    def noise():
        return torch.randn(X.shape, generator=random, dtype=X.dtype)

    ours = run_sampler("ddpm", wiggly, X, SCHEDULE.grid(300, 0, 15), SCHEDULE, noise)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_pndm_matches_diffusers():
    scheduler = PNDMScheduler()
    scheduler.set_timesteps(50)
    ours = run_sampler("pndm", wiggly, X, SCHEDULE.grid(980, 0, 49), SCHEDULE)
    torch.testing.assert_close(
        ours, follow(scheduler, scheduler.timesteps[:-1]), atol=1e-3, rtol=1e-4
    )


@pytest.mark.parametrize("sampler", ["ddim", "pndm", "pf", "pf+"])
@pytest.mark.parametrize(("start", "end"), [(300, 0), (0, 300), (999, 0), (137, 612)])
def test_samplers_reach_the_closed_form(sampler, start, end):
    assert error(sampler, start, end, 400) < (0.05 if sampler == "ddim" else 0.02)


@pytest.mark.parametrize("steps", [1, 2, 3])
@pytest.mark.parametrize("start", [7, 150, 333])
def test_pndm_with_few_steps_beats_ddim(steps, start):
    assert error("pndm", start, 0, steps) < error("ddim", start, 0, steps) / 2


# PNDM's transfer is exact only for constant noise, which limits it to second order (Liu et al.).
@pytest.mark.parametrize(("sampler", "order"), [("ddim", 1), ("pndm", 2), ("pf+", 4)])
@pytest.mark.parametrize(("start", "end"), [(500, 100), (100, 500)])
def test_order_of_convergence(sampler, order, start, end):
    coarse, fine = (error(sampler, start, end, steps) for steps in (50, 100))
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.35)


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_pndm_with_few_steps_leaves_no_noise_behind(steps):
    def like_a_network(x, t):
        """Exact for data at 0, but blind to noise at the last timestep."""
        return x / SCHEDULE.scales(t, x)[1] * (t > 0)

    assert (
        run_sampler("pndm", like_a_network, X, SCHEDULE.grid(300, 0, steps), SCHEDULE).std() < 0.02
    )


def test_ddpm_is_first_order_in_distribution():
    """Its result is linear in the noises, so unit impulses give the variance exactly."""

    def variance_error(steps):
        impulses = iter(torch.eye(steps + 1, dtype=torch.float64))
        signal, spread = SCHEDULE.scales(500, X.flatten())
        x = signal * MEAN + (signal**2 * STD**2 + spread**2).sqrt() * next(impulses)
        times = SCHEDULE.grid(500, 100, steps)
        result = run_sampler("ddpm", gaussian, x, times, SCHEDULE, lambda: next(impulses))
        signal, spread = SCHEDULE.scales(100, x)
        return abs(((result - signal * MEAN) ** 2).sum() - (signal**2 * STD**2 + spread**2)).item()

    assert np.log2(variance_error(50) / variance_error(100)) == pytest.approx(1, abs=0.15)


def test_adaptive_steps_converge_at_high_order():
    def run(tolerance):
        calls = []

        def counted(x, t):
            calls.append(t)
            return gaussian(x, t)

        result = pf_adaptive(counted, X, [999, 0], SCHEDULE, tolerance)
        return len(calls), (result - exact_flow(X, 999, 0)).abs().max().item()

    (few, coarse), (many, fine) = run(1e-6), run(1e-10)
    assert np.log(coarse / fine) / np.log(many / few) > 4.5


def test_adaptive_steps_ignore_the_rest_of_the_batch():
    stiff = torch.cat([X[:1], 50 * X[1:]])
    together, alone = (pf_adaptive(gaussian, x, [600, 0], SCHEDULE) for x in (stiff, X[:1]))
    torch.testing.assert_close(together[:1], alone, atol=1e-12, rtol=0)


@pytest.mark.parametrize("spacing", ["uniform", "quadratic", "logsnr"])
def test_a_round_trip_visits_the_same_timesteps(spacing):
    up, down = SCHEDULE.grid(0, 313, 7, spacing), SCHEDULE.grid(313, 0, 7, spacing)
    assert up == down[::-1]
    assert all(a < b for a, b in pairwise(up))
    visited = [set(), set()]
    for times, seen in zip((up, down), visited, strict=True):
        run_sampler("pf+", lambda x, t, s=seen: s.add(round(t, 6)) or x, X, times, SCHEDULE)
    assert visited[0] == visited[1]


def test_ddpm_refuses_to_invert():
    with pytest.raises(DiffNBError, match="cannot invert"):
        run_sampler("ddpm", gaussian, X, [0, 100], SCHEDULE, lambda: X)


def test_slerp_follows_the_arc():
    east, north = torch.eye(2)
    torch.testing.assert_close(slerp(east, north, 1 / 3), torch.tensor([3**0.5 / 2, 0.5]))
    torch.testing.assert_close(slerp(east, east, 0.4), east)
