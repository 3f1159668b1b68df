from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from openood_diffnb import DiffNBError
from openood_diffnb.benchmark.metrics import auroc
from openood_diffnb.detectors.base import Context
from openood_diffnb.detectors.registry import Setup
from openood_diffnb.detectors.scoring import fit

VARIANTS = [
    ("msp", {}),
    ("knn", {}),
    ("diffknn", {}),
    ("diffknn", {"denoiser": "auto"}),
    ("diffnb", {}),
    ("diffnb", {"denoiser": "exact"}),
    ("diffnb_paper", {"denoiser": "exact", "steps": 3}),
    ("diffnb", {"neighborhood": "random", "sampler": "ddpm", "space": "image"}),
    ("diffnb", {"neighborhood": "knn", "inversion_steps": 3, "space": "feature2"}),
    ("diffnb", {"sampler": "pndm", "steps": 1, "space": "feature", "normalize": True}),
    ("diffnb", {"sampler": "pf", "repeats": 1, "timestep": 50, "guided_share": 1}),
    ("diffnb", {"sampler": "pf+", "steps": 1, "repeats": 3}),
    ("condrecon", {"trials": 2, "timesteps": "random"}),
    ("condrecon", {"trials": 2, "score": "unconditional"}),
]


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_a_score_ignores_batch_order_and_train_mode(build, benchmark, name, options):
    detector, pixels = build(name, **options), benchmark.test.read(range(5))
    pred, conf = detector(pixels)
    detector.classifier.net.train()
    singly = [detector(image[None]) for image in pixels.flip(0)][::-1]
    assert torch.equal(torch.cat([p for p, _ in singly]), pred)
    torch.testing.assert_close(torch.cat([c for _, c in singly]), conf, atol=1e-3, rtol=1e-4)
    assert len(conf.unique()) == 5


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("condrecon", {"denoiser": "auto"}, "diffnb train --id"),
        ("diffknn", {"denoiser": "exact"}, "has none"),
        ("diffknn", {"student": "auto", "opinion": "student"}, "--config scratch"),
        ("diffknn", {"student": "a", "denoiser": "b"}, "uses no student"),
        ("diffknn", {"student": "./nowhere"}, "neither the folder"),
        (
            "diffknn",
            {"denoiser": "auto", "opinion": "denoiser"},
            "(?s)seen an OOD set.*diffnb train --id",
        ),
        ("diffnb", {"space": "feature9"}, "no `feature9`"),
        ("diffnb", {"timestep": 1000}, "past the denoiser's last"),
        ("diffnb", {"denoiser": "./nowhere"}, "neither a folder"),
        ("condrecon", {"score": "binary"}, "has 6 classes, but 2"),
    ],
)
def test_bad_options_name_the_cause(build, name, options, message):
    with pytest.raises(DiffNBError, match=message):
        build(name, **options)


@pytest.mark.parametrize(("name", "options"), VARIANTS[:9])
def test_threads_give_the_serial_results_and_change_nothing(build, benchmark, name, options):
    detector, images = build(name, **options), benchmark.test.read(range(24)).split(1)
    attributes = dict(vars(detector))
    with ThreadPoolExecutor(8) as pool:
        threaded = [conf.item() for _, conf in pool.map(detector, images)]
    assert threaded == [detector(image)[1].item() for image in images]
    assert all(value is attributes[key] for key, value in vars(detector).items())


@pytest.mark.parametrize(
    ("name", "exact", "floor"),
    [
        ("msp", False, 85),
        ("knn", False, 90),
        ("diffnb", True, 90),
        ("diffnb_paper", True, 85),
        ("diffnb", False, 85),
        ("diffnb_paper", False, 85),
        ("condrecon", False, 85),
        ("diffknn", False, 93),
    ],
)
def test_unseen_digits_are_detected(classifier, benchmark, trained, name, exact, floor):
    setup = Setup.named(name)
    setup = setup.assigned({"denoiser": trained} if "denoiser" in setup.args and not exact else {})
    detector = fit(setup.build(classifier, Context()), benchmark.train)
    sets = (benchmark.test_sets[x].spread(60) for x in ("digits", "digits6to9"))
    assert auroc(*(detector(images.read())[1].numpy() for images in sets)) > floor
