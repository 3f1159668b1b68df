from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from openood_diffnb.classifiers.network import TorchClassifier
from openood_diffnb.data.normalization import KNOWN


def test_hooks_find_features_without_forward_flags(classifier, benchmark):
    class Plain(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = classifier.net

        def forward(self, x):
            return self.inner(x)

    plain, pixels = TorchClassifier(Plain(), classifier.normalization, 8), benchmark.val.read()
    for ours, theirs in (("feature", "feature"), ("feature2", "feature3")):
        torch.testing.assert_close(plain.outputs(pixels, ours), classifier.outputs(pixels, theirs))


def test_a_network_that_cannot_take_channels_last_still_runs(random_pixels):
    class Viewing(nn.Linear):
        def forward(self, x):
            return super().forward(x.view(len(x), -1))

    net, pixels = Viewing(192, 4), random_pixels(3)
    (logits,) = TorchClassifier(net, KNOWN["none"], 8).outputs(pixels, "logits")
    torch.testing.assert_close(logits, net(pixels / 255))


def test_features_of_a_plain_network_survive_threads_and_leave_it_unhooked(random_pixels):
    net = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(144, 9), nn.ReLU(), nn.Linear(9, 3)
    )
    classifier, pixels = TorchClassifier(net, KNOWN["none"], 8), random_pixels(300)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda x: classifier.outputs(x, "feature")[0], pixels.split(1)))
    torch.testing.assert_close(torch.cat(found), net[:4](pixels / 255))
    assert not any(module._forward_hooks for module in net.modules())


@pytest.mark.parametrize("last", [nn.Identity(), nn.Flatten(0)])
def test_one_logit_is_two_classes(random_pixels, last):
    torch.manual_seed(0)
    net, pixels = nn.Sequential(nn.Flatten(), nn.Linear(192, 1), last), random_pixels(50)
    pred, belief = TorchClassifier(net, KNOWN["half"], 8).predict(pixels)
    positive = net(pixels / 127.5 - 1).flatten().sigmoid()
    assert pred.tolist() == (positive > 0.5).tolist()
    torch.testing.assert_close(belief, torch.maximum(positive, 1 - positive))
