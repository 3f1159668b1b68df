"""What is reused, and what never is."""

import pytest
import torch

import openood_diffnb
from benchmarks.lab import counting_passes
from openood_diffnb import DiffNBError
from openood_diffnb.classifiers.network import TorchClassifier
from openood_diffnb.classifiers.resnet import ResNet18
from openood_diffnb.data.images import ImageSet
from openood_diffnb.detectors.base import Context
from openood_diffnb.detectors.registry import Setup
from openood_diffnb.detectors.scoring import Scorer, fit
from openood_diffnb.detectors.stages import reusing


def computed(detector, cache, pixels):
    scorer = Scorer(detector, cache)
    scorer.score(ImageSet.from_pixels(pixels))
    return scorer.computed


def test_no_change_reuses_a_stale_score(build, benchmark, classifier, unconditional, cache):
    pixels, options = benchmark.test.read(range(4)), {"neighborhood": "random", "steps": 1}
    assert [computed(build("diffnb", **options), cache, pixels) for _ in range(2)] == [4, 0]
    edited = pixels.clone()
    edited[2, 0, 0, 0] ^= 1
    assert computed(build("diffnb", **options), cache, edited) == 1
    for change in ({"seed": 1}, {"denoiser": unconditional}, {"precision": "bf16"}):
        assert computed(build("diffnb", **options, **change), cache, pixels) == 4
    knn = build("knn")
    assert computed(knn, cache, pixels) == 4
    assert computed(fit(knn, benchmark.train.spread(100), cache), cache, pixels) == 4
    assert computed(build("msp"), cache, pixels) == 4
    classifier.net.layer2[0].conv1.weight.data[0, 0, 0, 0] += 1e-6
    nudged = TorchClassifier(classifier.net, classifier.normalization, 8)
    assert computed(build("msp", classifier=nudged), cache, pixels) == 4


def test_features_that_change_while_the_logits_do_not_are_fresh(
    build, benchmark, classifier, cache
):
    class Squared(ResNet18):
        def forward(self, x, return_feature=False):
            logits, feature = super().forward(x, return_feature=True)
            return (logits, feature**2) if return_feature else logits

    pixels, net = benchmark.test.read(), Squared(6, 8)
    Scorer(build("knn", cache), cache, every_stage=True).score_pixels(pixels)
    net.load_state_dict(classifier.net.state_dict())
    other = TorchClassifier(net, classifier.normalization, 8)
    stored = Scorer(build("knn", cache, other), cache, every_stage=True).score_pixels(pixels)[1]
    torch.testing.assert_close(stored, build("knn", None, other)(pixels)[1])


@pytest.mark.parametrize(
    ("name", "options", "change"),
    [
        ("diffknn", {"probe_images": 30}, {"K": 3}),
        ("diffnb", {"steps": 1}, {"space": "feature"}),
        ("condrecon", {"trials": 1}, {"score": "min"}),
    ],
)
def test_another_classifier_or_search_point_costs_no_pass(
    build, benchmark, classifier, cache, name, options, change
):
    pixels = benchmark.val.read()
    before = Scorer(build(name, cache, **options), cache).score_pixels(pixels)[1]
    classifier.net.fc.weight.data *= 1.01
    classifier.net.fc.bias.data *= 1.01
    other = TorchClassifier(classifier.net, classifier.normalization, 8)
    unfitted = Setup.named(name).assigned(
        build(name, cache, **options).options.model_dump() | change
    )
    detector = unfitted.build(other, benchmark.context())
    reusing(detector, cache).verify()
    with counting_passes(detector.denoiser) as batches:
        after = Scorer(fit(detector, benchmark.train.spread(120), cache), cache).score_pixels(
            pixels
        )[1]
    assert (batches, torch.equal(after, before)) == ([], False)
    torch.testing.assert_close(
        after, build(name, None, other, **options | change)(pixels)[1], atol=1e-3, rtol=1e-3
    )


def test_a_non_finite_score_stops_the_run_and_names_the_image(classifier, benchmark):
    bad = benchmark.test.read([3])

    class Dividing(openood_diffnb.Detector):
        def score(self, pixels):
            return torch.zeros(len(pixels)), 1 / (pixels != bad).flatten(1).sum(1)

    with pytest.raises(DiffNBError, match=f"{benchmark.test.names[3]} is inf"):
        Scorer(Dividing(classifier, openood_diffnb.Options(), Context())).score(benchmark.test)
