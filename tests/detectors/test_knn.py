import numpy as np
import torch
from sklearn.neighbors import NearestNeighbors
from torch import nn

from openood_diffnb.detectors.base import Context
from openood_diffnb.detectors.registry import Setup
from openood_diffnb.detectors.scoring import fit


def test_knn_matches_scikit_learn(build, benchmark, classifier):
    def unit(images):
        feature = classifier.net(images.read() / 127.5 - 1, return_feature=True)[1]
        return nn.functional.normalize(feature).detach().numpy()

    index = NearestNeighbors(n_neighbors=7).fit(unit(benchmark.train.spread(120)))
    expected = -(index.kneighbors(unit(benchmark.val))[0][:, -1] ** 2)
    np.testing.assert_allclose(build("knn", K=7)(benchmark.val.read())[1], expected, atol=1e-5)


def test_the_default_k_follows_each_class(classifier, benchmark):
    """Sixteen images of class 0 and all of the others: it counts two neighbours, and they more."""
    labels = np.array(benchmark.train.labels)
    train = benchmark.train.select([*np.flatnonzero(labels == 0)[:16], *np.flatnonzero(labels)])

    def scores(**options):
        setup = Setup.named("knn").assigned(options)
        return fit(setup.build(classifier, Context()), train)(benchmark.test.read())

    (pred, conf), two, fifty = scores(), scores(K=2)[1], scores(K=50)[1]
    assert torch.equal(conf[pred == 0], two[pred == 0])
    assert (conf[pred > 0] < two[pred > 0]).all()
    assert (conf > fifty).all()


def test_large_classes_keep_openoods_k_and_sweep(classifier, benchmark):
    train = benchmark.train.select(list(range(len(benchmark.train))) * 5)
    setup, pixels = Setup.named("knn"), benchmark.val.read()
    auto, fifty = (fit(setup.at(x).build(classifier, Context()), train) for x in ({}, {"K": 50}))
    assert torch.equal(auto(pixels)[1], fifty(pixels)[1])
    assert setup.sweep == {"K": [50, 100, 200, 500, 1000]}
    assert auto.default_sweep_suits(train)
    assert not auto.default_sweep_suits(train.spread(240))


def test_a_bank_is_bounded_and_says_so(classifier, benchmark, monkeypatch):
    monkeypatch.setattr("openood_diffnb.detectors.features.MAX_BANK_VALUES", 64 * 30)
    detector = fit(Setup.named("knn").at({}).build(classifier, Context()), benchmark.train)
    assert detector.state["bank"].shape == (30, 64)
    assert f"30 of the {len(benchmark.train)} training" in detector.declarations()["extra_model"]
