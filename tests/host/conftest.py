import os
import shutil

import pytest
import torch

import openood_diffnb
from openood_diffnb.classifiers.resnet import ResNet18
from openood_diffnb.training.building import build_denoiser
from openood_diffnb.training.recipe import load_recipe


@pytest.fixture(scope="package")
def workspace(tmp_path_factory, write_cifar):
    """A copy of the checkout, because eval_ood.py reads `data` and `configs` beside itself."""
    if not os.environ.get("OPENOOD_ROOT"):
        pytest.skip("set OPENOOD_ROOT to an OpenOOD checkout")
    root = tmp_path_factory.mktemp("host") / "checkout"
    unused = shutil.ignore_patterns(".git", "data", "results", "assets")
    shutil.copytree(os.environ["OPENOOD_ROOT"], root, ignore=unused)
    write_cifar(root / "data")
    (root / "nets/s0").mkdir(parents=True)
    state = {f"module.{name}": value for name, value in ResNet18(10).state_dict().items()}
    torch.save(state, root / "nets/s0/best.ckpt")
    recipe = load_recipe(["small"], {"widths": "8,8,8"})
    build_denoiser(recipe, 10, 32).write(root / "denoiser")
    return root


@pytest.fixture
def host(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    openood_diffnb.register()
    return workspace
