"""Telling classes apart by the angle of an embedding: an additive angular margin, with mixup."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, normalize

from train.networks.embedder import WIDTH, Embedder

_SCALE, _MARGIN, _MIXUP_BETA = 30, 0.2, 0.5
_DRAWS = 1 << 14


class MarginObjective(nn.Module):
    """Each row is mixed with another, and only its own class has to win by the margin, as in Noisy-ArcMix."""

    shares: Tensor

    def __init__(self, network: Embedder, classes: int):
        super().__init__()
        self.network, self.centres = network, nn.Parameter(torch.randn(classes, WIDTH) / math.sqrt(WIDTH))
        # Mixup's weights are picked from a table on the device, so that a CUDA graph picks anew each time.
        shares = np.random.default_rng(0).beta(_MIXUP_BETA, _MIXUP_BETA, _DRAWS)
        self.register_buffer("shares", torch.tensor(shares, dtype=torch.float32))

    def _logits(self, rows: Tensor, classes: Tensor) -> Tensor:
        cosines = linear(normalize(self.network(rows)), normalize(self.centres))
        own = cosines.gather(1, classes[:, None]).clamp(-1 + 1e-6, 1 - 1e-6)
        # Past a half turn the cosine would rise again, so there the margin is a constant step.
        widened = (own.acos() + _MARGIN).cos().where(own > -math.cos(_MARGIN), own + math.cos(_MARGIN) - 1)
        return _SCALE * cosines.scatter(1, classes[:, None], widened)

    def forward(self, rows: Tensor, classes: Tensor) -> Tensor:
        if not self.training:
            return cross_entropy(self._logits(rows, classes), classes)
        shares = self.shares[torch.randint(_DRAWS, (len(rows),), device=rows.device)]  # rows are already shuffled
        logits = self._logits(rows.roll(1, 0).lerp(rows, shares[:, None, None]), classes)
        other, own = (cross_entropy(logits, each, reduction="none") for each in (classes.roll(1), classes))
        return other.lerp(own, shares).mean()
