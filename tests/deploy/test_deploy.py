import csv
import io
import re
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision import models

import openood_diffnb
from openood_diffnb import DiffNBError
from openood_diffnb.classifiers.loading import load_model
from openood_diffnb.core.files import checksums, read_tensors, write_text
from openood_diffnb.deploy.conformal import p_value
from openood_diffnb.detectors.nearest import Bank
from openood_diffnb.detectors.registry import Setup

MODEL = """
from torch import nn

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(192, 32), nn.ReLU(), nn.Linear(32, 6))
"""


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
    flagged = [p_value(row[1:], row[0]) <= 0.05 for row in scores]
    assert np.mean(flagged) == pytest.approx(0.05, abs=0.005)
    assert [p_value(np.ones(9), conf) for conf in (1, 0)] == [1, 0.1]


def test_a_saved_detector_is_self_contained(saved, build, benchmark, checkpoint):
    files = list(saved.rglob("?*.*"))
    assert {path.suffix for path in files} == {".json", ".onnx", ".safetensors"}
    assert len({path.stat().st_mode for path in files}) == 1
    assert not any(b"openood_diffnb/" in path.read_bytes() for path in saved.glob("*.onnx"))
    pixels = torch.cat([benchmark.val.read(), benchmark.test_sets["digits6to9"].read(range(40))])
    verdicts = openood_diffnb.load(saved).score(pixels)
    assert [v.pred for v in verdicts] == build("msp")(pixels)[0].tolist()
    flagged = [verdict.is_ood for verdict in verdicts]  # it has seen none of these images
    assert (np.mean(flagged[:-40]) < 0.15, np.mean(flagged[-40:]) > 0.5) == (True, True)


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
        path.read_bytes(),
        io.BytesIO(path.read_bytes()),
    ]
    confs = [verdict.conf for kind in kinds for verdict in detector.score(kind)]
    assert confs == pytest.approx([confs[0]] * len(kinds))
    with pytest.raises(DiffNBError, match="could be 3 grey images"):
        detector.score(np.zeros((3, 8, 8), np.uint8))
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
    assert "no shift" in diffnb("score", saved, folders / "unseen", "--group", "--out", "c.csv")
    assert "would be lost" in diffnb("score", saved, ".", "--out", "0.png", status=1)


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
        fit(folders / "calibration", "diffknn", denoiser=conditional)
    with pytest.raises(DiffNBError, match="diffnb train --images"):
        fit(name="diffknn", opinion="denoiser")
    strict = Setup.named("diffnb").assigned({"resize": False, "denoiser": conditional})
    with pytest.raises(DiffNBError, match="wrong size"):
        fit(name=strict, image_size=16)
    shuffled = shutil.copytree(folders / "train", tmp_path / "train")
    (shuffled / "digit 0").rename(shuffled / "zero")
    with pytest.raises(DiffNBError, match="numbered differently"):
        fit(shuffled, "diffnb", denoiser=conditional)
    distance = Bank.kth_distance  # inverted, as it can be with a K near the size of a class
    with (
        patch.object(Bank, "kth_distance", lambda *given: -distance(*given)),
        pytest.raises(DiffNBError, match="useless"),
    ):
        fit(name="knn")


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


@pytest.fixture
def fit_on(folders, checkpoint):
    def fitted(name, images=folders / "train", **options):
        stated = {"normalization": "half", "calibration": folders / "calibration"}
        return openood_diffnb.fit(images, checkpoint, name, **stated | options)

    return fitted


@pytest.mark.parametrize("name", ["knn", "diffnb", "diffknn"])
def test_small_classes_in_a_flat_folder_are_enough(fit_on, folders, benchmark, tmp_path, name):
    for number, path in enumerate(folders.glob("train/*/*.png")):
        shutil.copy(path, tmp_path / f"{number}.png")
    verdicts = fit_on(name, tmp_path).score(benchmark.test_sets["photos"].read())
    assert np.mean([verdict.is_ood for verdict in verdicts]) > 0.4  # K = 50 flags none


def test_explain_finds_training_images_by_path_or_on_request_keeps_them(
    diffnb, fit_on, folders, tmp_path
):
    train = shutil.copytree(folders / "train", tmp_path / "train")
    image = shutil.copy(next((train / "digit 3").iterdir()), tmp_path / "$\\broken$.png")

    def nearest(name):
        fitted = openood_diffnb.load(tmp_path / name)
        pixels = fitted.crop(Image.open(image))
        rows = fitted.detector.nearest_references(pixels[None], 1)[0].tolist()
        shown = fitted.references.show(rows, fitted.crop, fitted.detector.classifier)
        return [torch.equal(each.pixels, pixels) for each in shown]

    fit_on("knn", train).save(tmp_path / "private")
    fit_on("knn", train, thumbnails=True).save(tmp_path / "kept")
    assert all(
        tensor.ndim < 3
        for tensor in read_tensors(tmp_path / "private/state.safetensors")[0].values()
    )
    assert nearest("private") == nearest("kept") == [True]
    diffnb("explain", image, "--detector", tmp_path / "private", "--out", tmp_path / "why.png")
    assert Image.open(tmp_path / "why.png").width > 1200
    shutil.rmtree(train)
    assert (nearest("private"), nearest("kept")) == ([], [True])


