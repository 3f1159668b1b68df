from openood_diffnb import DiffNBError
from openood_diffnb.report.plots import panels

from ..lab import Lab, experiment

MAX_LEVELS = 8


@experiment(limit=1000)
def main(lab: Lab) -> None:
    """DiffNB, Figure 7: near-OOD AUROC in each detection space."""
    spaces = ["image"]
    for level in range(1, MAX_LEVELS + 1):
        try:
            lab.classifier.trial(f"feature{level}")
        except DiffNBError:
            break
        spaces.append(f"feature{level}")
    spaces.append("logits")
    results = {
        name: [lab.auroc(lab.detector("diffnb_paper", space=s, normalize=unit)) for s in spaces]
        for name, unit in (("L1", False), ("L1 of unit vectors", True))
    }
    figure, axes = panels(1, 1, 6.5)
    for name, values in results.items():
        axes[0, 0].plot(spaces, values, marker="o", label=name)
    axes[0, 0].set(ylabel="near-OOD AUROC")
    axes[0, 0].legend(frameon=False)
    lab.report([["", *spaces], *([k, *v] for k, v in results.items())], figure, lab.near_sets)
