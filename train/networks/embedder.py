"""The network of ``arcface``: convolutions along time, then each channel's mean and spread over the clip."""

from itertools import pairwise

import torch
from torch import Tensor, nn

WIDTH = 128  # of an embedding
_CHANNELS = (128, 128, 128, 256)
_KERNELS = (3, 3, 3, 1)


class _AlongTime(nn.Conv1d):
    """A convolution of (clips, frames, channels), as a linear layer on neighbouring frames, which cores can share."""

    def forward(self, x: Tensor) -> Tensor:
        (width,), frames = self.kernel_size, x.shape[1]
        if width > 1:
            padded = nn.functional.pad(x, (0, 0, width // 2, width // 2))
            x = torch.cat([padded[:, start : start + frames] for start in range(width)], 2)
        return nn.functional.linear(x, self.weight.mT.flatten(1), None)


class _Norm(nn.BatchNorm1d):
    """Batch normalisation of (clips, frames, channels)."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, 1)).view_as(x)


class Embedder(nn.Module):
    """From (clips, frames, bins) to (clips, WIDTH). Bins are channels, so that a tone's pitch is never pooled away."""

    def __init__(self, bins: int, *, vector: bool):
        super().__init__()
        layers: list[nn.Module] = [_Norm(bins)]
        for (a, b), kernel in zip(pairwise((bins, *_CHANNELS)), _KERNELS, strict=True):
            layers += [_AlongTime(a, b, 1 if vector else kernel, bias=False), _Norm(b), nn.ReLU()]
        self.frames = nn.Sequential(*layers)
        self.output = nn.Sequential(nn.Linear(2 * _CHANNELS[-1], WIDTH, bias=False), nn.BatchNorm1d(WIDTH))

    def forward(self, levels: Tensor) -> Tensor:
        channels = self.frames(levels)
        mean = channels.mean(1, keepdim=True)
        spread = ((channels - mean).square().mean(1) + 1e-5).sqrt()
        return self.output(torch.cat([mean[:, 0], spread], 1))
