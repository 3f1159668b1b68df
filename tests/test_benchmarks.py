"""Each experiment that needs no host, at toy size."""

import pytest
from click.testing import CliRunner

from benchmarks.__main__ import commands

TINY_RECIPE = ["--config=small", "--set=widths=8", "--set=steps=2", "--set=grid_images=0"]
EXPERIMENTS = {
    "accuracy": (
        ["--postprocessor=knn", "--postprocessor=diffnb", "--near-only"],
        "+0.00 (+0.00 to +0.00)",
    ),
    "ablation": (
        ["--control-seconds=0.2", "--train-limit=40"],
        "network on pixels",
    ),
    "tradeoff": ([], "| none | 120 |"),
    "growth": (TINY_RECIPE, "| 2 |"),
    "neighborhoods": (["--set=inversion_steps=2"], "knn, unit vectors"),
    "poster": ([*TINY_RECIPE, "--limit=18"], "without classes 5 (outlier data)"),
    "figure2": ([], "| nothing |"),
    "figure3": (["--steps=2", "--frames=3"], "| asymmetric | 0.1"),
    "figure5": (["--set=steps=1"], "| feature1 |"),
    "figure6": ([], "| 1 |"),
    "figure7": (["--set=steps=1"], "feature5 | logits"),
    "figure8": (["--set=steps=1"], "no class"),
    "figure9": (["--timestep=40"], "(16) |"),
}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_writes_its_table_and_figure(
    name, eval_arguments, conditional, tmp_path, monkeypatch
):
    monkeypatch.setattr("openood_diffnb.detectors.probe.MIN_STEPS", 20)
    own, expected = EXPERIMENTS[name]
    arguments = [
        name,
        *eval_arguments[1:],
        "--denoiser",
        conditional,
        "--limit=3",
        "--out",
        tmp_path,
    ]
    result = CliRunner().invoke(commands, [*map(str, arguments), *own], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert expected in (tmp_path / f"{name}.md").read_text(encoding="utf-8")
    assert (tmp_path / f"{name}.png").stat().st_size > 1000
