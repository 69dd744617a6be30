"""The DCASE 2020 baseline autoencoder, and the same layers as an interpolator (IDNN, Suefusa et al. 2020)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from train.networks import Network
from train.networks.dense import activation, linear

_WIDTHS = (128, 128, 128, 128, 8, 128, 128, 128, 128)


def _layers(inputs: int, outputs: int) -> nn.Sequential:
    hidden = (nn.Sequential(linear(a, b), activation(b)) for a, b in pairwise((inputs, *_WIDTHS)))
    return nn.Sequential(nn.Flatten(), *hidden, linear(_WIDTHS[-1], outputs))


class Autoencoder(Network):
    def __init__(self, context: int, bins: int):
        super().__init__(context, bins)
        self.layers = _layers(context * bins, context * bins)

    def forward(self, rows: Tensor) -> Tensor:
        return self.layers(rows).view_as(rows)


class Interpolator(Network):
    """Predicts the centre frame from its four neighbours."""

    target = slice(2, 3)

    def __init__(self, context: int, bins: int):
        super().__init__(context, bins)
        self.layers = _layers((context - 1) * bins, bins)

    def forward(self, rows: Tensor) -> Tensor:
        return self.layers(torch.cat([rows[:, :2], rows[:, 3:]], 1))[:, None]
