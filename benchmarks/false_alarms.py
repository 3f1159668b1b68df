import sys

import numpy as np

import openood_diffnb
from openood_diffnb.images import ImageSet

from .commands import diffnb_command, measure
from .lab import Lab, empty_cache, experiment

RATES = (0.01, 0.05, 0.1)
GROUP_SIZE = 10


def files(images: ImageSet) -> list[str]:
    return [str(images.source(row)) for row in range(len(images))]


@experiment()
def main(lab: Lab) -> None:
    """Calibrate `diffknn` on the validation list, count its alarms, and time one `diffnb score`."""
    benchmark, folder = lab.benchmark, lab.out / "detector"
    detector = openood_diffnb.fit(
        files(benchmark.train),
        lab.classifier.net,
        lab.setup("diffknn", denoiser=lab.denoiser.source),
        labels=benchmark.train.labels,
        calibration=files(benchmark.val),
        normalization=benchmark.normalization,
        image_size=benchmark.dataset.image_size,
    )
    detector.save(folder)
    detector.detector.shares_work = True  # reuse the activations of an earlier `diffnb eval`
    rows: list[list[object]] = [
        ["Flagged, %", *(f"at {r:.0%}" for r in RATES), f"groups of {GROUP_SIZE} at 5%"]
    ]
    for name, images in lab.near_sets.items():
        verdicts = detector.score(files(images))
        p = np.array([verdict.p_value for verdict in verdicts])
        order = np.random.RandomState(0).permutation(len(p))
        groups = np.array_split(order, max(1, len(p) // GROUP_SIZE))
        shifted = [detector.shift_p_value(verdicts[i] for i in group) <= 0.05 for group in groups]
        rows.append([name, *(100 * np.mean(p <= rate) for rate in RATES), 100 * np.mean(shifted)])
    one_image = diffnb_command(
        "score", folder, files(benchmark.test)[0], "--out", lab.out / "one.csv"
    )
    commands = {
        "import torch, diffusers": [sys.executable, "-c", "import torch, diffusers"],
        "the same with UNet2DModel": [
            sys.executable,
            "-c",
            "import torch; from diffusers import UNet2DModel",
        ],
        "diffnb score, one image": one_image,
    }
    for name, command in commands.items():
        with empty_cache():
            rows.append([f"{name}, seconds", measure(command).seconds, "", "", ""])
    lab.report(rows, sets={"calibration": benchmark.val, **lab.near_sets})
