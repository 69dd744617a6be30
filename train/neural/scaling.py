"""What happens to a frame before a network sees it. The figures are part of the weights."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from train.clips.levels import FLOOR, Values

_WIDEST_WHITENED = 1024


class Scaling(nn.Module):
    """Decibels, centring and whitening. Until it is fitted, it changes nothing."""

    factors: Tensor
    centres: Tensor
    scale: Tensor
    whitener: Tensor

    def __init__(self, ids: int, bins: int, *, decibels: bool, whitening: float):
        super().__init__()
        self._decibels, self._whitening = decibels, whitening if bins <= _WIDEST_WHITENED else 0
        self.register_buffer("factors", torch.zeros(bins))
        self.register_buffer("centres", torch.zeros(ids + 1, bins))
        self.register_buffer("scale", torch.ones(bins))
        self.register_buffer("whitener", torch.eye(bins if self._whitening else 0))

    def levels(self, frames: Tensor) -> Tensor:
        if not self._decibels:
            return frames
        return torch.where(self.factors > 0, self.factors * (frames.abs() + FLOOR).log10(), frames)

    def forward(self, frames: Tensor, ids: Tensor) -> Tensor:
        """``ids`` broadcasts against all but the last axis of ``frames``."""
        scaled = (self.levels(frames) - self.centres[ids]) / self.scale
        return scaled @ self.whitener if self._whitening else scaled

    def undo(self, difference: Tensor) -> Tensor:
        """A difference between scaled frames, as one between their levels."""
        return (difference @ torch.linalg.inv(self.whitener) if self._whitening else difference) * self.scale

    def plausible(self, shape: tuple[int, ...]) -> Tensor:
        """Random frames (*shape, bins) around the first ID's centre, in the feature's own units."""
        noise = torch.randn(*shape, len(self.scale), generator=torch.Generator().manual_seed(0))
        levels = self.centres[0] + self.scale * noise
        return torch.where(self.factors > 0, 10 ** (levels / self.factors), levels)

    def fit(self, values: Iterable[Values], ids: Sequence[int], *, per_id: bool) -> None:
        """From clips, in one pass, on the CPU."""
        count, bins = self.centres.shape
        sizes, sums = np.zeros(count), torch.zeros(count, bins, dtype=torch.float64)
        squares = torch.zeros((bins, bins) if self._whitening else bins, dtype=torch.float64)
        origin = torch.zeros(0)
        for value, id_ in zip(values, ids, strict=True):
            frames = self.levels(torch.tensor(np.atleast_2d(value))).double()
            origin = origin if len(origin) else frames[0].clone()  # keeps a constant bin's variance exactly zero
            frames -= origin
            sizes[id_ if per_id else 0] += len(frames)
            sums[id_ if per_id else 0] += frames.sum(0)
            squares += frames.T @ frames if self._whitening else frames.square().sum(0)
        n, weights = sizes.sum(), torch.from_numpy(sizes)[:, None]
        means = torch.where(weights > 0, sums / weights, sums.sum(0) / n)
        self.centres.copy_(means + origin)
        covariance = (squares - (means.T @ sums if self._whitening else (means * sums).sum(0))) / n
        variance = covariance.diagonal() if self._whitening else covariance
        scale = torch.where(
            variance > 1e-12 * (squares.diagonal() if self._whitening else squares) / n, variance, 1
        ).sqrt()
        self.scale.copy_(scale)
        if self._whitening:
            strengths, axes = torch.linalg.eigh(covariance / scale.outer(scale))
            gains = (strengths.clamp(min=0) + 1e-3 + (bins / n) ** 2) ** -self._whitening
            gains /= (gains.square() * strengths.clamp(min=0)).mean().sqrt().clamp(min=1e-6)  # back to unit variance
            self.whitener.copy_(axes * gains @ axes.T)  # symmetric, so that each bin stays where it was
