"""Against a real, unedited OpenOOD checkout, with all data present so that none is fetched."""

import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import openood_diffnb
from benchmarks.__main__ import commands
from openood_diffnb.benchmark.datasets import load_benchmark
from openood_diffnb.benchmark.runs import Run
from openood_diffnb.classifiers.resnet import ResNet18
from openood_diffnb.core.config import CONFIGS
from openood_diffnb.core.files import write_text

DATA_CONFIGS = [
    "configs/datasets/cifar10/cifar10.yml",
    "configs/preprocessors/base_preprocessor.yml",
]
TEST_CONFIGS = [
    *DATA_CONFIGS,
    "configs/datasets/cifar10/cifar10_ood.yml",
    "configs/networks/resnet18_32x32.yml",
    "configs/pipelines/test/test_ood.yml",
]
EVAL = ["eval", "--id=cifar10", "--data-root=data", "--classifier=nets/s0"]
EVAL_OOD = ["scripts/eval_ood.py", "--root=nets"]


def configure(host, name, sweep=None, **options):
    path = host / "configs/postprocessors" / f"{name}.yml"
    given = {"name": name, "APS_mode": bool(sweep), "postprocessor_sweep": sweep}
    given["postprocessor_args"] = {"denoiser": "denoiser", **options}
    path.write_text(yaml.safe_dump({"postprocessor": given}))
    return path


def evaluator(name, **options):
    from openood.evaluation_api import Evaluator
    from openood.networks import ResNet18_32x32

    net = torch.nn.DataParallel(ResNet18_32x32(num_classes=10))
    net.load_state_dict(torch.load("nets/s0/best.ckpt"))
    return Evaluator(
        net.module.train(), "cifar10", postprocessor_name=name, num_workers=0, **options
    )


@pytest.mark.parametrize(
    ("name", "options", "sweep"),
    [
        ("diffnb", {"steps": 1, "repeats": 1}, {"timestep_list": [20, 400]}),
        ("diffnb", None, None),
        ("diffknn", {"views": "rotation"}, {"K_list": [1, 30]}),
        ("condrecon", {"trials": 1, "candidates": 3}, None),
    ],
)
def test_all_entry_points_give_one_table(host, diffnb, name, options, sweep, tmp_path, monkeypatch):
    (host / f"configs/postprocessors/{name}.yml").unlink(missing_ok=True)
    packaged = CONFIGS / f"postprocessors/{name}.yml"
    config = packaged if options is None else configure(host, name, sweep, **options)

    def start_afresh(path):
        monkeypatch.setenv("DIFFNB_CACHE", str(tmp_path / f"{path} cache"))

    diffnb(*EVAL, "--config", config, "--out", tmp_path / "ours")
    ours = Run(tmp_path / "ours" / name)

    start_afresh("api")
    api = evaluator(name, batch_size=3)
    np.testing.assert_allclose(api.eval_ood(), ours.mean, atol=0.01)
    np.testing.assert_allclose(
        api.scores["id"]["test"][1], ours.seeds[0]["cifar10"].conf, atol=1e-2, rtol=1e-3
    )
    assert api.postprocessor.detector.options.model_dump() == ours.facts["options"]

    start_afresh("main")
    overrides = ["--network.checkpoint", "nets/s0/best.ckpt", "--output_dir", tmp_path / "main"]
    diffnb("openood", "main.py", "--config", *TEST_CONFIGS, config, *overrides)
    np.testing.assert_allclose(
        pd.read_csv(next(tmp_path.glob("main/**/ood.csv")), index_col=0), ours.mean, atol=0.011
    )

    diffnb("openood", "--root", host, *EVAL_OOD, f"--postprocessor={name}", "--save-csv")
    script = pd.read_csv(f"nets/ood/{name}.csv", index_col=0).map(
        lambda cell: float(cell.split()[0])
    )
    np.testing.assert_allclose(script, ours.mean, atol=0.011)


def test_eval_ood_does_not_reuse_its_stale_pickles(host, diffnb):
    def conf(timestep):
        configure(
            host, "diffnb", {"normalize_list": [False]}, steps=1, repeats=1, timestep=timestep
        )
        diffnb("openood", "--root", host, *EVAL_OOD, "--postprocessor=diffnb", "--save-score")
        return pickle.loads(Path("nets/s0/scores/diffnb.pkl").read_bytes())["id"]["test"][1]

    assert not np.allclose(conf(50), conf(500))
    assert Path("nets/s0/postprocessors/diffnb.pkl").stat().st_size < 1000


