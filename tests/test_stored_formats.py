"""Files that earlier releases wrote. Neither they nor the expected values may change."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import openood_diffnb
from openood_diffnb.benchmark.runs import Run
from openood_diffnb.classifiers.network import TorchClassifier
from openood_diffnb.core.files import read_tensors
from openood_diffnb.data.images import ImageSet
from openood_diffnb.data.normalization import KNOWN
from openood_diffnb.detectors.base import Context
from openood_diffnb.detectors.registry import Setup
from openood_diffnb.detectors.scoring import fit
from openood_diffnb.report.page import render_page
from openood_diffnb.students.loading import read_observer
from openood_diffnb.training.recipe import load_observer_recipe, load_recipe
from openood_diffnb.training.starting import train_network

STORED = Path(__file__).parent / "stored" / "v1"
RECORDED = json.loads((STORED / "recorded.json").read_text())  # by release 0.1.0
PIXELS = torch.from_numpy(np.random.RandomState(0).randint(0, 256, (48, 3, 4, 4), np.uint8))
TRAIN = ImageSet.from_pixels(PIXELS[:24], [0, 1] * 12)
RECIPE = {"widths": [8], "batch_size": 4, "grid_images": 0, "cosine": False}


def assert_verdicts(detector, expected):
    """Rounding can move a p-value by one place, where a score ties with a calibration image's."""
    for verdict, (pred, conf, p_value) in zip(detector.score(PIXELS[-4:]), expected, strict=True):
        assert (verdict.pred, verdict.conf) == (pred, pytest.approx(conf, rel=2e-4, abs=2e-5))
        assert verdict.p_value == pytest.approx(p_value, abs=1.01 / (len(detector.calibration) + 1))


def test_a_denoiser_opens():
    denoiser = openood_diffnb.load_denoiser(STORED / "denoiser")
    assert denoiser(denoiser.encode(PIXELS[:1]), 100).sum().item() == pytest.approx(
        -1.7305, abs=1e-3
    )


def test_an_addon_opens():
    denoiser = openood_diffnb.load_denoiser(STORED / "addon")
    predicted = denoiser(denoiser.encode(PIXELS[:1]), 100, torch.tensor([1]))
    assert predicted.sum().item() == pytest.approx(2.9371, abs=1e-3)


def test_training_continues(tmp_path):
    folder = shutil.copytree(STORED / "denoiser", tmp_path / "denoiser")
    run = train_network(load_recipe(["small"], {**RECIPE, "steps": 3}), TRAIN, TRAIN, 2, 4, folder)
    assert [row["step"] for row in run.history] == [2, 3]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_run_still_makes_a_report(version):
    run = Run(STORED.with_name(version) / "run")
    assert f"{run.mean['AUROC']['nearood']:.2f}" in (run.folder / "ood.csv").read_text()
    assert "digits6to9" in render_page([run])


@pytest.mark.parametrize("folder", RECORDED["verdicts"])
def test_a_detector_gives_the_verdicts_that_it_gave_also_when_saved_again(folder, tmp_path):
    copy = shutil.copytree(STORED / folder, tmp_path / "detector")
    for _ in range(2):
        detector = openood_diffnb.load(copy)
        assert_verdicts(detector, RECORDED["verdicts"][folder])
        detector.save(copy)
    assert not (copy / "denoiser").exists()


@pytest.mark.parametrize("case", RECORDED["scores"], ids=lambda case: case["name"])
def test_the_same_options_give_the_recorded_scores(case, monkeypatch):
    monkeypatch.chdir(STORED)
    net = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 6, 3, 2, 1), nn.Tanh()),
        *(nn.Flatten(), nn.Linear(24, 2)),
    )
    net.load_state_dict(read_tensors(STORED / "network.safetensors")[0])
    setup = Setup.named(case["name"]).assigned({"precision": "fp32", **case["options"]})
    pred, conf = fit(setup.build(TorchClassifier(net, KNOWN["half"], 4), Context()), TRAIN)(
        PIXELS[-4:]
    )
    assert pred.tolist() == case["pred"]
    # Training a probe magnifies the differences in rounding between processors.
    tolerance = 2e-2 if case["name"] == "diffknn" else 2e-4
    np.testing.assert_allclose(conf, case["conf"], rtol=tolerance, atol=tolerance / 10)


def test_a_run_can_be_repeated_over_one_of_format_1(diffnb, eval_arguments, tmp_path):
    shutil.copytree(STORED / "run", tmp_path / "msp")
    diffnb(*eval_arguments, "--postprocessor=msp", "--out", tmp_path)
    assert Run(tmp_path / "msp").facts["format"] == 2


LATER = STORED.with_name("v2")
LATER_VERDICTS = json.loads((LATER / "verdicts.json").read_text())


@pytest.mark.parametrize("folder", LATER_VERDICTS)
def test_a_detector_of_format_2_gives_the_verdicts_that_it_gave(folder):
    assert_verdicts(openood_diffnb.load(LATER / folder), LATER_VERDICTS[folder])


def test_training_of_format_2_continues(tmp_path):
    folder = shutil.copytree(LATER / "denoiser", tmp_path / "denoiser")
    run = train_network(load_recipe(["guide"], {**RECIPE, "steps": 3}), TRAIN, TRAIN, 2, 4, folder)
    assert [row["step"] for row in run.history] == [2, 3]


def test_a_student_opens_and_its_training_continues(tmp_path):
    student = read_observer(str(LATER / "student")).eval()
    logits = student(student.encode(PIXELS[:1])).logits
    assert logits.abs().sum().item() == pytest.approx(1.3780, abs=1e-3)
    recipe = load_observer_recipe("student", [], student.card.training["recipe"] | {"steps": 3})
    run = train_network(recipe, TRAIN, TRAIN, 2, 4, shutil.copytree(student.source, tmp_path / "s"))
    assert [row["step"] for row in run.history] == [2, 3]
