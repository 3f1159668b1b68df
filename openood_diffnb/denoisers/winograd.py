"""3 × 3 convolutions with a quarter of the multiplications, for frozen networks on a CPU.

Winograd's F(4 × 4, 3 × 3) (Lavin and Gray 2016) turns each 6 × 6 input tile d and kernel g into a
4 × 4 output tile A^T [(G g G^T) * (B^T d B)] A. It is exact up to float32 rounding and needs no
calibration, so a score stays independent of its batch. Every step is a matrix product.
"""

import torch
from torch import Tensor, nn

TILE, PATCH = 4, 6
# With fewer channels or tiles, the transforms and the larger weights cost more than they save.
MIN_CHANNELS, MIN_TILES = 96, 24


def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """B^T, G and A^T for flattened tiles, by interpolation at five points and infinity."""
    points = torch.tensor([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:
        return torch.cat([torch.vander(points, terms, increasing=True), torch.eye(terms)[-1:]])

    factors = evaluation(PATCH).inverse().T, evaluation(3), evaluation(TILE).T
    inputs, kernels, outputs = (torch.kron(m.contiguous(), m.contiguous()).float() for m in factors)
    return inputs, kernels, outputs


INPUT_TRANSFORM, KERNEL_TRANSFORM, OUTPUT_TRANSFORM = _transforms()


class WinogradConv2d(nn.Conv2d):
    """A `Conv2d` whose weights no longer change."""

    _kernels: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        rows, columns = height // TILE, width // TILE
        tiles = count * rows * columns
        if height % TILE or width % TILE or tiles < MIN_TILES or x.requires_grad or not x.is_cpu:
            return super().forward(x)
        if self._kernels is None:
            taps = self.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
            self._kernels = (KERNEL_TRANSFORM @ taps).view(PATCH**2, channels, -1)

        padded = nn.functional.pad(x, (1, 1, 1, 1)).permute(0, 2, 3, 1)
        patches = padded.unfold(1, PATCH, TILE).unfold(2, PATCH, TILE).permute(0, 1, 2, 4, 5, 3)
        spectra = torch.bmm(
            INPUT_TRANSFORM.expand(tiles, -1, -1), patches.reshape(tiles, PATCH**2, channels)
        )
        products = torch.bmm(spectra.transpose(0, 1), self._kernels).transpose(0, 1)
        blocks = torch.bmm(OUTPUT_TRANSFORM.expand(tiles, -1, -1), products)
        blocks = blocks.view(count, rows, columns, TILE, TILE, -1).transpose(2, 3)
        bias = 0 if self.bias is None else self.bias.detach()
        output = torch.add(blocks, bias, out=blocks.new_empty(blocks.shape))
        return output.view(count, height, width, -1).permute(0, 3, 1, 2)


def use_winograd(network: nn.Module) -> None:
    """Switch a frozen network's wide 3 × 3 convolutions over. Its state dict stays the same."""
    for conv in network.modules():
        if type(conv) is not nn.Conv2d or min(conv.in_channels, conv.out_channels) < MIN_CHANNELS:
            continue
        geometry = conv.kernel_size, conv.stride, conv.padding, conv.dilation
        plain = conv.groups == 1 and conv.padding_mode == "zeros"
        if plain and geometry == ((3, 3), (1, 1), (1, 1), (1, 1)):
            conv.__class__ = WinogradConv2d