def test_a_method_that_must_hold_images_says_so(diffnb, fit_arguments, tmp_path):
    arguments = [*fit_arguments, "--out", tmp_path]
    assert "holds copies" not in diffnb(*arguments, "--postprocessor=diffnb", "--set=components=8")
    assert "holds copies" in diffnb(*arguments, "--postprocessor=diffnb_paper", "--set=steps=1")


def test_a_detector_keeps_the_precision_of_its_calibration(fit_on, conditional, folders, tmp_path):
    fit_on("condrecon", denoiser=conditional, precision="bf16", trials=1).save(tmp_path / "d")
    loaded = openood_diffnb.load(tmp_path / "d")
    again = [verdict.conf for verdict in loaded.score(folders / "calibration")]
    np.testing.assert_allclose(again, loaded.calibration, rtol=1e-6)


def test_an_unfinished_denoiser_is_refused_and_training_state_is_kept(
    diffnb, fit_arguments, train_tiny, tmp_path
):
    arguments = [*fit_arguments, "--postprocessor=condrecon", "--set=trials=1", "--out", tmp_path]
    arguments.append(f"--set=denoiser={tmp_path}/denoiser")
    train_tiny(tmp_path / "denoiser", steps=2, minutes=1e-9)
    assert "unfinished, at step 1 of 2" in diffnb(*arguments, status=1)
    train_tiny(tmp_path / "denoiser", steps=2)
    before = checksums(tmp_path / "denoiser")
    diffnb(*arguments), diffnb(*arguments)
    assert checksums(tmp_path / "denoiser") == before
    own = ["score", tmp_path, tmp_path, "--out", tmp_path / "state.safetensors"]
    assert "would be lost" in diffnb(*own, status=1)


def test_a_damaged_detector_is_refused(saved, tmp_path):
    def refusal(name, change):
        folder = shutil.copytree(saved, tmp_path / "copy", dirs_exist_ok=True)
        (folder / name).write_bytes(change((folder / name).read_bytes()))
        with pytest.raises(DiffNBError) as error:
            openood_diffnb.load(folder)
        return str(error.value)

    for name in ("state.safetensors", "classifier.onnx", "models/denoiser/unet/config.json"):
        assert f"{name} is damaged" in refusal(name, lambda data: data[:-99] + bytes(99))
    for key in (b'"crop"', b'"files"', b'"looks"'):
        assert "detector.json" in refusal(
            "detector.json",
            lambda data, k=key: re.sub(rb"\s*" + k + rb": (\{[^}]*\}|\d+),?", b"", data),
        )


def test_a_detector_scores_where_nothing_can_be_written(
    diffnb, saved, folders, tmp_path, monkeypatch
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DIFFNB_CACHE", str(tmp_path / "file" / "cache"))
    output = diffnb("score", saved, folders / "new", "--out", tmp_path / "s.csv")
    assert (output.count("without the cache"), len(read_csv(tmp_path / "s.csv"))) == (1, 6)


def test_threads_and_worker_processes_give_the_serial_verdicts(saved, folders, tmp_path):
    write_text(tmp_path / "model.py", MODEL)
    own = openood_diffnb.fit(
        folders / "train", f"{tmp_path}/model.py:Net", "knn", normalization="half"
    )
    paths = sorted((folders / "unseen").iterdir())
    with ProcessPoolExecutor(1, get_context("spawn")) as workers, ThreadPoolExecutor(8) as threads:
        for detector in (openood_diffnb.load(saved), own):
            assert list(threads.map(detector.score, paths)) == list(map(detector.score, paths))
            assert workers.submit(detector.score, paths).result() == detector.score(paths)


def test_a_fitted_detector_is_not_changed_by_later_training(folders, checkpoint):
    net = load_model(str(checkpoint)).net
    detector = openood_diffnb.fit(folders / "train", net, "msp", normalization="half")
    before = detector.score(folders / "new")
    net.fc.weight.data.zero_()
    assert detector.score(folders / "new") == before


def test_one_bad_image_does_not_cost_the_batch(saved, folders):
    whole = (folders / "new/0.png").read_bytes()
    verdicts = openood_diffnb.load(saved).score([Image.open(io.BytesIO(whole[:70])), whole])
    assert [(v.conf is None, v.error is None) for v in verdicts] == [(True, False), (False, True)]


def test_a_detector_loads_without_a_temporary_folder(python, saved, folders, monkeypatch):
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    code = "import sys, tempfile, openood_diffnb; tempfile._candidate_tempdir_list = list; "
    code += "print(openood_diffnb.load(sys.argv[1]).score(sys.argv[2]))"
    assert "is_ood=True" in python("-c", code, saved, folders / "new/0.png")
