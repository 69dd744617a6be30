"""Detectors that score a clip by how badly a network reproduces it: the FC U-Net and the paper's comparison systems."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore import Clip, Recipe, UsageError
from featstore.internal.devices import resolve_device
from train.clips.levels import Values, decibel_factors, in_decibels
from train.clips.selection import hold_out, spread_sample
from train.clips.usual import Usual
from train.detectors import HIGHEST, Explanation, Fit, Job, Options, Weights, score_clips
from train.networks import Network
from train.networks.autoencoder import Autoencoder, Interpolator
from train.networks.conv_unet import ConvUnet
from train.networks.fc_unet import FcUnet
from train.networks.lstm import LstmAutoencoder
from train.networks.wavenet import WaveNet
from train.neural.fitting import Schedule, fit, naming_the_memory, seeded_model
from train.neural.reconstruction import Method, Objective, Reconstruction
from train.neural.stream import Stream, equal_runs

_PAPER_EPOCHS, _BASELINE_EPOCHS = 10_000, 100
_SMALL_STEPS = 4000  # the most that a small store gets by default
_ANNEALED_STEPS, _FEWEST_ANNEALED_EPOCHS = 2000, 10
_MEASURED_CLIPS, _MEASURED_VECTORS = 250, 2000  # per ID, for the scaling and the usual errors
_SCORED_FRAMES = {"cpu": 1024, "cuda": 32_768}
_TRAINING_SHARE = 0.875  # of the memory; validation has the rest


class NeuralDetector:
    network: ClassVar[type[Network]]
    default: ClassVar[Method] = Method(standardise=True)
    paper: ClassVar[Method] = Method(row_multiple=16)

    def __init__(self, recipe: Recipe, options: Options, ids: int, bins: int, device: torch.device, seed: int = 0):
        self._recipe, self._device = recipe, device
        self.method = self.paper if options.paper else self.default
        self.model = seeded_model(
            lambda: Reconstruction(self.network, self.method, ids, bins, vector=recipe.vector), seed, device
        ).eval()

    def schedule(self, options: Options, rows: int) -> Schedule:
        stride = self.network.framing.stride  # a batch covers as many frames, whatever the length of a row
        if self.method.annealed:
            epochs = max(math.ceil(_ANNEALED_STEPS / math.ceil(rows / 256)), _FEWEST_ANNEALED_EPOCHS)
            return Schedule(options.epochs or epochs, 256, 3e-3, halve_after=None, patience=None, annealed=True)
        epochs = (
            _PAPER_EPOCHS if options.paper else max(_SMALL_STEPS // math.ceil(rows * stride / 512), _BASELINE_EPOCHS)
        )
        return Schedule(options.epochs or epochs, 512 // stride)

    @classmethod
    def takes_vectors(cls) -> bool:
        return cls.network.takes_vectors

    @classmethod
    @naming_the_memory()
    def fit(cls, job: Job) -> list[Fit]:
        store, recipe, options, feature = job.store, job.recipe, job.options, job.recipe.name
        if recipe.vector and not cls.takes_vectors():
            raise UsageError(f"This model needs frames, but '{feature}' is one vector per clip. Use --feature logmel.")
        fitted, held_out = hold_out(job.clips, options.seed)
        device, bins = resolve_device(job.device), store.shape(fitted[0], feature)[-1]
        trials = [cls(recipe, options, len(job.ids), bins, device, options.seed + i) for i in range(options.trials)]
        first, sample = trials[0], spread_sample(fitted, _MEASURED_VECTORS if recipe.vector else _MEASURED_CLIPS)
        scaling = first.model.scaling.cpu()
        if first.method.decibels:
            scaling.factors.copy_(torch.from_numpy(decibel_factors(recipe, bins)))
        if first.method.standardise:
            scaling.fit(store.read_many(sample, feature), job.ids.indices(sample), per_id=first.method.per_id)
        for trial in trials:
            trial.model.scaling = scaling.to(device)

        def stream(clips: Sequence[Clip], share: float) -> Stream:
            items = [(store, clip, id_) for clip, id_ in zip(clips, job.ids.indices(clips), strict=True)]
            prepare = scaling if first.method.standardise else None
            return Stream(items, feature, first.model.framing, device, share * options.memory * 2**20, prepare)

        training = stream(fitted, _TRAINING_SHARE)
        histories = fit(
            [Objective(trial.model.network, first.method.noise) for trial in trials],
            *(training, stream(held_out, 1 - _TRAINING_SHARE), first.schedule(options, len(training))),
            seed=options.seed,
            control=job.control,
        )
        for trial in trials:
            trial._learn_usual_errors(store.read_many(sample, feature), job.ids.indices(sample))
        return [
            Fit(trial, score_clips(trial, job.ids, store, feature, held_out), history)
            for trial, history in zip(trials, histories, strict=True)
        ]

    @torch.no_grad()
    def _each(
        self, function: Callable[[Tensor, Tensor], Tensor], values: Iterable[Values], ids: Sequence[int], *shape: int
    ) -> Tensor:
        """``function`` of all clips, a batch at a time. Results kept apart would pin the heap between the batches."""
        owners, results = torch.tensor(ids, device=self._device), torch.empty(len(ids), *shape, device=self._device)
        done = 0
        for clips in equal_runs(values, _SCORED_FRAMES[self._device.type], self._device):
            part = slice(done, done := done + len(clips))
            results[part] = function(clips, owners[part])
        return results

    def _learn_usual_errors(self, values: Iterable[Values], ids: Sequence[int]) -> None:
        model = self.model
        profiles = self._each(lambda *batch: model.profile(model.residual(*batch)), values, ids, len(model.spread))
        model.learn_usual(profiles, torch.tensor(ids, device=self._device))

    def score(self, values: Iterable[Values], ids: Sequence[int]) -> NDArray[np.float64]:
        return self._each(self.model, values, ids).nan_to_num(HIGHEST, HIGHEST).cpu().double().numpy()

    @torch.no_grad()
    def explain(self, value: Values, id_: int, usual: Usual) -> Explanation:
        model = self.model
        clip, ids = (torch.tensor(x, device=self._device)[None] for x in (np.atleast_2d(value), id_))
        predicted = model.framing.frames_of(clip.shape[1], self._device)[:, model.network.target].flatten()
        residual = torch.zeros_like(clip[0]).index_add_(0, predicted, model.residual(clip, ids)[0])
        residual /= predicted.bincount(minlength=len(residual)).clamp(min=1)[:, None]
        expected = (model.scaling.levels(clip[0]) - model.scaling.undo(residual)).cpu().numpy()
        # Against the ID's usual error, so that a band which is always hard to predict is not blamed.
        typical = model.usual[id_, : clip.shape[2]].exp()
        error = (residual.square() / (typical + typical.median())).cpu().numpy()
        factors = decibel_factors(self._recipe, clip.shape[2])
        actual = in_decibels(np.atleast_2d(value), factors)
        return Explanation(actual, expected if self.method.decibels else in_decibels(expected, factors), error)

    def weights(self) -> Weights:
        return {name: tensor.cpu().numpy() for name, tensor in self.model.state_dict().items()}

    @classmethod
    def load(cls, weights: Weights, recipe: Recipe, options: Options, device: str) -> Self:
        ids, bins = weights["scaling.centres"].shape
        self = cls(recipe, options, ids - 1, bins, resolve_device(device))
        self.model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return self


class FcUnetDetector(NeuralDetector):
    network = FcUnet
    default = Method(True, decibels=True, per_id=True, whitening=0.25, noise=0.5, annealed=True, residual=True)


class AutoencoderDetector(NeuralDetector):
    """The DCASE 2020 baseline: every row, a constant rate, and the last epoch's weights."""

    network = Autoencoder
    paper = Method()

    def schedule(self, options: Options, rows: int) -> Schedule:
        return Schedule(options.epochs or _BASELINE_EPOCHS, halve_after=None, patience=None)


class InterpolatorDetector(NeuralDetector):
    network = Interpolator


class LstmDetector(NeuralDetector):
    network = LstmAutoencoder


class WaveNetDetector(NeuralDetector):
    network = WaveNet
    paper = Method()


class ConvUnetDetector(NeuralDetector):
    network = ConvUnet
    paper = Method()
