import numpy as np
import pytest
import torch

from openood_diffnb import DiffNBError
from openood_diffnb.data.normalization import KNOWN, parse_normalization


@pytest.mark.parametrize(
    "typed",
    [
        "half",
        "0.5 0.5",
        "[[0.5, 0.5, 0.5], [0.5, 0.5, 0.5]]",
        ((0.5,) * 3,) * 2,
        np.full((2, 3), 0.5),
        torch.full((2, 3), 0.5),
    ],
)
def test_normalization_spellings(typed):
    assert parse_normalization(typed) == KNOWN["half"]


@pytest.mark.parametrize("typed", ["cifar", "0.5,0.5,0.5", "123 58", "0.5 0"])
def test_an_unclear_normalization_is_refused(typed):
    with pytest.raises(DiffNBError):
        parse_normalization(typed)
