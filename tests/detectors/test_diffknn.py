import copy
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from diffusers import DDPMScheduler, UNet2DModel
from torch import nn
from torch.nn import functional as F

import openood_diffnb
from openood_diffnb.benchmark.metrics import auroc
from openood_diffnb.classifiers.network import TorchClassifier
from openood_diffnb.classifiers.resnet import ResNet18
from openood_diffnb.data.images import ImageSet
from openood_diffnb.data.normalization import KNOWN
from openood_diffnb.detectors.base import Context
from openood_diffnb.detectors.diffknn.classes import classes_in_use
from openood_diffnb.detectors.diffknn.probe import class_evidence, ordinary_views
from openood_diffnb.detectors.registry import Setup
from openood_diffnb.detectors.scoring import fit
from openood_diffnb.students.loading import observer_folder


def test_diffknn_separates_photos_from_digits(build, benchmark, unconditional):
    detector = build("diffknn", denoiser=unconditional)
    confs = [detector(benchmark.test_sets[name].read())[1].numpy() for name in ("digits", "photos")]
    assert auroc(*confs) > 99
    assert detector.state["steady"][:2].tolist() == [True, False]  # a digit has no mirror image


def test_a_student_tells_photos_from_digits_however_the_classifier_numbers_them(
    build, classifier, benchmark, student
):
    def confs(classifier):
        detector = build("diffknn", classifier=classifier, student=student)
        assert "taught by a diffusion model" in detector.declarations()["extra_model"]
        return [detector(benchmark.test_sets[x].read())[1].numpy() for x in ("digits", "photos")]

    net = copy.deepcopy(classifier.net)
    for weight in net.fc.parameters():
        weight.data = weight.data.roll(2, 0)
    found = confs(classifier)
    assert auroc(*found) > 99
    renumbered = confs(TorchClassifier(net, classifier.normalization, 8))
    assert renumbered[0] == pytest.approx(found[0], abs=1e-3)


def test_a_packaged_student_is_the_default_for_its_own_classes_only(
    classifier, benchmark, student, tmp_path, monkeypatch
):
    shutil.copytree(student, tmp_path / "digits-student")
    monkeypatch.setattr("openood_diffnb.students.loading.WEIGHTS", tmp_path)
    fewer = nn.Sequential(nn.Flatten(), nn.Linear(192, 9), nn.ReLU(), nn.Linear(9, 4))
    chosen = [
        Setup.named("diffknn").build(each, benchmark.context()).options.student
        for each in (classifier, TorchClassifier(fewer, KNOWN["half"], 8))
    ]
    assert chosen == ["digits-student", "auto"]


def test_a_saved_detector_holds_its_student_and_takes_each_machines_precision(
    folders, checkpoint, student, tmp_path, monkeypatch
):
    copied = shutil.copytree(student, tmp_path / "student")
    fitted = openood_diffnb.fit(folders / "train", checkpoint, normalization="half", student=copied)
    fitted.save(tmp_path / "detector")
    shutil.rmtree(copied)
    expected = np.array([verdict.conf for verdict in fitted.score(folders / "unseen")])
    for precision, tolerance in (("fp32", 1e-3), ("bf16", 0.2)):
        has_it = Mock(return_value=precision == "bf16")
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", has_it)
        loaded = openood_diffnb.load(tmp_path / "detector")
        assert loaded.detector.student.precision == precision
        found = [verdict.conf for verdict in loaded.score(folders / "unseen")]
        assert found == pytest.approx(expected, abs=tolerance * expected.std())


def test_a_view_that_the_data_contains_counts_as_ordinary():
    belief = torch.tensor([[0.5, 0.0, 0.5, 0.0], [0.0, 0.98, 0.0, 0.02]])  # 2 views × 2 classes
    ordinary = ordinary_views(belief.log(), torch.tensor([0, 1]), 2)
    assert ordinary.tolist() == [[True, True], [True, False]]
    torch.testing.assert_close(
        class_evidence(belief.log(), ordinary).exp().diag(), torch.tensor([1, 0.98])
    )


