"""Every example in the README and the manual, in order, on tiny data laid out as the pages say.

A block whose first line is a file's name, as a comment, is saved as that file.
"""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import huggingface_hub
import pytest
import torch
import yaml
from PIL import Image
from sklearn.datasets import load_digits

from benchmarks.__main__ import commands
from benchmarks.docs import ROOT, pages
from benchmarks.lab import PUBLIC_CIFAR10
from benchmarks.record import sources
from openood_diffnb.classifiers.resnet import ResNet18
from openood_diffnb.detectors.diffnb.options import LOOKUP_DEFAULTS, SAMPLING_DEFAULTS
from openood_diffnb.detectors.registry import Setup

BLOCK = re.compile(r"```(sh|python|yaml)\n(.*?)```", re.DOTALL)
EXAMPLES = {page.name: BLOCK.findall(page.read_text(encoding="utf-8")) for page in pages()}
COMMON_OPTIONS = {"denoiser", "resize", "seed", "precision", "compile"}
SET_UP = ("make test", "make lint", "make wheel", "pip install", "git clone", "export ")
BRIEF_TRAINING = [
    "--set=steps=1",
    "--set=batch_size=4",
    "--set=validation_images=2",
]
NO_SAMPLES = "--set=grid_images=0"
# Added to a command so that it takes seconds.
SHORTER = {
    "diffnb train": BRIEF_TRAINING,
    **{f"--config {name}": [NO_SAMPLES] for name in ("guide", "small", "addon")},
    "benchmarks growth": [*BRIEF_TRAINING, "--limit=3"],
    "benchmarks resnet": ["--epochs=1"],
    "benchmarks gpu": [
        "--limit=4",
        "--compared=2",
        "--width=2",
        "--row=knn",
        "--recipe=small",
        "--set=batch_size=2",
    ],
    "benchmarks reproduce": [
        *BRIEF_TRAINING,
        NO_SAMPLES,
        "--set=widths=8",
        "--set=attention_levels=",
        "--epochs=1",
        "--width=8",
        "--limit=1",
    ],
    "diffnb attack": ["--count=1"],
    "diffnb sample": ["--steps=1", "--count=1"],
    "diffnb interpolate": ["--steps=1", "--frames=2"],
    "--postprocessor diffnb_paper": ["--set=steps=1", "--set=trials=1"],
    "train_denoiser.yml": ["--trainer.trainer_args.steps=1", "--optimizer.num_epochs=1"],
}
MODEL = """
from torch import nn
from openood_diffnb.classifiers.loading import load_model

def build():
    return nn.Sequential(nn.AdaptiveAvgPool2d(8), load_model({!r}).net)
"""


