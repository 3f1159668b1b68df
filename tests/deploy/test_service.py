"""The default detector in a server, and checking it on folders."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn
from torchvision import transforms as T

import openood_diffnb
from openood_diffnb import DiffNBError
from openood_diffnb.benchmark.runs import Run
from openood_diffnb.classifiers.loading import load_model
from openood_diffnb.core.files import read_tensors
from openood_diffnb.data import images as image_sets


@pytest.fixture
def fit(folders, checkpoint):
    def fitted(name="diffknn", **options):
        stated = {"normalization": "half", "calibration": folders / "calibration"}
        return openood_diffnb.fit(folders / "train", checkpoint, name, **stated | options)

    return fitted


@pytest.mark.parametrize(
    ("name", "options"), [("diffknn", {"opinion": "feature"}), ("knn", {}), ("energy", {})]
)
def test_a_servers_own_outputs_give_the_same_verdicts(fit, checkpoint, benchmark, name, options):
    detector, pixels = fit(name, **options), benchmark.val.read()
    logits, features = load_model(checkpoint).net(pixels / 127.5 - 1, return_feature=True)
    expected = [verdict.conf for verdict in detector.score(pixels)]
    detector.detector.classifier.run = None  # no network may run
    given = detector.score(logits=logits, features=features.detach().numpy())
    assert [verdict.conf for verdict in given] == pytest.approx(expected, abs=1e-3)
    assert detector.score(logits=logits[0], features=features[0])[0].pred == given[0].pred
    with pytest.raises(DiffNBError, match="needs 6 values as its logits"):
        detector.score(logits=features, features=logits)


def test_a_method_that_needs_the_image_says_so(fit):
    with pytest.raises(DiffNBError, match="needs the image itself"):
        fit("diffnb").score(logits=np.zeros(6), features=np.zeros(64))


def test_anything_that_is_no_image_costs_only_its_own_verdict(fit, folders):
    path = folders / "new/0.png"
    with path.open("rb") as closed:
        pass
    items = [None, np.full((8, 8, 3), -3.0), closed, b"", bytearray(path.read_bytes()), path]
    verdicts = fit().score(items)
    assert [verdict.error is None for verdict in verdicts] == [False] * 4 + [True] * 2
    assert verdicts[-1].conf == verdicts[-2].conf


def test_calibrate_changes_nothing_but_the_calibration(diffnb, fit, folders, tmp_path):
    fit(calibration=None).save(tmp_path)
    before = read_tensors(tmp_path / "state.safetensors")[0]
    diffnb("calibrate", tmp_path, folders / "unseen")
    diffnb("calibrate", tmp_path, folders / "calibration")
    after = read_tensors(tmp_path / "state.safetensors")[0]
    np.testing.assert_allclose(after.pop("calibration"), fit().calibration, atol=1e-2)
    torch.testing.assert_close(after, before)
    assert "overlap in 120" in diffnb("calibrate", tmp_path, folders / "train", status=1)


def test_explain_names_the_files_and_the_terms_add_up(diffnb, fit_arguments, folders, tmp_path):
    diffnb(*fit_arguments, "--out", tmp_path / "d")
    image = folders / "new/0.png"
    lines = diffnb("explain", tmp_path / "d", image, "--out", tmp_path / "why.png").splitlines()
    terms = [float(line.split()[1]) for line in lines if line.startswith(("logits:", "distance:"))]
    assert sum(terms) == pytest.approx(
        openood_diffnb.load(tmp_path / "d").score(image)[0].conf, abs=0.011
    )
    assert sum(line.startswith(f"near: {folders}/train/digit") for line in lines) == 6


def test_compare_needs_only_folders(diffnb, fit_arguments, fit, folders, tmp_path):
    ood = ["--ood", folders / "new", "--ood", folders / "unseen"]
    output = diffnb(
        "compare",
        *fit_arguments[1:],
        "--held-out",
        folders / "calibration",
        *ood,
        "--out",
        tmp_path,
    )
    rows = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line.strip()}
    detector = fit("knn")
    verdicts = detector.score(folders / "unseen")
    conf = [*detector.calibration, *(verdict.conf for verdict in verdicts)]
    auroc = roc_auc_score(np.arange(len(conf)) < len(detector.calibration), conf)
    caught = np.mean([verdict.is_ood for verdict in verdicts])
    assert [float(rows["knn"][i]) for i in (1, 3)] == pytest.approx(
        [100 * auroc, 100 * caught], abs=0.051
    )
    assert {"diffknn", "diffnb", "energy", "msp"} <= rows.keys()
    assert "data:image/png" in (tmp_path / "report.html").read_text()
    flat = shutil.copytree(folders / "calibration", tmp_path / "flat")
    for number, path in enumerate(folders.glob("train/*/*.png")):
        shutil.copy(path, flat / f"more{number}.png")
    diffnb("compare", "--images", flat, *fit_arguments[3:], *ood[:2], "--out", tmp_path / "b")
    held_out = (120 + len(detector.calibration)) // 5
    assert Run(tmp_path / "b/knn").sizes == {"in-distribution": held_out, "new": 6}


@pytest.mark.parametrize(
    "stated",
    [
        {
            "normalization": "half",
            "image_size": (12, 20),
            "pre_size": 25,
            "interpolation": "bicubic",
        },
        {"transform": None},
    ],
)
def test_any_resize_and_crop_survives_saving(random_pixels, tmp_path, stated):
    steps = [T.Resize(25, T.InterpolationMode.BICUBIC), T.CenterCrop((12, 20)), T.ToTensor()]
    transform = T.Compose([*steps, T.Normalize(0.5, 0.5)])
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Linear(720, 9), nn.Linear(9, 5))
    pictures = [Image.fromarray(x.permute(1, 2, 0).numpy()[:33]) for x in random_pixels(30, 47)]
    openood_diffnb.fit(pictures, net, **{k: v or transform for k, v in stated.items()}).save(
        tmp_path
    )
    expected = net(torch.stack([transform(picture) for picture in pictures])).argmax(1)
    assert [
        verdict.pred for verdict in openood_diffnb.load(tmp_path).score(pictures)
    ] == expected.tolist()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("knn", {"bank_images": 40}),
        ("diffnb", {"bank_images": 40}),
        ("diffknn", {"probe_images": 40, "opinion": "feature"}),
    ],
)
def test_a_fit_reads_only_what_it_uses_and_once(folders, checkpoint, monkeypatch, name, options):
    monkeypatch.setattr("openood_diffnb.deploy.overlap.ALL_BELOW", 0)
    monkeypatch.setattr("openood_diffnb.deploy.checks.sample_of", lambda train: train.spread(4))
    monkeypatch.setattr(image_sets, "REMEMBERED_BYTES", 4 * 192)
    opened, original = [], image_sets.to_rgb
    monkeypatch.setattr(image_sets, "to_rgb", lambda path: opened.append(path) or original(path))
    openood_diffnb.fit(
        folders / "train", checkpoint, name, normalization="half", image_size=8, **options
    )
    assert len(opened) == len(set(opened)) == 40


def test_a_copy_of_an_unused_training_image_cannot_calibrate(fit, folders, tmp_path):
    leaky = shutil.copytree(folders / "calibration", tmp_path / "c")
    shutil.copy(sorted(folders.glob("train/*/*"))[-1], leaky / "copy.png")
    with pytest.raises(DiffNBError, match=r"copy\.png equals"):
        fit("knn", bank_images=6, calibration=leaky)


def test_the_batch_size_binds_every_pass(folders, checkpoint, conditional):
    sizes = []

    def note(layer, inputs):
        if isinstance(layer, nn.Conv2d):
            sizes.append(len(inputs[0]))

    with nn.modules.module.register_module_forward_pre_hook(note):
        for name, options in (("diffknn", {"views": ""}), ("diffnb", {"steps": 1})):
            detector = openood_diffnb.fit(
                folders / "train",
                checkpoint,
                name,
                normalization="half",
                denoiser=conditional,
                batch_size=3,
                **options,
            )
            detector.score(folders / "new")
    assert max(sizes) == 3
