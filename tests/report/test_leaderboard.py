import csv
import json

import numpy as np
import pytest

from openood_diffnb.benchmark.boards import boards
from openood_diffnb.benchmark.score_files import write_scores
from openood_diffnb.detectors.scoring import Scores


@pytest.fixture
def official(diffnb, eval_arguments, tmp_path):
    """A perfect run with a board's lists, and any of them at another size."""
    diffnb(*eval_arguments, "--postprocessor=msp", "--out", tmp_path)
    path = tmp_path / "msp/run.json"

    def write(board, fsood=False, sizes=None, **facts):
        shifted = boards()[board].shifted_sizes if fsood else {}
        for name, count in (boards()[board].sizes | shifted | (sizes or {})).items():
            zeros = np.zeros(count, np.int64)
            scores = Scores(zeros, zeros + (name in (board, *shifted)), zeros, zeros.astype(str))
            write_scores(tmp_path / f"msp/scores/{name}.npz", scores)
        names = list(boards()[board].sizes)
        facts |= {"id": board, "csid": list(shifted), "files": {}}
        facts |= {"groups": {"nearood": names[1:3], "farood": names[3:]}}
        path.write_text(json.dumps(json.loads(path.read_text()) | facts))
        return path.parent

    return write


@pytest.mark.parametrize(
    ("board", "fsood", "network", "cells", "file"),
    [
        ("cifar10", False, "ResNet18_32x32", ["ResNet18", "100 epochs"], "cifar10.csv"),
        ("cifar100", False, "ResNet18", ["ResNet18", "100 epochs"], "cifar100.csv"),
        ("imagenet200", True, "resnet18", ["ResNet18", "90 epochs"], "imagenet200_fsood.csv"),
        ("imagenet", False, "resnet50", ["ResNet50", "torchvision ckpt"], "imagenet1k_ood.csv"),
        ("imagenet", True, "vit_b_16", ["ViT-B/16", ""], "imagenet1k_fsood.csv"),
    ],
)
def test_a_row_has_its_boards_spelling(
    diffnb, official, tmp_path, board, fsood, network, cells, file
):
    output = diffnb(
        "report", official(board, fsood, classifier=network), "--out", tmp_path / "r.csv"
    )
    _, row = csv.reader((tmp_path / "r.csv").read_text().splitlines())
    assert row == ["CrossEntropy", "MSP", "100.00", "100.00", "100.00", "No", *cells]
    assert f"results/{file}" in output


def test_a_new_method_declares_its_model_in_a_form_fit_for_a_file_name(diffnb, official, tmp_path):
    run = official("cifar10", method="diffnb", postprocessor="diffnb", extra_model="a/b " * 99)
    assert "papers.csv: DiffNB,https" in diffnb("report", run, "--out", tmp_path / "r.csv")
    (row,) = csv.DictReader((tmp_path / "r.csv").read_text().splitlines())
    assert row["Additional_Description"].startswith("100 epochs; uses a-b a-b")
    (tmp_path / f"CrossEntropy_DiffNB_ResNet18_{row['Additional_Description']}.json").touch()


def test_a_row_needs_the_official_sizes(diffnb, official):
    run = official("cifar10", sizes={"tin": 2500})
    assert "tin has 2500 images, not 7793" in diffnb(
        "report", run, "--format=leaderboard", status=1
    )
