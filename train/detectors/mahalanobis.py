"""``ae-mahalanobis``: the DCASE baseline of 2023 on, in its selective Mahalanobis mode."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from featstore import Clip
from train.detectors import Job
from train.detectors.neural import AutoencoderDetector
from train.networks import Framing, Network
from train.neural.fitting import Schedule
from train.neural.reconstruction import Reconstruction, TrainingRecipe
from train.options import Options

_BATCH = 256  # as published; the baseline of 2020 has 512


class _Selective(Reconstruction):
    whiteners: Tensor  # of the source domain's errors, and of the target domain's

    def __init__(
        self, network: Network, framing: Framing, recipe: TrainingRecipe, ids: int, bins: int, *, vector: bool
    ):
        super().__init__(network, framing, recipe, ids, bins, vector=vector)
        self.register_buffer("whiteners", torch.zeros(2, bins, bins))

    def parts(self, clips: Tensor, ids: Tensor) -> Tensor:
        """The squared distance of the clip's mean error, in the domain where it is smaller.

        The baseline's code averages over all pairs of frames. That comes to this, and not to the frames' mean distance.
        """
        mean = self.residual(clips if clips.ndim == 3 else clips[:, None], ids).mean(1)
        return (mean @ self.whiteners).square().sum(2).amin(0)[:, None]


class MahalanobisDetector(AutoencoderDetector):
    reconstruction = _Selective
    model: _Selective

    def schedule(self, options: Options, rows: int, networks: int) -> Schedule:
        return replace(super().schedule(options, rows, networks), batch=_BATCH)

    def _whitener(self, job: Job, clips: Sequence[Clip]) -> Tensor:
        bins = job.source.bins
        count, sums, squares = 0, torch.zeros(bins).double(), torch.zeros(bins, bins).double()
        for value, state in zip(job.source.read(clips), job.states.indices(clips), strict=True):
            frames = torch.tensor(value, device=self._device).reshape(1, -1, bins)
            errors = self.model.residual(frames, torch.tensor([state], device=self._device))[0]
            count += len(errors)
            sums += errors.sum(0).cpu()
            squares += (errors.T @ errors).cpu()
        variances, axes = torch.linalg.eigh((squares - sums.outer(sums) / count) / (count - 1))
        # The ridge is negligible for frames. Ten vectors of the target domain have no inverse without it.
        ridge = (min((bins / count) ** 2, 1) + 1e-6) * variances.mean() + 1e-12
        return axes / (variances.clamp(min=0) + ridge).sqrt()

    @torch.no_grad()
    def _learn_errors(self, job: Job, sample: Sequence[Clip]) -> None:
        super()._learn_errors(job, sample)
        source, target = ([clip for clip in job.clips if (clip.domain == "target") == own] for own in (False, True))
        domains = [clips for clips in (source, target) if len(clips) > 1] or [list(job.clips)]
        self.model.whiteners[:] = torch.stack([self._whitener(job, clips) for clips in domains])
