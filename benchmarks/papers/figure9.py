import click

from openood_diffnb.denoisers.generation import travel
from openood_diffnb.diffusion.samplers import SamplerName
from openood_diffnb.report.plots import panels

from ..lab import Lab, counting_passes, experiment

STRIDE = 20
SAMPLERS: tuple[SamplerName, ...] = ("ddim", "pndm", "pf", "pf+")


@experiment(limit=16)
@click.option(
    "--timestep", "ends", type=click.IntRange(STRIDE, 999), multiple=True, default=(100, 500, 980)
)
def main(lab: Lab, ends: tuple[int, ...]) -> None:
    """DiffNB, Figure 9: the error of inverting to a timestep and back, by sampler."""
    denoiser = lab.denoiser
    x = denoiser.encode(lab.benchmark.test.read())
    figure, axes = panels(1, 1, 5)
    rows: list[list[object]] = [["Grey levels (passes)", *(f"t = {end}" for end in ends)]]
    for sampler in SAMPLERS:
        errors, cells = [], []
        for end in ends:
            steps = end // STRIDE
            with counting_passes(denoiser) as batches:
                noise = travel(denoiser, x, 0, end, steps, sampler)
                back = travel(denoiser, noise, end, 0, steps, sampler)
            errors.append(127.5 * (back - x).abs().mean().item())
            cells.append(f"{errors[-1]:.3f} ({sum(batches) // len(x)})")
        axes[0, 0].plot(ends, errors, marker="o", label=sampler)
        rows.append([sampler, *cells])
    axes[0, 0].set(xlabel="timestep", ylabel="mean error, grey levels", yscale="log")
    axes[0, 0].legend(frameon=False)
    lab.report(rows, figure, {"test": lab.benchmark.test})
