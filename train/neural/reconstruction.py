"""A network with its scaling and scoring: from a clip's stored values to its score, in torch alone."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from train.clips.levels import band_pooling
from train.networks import Framing, Network
from train.neural.scaling import Scaling


@dataclass(frozen=True)
class TrainingRecipe:
    """Departures from the paper's protocol. By default there are none."""

    standardise: bool = False
    decibels: bool = False  # of powers and magnitudes, such as the mel part of ``mixed``
    per_id: bool = False  # centre each state on its own mean
    whitening: float = 0  # of the input, as a power of its eigenvalues: 0.5 is complete
    noise: float = 0  # added to the input in training, so that the network cannot pass it through
    annealed: bool = False
    frame_score: Literal["error", "views", "profile"] = "error"  # see Reconstruction.parts
    row_multiple: int = 1


class Objective(nn.Module):
    """Scaled rows to their mean squared error."""

    def __init__(self, network: Network, noise: float):
        super().__init__()
        self.network, self._noise = network, noise

    def forward(self, rows: Tensor, _: Tensor) -> Tensor:
        noisy = torch.randn_like(rows).mul_(self._noise).add_(rows) if self._noise and self.training else rows
        return nn.functional.mse_loss(self.network(noisy), rows[:, self.network.target])


def _centre(means: Tensor, values: Tensor, ids: Tensor) -> Tensor:
    """Write each state's mean of ``values`` into ``means``, and return the values less their state's."""
    means[:] = values.mean(0)
    for id_ in ids.unique():
        if (ids == id_).sum() > 1:
            means[id_] = values[ids == id_].mean(0)
    return values - means[ids]


class Reconstruction(nn.Module):
    usual: Tensor  # each state's mean profile, then that of all
    spread: Tensor
    typical: Tensor  # of held-out clips' parts: the mean per state, then that of all
    typical_spread: Tensor
    pooling: Tensor  # from bins to coarse bands

    def __init__(
        self, network: Network, framing: Framing, recipe: TrainingRecipe, ids: int, bins: int, *, vector: bool
    ):
        super().__init__()
        self.network, self.framing = network, framing._replace(multiple=recipe.row_multiple)
        self.scaling = Scaling(ids, bins, decibels=recipe.decibels, whitening=recipe.whitening)
        self._kind = "error" if vector else recipe.frame_score
        self.register_buffer("pooling", torch.tensor(band_pooling(bins)), persistent=False)
        self._sizes = [*self.pooling.shape, *[bins] * (self._kind == "views")]
        self.register_buffer("usual", torch.zeros(ids + 1, sum(self._sizes)))
        self.register_buffer("spread", torch.ones(sum(self._sizes)))
        if self._kind == "views":
            self.register_buffer("typical", torch.zeros(ids + 1, 2))
            self.register_buffer("typical_spread", torch.ones(2))

    @property
    def n_parts(self) -> int:
        return 2 if self._kind == "views" else 1

    def residual(self, clips: Tensor, ids: Tensor) -> Tensor:
        """From (clips, frames, bins) to the errors of all predicted frames, (clips, predictions, bins)."""
        rows = self.scaling(clips, ids[:, None])[:, self.framing.frames_of(clips.shape[1], clips.device)].flatten(0, 1)
        return (rows[:, self.network.target] - self.network(rows)).reshape(clips.shape[0], -1, clips.shape[2])

    def profile(self, residual: Tensor) -> Tensor:
        """Per clip: the log of each bin's mean squared error, each band's peaks and, for views, each bin's bias."""
        bands = residual @ self.pooling
        swings, errors = bands - bands.mean(1, keepdim=True), (residual.square().mean(1) + 1e-6).log()
        if self._kind != "views":
            return torch.cat([errors, (swings.square().amax(1) + 1e-6).log()], 1)
        return torch.cat([errors, swings.relu().pow(4).mean(1).pow(0.25), residual.mean(1)], 1)

    def learn_usual(self, profiles: Tensor, ids: Tensor) -> None:
        variances = _centre(self.usual, profiles, ids).square().mean(0).split(self._sizes)
        self.spread[:] = torch.cat([0.25 * part + 0.75 * part.mean() for part in variances]).sqrt().clamp(min=1e-3)

    def learn_typical(self, parts: Tensor, ids: Tensor) -> None:
        """From held-out clips, because a network has learnt its own clips' biases."""
        if self._kind == "views":
            self.typical_spread[:] = _centre(self.typical, parts, ids).square().mean(0).sqrt().clamp(min=0.2)

    def explain(self, clip: Tensor, id_: int) -> tuple[Tensor, Tensor]:
        """The levels that the network expected for a clip (frames, bins), and the error in each cell."""
        predicted = self.framing.frames_of(len(clip), clip.device)[:, self.network.target].flatten()
        errors = self.residual(clip[None], torch.tensor([id_], device=clip.device))[0]
        residual = torch.zeros_like(clip).index_add_(0, predicted, errors)
        residual /= predicted.bincount(minlength=len(clip)).clamp(min=1)[:, None]
        # Against the ID's usual error, so that a band which is always hard to predict is not blamed.
        typical = self.usual[id_, : clip.shape[1]].exp()
        return self.scaling.levels(clip) - self.scaling.undo(residual), residual.square() / (typical + typical.median())

    def parts(self, clips: Tensor, ids: Tensor) -> Tensor:
        """What each clip's score is made of: (clips, parts). ``clips`` is (clips, frames, bins), or (clips, values).

        ``error`` is the mean squared error. ``views`` are how far the peaks and the biases lie from the usual ones:
        faults in strokes show in the first, and steady faults in the second. ``profile`` is the FC U-Net of format 1.
        """
        residual = self.residual(clips if clips.ndim == 3 else clips[:, None], ids)
        if self._kind == "error":
            return residual.square().mean((1, 2))[:, None]
        squares = ((self.profile(residual) - self.usual[ids]) / self.spread).square()
        means = torch.stack([part.mean(1) for part in squares.split(self._sizes, 1)], 1)
        return (means[:, 1:] + 1e-6).log() if self._kind == "views" else (means[:, :1] * means[:, 1:]).sqrt()

    def combine(self, parts: Tensor, ids: Tensor) -> Tensor:
        """Views count by their soft maximum, in standard deviations. A typical clip then scores 1."""
        if self._kind != "views":
            return parts[:, 0]
        return ((parts - self.typical[ids]) / self.typical_spread / 2).exp().mean(1)

    def forward(self, clips: Tensor, ids: Tensor) -> Tensor:
        return self.combine(self.parts(clips, ids), ids)
