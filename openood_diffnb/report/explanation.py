"""A picture of why one image got its score."""

from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from ..core.errors import DiffNBError
from ..data.decoding import to_rgb
from ..data.images import to_pixels
from ..deploy.fitted import FittedDetector, Verdict
from ..detectors.diffnb import DiffNB
from .plots import draw_histograms, plain, show_image

MAX_COMPANIONS = 6


def _companions(
    fitted: FittedDetector, pixels: Tensor, pred: Tensor
) -> tuple[str, list[tuple[Tensor, ...]]]:
    """A heading, and each image that this one is compared with, its class and its confidence."""
    detector, classifier = fitted.detector, fitted.detector.classifier
    if fitted.references:
        rows = detector.nearest_references(pixels, MAX_COMPANIONS)[0].tolist()
        if found := fitted.references.show(rows, fitted.crop, classifier):
            return "The image, and its nearest training images", found
        return "The image (its nearest training images have moved)", []
    if isinstance(detector, DiffNB):
        neighbors = detector.neighbors(pixels, pred)[0, :MAX_COMPANIONS]
        columns = to_pixels(neighbors), *classifier.predict(neighbors)
        return "The image, and its diffusion neighbours", list(zip(*columns, strict=True))
    return "The image", []


def _draw_position(panel: Axes, fitted: FittedDetector, conf: float, rate: float) -> None:
    if fitted.calibration is None:
        panel.text(0.5, 0.5, "Fit with --calibration to see where the score falls.", ha="center")
        panel.set_axis_off()
        return
    ordered = sorted(fitted.calibration.tolist())
    panel.axvline(conf, color="crimson", lw=2, label="this image")
    threshold = ordered[int(rate * (len(ordered) + 1)) - 1]
    panel.axvline(threshold, color="grey", ls="--", label=f"{100 * rate:g}% false alarms")
    draw_histograms(panel, {"calibration images": fitted.calibration}, "conf")
    panel.spines[["top", "right", "left"]].set_visible(False)


def _headline(verdict: Verdict) -> str:
    text = f"{Path(verdict.path).name}: conf {verdict.conf:.3g}"
    if verdict.p_value is None:
        return text
    finding = "out of distribution" if verdict.is_ood else "not flagged"
    return f"{text}, p = {verdict.p_value:.3f}, {finding}"


@torch.no_grad()
def draw_explanation(fitted: FittedDetector, image: Path, rate: float, out: Path) -> None:
    pixels = fitted.crop(to_rgb(image))[None].to(fitted.detector.classifier.device)
    (verdict,) = fitted.score(image, rate)
    if verdict.conf is None:
        raise DiffNBError(verdict.error)
    pred, belief = fitted.detector.classifier.predict(pixels)
    heading, companions = _companions(fitted, pixels, pred)
    shown = [(pixels[0], pred[0], belief[0]), *companions]

    figure = Figure((max(7, 1.4 * len(shown)), 4.6), layout="constrained")
    figure.suptitle(plain(_headline(verdict)), fontweight="bold")
    top, bottom = figure.subfigures(2, squeeze=False).flat
    top.supxlabel(f"{heading}, with the classifier's verdicts", fontsize=10)
    for panel, (picture, label, share) in zip(
        top.subplots(1, len(shown), squeeze=False).flat, shown, strict=True
    ):
        name = (
            fitted.class_names[label] if label < len(fitted.class_names) else f"class {int(label)}"
        )
        show_image(
            panel, picture, f"{name}\n{share:.0%}", "black" if label == pred[0] else "crimson"
        )
    _draw_position(bottom.subplots(), fitted, verdict.conf, rate)
    try:
        figure.savefig(out, dpi=130, format=out.suffix[1:].lower() or "png")
    except ValueError as error:
        raise DiffNBError(f"cannot write {out.name}: {error}") from error
