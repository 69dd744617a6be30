"""A network with its scaling and scoring: from a clip's stored values to its score, in torch alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from train.clips.levels import band_pooling
from train.networks import Network
from train.neural.scaling import Scaling


@dataclass(frozen=True)
class TrainingRecipe:
    """Departures from the paper's protocol. By default there are none."""

    standardise: bool = False
    decibels: bool = False  # of powers and magnitudes, such as the mel part of ``mixed``
    per_id: bool = False  # centre each ID on its own mean
    whitening: float = 0  # of the input, as a power of its eigenvalues: 0.5 is complete
    noise: float = 0  # added to the input in training, so that the network cannot pass it through
    annealed: bool = False
    residual: bool = False  # score frames by how their errors differ from the ID's usual ones, bin by bin
    row_multiple: int = 1


class Objective(nn.Module):
    """Scaled rows to their mean squared error."""

    def __init__(self, network: Network, noise: float):
        super().__init__()
        self.network, self._noise = network, noise

    def forward(self, rows: Tensor, _: Tensor) -> Tensor:
        noisy = torch.randn_like(rows).mul_(self._noise).add_(rows) if self._noise and self.training else rows
        return nn.functional.mse_loss(self.network(noisy), rows[:, self.network.target])


class Reconstruction(nn.Module):
    usual: Tensor  # each ID's mean profile, then that of all
    spread: Tensor
    pooling: Tensor  # from bins to coarse bands

    def __init__(self, kind: type[Network], recipe: TrainingRecipe, ids: int, bins: int, *, vector: bool):
        super().__init__()
        self.framing = kind.framing._replace(multiple=recipe.row_multiple, **{"context": 1} if vector else {})
        self.network = kind(self.framing.context, bins)
        self.scaling = Scaling(ids, bins, decibels=recipe.decibels, whitening=recipe.whitening)
        self._by_profile = recipe.residual and not vector
        self.register_buffer("pooling", torch.tensor(band_pooling(bins)), persistent=False)
        self.register_buffer("usual", torch.zeros(ids + 1, sum(self.pooling.shape)))
        self.register_buffer("spread", torch.ones(sum(self.pooling.shape)))

    def residual(self, clips: Tensor, ids: Tensor) -> Tensor:
        """From (clips, frames, bins) to the errors of all predicted frames, (clips, predictions, bins)."""
        rows = self.scaling(clips, ids[:, None])[:, self.framing.frames_of(clips.shape[1], clips.device)].flatten(0, 1)
        return (rows[:, self.network.target] - self.network(rows)).reshape(clips.shape[0], -1, clips.shape[2])

    def profile(self, residual: Tensor) -> Tensor:
        """The logarithm of each bin's mean squared error, then of each band's sharpest peak: (clips, bins + bands)."""
        bands = residual @ self.pooling
        peaks = (bands - bands.mean(1, keepdim=True)).square().amax(1)
        return (torch.cat([residual.square().mean(1), peaks], 1) + 1e-6).log()

    def learn_usual(self, profiles: Tensor, ids: Tensor) -> None:
        self.usual[:] = profiles.mean(0)
        for id_ in ids.unique():
            self.usual[id_] = profiles[ids == id_].mean(0)
        variances = (profiles - self.usual[ids]).square().mean(0).split(list(self.pooling.shape))
        self.spread[:] = torch.cat([0.25 * part + 0.75 * part.mean() for part in variances]).sqrt().clamp(min=1e-2)

    def explain(self, clip: Tensor, id_: int) -> tuple[Tensor, Tensor]:
        """The levels that the network expected for a clip (frames, bins), and the error in each cell."""
        predicted = self.framing.frames_of(len(clip), clip.device)[:, self.network.target].flatten()
        errors = self.residual(clip[None], torch.tensor([id_], device=clip.device))[0]
        residual = torch.zeros_like(clip).index_add_(0, predicted, errors)
        residual /= predicted.bincount(minlength=len(clip)).clamp(min=1)[:, None]
        # Against the ID's usual error, so that a band which is always hard to predict is not blamed.
        typical = self.usual[id_, : clip.shape[1]].exp()
        return self.scaling.levels(clip) - self.scaling.undo(residual), residual.square() / (typical + typical.median())

    def forward(self, clips: Tensor, ids: Tensor) -> Tensor:
        """Each clip's score. ``clips`` is (clips, frames, bins), or (clips, values)."""
        residual = self.residual(clips if clips.ndim == 3 else clips[:, None], ids)
        if self._by_profile:
            squares = ((self.profile(residual) - self.usual[ids]) / self.spread).square()
            steady, sharp = squares.split(list(self.pooling.shape), 1)
            return (steady.mean(1) * sharp.mean(1)).sqrt()
        return residual.square().mean((1, 2))


class Thresholded(nn.Module):
    """From features to scores and alarms: what is exported."""

    thresholds: Tensor

    def __init__(self, scorer: Reconstruction, thresholds: Sequence[float]):
        super().__init__()
        self.scorer = scorer
        self.register_buffer("thresholds", torch.tensor(thresholds))

    def forward(self, features: Tensor, id: Tensor | None = None) -> tuple[Tensor, Tensor]:
        ids = features.new_zeros(features.shape[0], dtype=torch.long) if id is None else id
        scores = self.scorer(features, ids)
        return scores, ~(scores <= self.thresholds[ids])  # NaN is an alarm