def test_the_api_takes_untidy_lists_and_refuses_truncated_images(host, tmp_path):
    configure(host, "diffnb", steps=1, repeats=1)
    data = shutil.copytree(host / "data", tmp_path / "data")
    for path in data.rglob("*.txt"):
        untidy = path.read_text().replace("/", "\\").replace(" ", "\t").replace("\n", " \r\n\r\n")
        path.write_bytes(untidy.encode("utf-8-sig"))
    assert (
        evaluator("diffnb", data_root=str(data)).eval_ood().equals(evaluator("diffnb").eval_ood())
    )
    image = data / "images_classic/svhn/test/00001.png"
    image.write_bytes(image.read_bytes()[:100])
    with pytest.raises(openood_diffnb.DiffNBError, match=r"line 3.*00001\.png"):
        evaluator("diffnb", data_root=str(data)).eval_ood()


def test_postprocess_scores_a_normalised_batch(host):
    configure(host, "diffnb", steps=1, repeats=1)
    api = evaluator("diffnb")
    loader = api.dataloader_dict["id"]["val"]
    conf = api.postprocessor.postprocess(api.net, next(iter(loader))["data"])[1]
    np.testing.assert_allclose(conf, api.postprocessor.inference(api.net, loader)[1], rtol=1e-4)


def test_our_yardsticks_and_metrics_equal_openoods(host, diffnb, tmp_path):
    names = ["msp", "knn", "openood.knn", "react"]
    diffnb(*EVAL, *(f"--postprocessor={name}" for name in names), "--set=K=5", "--out", tmp_path)
    ours, theirs = (Run(tmp_path / name).seeds[0]["tin"].conf for name in ("knn", "openood.knn"))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    for name in ("msp", "react"):
        api = evaluator(name)
        assert type(api.postprocessor).__module__.startswith("openood.")
        np.testing.assert_allclose(api.eval_ood(), Run(tmp_path / name).mean, atol=0.01)


def test_a_missing_config_gives_the_defaults_without_a_download(host, tmp_path):
    api = evaluator("diffnb", config_root=str(tmp_path / "none"))
    assert api.postprocessor.detector.options.denoiser == "exact"


def test_the_train_pipeline_makes_a_denoiser(host, python, tmp_path):
    (tmp_path / "tiny.yaml").write_text("trainer: {trainer_args: {widths: [8, 8], batch_size: 4}}")
    ours = [
        "configs/denoisers/small.yml",
        tmp_path / "tiny.yaml",
        "configs/pipelines/train_denoiser.yml",
    ]
    overrides = [
        "--trainer.trainer_args.steps",
        4,
        "--optimizer.num_epochs",
        2,
        "--output_dir",
        tmp_path,
    ]
    python(
        "-m", "openood_diffnb", "openood", "main.py", "--config", *DATA_CONFIGS, *ours, *overrides
    )
    (folder,) = tmp_path.glob("*/s0")
    assert (folder / "best.ckpt").exists()
    assert openood_diffnb.load_denoiser(folder / "denoiser").card.training["steps"] == 4


def test_main_refuses_what_would_be_wrong(host, diffnb, tmp_path):
    arguments = ["openood", "main.py", "--config", *TEST_CONFIGS, configure(host, "diffnb")]
    assert "torchrun" in diffnb(*arguments, "--num_gpus", 2, status=1)
    torch.save(ResNet18(100).state_dict(), tmp_path / "hundred.ckpt")
    wrong = ["--network.checkpoint", tmp_path / "hundred.ckpt", "--output_dir", tmp_path]
    assert "with 10 classes" in diffnb(*arguments, *wrong, status=1)


def test_table_1_takes_retrained_baselines(host, tmp_path):
    from openood.networks import ResNet18_32x32
    from openood.networks.csi_net import CSINet
    from openood.networks.godin_net import GodinNet

    arguments = ["table1", "--classifier=nets/s0", "--limit=3", "--train-limit=20"]
    arguments += ["--denoiser=denoiser", "--set=steps=1", "--set=trials=1", f"--out={tmp_path}"]
    for name, wrap in (("godin", GodinNet), ("csi", CSINet)):
        net = wrap(backbone=ResNet18_32x32(), feature_size=512, num_classes=10)
        torch.save(net.state_dict(), tmp_path / name)
        arguments.append(f"--retrained={name}={tmp_path / name}")
    commands(arguments, standalone_mode=False)
    lines = (tmp_path / "table1.md").read_text(encoding="utf-8").splitlines()
    assert [line.split()[1] for line in lines if "not measured" in line] == ["cutmix", "pixmix"]
    assert lines[2].startswith("| godin |")


