import click
import numpy as np

import openood_diffnb
from openood_diffnb.data.images import ImageSet
from openood_diffnb.deploy.conformal import p_value

from ..lab import Lab, experiment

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
    rates = 100 * np.array(
        [
            np.less_equal.outer([p_value(held, x) for x in new], RATES).mean(0)
            for held, new in splits
        ]
    )
    return [f"{column.mean():.2f} ± {column.std():.2f}" for column in rates.T]


@experiment()
@click.option("--postprocessor", "method", default="diffknn", show_default=True)
def main(lab: Lab, method: str) -> None:
    """Calibrate a detector on the validation list, and count its alarms."""
    benchmark = lab.benchmark
    detector = openood_diffnb.fit(
        files(benchmark.train),
        lab.classifier.net,
        lab.setup(method, **({"denoiser": lab.denoiser.source} if method == "diffknn" else {})),
        labels=benchmark.train.labels,
        calibration=files(benchmark.val),
        normalization=benchmark.normalization,
        image_size=benchmark.dataset.image_size,
    )
    rows: list[list[object]] = [
        ["Flagged, %", *(f"at {r:.0%}" for r in RATES), f"groups of {GROUP_SIZE} at 5%"]
    ]
    for name, images in lab.near_sets.items():
        verdicts = detector.score(files(images), cache=lab.cache)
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
    lab.report(rows, sets={"calibration": benchmark.val, **lab.near_sets})
