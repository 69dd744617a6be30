"""A detector as it is exported: from features to scores and alarms, in torch alone."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from train.baseline.baseline import Baseline
from train.baseline.recorder import GAIN_TOLERANCE_DB, TRIED_GAINS_DB, gain_between
from train.clips.levels import FLOOR
from train.neural.reconstruction import Reconstruction


class Exported(nn.Module):
    """It finds each clip's state and tolerates a small gain, as a loaded run does, but fills in no lost bands."""

    def __init__(
        self, scorer: Reconstruction, baseline: Baseline, shifts: NDArray[np.float64], thresholds: Sequence[float]
    ):
        super().__init__()
        self.scorer, self._spectrum = scorer, baseline.spectrum
        self._thresholds, self._factors = torch.tensor(thresholds), torch.tensor(np.exp(shifts), dtype=torch.float32)
        self._owners, self._centres, self._scale = map(
            torch.tensor, (baseline.owners, baseline.centres, baseline.scale)
        )
        if self._spectrum:
            self._decibels = torch.tensor(self._spectrum.factors)
            self._growth, self._shift = map(torch.tensor, self._spectrum.rates())

    def forward(self, features: Tensor, id: Tensor | None = None) -> tuple[Tensor, Tensor]:
        ids = features.new_zeros(features.shape[0], dtype=torch.long) if id is None else id
        frames = features if features.ndim == 3 else features[:, None]
        if self._spectrum:
            levels = torch.where(self._decibels > 0, self._decibels * (frames.abs() + FLOOR).log10(), frames)
            differences = (levels.mean(1, keepdim=True) - self._centres)[..., self._spectrum.bins]
            gains = gain_between(differences)
            distances = (differences - gains[..., None]).abs().mean(2)
        else:
            distances = ((frames.mean(1, keepdim=True) - self._centres) / self._scale).square().sum(2)
        states = distances.masked_fill(self._owners != ids[:, None], torch.inf).argmin(1)
        limits, scores = self._thresholds[ids], self.scorer(frames, states) * self._factors[states]
        if self._spectrum:
            measured = gains.gather(1, states[:, None])[..., None].clamp(-GAIN_TOLERANCE_DB, GAIN_TOLERANCE_DB)
            tried = [frames * (-g * self._growth).exp() - g * self._shift for g in (*TRIED_GAINS_DB, measured)]
            lowest = torch.stack([self.scorer(each, states) for each in tried]).amin(0) * self._factors[states]
            scores = torch.where(lowest <= limits, torch.minimum(scores, limits), scores)
        return scores, ~(scores <= limits)  # NaN is an alarm
