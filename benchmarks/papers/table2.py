from openood_diffnb.benchmark.adversarial import write_adversarial_sets
from openood_diffnb.core.hashing import digest
from openood_diffnb.report.plots import roc_figure

from ..comparison import PAPER_BASELINES, UNCONDITIONAL, compare, label, our_rows
from ..lab import Lab, experiment


@experiment(limit=5000)
def main(lab: Lab) -> None:
    """DiffNB, Table 2: AUROC on PGD and OnePixel images, and scoring times."""
    test = lab.benchmark.test
    key = digest(lab.classifier.fingerprint(["logits"]), *test.digests())
    folder = lab.out / f"adversarial-{key[:8]}"
    if not (config := folder / "adversarial.yml").exists():
        write_adversarial_sets(lab.benchmark, lab.model, len(test), 0, folder)
    attacked = lab.load([config])
    possible, impossible = our_rows(lab)
    runs = compare(lab, ["msp", *PAPER_BASELINES, *possible, *UNCONDITIONAL], attacked)
    rows: list[list[object]] = [["", "PGD", "OnePixel", "ms per image"]]
    for run in runs:
        speed = run.facts["images_per_second"]
        rows.append([label(run), *run.mean["AUROC"][:2], 1000 / speed if speed else "stored"])
    fooled = [100 * (runs[0].seeds[0][n].pred != test.labels).mean() for n in runs[0].ood_names]
    rows += [[name, *["not measured"] * 3] for name in impossible]
    lab.report([*rows, ["misclassified, %", *fooled, ""]], roc_figure(runs), attacked.test_sets)
