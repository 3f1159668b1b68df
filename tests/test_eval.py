import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from openood_diffnb.benchmark.classifiers import load_network
from openood_diffnb.benchmark.metrics import auroc, bootstrap_auroc, ood_metrics
from openood_diffnb.benchmark.resnet import ResNet18
from openood_diffnb.benchmark.runs import Run


def test_fpr_counts_rejected_id_images():
    inside = np.arange(100.0)
    outside = np.concatenate([np.full(94, -1.0), np.full(6, 29.5)])
    assert ood_metrics(inside, outside)[:2] == pytest.approx([30, 100 - 6 * 0.3])


def test_the_bootstrap_has_the_spread_of_fresh_samples():
    random = np.random.RandomState(0)

    def draw():
        return random.normal(1.5, size=300).round(1), random.normal(size=200).round(1)

    inside, outside = draw()
    draws = bootstrap_auroc(inside, {"a": outside}, {"near": ["a"]})["near"]
    assert draws.mean() == pytest.approx(auroc(inside, outside), abs=0.2)
    assert draws.std() == pytest.approx(np.std([auroc(*draw()) for _ in range(300)]), rel=0.25)


def test_eval_writes_the_documented_files(diffnb, eval_arguments, conditional, tmp_path):
    arguments = [*eval_arguments, "--postprocessor", "diffnb", "--set", f"denoiser={conditional}"]
    diffnb(*arguments, "--set", "steps=1", "--out", tmp_path)
    table = pd.read_csv(tmp_path / "diffnb/ood.csv", index_col="dataset")
    assert list(table.index) == ["digits6to9", "nearood", "photos", "farood"]
    assert list(table.columns) == ["FPR@95", "AUROC", "AUPR_IN", "AUPR_OUT", "ACC"]
    inside, outside = (np.load(tmp_path / f"diffnb/scores/{n}.npz") for n in ("digits", "photos"))
    is_id = np.concatenate([inside["label"], outside["label"]]) >= 0
    expected = 100 * roc_auc_score(is_id, np.concatenate([inside["conf"], outside["conf"]]))
    assert table["AUROC"]["photos"] == pytest.approx(expected, abs=0.005)
    assert inside["image_name"][1] == "test/00004.png"
    facts = json.loads((tmp_path / "diffnb/run.json").read_text())
    assert (facts["options"]["steps"], facts["device"]) == (1, "cpu")
    assert facts["images_per_second"] > 0

    diffnb(*arguments, "--set", "steps=1", "--batch-size", 7, "--out", tmp_path)
    assert pd.read_csv(tmp_path / "diffnb/ood.csv", index_col="dataset").equals(table)
    assert Run(tmp_path / "diffnb").facts["images_per_second"] is None


def test_seeds_give_mean_and_sd_and_their_own_search(diffnb, eval_arguments, checkpoint, tmp_path):
    for seed in range(3):
        state = torch.load(checkpoint)
        state["layer4.1.bn2.bias"] += seed / 2
        (tmp_path / f"nets/s{seed}").mkdir(parents=True)
        torch.save(state, tmp_path / f"nets/s{seed}/best.ckpt")
    (tmp_path / "nets/samples").mkdir()
    diffnb(
        *eval_arguments,
        "--classifier",
        tmp_path / "nets",
        "--postprocessor",
        "knn",
        "--out",
        tmp_path,
    )
    values = [Run(tmp_path / f"knn/s{seed}").mean["AUROC"]["nearood"] for seed in range(3)]
    cell = pd.read_csv(tmp_path / "knn/ood.csv", index_col=0)["AUROC"]["nearood"]
    assert cell == f"{np.mean(values):.2f} ± {np.std(values):.2f}"
    facts = Run(tmp_path / "knn/s1").facts
    assert len(facts["search"]) == 5
    assert facts["options"] == max(facts["search"], key=lambda row: row["auroc"])["point"]


def test_a_parallel_checkpoint_from_a_gpu_loads(checkpoint, tmp_path, monkeypatch):
    state = torch.load(checkpoint)
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        torch.save({f"module.{k}": v for k, v in state.items()}, tmp_path / "gpu.ckpt")
    assert torch.equal(load_network(str(tmp_path / "gpu.ckpt")).fc.weight, state["fc.weight"])


