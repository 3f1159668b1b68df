import pytest
import torch
import yaml

import openood_diffnb
from openood_diffnb.benchmark.datasets import load_benchmark
from openood_diffnb.benchmark.runs import Run
from openood_diffnb.classifiers.loading import load_model

BROKEN = """
from openood_diffnb import Detector

class Broken(Detector):
    def score(self, pixels):
        raise RuntimeError("no luck")
"""


def test_evaluate_returns_what_the_command_writes(
    diffnb, eval_arguments, data, checkpoint, tmp_path
):
    diffnb(*eval_arguments, "--postprocessor=knn", "--set=K=3", "--out", tmp_path)
    expected, net = Run(tmp_path / "knn").mean, load_model(checkpoint).net
    assert openood_diffnb.evaluate(data / "digits.yml", net, "knn", data_root=data, K=3).equals(
        expected
    )
    other = load_model(checkpoint).net
    torch.nn.init.normal_(other.fc.bias)
    table = openood_diffnb.evaluate(
        data / "digits.yml", [net, other], ["msp", "knn K=3"], data_root=data
    )
    assert table.loc["knn K=3", "AUROC"].equals(expected["AUROC"])  # it ignores the head
    assert table.loc[("msp", "nearood"), "AUROC s.d."] > 0


def test_one_that_fails_leaves_the_others_results(diffnb, eval_arguments, tmp_path):
    (tmp_path / "b.py").write_text(BROKEN)
    names = [f"--postprocessor={tmp_path}/b.py:Broken", "--postprocessor=msp"]
    output = diffnb(*eval_arguments, *names, "--out", tmp_path, status=1)
    assert "1 of 2 postprocessors failed\nBroken: no luck" in output
    assert str(Run(tmp_path / "msp")) in output
    with pytest.raises(openood_diffnb.DiffNBError) as error:
        openood_diffnb.evaluate(
            eval_arguments[2],
            eval_arguments[6],
            [f"{tmp_path}/b.py:Broken", "msp"],
            data_root=eval_arguments[4],
        )
    assert error.value.table.loc["msp"].equals(Run(tmp_path / "msp").mean)


def test_an_open_set_config_has_one_group_and_no_search(diffnb, eval_arguments, data, tmp_path):
    config = yaml.safe_load((data / "digits.yml").read_text())
    config["dataset"]["normalization_type"] = "mnist"
    config["ood_dataset"] = {
        "val": config["dataset"]["test"],
        "osr": config["ood_dataset"]["nearood"],
    }
    (tmp_path / "osr.yml").write_text(yaml.safe_dump(config))
    diffnb(*eval_arguments, "--id", tmp_path / "osr.yml", "--postprocessor=knn", "--out", tmp_path)
    run = Run(tmp_path / "knn")
    assert (list(run.mean.index), run.facts["search"]) == (["digits6to9", "osr"], [])
    assert run.mean["AUROC"]["osr"] > 90


def test_fsood_adds_the_shifted_sets_or_is_refused(data):
    assert load_benchmark("imagenet200", data).shifted == []
    assert load_benchmark("imagenet200", data, fsood=True).shifted == [
        "imagenet_v2",
        "imagenet_c",
        "imagenet_r",
    ]
    with pytest.raises(openood_diffnb.DiffNBError, match="needs `csid`"):
        load_benchmark("cifar100", data, fsood=True)
