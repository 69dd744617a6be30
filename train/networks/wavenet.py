"""Gated causal convolutions with growing dilation, which predict each frame from the 16 before it."""

import torch
from torch import Tensor, nn

from train.networks import Framing, Network

_CHANNELS, _DILATIONS = 64, (1, 2, 4, 8)
_PAST = sum(_DILATIONS) + 1


class WaveNet(Network):
    framing = Framing(context=2 * _PAST, stride=_PAST)
    target = slice(_PAST, None)

    def __init__(self, context: int, bins: int):
        super().__init__(context, bins)
        self.input = nn.Linear(bins, _CHANNELS)
        # A convolution of width 2 is a linear layer on two frames, which trials batch as one matrix product.
        self.gates = nn.ModuleList(nn.Linear(2 * _CHANNELS, 2 * _CHANNELS) for _ in _DILATIONS)
        self.mixers = nn.ModuleList(nn.Linear(_CHANNELS, _CHANNELS) for _ in _DILATIONS)
        self.output = nn.Sequential(
            nn.ReLU(), nn.Linear(_CHANNELS, 2 * _CHANNELS), nn.ReLU(), nn.Linear(2 * _CHANNELS, bins)
        )

    def forward(self, rows: Tensor) -> Tensor:
        x, skips = self.input(rows[:, :-1]), []
        for dilation, gate, mix in zip(_DILATIONS, self.gates, self.mixers, strict=True):
            signal, opening = gate(torch.cat([x[:, :-dilation], x[:, dilation:]], 2)).chunk(2, 2)
            change = mix(signal.tanh() * opening.sigmoid())
            x = x[:, dilation:] + change
            skips.append(change[:, -_PAST:])
        return self.output(torch.stack(skips).sum(0))
