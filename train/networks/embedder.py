"""The network of ``arcface``: convolutions along time, then each channel's mean and spread over the clip."""

from itertools import pairwise

import torch
from torch import Tensor, nn

WIDTH = 128  # of an embedding
_CHANNELS = (128, 128, 128, 256)
_KERNELS = (3, 3, 3, 1)


class Embedder(nn.Module):
    """From (clips, frames, bins) to (clips, WIDTH). Bins are channels, so that a tone's pitch is never pooled away."""

    def __init__(self, bins: int, *, vector: bool):
        super().__init__()
        layers: list[nn.Module] = [nn.BatchNorm1d(bins)]
        for (a, b), kernel in zip(pairwise((bins, *_CHANNELS)), _KERNELS, strict=True):
            convolution = nn.Conv1d(a, b, 1 if vector else kernel, padding="same", bias=False)
            layers += [convolution, nn.BatchNorm1d(b), nn.ReLU(inplace=True)]
        self.frames = nn.Sequential(*layers)
        self.output = nn.Sequential(nn.Linear(2 * _CHANNELS[-1], WIDTH, bias=False), nn.BatchNorm1d(WIDTH))

    def forward(self, levels: Tensor) -> Tensor:
        channels = self.frames(levels.mT)
        mean = channels.mean(2, keepdim=True)
        spread = ((channels - mean).square().mean(2) + 1e-5).sqrt()
        return self.output(torch.cat([mean[..., 0], spread], 1))
