import click

from openood_diffnb import interpolate
from openood_diffnb.report.plots import panels, show_image

from ..lab import Lab, experiment


@experiment()
@click.option("--frames", type=click.IntRange(3), default=7, show_default=True)
@click.option("--steps", type=click.IntRange(1), default=50, show_default=True)
def main(lab: Lab, frames: int, steps: int) -> None:
    """DiffNB, Figure 3: interpolations, and each frame's distance from the image it starts at."""
    test = lab.benchmark.test
    first, second = test.read([len(test) // 10, len(test) * 3 // 10])
    denoiser = lab.denoiser
    paths = {
        "asymmetric": interpolate(denoiser, first, second, frames, "asymmetric", steps),
        "the reverse": interpolate(denoiser, second, first, frames, "asymmetric", steps),
        "symmetric": interpolate(denoiser, first, second, frames, "symmetric", steps),
    }
    figure, axes = panels(len(paths), frames, 1.3, 1.5)
    rows: list[list[object]] = [["Grey levels from the start", *map(str, range(frames))]]
    for (name, images), origin, line in zip(
        paths.items(), (first, second, first), axes, strict=True
    ):
        for number, (panel, image) in enumerate(zip(line, images, strict=True)):
            show_image(panel, image, "" if number else name)
        rows.append([name, *(images.float() - origin).abs().mean((1, 2, 3)).tolist()])
    lab.report(rows, figure)
