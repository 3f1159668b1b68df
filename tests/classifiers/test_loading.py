import argparse
import os

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from openood_diffnb import DiffNBError
from openood_diffnb.classifiers.loading import load_model
from openood_diffnb.classifiers.resnet import ResNet18


def test_a_parallel_checkpoint_from_a_gpu_loads(checkpoint, tmp_path, monkeypatch):
    state = torch.load(checkpoint)
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        torch.save({f"module.{k}": v for k, v in state.items()}, tmp_path / "gpu.ckpt")
    assert torch.equal(load_model(str(tmp_path / "gpu.ckpt")).net.fc.weight, state["fc.weight"])


def test_pickled_code_never_runs(diffnb, eval_arguments, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"fc.weight": Payload()}, tmp_path / "bad.ckpt")
    arguments = ["--classifier", tmp_path / "bad.ckpt", "--postprocessor", "msp", "--out", tmp_path]
    assert "pickled code is never run" in diffnb(*eval_arguments, *arguments, status=1)
    assert not (tmp_path / "ran").exists()


@given(
    st.lists(st.sampled_from(["state_dict", "net", "model", "model_state_dict"]), max_size=2),
    st.lists(st.sampled_from(["module.", "_orig_mod.", "model.", "backbone."]), max_size=3),
)
def test_wrappers_and_prefixes_come_in_any_order(tmp_path, wrappers, prefixes):
    state = ResNet18(3, 1).state_dict()
    content = {"".join(prefixes) + name: value for name, value in state.items()}
    for key in wrappers:
        optimizer = {"state": {0: {"step": torch.ones(1)}}}
        content = {key: content, "epoch": 3, "optimizer": optimizer, "args": argparse.Namespace()}
    torch.save(content, tmp_path / "a.pt")
    torch.testing.assert_close(load_model(str(tmp_path / "a.pt")).net.state_dict(), state)


def test_two_networks_in_one_file_are_ambiguous(tmp_path):
    torch.save({key: ResNet18(3, 1).state_dict() for key in ("model", "ema")}, tmp_path / "a.pt")
    with pytest.raises(DiffNBError, match=r"several networks \(model, ema\)"):
        load_model(tmp_path / "a.pt")
