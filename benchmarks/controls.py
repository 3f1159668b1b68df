"""`diffknn` with something other than a denoiser behind its second opinion."""

import time

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openood_diffnb.benchmark.classifier_training import shift_and_flip
from openood_diffnb.cache import cached_tensors
from openood_diffnb.detectors.classifier import TorchClassifier
from openood_diffnb.detectors.diffknn import DiffKNN
from openood_diffnb.detectors.views import chosen_views
from openood_diffnb.hashing import digest
from openood_diffnb.images import ImageSet
from openood_diffnb.optimisation import set_learning_rate
from openood_diffnb.storage import Tensors

PIXEL_BATCH = 128


def channel_statistics(maps: Tensor) -> Tensor:
    return torch.cat([maps.mean((2, 3)), (maps.var((2, 3)) + 1e-8).log() / 2], 1)


class OnClassifierActivations(DiffKNN):
    """The same probe and Gaussians on the classifier's own maps. Needs OpenOOD's flags."""

    @property
    def source_key(self) -> str:
        return digest("classifier activations", self.classifier.fingerprint)

    @torch.no_grad()
    def describe(self, pixels: Tensor, stored: bool = True) -> tuple[Tensor, Tensor]:
        assert isinstance(self.classifier, TorchClassifier)
        x = self.classifier.normalize(pixels.to(self.classifier.device) / 255)
        maps = [level.cpu() for level in self.classifier.net(x, return_feature_list=True)[1]]
        pooled = [F.adaptive_avg_pool2d(m, min(4, m.shape[-1])).flatten(1) for m in maps[1:]]
        return torch.cat([channel_statistics(m) for m in maps[:2]], 1), torch.cat(pooled, 1)


class OnPixelNetwork(DiffKNN):
    """The same, on a small network trained from pixels for the probe's task, for `seconds`."""

    seconds: float
    net: nn.Sequential

    @property
    def source_key(self) -> str:
        return digest("pixel network", self.net.state_dict())

    def key(self, *more: object, without: frozenset[str] = frozenset()) -> str:
        return super().key(*more, self.source_key, without=without)

    def train_network(self, train: ImageSet) -> None:
        images, views = self.reference_images(train), chosen_views(self.options.views)
        classes = max(images.labels) + 1

        def layer(inputs: int, outputs: int, stride: int) -> nn.Module:
            conv = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
            return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())

        torch.manual_seed(0)
        shapes = ((3, 32, 1), (32, 64, 2), (64, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2))
        head = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, classes * len(views))
        )
        self.net = nn.Sequential(*(layer(*shape) for shape in shapes), head)

        def fit() -> Tensors:
            pixels, labels = images.read(), torch.tensor(images.labels)
            shares = torch.tensor([view.share for view in views])
            optimizer = torch.optim.AdamW(self.net.parameters(), weight_decay=0.05, fused=True)
            start = time.perf_counter()
            while (permille := int(1000 * (time.perf_counter() - start) / self.seconds)) < 1000:
                set_learning_rate(optimizer, 5e-3, permille, 50, 1000)
                rows = torch.randint(len(pixels), (PIXEL_BATCH,))
                picks = torch.multinomial(shares, PIXEL_BATCH, replacement=True)
                moved = shift_and_flip(pixels[rows], 2, flip=True)
                altered = [
                    views[v].alter(x, int(r)) for v, x, r in zip(picks, moved, rows, strict=True)
                ]
                logits = self.net(_scaled(torch.stack(altered)))
                optimizer.zero_grad()
                F.cross_entropy(
                    logits, labels[rows] + classes * picks, label_smoothing=0.1
                ).backward()
                optimizer.step()
            return dict(self.net.state_dict())

        key = digest(images.fingerprint, self.options.views, self.seconds)
        self.net.load_state_dict(cached_tensors("pixel-networks", key, fit))
        self.net.eval()

    @torch.no_grad()
    def describe(self, pixels: Tensor, stored: bool = True) -> tuple[Tensor, Tensor]:
        first = self.net[0](_scaled(pixels))
        second = self.net[1](first)
        texture = torch.cat([channel_statistics(first), channel_statistics(second)], 1)
        return texture, self.net[2:-1](second).mean((2, 3))


def _scaled(pixels: Tensor) -> Tensor:
    return (pixels / 64 - 2).contiguous(memory_format=torch.channels_last)