@pytest.fixture
def workspace(page, tmp_path, monkeypatch, write_cifar, data, folders, checkpoint):
    root = tmp_path / "workspace"
    if page == "openood.md":
        if not os.environ.get("OPENOOD_ROOT"):
            pytest.skip("set OPENOOD_ROOT to an OpenOOD checkout")
        shutil.copytree(
            os.environ["OPENOOD_ROOT"],
            root,
            ignore=shutil.ignore_patterns(".git", "data", "results", "assets"),
        )
    write_cifar(root / "data")
    monkeypatch.chdir(root)
    monkeypatch.syspath_prepend(root)
    monkeypatch.delitem(sys.modules, "model", raising=False)
    seed = Path("results/cifar10_resnet18_32x32_base_e100_lr0.1_default/s0")
    seed.mkdir(parents=True)
    torch.save(ResNet18(10, 64 if page == "openood.md" else 4).state_dict(), seed / "best.ckpt")
    for source, name in (
        ("train", "photos/train"),
        ("calibration", "photos/held_out"),
        ("new", "incoming"),
    ):
        shutil.copytree(folders / source, name)
    if page == "README.md":  # a ResNet-18 at 224 pixels is slow
        for path in Path("photos").glob("*/**/*.png"):
            if int(path.stem) % 4:
                path.unlink()
    for number, name in enumerate(("incoming/odd.jpg", "cat.png", "car.png")):
        Image.open(f"incoming/{number}.png").save(name)
    Path("model.py").write_text(MODEL.format(str(checkpoint)))
    shutil.copytree(data, "plants")
    shutil.copy("plants/lists/ood_photos.txt", "plants/lists/weeds.txt")
    digits = load_digits()
    for row in range(200):
        Path(f"mnist/{digits.target[row]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((15 * digits.images[row]).astype("uint8")).save(
            f"mnist/{digits.target[row]}/{row}.png"
        )
    return root


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_the_examples_run(page, workspace, diffnb, python, monkeypatch):
    monkeypatch.setattr("openood_diffnb.cli.demo.DENOISER_RECIPE", {"steps": 5, "widths": [8]})
    monkeypatch.setattr("openood_diffnb.detectors.diffknn.probe.MIN_STEPS", 20)
    monkeypatch.setattr("gdown.download", None)
    if page in ("README.md", "denoisers.md", "deploy.md"):
        try:
            huggingface_hub.hf_hub_download(PUBLIC_CIFAR10, "config.json")
        except OSError, huggingface_hub.errors.HfHubHTTPError:
            pytest.skip(f"{PUBLIC_CIFAR10} is out of reach")

    def run(line):
        words = shlex.split(line.replace("make demo", "diffnb demo"), comments=True)
        words += [word for key, more in SHORTER.items() if key in line for word in more]
        if words[:2] == ["diffnb", "openood"]:
            diffnb("openood", "--root", workspace, *words[2:])
        elif words[0] == "diffnb":
            diffnb(*words[1:])
        elif words[0] == "torchrun":
            python("-m", "torch.distributed.run", "--local-addr=127.0.0.1", *words[1:])
        else:
            assert words[:3] == ["python", "-m", "benchmarks"]
            commands(words[3:], standalone_mode=False)
        if "--out" in words:
            assert Path(words[words.index("--out") + 1]).exists()

    for language, code in EXAMPLES[page]:
        if named := re.match(r"# (\S+\.\w+)\n", code):
            Path(named[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, {})
        else:
            assert language == "sh"
            for line in code.replace("\\\n", "").splitlines():
                needs_host = "reproduce" in line and not os.environ.get("OPENOOD_ROOT")
                if line and not line.startswith(SET_UP) and not needs_host:
                    run(line)


@pytest.mark.parametrize("source", sources().values(), ids=lambda source: source["table"])
def test_each_result_is_in_the_manual_once_and_its_command_still_parses(source):
    text = "".join(page.read_text(encoding="utf-8") for page in pages())
    assert text.count(f"<!-- results: {source['table']} -->") == 1
    name, *arguments = shlex.split(source["command"])[3:]
    command = commands.commands[name]
    _, unparsed, _ = command.make_parser(command.context_class(command)).parse_args(arguments)
    assert unparsed == []


def test_the_tables_of_options_show_the_defaults():
    text = (ROOT / "docs/diffnb.md").read_text(encoding="utf-8")
    own, paper = (Setup.named(name).args for name in ("diffnb", "diffnb_paper"))
    columns = {
        1: [own],
        2: [own, paper],
        3: [own | LOOKUP_DEFAULTS, own | SAMPLING_DEFAULTS, paper],
    }
    rows = re.findall(r"^\| `(\w+)` \| (.*) \|[^|]*\|$", text, re.MULTILINE)
    assert {option for option, _ in rows} == own.keys() - COMMON_OPTIONS
    for option, cells in rows:
        shown = [yaml.safe_load(cell.strip("`")) for cell in cells.split(" | ")]
        assert shown == [defaults[option] for defaults in columns[len(shown)]], option


def test_a_package_imports_only_those_above_it():
    order = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/development.md").read_text(), re.MULTILINE)
    for place, package in enumerate(order):
        banned = "|".join([*order[place + 1 :], "benchmark" if package == "deploy" else "tests"])
        for path in (ROOT / "openood_diffnb" / package).rglob("*.py"):
            assert not re.search(rf"from \.\.+({banned})\b", path.read_text(encoding="utf-8")), path
