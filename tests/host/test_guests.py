"""OpenOOD's own postprocessors in `diffnb eval`, and its ImageNet benchmarks."""

import numpy as np
import pytest
import timm
import torch
import yaml
from PIL import Image
from torch import nn

import openood_diffnb
from openood_diffnb import DiffNBError
from openood_diffnb.benchmark.runs import Run
from openood_diffnb.classifiers.resnet import ResNet18
from openood_diffnb.core.config import CONFIGS


class Plain(nn.Module):
    """Hides a network's flags and methods."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


@pytest.fixture
def narrow(host):
    from openood.networks import ResNet18_32x32

    torch.manual_seed(0)
    ours, theirs = ResNet18(10, 4).eval(), ResNet18_32x32(num_classes=10)
    for name, layer in ours.named_children():
        setattr(theirs, name, layer)
    theirs.feature_size = 32
    return ours, theirs.eval()


@pytest.mark.parametrize("name", ["ash", "scale", "react", "fdbd", "gen", "odin", "dice", "nci"])
def test_any_network_gives_the_evaluators_five_columns(narrow, name):
    from openood.evaluation_api import Evaluator

    expected = Evaluator(narrow[1], "cifar10", postprocessor_name=name, num_workers=0).eval_ood()
    for net in (narrow[0], Plain(narrow[0])):
        np.testing.assert_allclose(
            openood_diffnb.evaluate("cifar10", net, name), expected, atol=0.01
        )


def test_options_are_bound_by_name(narrow, tmp_path):
    def conf(name, **options):
        openood_diffnb.evaluate("cifar10", narrow[0], name, out=tmp_path, **options)
        return Run(tmp_path / name).seeds[0]["tin"].conf

    sweep = {"name": "gen", "postprocessor_sweep": {"M_list": [3], "gamma_list": [0.5]}}
    (tmp_path / "gen.yml").write_text(yaml.safe_dump({"postprocessor": sweep}))
    swept = conf("gen", config=tmp_path / "gen.yml")
    top = (
        narrow[0](((Run(tmp_path / "gen").images("tin").read() / 255) - MEAN) / STD)
        .softmax(1)
        .topk(3)
        .values
    )
    np.testing.assert_allclose(swept, -(top * (1 - top)).sqrt().sum(1).detach(), rtol=1e-4)
    np.testing.assert_array_equal(conf("gen", gamma="5e-1", M="3"), swept)
    conf("odin", temperature=1000)
    assert [list(row["point"]) for row in Run(tmp_path / "odin").facts["search"]] == [["noise"]] * 2


MEAN, STD = torch.tensor([[0.4914, 0.4822, 0.4465], [0.2470, 0.2435, 0.2616]])[..., None, None]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("rankfeat", "one of OpenOOD's ResNets"),
        ("godin", "trained for it"),
        ("vim", "--set vim.dim="),
        ("draem", "anomaly-detection"),
        ("gen gama=1", "did you mean `gamma`"),
        ("gen gamma=high", "not a number"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(host, cache, name, message):
    net = timm.create_model("test_resnet", num_classes=10)
    with pytest.raises(DiffNBError, match=message):
        openood_diffnb.evaluate("cifar10", net, ["msp", name])
    assert not cache.entries()


def test_only_the_lists_that_a_method_reads_are_needed(narrow, tmp_path):
    config = {"dataset": {"train": None, "val": None}, "ood_dataset": {"val": None}}
    (tmp_path / "bare.yml").write_text(yaml.safe_dump(config))
    table = openood_diffnb.evaluate(
        "cifar10", narrow[0], ["openood.msp", "msp"], config=tmp_path / "bare.yml"
    )
    np.testing.assert_allclose(table.loc["openood.msp"], table.loc["msp"])


def test_the_manual_names_every_method_that_cannot_run_with_any_network(host):
    from openood_diffnb.host.methods import host_postprocessors, needs_of

    text = (CONFIGS.parent / "docs/openood.md").read_text()
    for name in host_postprocessors():
        needs = needs_of(name)
        assert f"`{name}`" in text or not (needs.refused or needs.network or needs.needs), name


@pytest.mark.parametrize("board", ["imagenet200", "imagenet"])
def test_the_imagenet_boards_equal_openoods(host, tmp_path, board):
    from openood.evaluation_api import Evaluator
    from openood.evaluation_api.datasets import DATA_INFO, benchmarks_dict

    info, random = DATA_INFO[board], np.random.RandomState(0)
    groups = (info["id"], info["csid"], info["ood"], info["ood"]["near"], info["ood"]["far"])
    for group in groups:
        for name, entry in group.items():
            if isinstance(entry, dict) and "imglist_path" in entry:
                lines, stem = [], entry["imglist_path"].rpartition("/")[2][:-4]
                (folder := tmp_path / entry["data_dir"] / stem).mkdir(parents=True)
                for row in range(4):
                    size = (224, 224) if name == "imagenet_c" else (90 + 9 * row, 100)
                    Image.fromarray(random.randint(0, 256, (6, 6, 3), np.uint8)).resize(size).save(
                        folder / f"{row}.png"
                    )
                    lines.append(f"{stem}/{row}.png {row if group in groups[:2] else -1}\n")
                (tmp_path / entry["imglist_path"]).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / entry["imglist_path"]).write_text("".join(lines))
    for name in benchmarks_dict[board]:  # so that OpenOOD downloads nothing
        kind = "images_classic" if name == "texture" else "images_largescale"
        (tmp_path / kind / name / name).mkdir(parents=True)
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.AvgPool2d(56), nn.Flatten(), nn.Linear(48, 9), nn.Linear(9, info["num_classes"])
    )
    for name in ("msp", "diffnb"):
        api = Evaluator(net, board, str(tmp_path), postprocessor_name=name, num_workers=0)
        for part in (api.dataloader_dict, api.scores):
            part["csid"].pop("imagenet_es", None)  # it is not on the board
        for fsood in (False, True):
            out = tmp_path / f"{fsood}"
            ours = openood_diffnb.evaluate(
                board, net, name, data_root=tmp_path, fsood=fsood, out=out
            )
            np.testing.assert_allclose(ours, theirs := api.eval_ood(fsood), atol=0.01)
            assert list(ours.index) == list(theirs.index)
        shifted = Run(out / name).seeds[0]["imagenet_c"].conf
        np.testing.assert_allclose(shifted, api.scores["csid"]["imagenet_c"][1], rtol=1e-3)
