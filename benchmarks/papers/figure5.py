import torch
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

from openood_diffnb.data.pixels import to_pixels
from openood_diffnb.detectors.diffnb import DiffNB
from openood_diffnb.detectors.stages import reusing
from openood_diffnb.report.plots import show_image

from ..lab import Lab, experiment

SHOWN, ARROWS = 3, 25


@experiment(limit=100)
@torch.no_grad()
def main(lab: Lab) -> None:
    """DiffNB, Figure 5: neighbourhoods, and how far they move early and late features."""
    detector, classifier = reusing(lab.detector("diffnb_paper"), lab.cache), lab.classifier
    assert isinstance(detector, DiffNB)
    sets = dict(list(lab.near_sets.items())[:2])
    originals = [images.read() for images in sets.values()]
    neighbors = [
        torch.cat(
            [
                detector.neighbors(x.to(classifier.device), classifier.predict(x)[0])
                for x in pixels.split(detector.chunk_size)
            ]
        )
        for pixels in originals
    ]
    figure = Figure((12, 4.6), layout="constrained")
    pictures, *plots = figure.subfigures(1, 3, squeeze=False).flat
    pictures.suptitle("image, then its neighbours (ID above OOD)")
    lines = iter(pictures.subplots(2 * SHOWN, 1 + neighbors[0].shape[1], squeeze=False))
    for pixels, near in zip(originals, neighbors, strict=True):
        for row in torch.linspace(0, len(pixels) - 1, SHOWN).long():
            for panel, image in zip(next(lines), (pixels[row], *to_pixels(near[row])), strict=True):
                show_image(panel, image)
    rows: list[list[object]] = [["Mean L1 shift", *sets, "ratio"]]
    for plot, space in zip(plots, ("feature1", "feature"), strict=True):
        before = [classifier.outputs(pixels, space)[0].cpu() for pixels in originals]
        after = [classifier.outputs(near[:, 0], space)[0].cpu() for near in neighbors]
        project, panel = PCA(2, random_state=0).fit(torch.cat(before)).transform, plot.subplots()
        for name, start, end, colour in zip(sets, before, after, ("C0", "C2"), strict=True):
            tail, head = (project(x[:: max(1, len(x) // ARROWS)]) for x in (start, end))
            panel.quiver(
                *tail.T,
                *(head - tail).T,
                color=colour,
                label=name,
                angles="xy",
                scale_units="xy",
                scale=1,
            )
            panel.update_datalim(head)
        panel.set(title=f"{space}, first two principal components", xticks=[], yticks=[])
        panel.autoscale()
        panel.legend(frameon=False)
        shifts = [(a - b).abs().sum(1).mean().item() for a, b in zip(before, after, strict=True)]
        rows.append([space, *shifts, shifts[1] / shifts[0]])
    lab.report(rows, figure, sets)
