"""The Fully Connected U-Net of Hoang et al. (2021), with Keras' initialisation and batch normalisation."""

import torch
from torch import Tensor, nn

from train.detectors.reconstruction import ReconstructionDetector

_HIDDEN, _BOTTLENECK, _DEPTH = 128, 8, 4


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class _Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int, skipped: int = 0):
        super().__init__()
        self.linear = _linear(inputs, outputs)
        self.activate = nn.Sequential(nn.BatchNorm1d(outputs + skipped, eps=1e-3, momentum=0.01), nn.ReLU(inplace=True))


class FcUnet(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.encoder = nn.ModuleList(_Layer(_HIDDEN if i else width, _HIDDEN) for i in range(_DEPTH))
        self.bottleneck = _Layer(_HIDDEN, _BOTTLENECK)
        self.decoder = nn.ModuleList(_Layer(2 * _HIDDEN if i else _BOTTLENECK, _HIDDEN, _HIDDEN) for i in range(_DEPTH))
        self.output = _linear(2 * _HIDDEN, width)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for layer in self.encoder:
            assert isinstance(layer, _Layer)
            skips.append(layer.linear(x))  # taken before the normalisation
            x = layer.activate(skips[-1])
        x = self.bottleneck.activate(self.bottleneck.linear(x))
        for layer in self.decoder:
            assert isinstance(layer, _Layer)
            x = layer.activate(torch.cat([layer.linear(x), skips.pop()], 1))
        return self.output(x)


class FcUnetDetector(ReconstructionDetector):
    @staticmethod
    def network(width: int) -> nn.Module:
        return FcUnet(width)
