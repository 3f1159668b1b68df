import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision import models

import openood_diffnb
from openood_diffnb import DiffNBError
from openood_diffnb.deploy.conformal import p_values
from openood_diffnb.detectors.registry import Setup


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def saved(folders, checkpoint, conditional, tmp_path_factory):
    root = tmp_path_factory.mktemp("saved")
    denoiser, classifier = shutil.copytree(conditional, root / "d"), shutil.copy(checkpoint, root)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIFFNB_CACHE", str(root / "cache"))
        openood_diffnb.fit(
            folders / "train",
            classifier,
            calibration=folders / "calibration",
            normalization="half",
            denoiser=denoiser,
        ).save(root / "first")
    shutil.rmtree(denoiser)
    Path(classifier).unlink()
    return (root / "first").rename(root / "moved")


def test_false_alarms_stay_at_the_chosen_rate():
    scores = np.random.RandomState(0).normal(size=(20_000, 40))
    flagged = [p_values(row[1:], row[:1])[0] <= 0.05 for row in scores]
    assert np.mean(flagged) == pytest.approx(0.05, abs=0.005)
    assert p_values(np.ones(9), np.array([1.0, 0.0])).tolist() == [1, 0.1]


def test_a_saved_detector_is_self_contained(saved, build, benchmark, checkpoint):
    assert {path.suffix for path in saved.rglob("*.*")} == {".json", ".onnx", ".safetensors"}
    assert len({path.stat().st_mode for path in saved.rglob("*.*")}) == 1
    assert not any(b"openood_diffnb/" in path.read_bytes() for path in saved.glob("*.onnx"))
    pixels = benchmark.test.read()
    verdicts = openood_diffnb.load(saved).score(pixels)
    assert [v.pred for v in verdicts] == build("msp")(pixels)[0].tolist()
    assert sum(v.is_ood for v in verdicts) <= 0.05 * (len(pixels) + 1)


def test_every_kind_of_input_gives_the_same_verdict(saved, folders):
    detector, path = openood_diffnb.load(saved), folders / "new/0.png"
    array = np.array(Image.open(path))
    tensor = torch.tensor(array).permute(2, 0, 1)
    kinds = [
        path,
        str(path),
        Image.open(path),
        array,
        array[None],
        tensor,
        tensor[None] / 255,
        [path],
    ]
    assert len({(v.conf, v.is_ood) for kind in kinds for v in detector.score(kind)}) == 1
    assert detector.score(path)[0].is_ood
    with pytest.raises(DiffNBError, match="needs at least 999"):
        detector.score(path, false_alarm_rate=0.001)


def test_score_reports_bad_files_and_scores_the_rest(diffnb, saved, folders, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(folders / "new", tmp_path / "new"))
    shutil.copy("0.png", "=1+1.PNG")
    Path("broken.jpg").write_text("not an image")
    Path(".DS_Store").write_text("")
    output = diffnb(
        "score", saved, ".", "gone.png", "--group", "--out", tmp_path / "s.csv", status=1
    )
    rows = {row["path"]: row for row in read_csv(tmp_path / "s.csv")}
    assert list(rows["0.png"]) == ["path", "pred", "conf", "p_value", "is_ood", "error"]
    assert rows["./=1+1.PNG"]["conf"] == rows["0.png"]["conf"] != ""
    assert [name for name, row in rows.items() if row["error"]] == ["broken.jpg", "gone.png"]
    assert len(rows) == 9
    assert "The group has shifted" in output
    assert "no shift" in diffnb(
        "score", saved, folders / "calibration", "--group", "--out", "c.csv"
    )
    assert "named like an image" in diffnb("score", saved, ".", "--out", "0.png", status=1)


def test_without_calibration_there_is_no_verdict(
    diffnb, folders, checkpoint, conditional, tmp_path
):
    diffnb(
        *("fit", "--images", folders / "train", "--classifier", checkpoint, "--normalization=half"),
        *("--postprocessor=diffnb", f"--set=denoiser={conditional}", "--set=space=feature3"),
        *("--out", tmp_path / "d"),
    )
    diffnb("score", tmp_path / "d", folders / "new", "--out", tmp_path / "s.csv")
    assert {(bool(r["conf"]), r["p_value"], r["is_ood"]) for r in read_csv(tmp_path / "s.csv")} == {
        (True, "", "")
    }
    diffnb("explain", tmp_path / "d", folders / "new/0.png", "--out", tmp_path / "why.png")
    assert Image.open(tmp_path / "why.png").width > 800


