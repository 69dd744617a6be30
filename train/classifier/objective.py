"""What the classifier's networks learn from: augmented images, under a class-weighted loss."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from train.networks.pcen_cnn import WIDTH, PcenCnn

_MIXUP_CHANCE, _MIXUP_BETA = 0.25, 0.2
_MASKED_SHARE = 1 / 8  # at most, of the frames and of the bins; the card gives neither this nor the noise
_NOISE, _DROPOUT = 0.01, 0.3
_DRAWS = 1 << 14


def unit_range(images: Tensor) -> Tensor:
    low = images.amin((1, 2), keepdim=True)
    return (images - low) / (images.amax((1, 2), keepdim=True) - low).clamp(min=1e-12)


def masked(images: Tensor, axis: int, generator: torch.Generator | None = None) -> Tensor:
    """Each image with its own random stretch of frames (axis 1) or bins (axis 2) set to zero, as in SpecAugment."""
    count, size, device = len(images), images.shape[axis], images.device
    widths = torch.randint(int(_MASKED_SHARE * size) + 1, (count, 1), device=device, generator=generator)
    starts = (torch.rand(count, 1, device=device, generator=generator) * (size - widths + 1)).long()
    offsets = torch.arange(size, device=device) - starts
    return images.masked_fill(((offsets >= 0) & (offsets < widths)).unsqueeze(3 - axis), 0)


class Objective(nn.Module):
    """All that is random comes from ``generator``, so that folds which train at once do not disturb each other."""

    weights: Tensor
    shares: Tensor

    def __init__(
        self, network: PcenCnn, class_sizes: Tensor, *, rescale: bool, generator: torch.Generator | None = None
    ):
        super().__init__()
        self.network, self._rescale, self._generator = network, rescale, generator
        self.register_buffer("weights", class_sizes.sum() / (len(class_sizes) * class_sizes))
        # Mixup's weights are picked from a table on the device, so that a CUDA graph picks anew each time.
        rng = np.random.default_rng(0)
        shares = np.where(rng.random(_DRAWS) < _MIXUP_CHANCE, rng.beta(_MIXUP_BETA, _MIXUP_BETA, _DRAWS), 1)
        self.register_buffer("shares", torch.tensor(shares, dtype=torch.float32))

    def forward(self, images: Tensor, classes: Tensor) -> Tensor:
        images = unit_range(images) if self._rescale else images
        if not self.training:  # each clip counts the same in any batch
            return cross_entropy(self.network(images), classes, self.weights, reduction="none").mean()
        device, rng = images.device, self._generator
        images = masked(masked(images, 1, rng), 2, rng) + torch.empty_like(images).normal_(0, _NOISE, generator=rng)
        share = self.shares[torch.randint(_DRAWS, (1,), device=device, generator=rng)].squeeze()
        kept = images.new_empty(len(images), WIDTH).bernoulli_(1 - _DROPOUT, generator=rng) / (1 - _DROPOUT)
        logits = self.network(images.roll(1, 0).lerp(images, share), kept)  # rows are already shuffled
        return cross_entropy(logits, classes.roll(1), self.weights).lerp(
            cross_entropy(logits, classes, self.weights), share
        )
