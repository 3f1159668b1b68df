from openood_diffnb.benchmark.metrics import auroc, bootstrap_auroc, interval
from openood_diffnb.report.plots import draw_roc, panels

from ..lab import Lab, experiment


@experiment(limit=1000)
def main(lab: Lab) -> None:
    """DiffNB's unconditional neighbourhoods: Algorithm 2's inverted noise, and random noise."""
    sets = dict(list(lab.near_sets.items())[:2])
    detectors = {"msp": lab.detector("msp")}
    for neighborhood in ("random", "knn"):
        for unit in (False, True):
            name = neighborhood + ", unit vectors" * unit
            detectors[name] = lab.detector(
                "diffnb_paper", neighborhood=neighborhood, normalize=unit
            )
    figure, axes = panels(1, 1, 5, 4)
    rows: list[list[object]] = [["", "AUROC", "95% interval"]]
    for name, detector in detectors.items():
        inside, outside = lab.confs(detector, sets).values()
        bounds = interval(bootstrap_auroc(inside, {"": outside}, {})[""])
        rows.append([name, auroc(inside, outside), "{:.1f} to {:.1f}".format(*bounds)])
        draw_roc(axes[0, 0], [(inside, outside)], name)
    lab.report(rows, figure, sets)