def test_explain_shows_the_nearest_training_images(diffnb, saved, folders, tmp_path):
    detector, path = openood_diffnb.load(saved), folders / "train/digit 3"
    pixels = detector.crop(Image.open(next(path.iterdir())))[None]
    nearest = detector.detector.nearest_references(pixels, 3)[0, 0]
    assert torch.equal(detector.gallery["pixels"][nearest], pixels[0])
    image = shutil.copy(folders / "new/0.png", tmp_path / "$\\broken$.png")
    diffnb("explain", image, "--detector", saved, "--out", tmp_path / "why.png")
    assert Image.open(tmp_path / "why.png").width > 800


def test_fit_refuses_what_would_mislead(folders, checkpoint, conditional, saved, tmp_path):
    def fit(images=folders / "train", name="msp", normalization="half", **options):
        return openood_diffnb.fit(images, checkpoint, name, normalization=normalization, **options)

    leaky = shutil.copytree(folders / "calibration", tmp_path / "calibration")
    Image.open(next((folders / "train/digit 0").iterdir())).save(leaky / "renamed.bmp")
    with pytest.raises(DiffNBError, match=r"overlap in 1 image\(s\): .*renamed\.bmp"):
        fit(calibration=leaky)
    with pytest.raises(DiffNBError, match="state the normalisation"):
        fit(normalization=None)
    with pytest.raises(DiffNBError, match="--image-size"):
        fit(normalization="imagenet")
    with pytest.raises(DiffNBError, match="one subfolder per class"):
        fit(folders / "new")
    with pytest.raises(DiffNBError, match="diffnb train --images"):
        fit(name="diffknn")
    strict = Setup.named("diffnb").assigned({"resize": False, "denoiser": conditional})
    with pytest.raises(DiffNBError, match="wrong size"):
        fit(name=strict, image_size=16)
    shuffled = shutil.copytree(folders / "train", tmp_path / "train")
    (shuffled / "digit 0").rename(shuffled / "zero")
    with pytest.raises(DiffNBError, match="numbered differently"):
        fit(shuffled, "diffnb", denoiser=conditional)
    with pytest.raises(DiffNBError, match="other files"):
        openood_diffnb.load(saved).save(shuffled)


def test_fit_does_not_decode_a_file_for_every_pass(folders, checkpoint, monkeypatch):
    opened, original = [], Image.open
    monkeypatch.setattr(Image, "open", lambda path, **k: opened.append(path) or original(path, **k))
    sources = {"images": folders / "train", "calibration": folders / "calibration"}
    openood_diffnb.fit(
        classifier=checkpoint, postprocessor="knn", normalization="half", image_size=8, **sources
    )
    assert len(opened) == sum(len(list(folder.rglob("*.png"))) for folder in sources.values())


@pytest.mark.parametrize("library", ["torchvision", "timm"])
def test_a_large_classifier_works_beside_a_small_denoiser(library, unconditional, random_pixels):
    torch.manual_seed(0)
    if library == "timm":
        net, stated = timm.create_model("test_vit", num_classes=4).eval(), {}
        config = timm.data.resolve_model_data_config(net)
        transform = timm.data.create_transform(**config)
    else:
        net, stated = (
            models.squeezenet1_1(num_classes=4).eval(),
            {"normalization": "imagenet", "image_size": 224},
        )
        transform = models.SqueezeNet1_1_Weights.DEFAULT.transforms(resize_size=224)
    pixels = random_pixels(20, 40)
    options = {"labels": [0, 1] * 10, "denoiser": unconditional, "views": "", **stated}
    fitted = openood_diffnb.fit(pixels, net, **options)
    image = Image.fromarray(pixels[0].permute(1, 2, 0).numpy())
    (logits,) = fitted.detector.classifier.outputs(fitted.crop(image)[None], "logits")
    torch.testing.assert_close(logits, net(transform(image)[None]), atol=1e-4, rtol=1e-3)
    seen, blank = fitted.score([image, Image.new("RGB", (300, 200))])
    assert seen.conf > blank.conf
