import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from sklearn.metrics import roc_auc_score

from openood_diffnb import load_denoiser
from openood_diffnb.benchmark.runs import Run
from openood_diffnb.benchmark.score_files import read_scores, write_scores
from openood_diffnb.classifiers.resnet import ResNet18
from openood_diffnb.core.files import checksums, write_text
from openood_diffnb.detectors.scoring import Scores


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


@pytest.fixture
def seeds(checkpoint, tmp_path):
    for seed in range(3):
        state = torch.load(checkpoint)
        state["layer4.1.bn2.bias"] += seed / 2
        (tmp_path / f"nets/s{seed}").mkdir(parents=True)
        torch.save(state, tmp_path / f"nets/s{seed}/best.ckpt")
    (tmp_path / "nets/samples").mkdir()
    return ["--classifier", tmp_path / "nets", "--out", tmp_path]


def sweep(folder, *counts):
    given = {"name": "knn", "postprocessor_sweep": {"K_list": list(counts)}}
    (folder / "sweep.yml").write_text(yaml.safe_dump({"postprocessor": given}))
    return ["--config", folder / "sweep.yml"]


def test_seeds_give_mean_and_sd_and_their_own_search(diffnb, eval_arguments, seeds, tmp_path):
    diffnb(*eval_arguments[:-2], *seeds, *sweep(tmp_path, 1, 3, 9, 27, 81))
    values = [Run(tmp_path / f"knn/s{seed}").mean["AUROC"]["nearood"] for seed in range(3)]
    cell = pd.read_csv(tmp_path / "knn/ood.csv", index_col=0)["AUROC"]["nearood"]
    assert cell == f"{np.mean(values):.2f} ± {np.std(values):.2f}"
    facts = Run(tmp_path / "knn/s1").facts
    assert len(facts["search"]) == 5
    assert facts["options"]["K"] == max(facts["search"], key=lambda row: row["auroc"])["point"]["K"]
    assert Run(tmp_path / "knn").facts["search"]["s1"] == facts["search"]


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
    (tmp_path / "o/msp/ood.csv").write_text("mine")
    assert "ood.csv was not written" in failure()
    assert not cache.entries()


def test_adversarial_sets_are_ordinary_lists(diffnb, eval_arguments, benchmark, tmp_path):
    diffnb("attack", *eval_arguments[1:], "--count", 6, "--out", tmp_path / "sets")
    config = tmp_path / "sets/adversarial.yml"
    diffnb(*eval_arguments, "--config", config, "--postprocessor", "msp", "--out", tmp_path)
    run, originals = Run(tmp_path / "msp"), benchmark.test.spread(6)
    change = {n: (run.images(n).read().int() - originals.read()).abs() for n in run.ood_names}
    assert change["pgd"].max() == 8
    assert 0 < change["onepixel"].any(1).sum((1, 2)).max() <= 10
    assert (run.seeds[0]["onepixel"].pred != originals.labels).sum() >= 3


def test_scores_that_ignore_the_classifier_show_no_spread(
    diffnb, eval_arguments, seeds, conditional, tmp_path
):
    options = ["--postprocessor=condrecon", "--set=trials=1", f"--set=denoiser={conditional}"]
    diffnb(*eval_arguments[:-2], *seeds, *options)
    row = pd.read_csv(tmp_path / "condrecon/ood.csv", index_col=0, dtype=str).loc["nearood"]
    assert ["±" in cell for cell in row] == [False] * 4 + [True]


def test_a_search_that_finds_nothing_stops(diffnb, eval_arguments, tmp_path):
    output = diffnb(*eval_arguments, *sweep(tmp_path, 500, 600), "--out", tmp_path, status=1)
    assert "best validation AUROC is" in output


def test_every_output_names_the_exact_denoiser(diffnb, eval_arguments, tmp_path):
    output = diffnb(*eval_arguments, "--postprocessor=diffnb", "--out", tmp_path)
    assert output.count("exact denoiser") == 2  # the log and the table
    assert Run(tmp_path / "diffnb").facts["options"]["denoiser"] == "exact"
    for kind in ("markdown", "latex"):
        assert "exact denoiser" in diffnb("report", tmp_path, f"--format={kind}")


def test_a_denoiser_that_has_seen_an_ood_set_is_marked(
    diffnb, eval_arguments, conditional, tmp_path
):
    denoiser = load_denoiser(conditional)
    denoiser.card = denoiser.card.replace(seen=["ood_photos"])
    denoiser.write(tmp_path / "d")
    options = ["--postprocessor=diffnb", "--set=steps=1", f"--set=denoiser={tmp_path}/d"]
    assert "uses outlier data" in diffnb(*eval_arguments, *options, "--out", tmp_path)


def test_shifted_sets_count_as_in_distribution(diffnb, eval_arguments, tmp_path):
    listed = {"data_dir": "images", "imglist_pth": "lists/val.txt"}
    config = {"ood_dataset": {"csid": {"datasets": ["blurred"], "blurred": listed}}}
    (tmp_path / "fsood.yml").write_text(yaml.safe_dump(config))
    arguments = [*eval_arguments, "--postprocessor=msp", "--out", tmp_path]
    assert "full spectrum" in diffnb(*arguments, "--config", tmp_path / "fsood.yml")
    run = Run(tmp_path / "msp")
    confs = [run.seeds[0][name].conf for name in ("digits", "blurred", "photos")]
    is_id = np.repeat([1, 1, 0], list(map(len, confs)))
    assert run.mean["AUROC"]["photos"] == pytest.approx(
        100 * roc_auc_score(is_id, np.concatenate(confs))
    )
    assert "another benchmark" in diffnb(*arguments, status=1)


def test_a_rerun_keeps_the_users_files(diffnb, eval_arguments, seeds, data, tmp_path):
    arguments = [*eval_arguments, "--postprocessor=msp", "--out", tmp_path]
    diffnb(*eval_arguments[:-2], "--postprocessor=msp", *seeds)
    shutil.copytree(tmp_path / "msp/s0", tmp_path / "msp/backup")
    for name in (".git/HEAD", "scores/mine.ipynb", "s1/notes.txt"):
        write_text(tmp_path / "msp" / name, "mine")
    diffnb(*arguments)
    kept = {name for name in checksums(tmp_path / "msp") if not name.startswith(".diffnb")}
    assert {".git/HEAD", "scores/mine.ipynb", "s1/notes.txt", "backup/run.json"} <= kept
    assert not any(name.startswith(("s0", "s2", "s1/scores")) for name in kept)
    (tmp_path / "other.yml").write_text("dataset: {name: other}")
    assert "another benchmark" in diffnb(*arguments, "--config", tmp_path / "other.yml", status=1)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:200]])
@pytest.mark.parametrize("name", ["run.json", "scores/photos.npz"])
def test_a_damaged_run_is_named_in_one_line(diffnb, tmp_path, name, damage):
    path = shutil.copytree(Path(__file__).parents[1] / "stored/v1/run", tmp_path / "run") / name
    path.write_bytes(damage(path.read_bytes()))
    output = diffnb("report", tmp_path / "run", "--format=markdown", status=1)
    assert (output.count("\n"), path.name in output) == (1, True)


def test_one_long_name_does_not_swell_the_scores(tmp_path):
    names, zeros = ["x" * 200, *(f"{row}.png" for row in range(20_000))], np.zeros(20_001, int)
    write_scores(tmp_path / "a.npz", Scores(zeros, zeros, zeros, np.array(names)))
    assert (tmp_path / "a.npz").stat().st_size < sum(map(len, names))
    assert read_scores(tmp_path / "a.npz").image_name.tolist() == names
