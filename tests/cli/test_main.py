from pathlib import Path

import pytest


def test_a_missing_host_says_how_to_get_it(python, monkeypatch):
    monkeypatch.delenv("OPENOOD_ROOT", raising=False)
    assert "git clone" in python("-m", "openood_diffnb", "openood", "main.py", status=1)


def test_help_does_not_import_torch(python):
    python("-c", "import sys, openood_diffnb.cli.main; assert 'torch' not in sys.modules")


@pytest.fixture
def commands(eval_arguments, fit_arguments, conditional, folders, diffnb, tmp_path):
    """Each command that writes one file, and the extension of that file."""
    diffnb(*eval_arguments, "--postprocessor=msp", "--out", tmp_path / "runs")
    detector, image = Path(__file__).parents[1] / "stored/v1/detectors/knn", folders / "new/0.png"
    return [
        (["report", tmp_path / "runs"], ".md"),
        (["score", detector, image], ".csv"),
        (["explain", detector, image], ".png"),
        (["sample", conditional, "--steps=1"], ".png"),
        (["interpolate", conditional, image, image, "--steps=1"], ".png"),
    ]


def test_a_command_replaces_its_own_output_and_nothing_else(diffnb, commands, tmp_path):
    for number, (arguments, suffix) in enumerate(commands):
        mine, ours = tmp_path / f"mine{suffix}", tmp_path / f"{number}{suffix}"
        mine.write_text("mine")
        assert "would be lost" in diffnb(*arguments, "--out", mine, status=1)
        assert mine.read_text() == "mine"
        diffnb(*arguments, "--out", ours)
        diffnb(*arguments, "--out", ours)
    assert "would be lost" in diffnb(*commands[3][0], "--out", tmp_path / "2.png", status=1)
    again = [
        *commands[4][0][:2],
        tmp_path / "4.png",
        tmp_path / "4.png",
        "--out",
        tmp_path / "4.png",
    ]
    assert "is an input" in diffnb(*again, status=1)
    assert "extension of a picture" in diffnb(*commands[3][0], "--out", tmp_path / "grid", status=1)
