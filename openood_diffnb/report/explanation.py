"""A picture of why one image got its score."""

from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from ..core.errors import DiffNBError
from ..data.decoding import to_rgb
from ..data.pixels import to_pixels
from ..deploy.fitted import FittedDetector, Verdict
from ..deploy.references import Shown
from ..detectors.diffnb import DiffNB
from .plots import draw_histograms, plain, show_image

ROWS, COLUMNS = 2, 3  # of the images that it is compared with
MAX_NAME = 30


def _companions(fitted: FittedDetector, pixels: Tensor, pred: int) -> tuple[str, list[Shown]]:
    """A heading, and the images that this one is compared with."""
    detector, classifier = fitted.detector, fitted.detector.classifier
    if fitted.references:
        rows = detector.nearest_references(pixels, ROWS * COLUMNS)[0].tolist()
        if found := fitted.references.show(rows, fitted.crop, classifier):
            return "Its nearest training images", found
        return "Its nearest training images have moved", []
    if isinstance(detector, DiffNB):
        drawn = detector.neighbors(pixels, torch.tensor([pred], device=pixels.device))
        neighbors = to_pixels(drawn[0, : ROWS * COLUMNS])
        return "Its diffusion neighbours", [Shown.of("", x, classifier) for x in neighbors]
    return "", []


def _draw_image(panel: Axes, fitted: FittedDetector, shown: Shown, pred: int) -> None:
    names, path = fitted.class_names, "/".join(Path(shown.path).parts[-2:])
    name = names[shown.pred] if shown.pred < len(names) else f"class {shown.pred}"
    colour = "black" if shown.pred == pred else "crimson"
    show_image(panel, shown.pixels, f"{name}, {shown.belief:.0%}", colour)
    label = plain(path if len(path) <= MAX_NAME else f"…{path[1 - MAX_NAME :]}")
    panel.text(0.5, -0.03, label, transform=panel.transAxes, ha="center", va="top", fontsize=7)


def _draw_terms(panel: Axes, terms: dict[str, float]) -> None:
    colours = ["crimson" if value < 0 else "seagreen" for value in terms.values()]
    panel.bar_label(
        panel.barh(list(terms), list(terms.values()), color=colours), fmt="%+.2f", padding=3
    )
    panel.axvline(0, color="grey", lw=1)
    panel.set(
        xlabel="each term's change to conf, from a typical training image",
        ylim=(len(terms) - 0.4, -0.6),
    )
    panel.use_sticky_edges = False
    panel.margins(x=0.2)
    panel.spines[["top", "right"]].set_visible(False)


def _draw_position(panel: Axes, fitted: FittedDetector, conf: float, rate: float) -> None:
    if fitted.calibration is None:
        panel.text(0.5, 0.5, "Calibrate it to see where the score falls.", ha="center")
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
def draw_explanation(fitted: FittedDetector, image: Path, rate: float, out: Path) -> list[str]:
    """Write the picture. Returns what it says as lines of text, with the files' whole paths."""
    detector = fitted.detector
    pixels = fitted.crop(to_rgb(image))[None].to(detector.classifier.device)
    (verdict,) = fitted.score(image, rate)
    if verdict.conf is None:
        raise DiffNBError(verdict.error)
    own = Shown.of("", pixels[0], detector.classifier)
    heading, companions = _companions(fitted, pixels, own.pred)
    terms = {name: values.item() + 0 for name, values in detector.terms(pixels).items()}

    figure = Figure((10, 7.2), layout="constrained")
    figure.suptitle(plain(_headline(verdict)), fontweight="bold")
    top, bottom = figure.subfigures(2, height_ratios=[2, 1], squeeze=False).flat
    left, right = top.subfigures(1, 2, width_ratios=[4, 5], squeeze=False).flat
    _draw_image(left.subplots(), fitted, own, own.pred)
    right.suptitle(heading, fontsize=10)
    for place, shown in enumerate(companions, 1):
        _draw_image(right.add_subplot(ROWS, COLUMNS, place), fitted, shown, own.pred)
    panels = bottom.subplots(1, 1 + bool(terms), squeeze=False)[0]
    _draw_position(panels[0], fitted, verdict.conf, rate)
    if terms:
        _draw_terms(panels[1], terms)
    try:
        figure.savefig(out, dpi=130, format=out.suffix[1:].lower() or "png")
    except ValueError as error:
        raise DiffNBError(f"cannot write {out.name}: {error}") from error
    return [
        _headline(verdict),
        *(f"{name}: {value:+.2f}" for name, value in terms.items()),
        *(f"near: {shown.path}" for shown in companions if shown.path),
    ]
