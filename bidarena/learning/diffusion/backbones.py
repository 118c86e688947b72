"""Networks that map a sequence, [batch, position, channel], and an embedding to a sequence.

Submodule names are checkpoint keys: `enter` and `leave` are the input and output projections, and
`shrink` and `grow` are the downsampling and upsampling convolutions.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from bidarena.learning.transformer import Attention, make_feed_forward

EMBEDDING_SIZE = 64


def _make_conv(in_channels: int, out_channels: int, kernel: int, stride: int = 1) -> nn.Module:
    """Create a convolution over [batch, channel, 1, position].

    A 2D convolution in channels-last layout is the fastest form on a CPU.
    """
    return nn.Conv2d(in_channels, out_channels, (1, kernel), (1, stride), (0, (kernel - 1) // 2))


class _ResidualBlock(nn.Module):
    """Two convolutions, with FiLM modulation by the embedding between them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.modulate = nn.LayerNorm(width), nn.Linear(EMBEDDING_SIZE, 2 * width)
        self.first, self.second = _make_conv(width, width, 5), _make_conv(width, width, 3)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.modulate(embedding)[..., None, None].chunk(2, 1)
        hidden = self.first(self.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2))
        return x + self.second(functional.silu(torch.addcmul(shift, hidden, 1 + scale)))


class TemporalUNet(nn.Module):
    """A 1D U-Net with additive skip connections. Each level halves the sequence length."""

    def __init__(self, input_size: int, output_size: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.enter, self.leave = nn.Linear(input_size, widths[0]), nn.Linear(widths[0], output_size)
        self.down = nn.ModuleList(map(_ResidualBlock, widths))
        self.up = nn.ModuleList(map(_ResidualBlock, widths[:-1]))
        self.shrink = nn.ModuleList(_make_conv(a, b, 3, 2) for a, b in pairwise(widths))
        self.grow = nn.ModuleList(_make_conv(b, a, 1) for a, b in pairwise(widths))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        x, skips = self.enter(x)[:, None].permute(0, 3, 1, 2), []
        *blocks, bottleneck = self.down
        for block, downsample in zip(blocks, self.shrink, strict=True):
            skips.append(block(x, embedding))
            x = downsample(skips[-1])
        x = bottleneck(x, embedding)
        for block, upsample, skip in reversed([*zip(self.up, self.grow, skips, strict=True)]):
            x = block(skip + functional.interpolate(upsample(x), skip.shape[2:]), embedding)
        return self.leave(x.permute(0, 2, 3, 1)[:, 0])


class _DiTBlock(nn.Module):
    """A transformer block with adaLN-Zero: the embedding scales, shifts and gates each branch."""

    def __init__(self, width: int, causal: bool) -> None:
        super().__init__()
        attention = Attention(width, math.gcd(width, max(width // 24, 1)), causal)
        self.branches = nn.ModuleList([attention, make_feed_forward(width, 2)])
        self.modulate = nn.Linear(EMBEDDING_SIZE, 6 * width)
        nn.init.zeros_(self.modulate.weight)
        nn.init.zeros_(self.modulate.bias)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        modulations = self.modulate(embedding)[:, None].chunk(2, 2)
        for branch, modulation in zip(self.branches, modulations, strict=True):
            scale, shift, gate = modulation.chunk(3, 2)
            normalized = functional.layer_norm(x, x.shape[2:])
            x = torch.addcmul(x, gate, branch(torch.addcmul(shift, normalized, 1 + scale)))
        return x


class DiT(nn.Module):
    """A diffusion transformer (Peebles and Xie 2023): `len(widths)` blocks of the last width."""

    def __init__(
        self, input_size: int, output_size: int, widths: Sequence[int], length: int, causal: bool
    ) -> None:
        super().__init__()
        width = widths[-1]
        self.enter, self.leave = nn.Linear(input_size, width), nn.Linear(width, output_size)
        angles = torch.arange(length)[:, None] * torch.logspace(0, -2, width)
        self.positions = nn.Parameter(torch.sin(angles + torch.arange(width) % 2 * torch.pi / 2))
        self.blocks = nn.ModuleList(_DiTBlock(width, causal) for _ in widths)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        x = self.enter(x) + self.positions
        for block in self.blocks:
            x = block(x, embedding)
        return self.leave(x)
