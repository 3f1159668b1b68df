import torch

from openood_diffnb.data.pixels import resize, to_pixels
from openood_diffnb.detectors.diffnb import DiffNB
from openood_diffnb.report.plots import panels, show_image

from ..lab import Lab, experiment


@experiment(limit=16)
@torch.no_grad()
def main(lab: Lab) -> None:
    """DiffNB, Figure 6: smoothing an image lowers its reconstruction error."""
    detector = lab.detector(
        "diffnb_paper", neighborhood="random", space="image", normalize=False, repeats=1, steps=2
    )
    assert isinstance(detector, DiffNB)
    images = lab.benchmark.test.read() / 255
    size = images.shape[-1]
    sides = [size // 2**halvings for halvings in range(4)]
    figure, axes = panels(2, len(sides), 1.7, 1.8)
    rows: list[list[object]] = [["Resized to", "error, grey levels"]]
    for side, (above, below) in zip(sides, axes.T, strict=True):
        smooth = to_pixels(resize(resize(images, (side, side)), (size, size)))
        pred, conf = detector(smooth)
        error = -255 * conf.mean().item() / smooth[0].numel()
        show_image(above, smooth[0], f"{side} × {side}")
        show_image(
            below,
            to_pixels(detector.neighbors(smooth[:1].to(lab.classifier.device), pred[:1])[0, 0]),
            f"mean error {error:.1f}",
        )
        rows.append([side, error])
    lab.report(rows, figure, {"test": lab.benchmark.test})
