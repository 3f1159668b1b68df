import numpy as np
import pytest

from openood_diffnb.benchmark.metrics import auroc, bootstrap_auroc, ood_metrics


def test_fpr_counts_rejected_id_images():
    inside = np.arange(100.0)
    outside = np.concatenate([np.full(94, -1.0), np.full(6, 29.5)])
    assert ood_metrics(inside, outside)[:2] == pytest.approx([30, 100 - 6 * 0.3])


def test_the_bootstrap_has_the_spread_of_fresh_samples():
    random = np.random.RandomState(0)

    def draw():
        return random.normal(1.5, size=300).round(1), random.normal(size=200).round(1)

    inside, outside = draw()
    draws = bootstrap_auroc(inside, {"a": outside}, {"near": ["a"]})["near"]
    assert draws.mean() == pytest.approx(auroc(inside, outside), abs=0.2)
    assert draws.std() == pytest.approx(np.std([auroc(*draw()) for _ in range(300)]), rel=0.25)
