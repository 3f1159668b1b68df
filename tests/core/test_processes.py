"""Two processes, and a process that is killed."""

import signal
import socket

import numpy as np
import torch

from openood_diffnb import load, load_denoiser
from openood_diffnb.benchmark.runs import Run

TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--standalone",
    "--local-addr=127.0.0.1",
    "-m",
    "openood_diffnb",
]


def test_eval_on_two_processes(
    python, diffnb, eval_arguments, conditional, cache, tmp_path, monkeypatch
):
    arguments = [
        *eval_arguments,
        "--batch-size=7",
        f"--set=denoiser={conditional}",
        "--set=steps=1",
        "--set=precision=fp32",
    ]
    arguments += ["--postprocessor=diffnb", "--postprocessor=diffknn", "--set=probe_images=99"]
    diffnb(*arguments, "--out", tmp_path / "one")
    monkeypatch.setenv("DIFFNB_CACHE", str(tmp_path / "other cache"))
    python(*TORCHRUN, *arguments, "--out", tmp_path / "two")
    for name in ("diffnb", "diffknn"):
        one, two = Run(tmp_path / "one" / name), Run(tmp_path / "two" / name)
        assert (two.facts["processes"], two.facts["images_computed"]) == (
            2,
            sum(one.sizes.values()),
        )
        for set_name, scores in one.seeds[0].items():
            np.testing.assert_allclose(
                two.seeds[0][set_name].conf, scores.conf, atol=5e-3, rtol=1e-3
            )


def accelerate_launch():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    options = ["--multi_gpu", "--num_processes=2", "--main_process_ip=127.0.0.1"]
    launch = ["-m", "accelerate.commands.launch", *options, f"--main_process_port={port}"]
    return [*launch, "-m", "openood_diffnb"]


def test_train_on_two_processes(python, diffnb, eval_arguments, tmp_path):
    arguments = ["train", *eval_arguments[1:5], "--config=small", "--set=widths=16,16"]
    arguments += ["--set=steps=4", "--set=batch_size=7", "--set=precision=fp32"]
    diffnb(*arguments, "--out", tmp_path / "one")
    output = python(*accelerate_launch(), *arguments, "--out", tmp_path / "two")
    assert (output.count("2 process(es)"), output.count("Saved")) == (1, 1)
    x = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    one, two = (load_denoiser(tmp_path / name)(x, 100) for name in ("one", "two"))
    torch.testing.assert_close(two, one, atol=1e-4, rtol=0)


def test_fit_on_two_processes(python, build, checkpoint, folders, benchmark, tmp_path):
    arguments = ["fit", "--images", folders / "train", "--calibration", folders / "calibration"]
    arguments += ["--classifier", checkpoint, "--normalization=half", "--postprocessor=knn"]
    python(*TORCHRUN, *arguments, "--out", tmp_path / "detector")
    expected = build("knn")(benchmark.test.read())[1]
    np.testing.assert_allclose(
        np.sort(load(tmp_path / "detector").calibration), np.sort(expected), atol=1e-4
    )


DYING = """
import os, signal
from openood_diffnb.cli.main import main
from openood_diffnb.detectors.scoring import Scorer

score_pixels, calls = Scorer.score_pixels, iter(range(5))

def until_killed(self, pixels):
    if next(calls, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
    return score_pixels(self, pixels)

Scorer.score_pixels = until_killed
main()
"""


def test_a_killed_run_continues(python, diffnb, eval_arguments, conditional, tmp_path, monkeypatch):
    arguments = [*eval_arguments, "--postprocessor=diffnb", f"--set=denoiser={conditional}"]
    python(
        "-c", DYING, *arguments, "--batch-size=6", "--out", tmp_path / "a", status=-signal.SIGKILL
    )
    diffnb(*arguments, "--out", tmp_path / "a")
    monkeypatch.setenv("DIFFNB_CACHE", str(tmp_path / "empty"))
    diffnb(*arguments, "--out", tmp_path / "b")
    resumed, whole = Run(tmp_path / "a/diffnb"), Run(tmp_path / "b/diffnb")
    assert resumed.facts["images_computed"] == whole.facts["images_computed"] - 5 * 3
    np.testing.assert_allclose(resumed.mean, whole.mean, atol=0.05)
