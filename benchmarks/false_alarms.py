import sys

import numpy as np

import openood_diffnb
from openood_diffnb.deploy.conformal import p_values
from openood_diffnb.images import ImageSet

from .commands import diffnb_command, measure
from .lab import Lab, empty_cache, experiment

RATES = (0.01, 0.05, 0.1)
GROUP_SIZE, SPLITS = 10, 1000


def files(images: ImageSet) -> list[str]:
    return [str(images.source(row)) for row in range(len(images))]


def resplit_rates(detector: openood_diffnb.FittedDetector, test: list[str]) -> list[str]:
    """The rates when the calibration and test images are dealt out afresh: mean ± s.d."""
    calibration = detector.require_calibration()
    pooled = np.concatenate([calibration, [verdict.conf or 0 for verdict in detector.score(test)]])
    random = np.random.RandomState(0)
    splits = (np.split(random.permutation(pooled), [len(calibration)]) for _ in range(SPLITS))
    rates = 100 * np.array([(p_values(*split)[:, None] <= RATES).mean(0) for split in splits])
    return [f"{column.mean():.2f} ± {column.std():.2f}" for column in rates.T]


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
    rows.append(
        [
            f"{benchmark.name}, {SPLITS} random splits",
            *resplit_rates(detector, files(benchmark.test)),
            "",
        ]
    )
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
