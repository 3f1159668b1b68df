"""`diffknn` with a network trained on pixels in the denoiser's place."""

import time
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openood_diffnb.classifiers.maps import channel_statistics
from openood_diffnb.core.files import Tensors
from openood_diffnb.data.images import ImageSet
from openood_diffnb.detectors.diffknn.views import chosen_views
from openood_diffnb.detectors.diffknn.with_unet import UNetDiffKNN
from openood_diffnb.detectors.stages import ImageStage, SetStage
from openood_diffnb.training.classifier import shift_and_flip
from openood_diffnb.training.optimisation import set_learning_rate

PIXEL_BATCH = 128
PIXEL_LAYERS = ((3, 32, 1), (32, 64, 2), (64, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2))


def with_activations(detector: UNetDiffKNN, activations: Any) -> UNetDiffKNN:
    class Control(UNetDiffKNN):
        def prepare(self) -> None:
            super().prepare()
            self.opinion = replace(self.opinion, activations=activations)

    return Control(detector.classifier, detector.options, detector.context)


def _scaled(pixels: Tensor) -> Tensor:
    return (pixels.cpu() / 64 - 2).contiguous(memory_format=torch.channels_last)


def _pixel_network() -> nn.Sequential:
    def layer(inputs: int, outputs: int, stride: int) -> nn.Module:
        conv = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())

    return nn.Sequential(*(layer(*shape) for shape in PIXEL_LAYERS))


@dataclass(frozen=True, eq=False)
class PixelTraining(SetStage):
    """The weights of a small network, trained from pixels on the probe's task for `seconds`."""

    views: list[str]
    seconds: float

    def compute(self, *sets: ImageSet) -> Tensors:
        torch.manual_seed(0)
        pixels, labels = sets[0].read(), torch.tensor(sets[0].labels)
        views, classes, net = chosen_views(self.views), int(labels.max()) + 1, _pixel_network()
        head = nn.Linear(PIXEL_LAYERS[-1][1], classes * len(views))
        shares, weights = (
            torch.tensor([v.share for v in views]),
            [*net.parameters(), *head.parameters()],
        )
        optimizer = torch.optim.AdamW(weights, weight_decay=0.05, fused=True)
        start = time.perf_counter()
        while (permille := int(1000 * (time.perf_counter() - start) / self.seconds)) < 1000:
            set_learning_rate(optimizer, 5e-3, permille, 50, 1000)
            rows = torch.randint(len(pixels), (PIXEL_BATCH,))
            picks = torch.multinomial(shares, PIXEL_BATCH, replacement=True)
            moved = shift_and_flip(pixels[rows], 2, flip=True)
            altered = [
                views[v].alter(x, int(r)) for v, x, r in zip(picks, moved, rows, strict=True)
            ]
            logits = head(net(_scaled(torch.stack(altered))).mean((2, 3)))
            optimizer.zero_grad()
            F.cross_entropy(logits, labels[rows] + classes * picks, label_smoothing=0.1).backward()
            optimizer.step()
        return dict(net.state_dict())


@dataclass(frozen=True, eq=False)
class PixelMaps(ImageStage):
    """Texture and content from that network."""

    weights: Tensors
    texture_size = 2 * (PIXEL_LAYERS[0][1] + PIXEL_LAYERS[1][1])

    def compute(self, pixels: Tensor, *_: Tensor) -> Tensor:
        net = _pixel_network().eval()
        net.load_state_dict(self.weights)
        second = net[1](first := net[0](_scaled(pixels)))
        texture = map(channel_statistics, (first, second))
        return torch.cat([*texture, net[2:](second).mean((2, 3))], 1)
