"""The LeNet of OpenOOD's MNIST benchmarks, laid out so that its checkpoints load."""

from torch import Tensor, nn


class LeNet(nn.Module):
    """LeCun et al. 1998, for 28-pixel RGB images."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.block1 = nn.Sequential(nn.Conv2d(3, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2))
        self.block2 = nn.Sequential(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2))
        self.block3 = nn.Sequential(nn.Conv2d(16, 120, 5), nn.ReLU())
        self.classifier1, self.fc = nn.Linear(120, 84), nn.Linear(84, classes)

    def forward(self, x: Tensor) -> Tensor:
        maps = self.block3(self.block2(self.block1(x)))
        return self.fc(self.classifier1(maps.flatten(1)).relu())