def test_pickled_code_never_runs(diffnb, eval_arguments, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"fc.weight": Payload()}, tmp_path / "bad.ckpt")
    arguments = ["--classifier", tmp_path / "bad.ckpt", "--postprocessor", "msp", "--out", tmp_path]
    assert "pickled code is never run" in diffnb(*eval_arguments, *arguments, status=1)
    assert not (tmp_path / "ran").exists()


def test_problems_stop_the_run_before_any_scoring(diffnb, eval_arguments, data, cache, tmp_path):
    def failure(*more):
        return diffnb(
            *eval_arguments, "--postprocessor", "msp", "--out", tmp_path / "o", *more, status=1
        )

    torch.save(ResNet18(10, 8).state_dict(), tmp_path / "ten.ckpt")
    assert "has 10 classes, but digits has 6" in failure("--classifier", tmp_path / "ten.ckpt")
    assert "unknown option `tiemstep`" in failure(
        "--postprocessor", "diffnb", "--set", "tiemstep=2"
    )
    tiny = ["--config", "small", *(f"--set={x}" for x in ("widths=8", "steps=1", "image_size=4"))]
    diffnb("train", *eval_arguments[1:5], *tiny, "--out", tmp_path / "d")
    assert "wrong size" in failure("--postprocessor", "diffnb", "--set", f"denoiser={tmp_path}/d")
    copy = shutil.copytree(data, tmp_path / "data")
    (copy / "lists/train.txt").unlink()
    assert "train.txt" in failure("--data-root", copy, "--postprocessor", "knn")
    (copy / "images/ood_photos/00008.png").unlink()
    assert "ood_photos.txt, line 3" in failure("--data-root", copy)
    (tmp_path / "o/msp").mkdir(parents=True)
    (tmp_path / "o/msp/notes.txt").write_text("mine")
    assert "notes.txt" in failure()
    assert not cache.exists()


def test_a_missing_host_says_how_to_get_it(python, monkeypatch):
    monkeypatch.delenv("OPENOOD_ROOT", raising=False)
    assert "git clone" in python("-m", "openood_diffnb", "openood", "main.py", status=1)


def test_help_does_not_import_torch(python):
    python("-c", "import sys, openood_diffnb.cli.main; assert 'torch' not in sys.modules")


def test_adversarial_sets_are_ordinary_lists(diffnb, eval_arguments, benchmark, tmp_path):
    diffnb("attack", *eval_arguments[1:], "--count", 6, "--out", tmp_path / "sets")
    config = tmp_path / "sets/adversarial.yml"
    diffnb(*eval_arguments, "--config", config, "--postprocessor", "msp", "--out", tmp_path)
    run, originals = Run(tmp_path / "msp"), benchmark.test.spread(6)
    change = {n: (run.images(n).read().int() - originals.read()).abs() for n in run.ood_names}
    assert change["pgd"].max() == 8
    assert 0 < change["onepixel"].any(1).sum((1, 2)).max() <= 10
    assert (run.seeds[0]["onepixel"].pred != originals.labels).sum() >= 3


def test_a_data_set_in_openoods_own_spelling(diffnb, eval_arguments, data, tmp_path):
    """Paths that start with ./data, loader settings, and a normalisation in numbers."""
    text = (data / "digits.yml").read_text()
    text = text.replace("data_dir: ", "data_dir: ./data/").replace("_pth: ", "_pth: ./data/")
    numbers = "mean: [0.5, 0.5, 0.5]\n  std: [5e-1, 0.5, 0.5]\n  num_workers: '@{num_workers}'"
    (tmp_path / "own.yaml").write_text(text.replace("normalization_type: half", numbers))
    arguments = ["--postprocessor=msp", "--out", tmp_path]
    diffnb(*eval_arguments, *arguments)
    expected = str(Run(tmp_path / "msp"))
    assert expected in diffnb(
        "eval", "--config", tmp_path / "own.yaml", *eval_arguments[3:], *arguments
    )
