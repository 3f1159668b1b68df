import copy

import pytest
import torch

from openood_diffnb.classifiers.network import TorchClassifier
from openood_diffnb.core.execution import Execution
from openood_diffnb.detectors.base import Context
from openood_diffnb.detectors.registry import Setup
from openood_diffnb.detectors.scoring import Scorer, fit
from tests.devices import OTHER, other_device


def test_the_check_catches_a_tensor_that_is_left_behind():
    with other_device(), pytest.raises(AssertionError, match="two devices"):
        torch.ones(2).to(OTHER) + torch.ones(2)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("energy", {}),
        ("knn", {}),
        ("diffknn", {"views": "rotation"}),
        ("diffknn", {"opinion": "feature"}),
        ("diffknn", {"denoiser": None, "views": ""}),
        ("diffknn", {"student": None}),
        ("diffnb", {}),
        ("diffnb_paper", {"steps": 1}),
        ("diffnb", {"denoiser": None, "sampler": "pf", "timestep": 20, "repeats": 1}),
        ("diffnb", {"denoiser": None, "neighborhood": "knn", "inversion_steps": 1, "steps": 1}),
        ("condrecon", {"denoiser": None, "trials": 1}),
    ],
)
def test_a_detector_scores_alike_on_another_device(
    classifier, benchmark, conditional, student, cache, monkeypatch, name, options
):
    monkeypatch.setattr("openood_diffnb.detectors.diffknn.probe.MIN_STEPS", 2)
    setup = Setup.named(name).assigned(
        {
            k: {"denoiser": conditional, "student": student}[k] if v is None else v
            for k, v in options.items()
        }
    )

    def scores(device, cache):
        net = copy.deepcopy(classifier.net).to(device)
        moved = TorchClassifier(net, classifier.normalization, 8)
        detector = setup.build(moved, Context(execution=Execution(device)))
        fitted = fit(detector, benchmark.train.spread(200), cache)
        return Scorer(fitted, cache).score(benchmark.test.spread(6)).conf

    expected = scores(torch.device("cpu"), None)
    with other_device() as operations:
        found = scores(OTHER, cache)
    assert operations.count > 100
    assert found == pytest.approx(expected, rel=1e-2, abs=1e-2)