@pytest.mark.parametrize(
    "layout",
    [
        {
            "in_channels": 1,
            "out_channels": 2,
            "time_embedding_type": "learned",
            "num_train_timesteps": 1000,
        },
        {"num_class_embeds": 3, "resnet_time_scale_shift": "scale_shift"},
    ],
)
def test_diffknn_takes_any_unet_and_100_classes(layout, random_pixels, tmp_path):
    blocks = {"down_block_types": ["AttnDownBlock2D"], "up_block_types": ["AttnUpBlock2D"]}
    unet = UNet2DModel(8, block_out_channels=[8], norm_num_groups=4, **blocks, **layout)
    unet.save_pretrained(tmp_path), DDPMScheduler().save_pretrained(tmp_path)
    net = nn.Sequential(nn.Flatten(), nn.Linear(192, 16), nn.ReLU(), nn.Linear(16, 100))
    setup = Setup.named("diffknn").assigned({"denoiser": str(tmp_path), "views": "rotation"})
    train = ImageSet.from_pixels(random_pixels(200), torch.arange(200) % 100)
    detector = fit(setup.build(TorchClassifier(net, KNOWN["half"], 8), Context()), train)
    flat = torch.zeros(2, 3, 8, 8, dtype=torch.uint8)
    assert detector(flat)[1].max() < detector(train.read())[1].min()


def test_the_classifiers_maps_serve_where_there_is_no_denoiser(classifier, benchmark):
    def near_auroc(name, train, **options):
        detector = fit(Setup.named(name).assigned(options).build(classifier, Context()), train)
        sets = (benchmark.test_sets[x] for x in ("digits", "digits6to9"))
        return auroc(*(detector(images.read())[1].numpy() for images in sets)), detector

    unlabelled = replace(benchmark.train, labels=None)
    value, detector = near_auroc("diffknn", unlabelled)
    assert value > near_auroc("knn", benchmark.train)[0]
    assert detector.options.opinion == "maps"
    assert "no diffusion model" in detector.declarations()["extra_model"]
    assert near_auroc("diffknn", benchmark.train.sample(60))[0] > 85  # ten images a class


def test_the_score_without_a_probe_is_the_formula(classifier, benchmark):
    setup = Setup.named("diffknn").assigned({"opinion": "feature", "K": 2})
    train, pixels = benchmark.train.sample(90), benchmark.val.read()
    (logits, bank), (asked, query) = (
        classifier.outputs(x, "logits", "feature") for x in (train.read(), pixels)
    )
    scale, pred = 6 / (logits.amax(1) - logits.mean(1)).mean(), logits.argmax(1)
    bank, query = (F.normalize(x**0.75 - (bank**0.75).mean(0) / 2) for x in (bank, query))

    def measure(own_logits, vector, others):
        centre = F.normalize(bank[others & (pred == own_logits.argmax())].mean(0), dim=0)
        second = (bank[others] - vector).square().sum(1).sort().values[1]
        return torch.stack(
            [(scale * own_logits).logsumexp(0), (second + (vector - centre).square().sum()) / 2]
        )

    usual = torch.stack([measure(logits[i], bank[i], torch.arange(90) != i) for i in range(90)])
    found = torch.stack([measure(*pair, pred >= 0) for pair in zip(asked, query, strict=True)])
    agreement, distance = (found - usual.mean(0)).T
    z = distance / usual[:, 1].std()
    expected = -3 * (1 - agreement.clamp_max(0) / 3.6).log() - torch.maximum(z, 3 * z - 5)
    conf = fit(setup.build(classifier, Context()), train)(pixels)[1]
    torch.testing.assert_close(conf, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("labelled", [True, False])
def test_stray_predictions_of_a_wider_classifier_are_not_classes(labelled):
    pred = torch.tensor([7] * 39 + [500] + [3] * 30 + [4] * 10)
    labels = [0] * 40 + [1] * 40 if labelled else None
    assert classes_in_use(F.one_hot(pred, 1000).float(), labels).tolist() == [3, 4, 7]


@pytest.mark.parametrize(("classes", "taught"), [(10, True), (100, False)])
def test_a_default_student_is_small_finished_and_has_seen_nothing_else(classes, taught):
    classifier, name = TorchClassifier(ResNet18(classes, 4), KNOWN["half"], 32), f"cifar{classes}"
    detector = Setup.named("diffknn").build(classifier, Context(data_name=name))
    student = detector.student
    assert ("no diffusion model" not in detector.declarations()["extra_model"]) == taught
    assert student.card.seen == [name]
    assert not student.card.outlier_data and not student.card.unfinished
    files = {x.name: x.stat().st_size for x in observer_folder(student.source).iterdir()}
    assert ("TEACHER_LICENSE" in files) == taught and sum(files.values()) < 8e6
