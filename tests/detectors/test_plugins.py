"""A researcher's own detector."""

import json
import shutil
import sys

import numpy as np
import pytest

import openood_diffnb
from openood_diffnb import DiffNBError
from openood_diffnb.benchmark.runs import Run
from openood_diffnb.core.files import write_text
from openood_diffnb.detectors.registry import Setup

SOURCE = """
import torch
from helper import SIGN
from openood_diffnb import Detector, Options

class Scale(Options):
    scale: float = 1

class Mine(Detector):
    options_type = Scale

    def score(self, pixels):
        pred, belief = self.classifier.predict(pixels)
        return pred, SIGN * self.options.scale * belief + 0
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, "helper", raising=False)
    write_text(tmp_path / "code/helper.py", "SIGN = 1")
    write_text(tmp_path / "code/mine.py", SOURCE)
    return tmp_path / "code/mine.py"


def test_editing_a_detector_never_returns_stale_scores(diffnb, eval_arguments, plugin, tmp_path):
    def conf(*more):
        diffnb(*eval_arguments, f"--postprocessor={plugin}:Mine", "--out", tmp_path, *more)
        run = Run(tmp_path / "Mine")
        return run.seeds[0]["digits"].conf, run.facts["images_computed"]

    first = conf()[0]
    assert conf()[1] == 0
    np.testing.assert_allclose(conf("--set=scale=2")[0], 2 * first)
    plugin.write_text(SOURCE.replace("+ 0", "+ 1"))
    np.testing.assert_allclose(conf()[0], first + 1)
    plugin.with_name("helper.py").write_text("SIGN = 3")
    del sys.modules["helper"]
    np.testing.assert_allclose(conf()[0], 3 * first + 1)


def test_a_saved_detector_needs_its_own_unchanged_code(
    diffnb, fit_arguments, folders, plugin, tmp_path
):
    diffnb(
        *fit_arguments, f"--postprocessor={plugin}:Mine", "--set=scale=-1", "--out", tmp_path / "d"
    )
    assert -1 <= openood_diffnb.load(tmp_path / "d").score(folders / "new")[0].conf < 0
    manifest = json.loads((tmp_path / "d/detector.json").read_text())
    shutil.copytree(plugin.parent, tmp_path / "d", dirs_exist_ok=True)
    plugin.write_text(SOURCE.replace("+ 0", "+ 1"))
    with pytest.raises(DiffNBError, match="has changed or moved"):
        openood_diffnb.load(tmp_path / "d")
    manifest["postprocessor"] = f"{tmp_path}/d/mine.py:Mine"
    (tmp_path / "d/detector.json").write_text(json.dumps(manifest))
    with pytest.raises(DiffNBError, match="never run"):
        openood_diffnb.load(tmp_path / "d")


def test_another_packages_entry_point_is_a_name(
    diffnb, eval_arguments, plugin, tmp_path, monkeypatch
):
    info = plugin.parent / "theirs-1.dist-info"
    write_text(info / "METADATA", "Name: theirs\nVersion: 1\n")
    write_text(info / "entry_points.txt", "[openood_diffnb.detectors]\ntheirs = mine:Mine\n")
    monkeypatch.syspath_prepend(plugin.parent)
    diffnb(*eval_arguments, "--postprocessor=theirs", "--postprocessor=msp", "--out", tmp_path)
    del sys.modules["mine"]
    assert Run(tmp_path / "theirs").mean.equals(Run(tmp_path / "msp").mean)


def test_a_class_that_is_no_detector_is_refused(plugin):
    with pytest.raises(DiffNBError, match="must subclass"):
        Setup.named(f"{plugin}:Scale")
