import random
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
from PIL import Image

from openood_diffnb import load, load_denoiser
from openood_diffnb.core.hashing import digest

from ..lab import Lab, empty_cache, experiment
from .commands import data_arguments, diffnb_command, measure


def run_with_kills(command: list[str], kills: int, earliest: float, latest: float) -> int:
    """Kill the command up to `kills` times, then let it finish. Returns how many kills hit it."""
    hits = 0
    for _ in range(kills):
        try:
            quiet = subprocess.DEVNULL
            subprocess.run(
                command,
                timeout=random.uniform(earliest, latest),
                check=True,
                stdout=quiet,
                stderr=quiet,
            )
            break
        except subprocess.TimeoutExpired:  # `run` has sent SIGKILL
            hits += 1
    measure(command)
    return hits


@experiment()
@click.option("--kills", type=click.IntRange(1), default=8, show_default=True, help="Per command.")
def main(lab: Lab, kills: int) -> None:
    """Kill `eval`, `train` and `fit` at random moments, and compare with unbroken runs.

    Meant for the demo's data, classifier and denoiser.
    """
    random.seed(0)
    rows: list[list[object]] = [["Command", "kills", "same result as an unbroken run"]]
    with tempfile.TemporaryDirectory() as scratch:
        train = lab.benchmark.train
        for row, (image, label) in enumerate(
            zip(train.read(), train.require_labels(), strict=True)
        ):
            Path(scratch, "images", f"{label:05d}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.permute(1, 2, 0).numpy()).save(
                f"{scratch}/images/{label:05d}/{row}.png"
            )
        models = ["--classifier", lab.spec, f"--set=denoiser={lab.denoiser_source}"]
        statistics = lab.benchmark.normalization
        jobs: dict[str, tuple[list[object], Callable[[Path], object]]] = {
            "eval": (
                [*data_arguments(lab), *models, "--postprocessor=diffnb_paper"],
                lambda out: (out / "diffnb_paper" / "ood.csv").read_text(),
            ),
            "train": (
                [
                    *data_arguments(lab),
                    "--config=small",
                    "--set=steps=150",
                    "--set=validate_every=5",
                    "--set=grid_images=0",
                ],
                lambda out: load_denoiser(out).fingerprint,
            ),
            "fit": (
                [
                    "--images",
                    f"{scratch}/images",
                    *models,
                    f"--normalization={statistics.mean + statistics.std}",
                ],
                lambda out: digest(load(out).detector.state),
            ),
        }
        start_up = measure(
            diffnb_command("sample", lab.denoiser_source, "--steps=1", "--out", f"{scratch}/a.png")
        ).seconds
        for name, (arguments, result) in jobs.items():
            whole, broken = Path(scratch, f"{name} whole"), Path(scratch, f"{name} broken")
            with empty_cache():
                duration = measure(diffnb_command(name, *arguments, "--out", whole)).seconds
            latest = start_up + 2 * (duration - start_up) / kills
            with empty_cache():
                hits = run_with_kills(
                    diffnb_command(name, *arguments, "--out", broken), kills, 0.7 * start_up, latest
                )
            rows.append([name, hits, "yes" if result(whole) == result(broken) else "NO"])
    lab.report(rows)
