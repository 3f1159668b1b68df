"""Files that earlier releases wrote. Neither they nor the expected values may change."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import openood_diffnb
from openood_diffnb.benchmark.runs import Run
from openood_diffnb.diffusion.recipe import load_recipe
from openood_diffnb.diffusion.training import train_denoiser
from openood_diffnb.images import ImageSet
from openood_diffnb.report.page import render_page

STORED = Path(__file__).parent / "stored" / "v1"
PIXELS = torch.from_numpy(np.random.RandomState(0).randint(0, 256, (48, 3, 4, 4), np.uint8))
TRAIN = ImageSet.from_pixels(PIXELS[:24], [0, 1] * 12)
RECIPE = {"widths": [8], "batch_size": 4, "grid_images": 0, "cosine": False}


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
    run = train_denoiser(load_recipe(["small"], {**RECIPE, "steps": 3}), TRAIN, TRAIN, 2, 4, folder)
    assert [row["step"] for row in run.history] == [2, 3]


def test_a_detector_gives_the_same_verdict():
    (verdict,) = openood_diffnb.load(STORED / "detector").score(PIXELS[-1])
    assert (verdict.conf, verdict.p_value) == pytest.approx((-39.801, 0.208), abs=1e-2)


def test_a_run_still_makes_a_report():
    run = Run(STORED / "run")
    assert f"{run.mean['AUROC']['nearood']:.2f}" in (STORED / "run/ood.csv").read_text()
    assert "digits6to9" in render_page([run])
