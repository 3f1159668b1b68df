"""A ResNet-18 for small images, laid out so that OpenOOD's `ResNet18_32x32` checkpoints load."""

from typing import Any

from torch import Tensor, nn


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.shortcut.append(nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        inner = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(inner)) + self.shortcut(x)).relu()


class ResNet18(nn.Module):
    """He et al. 2016, with a 3 × 3 stem and no pooling. OpenOOD's has `width` 64."""

    def __init__(self, classes: int, width: int = 64) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.feature_size = 8 * width
        stages = ((1, 1, 1), (1, 2, 2), (2, 4, 2), (4, 8, 2))
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Residual(a * width, b * width, stride), Residual(b * width, b * width, 1))
            for a, b, stride in stages
        )
        self.fc = nn.Linear(self.feature_size, classes)

    def forward(
        self, x: Tensor, return_feature: bool = False, return_feature_list: bool = False
    ) -> Any:
        levels = [self.bn1(self.conv1(x)).relu()]
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            levels.append(stage(levels[-1]))
        feature = levels.pop().mean((2, 3))
        logits = self.fc(feature)
        if return_feature:
            return logits, feature
        return (logits, [*levels, feature[..., None, None]]) if return_feature_list else logits