def test_a_researchers_detector_reaches_every_entry_point(host, diffnb, tmp_path):
    example = re.search(
        r"```python\n(.*?)```", (CONFIGS.parent / "docs/development.md").read_text(), re.DOTALL
    )
    write_text(tmp_path / "code/mine.py", example[1])
    name = f"{tmp_path}/code/mine.py:Mine"
    diffnb(*EVAL, "--postprocessor", name, "--out", tmp_path)
    ours = Run(tmp_path / "Mine").mean
    np.testing.assert_allclose(evaluator(name).eval_ood(), ours, atol=0.01)
    (tmp_path / "mine.yml").write_text(yaml.safe_dump({"postprocessor": {"name": name}}))
    overrides = ["--network.checkpoint", "nets/s0/best.ckpt", "--output_dir", tmp_path / "main"]
    diffnb("openood", "main.py", "--config", *TEST_CONFIGS, tmp_path / "mine.yml", *overrides)
    table = pd.read_csv(next(tmp_path.glob("main/**/ood.csv")), index_col=0)
    np.testing.assert_allclose(table, ours, atol=0.011)
    diffnb("openood", "--root", host, *EVAL_OOD, "--postprocessor", name, "--save-csv")
    table = pd.read_csv("nets/ood/Mine.csv", index_col=0).map(lambda cell: float(cell.split()[0]))
    np.testing.assert_allclose(table, ours, atol=0.011)


def test_paths_start_where_the_command_was_typed(host, diffnb, tmp_path, monkeypatch):
    config = configure(host, "diffnb", denoiser="runs/mine", steps=1, repeats=1)
    shutil.copytree(host / "denoiser", tmp_path / "runs/mine")
    shutil.copytree(host / "nets/s0", tmp_path / "C:/a=b")
    monkeypatch.chdir(tmp_path)
    overrides = ["--network.checkpoint", "C:/a=b/best.ckpt", "--output_dir", tmp_path / "main"]
    output = diffnb(
        "openood", "--root", host, "main.py", "--config", *TEST_CONFIGS, config, *overrides
    )
    assert "diffnb uses: diffusion denoiser mine" in output
    assert "diffusion denoiser mine" in next(tmp_path.glob("main/**/log.txt")).read_text()


def test_a_full_spectrum_table_equals_openoods(host, diffnb, tmp_path):
    data = shutil.copytree(host / "data", tmp_path / "data")
    lists = data / "benchmark_imglist/cifar10"
    shutil.copy(lists / "val_cifar10.txt", lists / "test_cifar10c.txt")
    listed = {"data_dir": "images_classic", "imglist_pth": str(lists / "test_cifar10c.txt")}
    config = {"ood_dataset": {"csid": {"datasets": ["c"], "c": listed}}}
    (tmp_path / "c.yml").write_text(yaml.safe_dump(config))
    diffnb(*EVAL, "--config", tmp_path / "c.yml", "--postprocessor=msp", "--out", tmp_path)
    theirs = evaluator("msp", data_root=str(data)).eval_ood(fsood=True)
    np.testing.assert_allclose(theirs, Run(tmp_path / "msp").mean, atol=0.01)


def test_every_data_config_of_openoods_reads(host):
    for folder in ("cifar10", "cifar100", "imagenet200", "imagenet", "mnist", "osr_*"):
        for path in host.glob(f"configs/datasets/{folder}/*_[of]*[dr].yml"):
            if "double" not in path.name:
                inside = path.with_stem(path.stem.rpartition("_")[0].removesuffix("_adversarial"))
                benchmark = load_benchmark(None, host, [inside, path])
                assert list(benchmark.groups) == (
                    ["osr"] if "osr" in folder else ["nearood", "farood"]
                )
                assert bool(benchmark.shifted) == path.stem.endswith("fsood")
                assert len(benchmark.normalization.mean) == 3


def test_a_script_without_a_main_guard_can_have_loader_workers(host, python, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import openood_diffnb\n"
        "openood_diffnb.register()\n"
        "from openood.evaluation_api import Evaluator\n"
        "from openood.networks import ResNet18_32x32 as Net\n"
        "net = Net(num_classes=10)\n"
        "Evaluator(net, 'cifar10', postprocessor_name='msp', num_workers=1).eval_acc()\n"
        "print('finished')"
    )
    assert python(script).count("finished") == 1
