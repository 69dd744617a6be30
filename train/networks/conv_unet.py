"""A convolutional U-Net on patches of 16 frames. As in the FC U-Net, the input itself is not skipped."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from train.networks import Framing, Network

_CHANNELS = (2, 16, 32, 64)  # the input's two are its values and each bin's position
_SHRINK = 2 ** (len(_CHANNELS) - 1)


def _block(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU(inplace=True))


class ConvUnet(Network):
    framing = Framing(context=16, stride=16)

    def __init__(self, context: int, bins: int):
        super().__init__(context, bins)
        _, small, middle, large = _CHANNELS
        self.down = nn.ModuleList(_block(nn.Conv2d(a, b, 3, 2, 1)) for a, b in pairwise(_CHANNELS))
        self.up = nn.ModuleList(
            _block(nn.ConvTranspose2d(a, b, 2, 2)) for a, b in ((large, middle), (2 * middle, small))
        )
        self.output = nn.ConvTranspose2d(2 * small, 1, 4, 2, 1)

    def forward(self, rows: Tensor) -> Tensor:
        bins = rows.shape[2]
        x = nn.functional.pad(rows, (0, -bins % _SHRINK))
        x, skips = torch.stack([x, torch.linspace(-1, 1, x.shape[2], device=x.device).expand_as(x)], 1), []
        for layer in self.down:
            skips.append(x)
            x = layer(x)
        for layer in self.up:
            x = torch.cat([layer(x), skips.pop()], 1)
        return self.output(x)[:, 0, :, :bins]
