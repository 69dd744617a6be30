"""Detectors that score a clip by how badly a network reproduces it, and the paper's comparison systems."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore import Clip, Recipe, Store
from featstore.internal.devices import resolve_device
from train.baseline.baseline import Baseline
from train.baseline.selection import folds_to_hold_out, hold_out, spread_sample
from train.baseline.thresholds import Scored
from train.baseline.usual import UsualLevels
from train.clips.levels import Values, decibel_factors, in_decibels
from train.clips.source import Example
from train.detectors import HIGHEST, Detector, Explanation, Fit, Job
from train.files import Weights
from train.networks import Framing, Network, load_weights, weights_of
from train.networks.autoencoder import Autoencoder, Interpolator
from train.networks.conv_unet import ConvUnet
from train.networks.lstm import LstmAutoencoder
from train.networks.wavenet import WaveNet
from train.neural import onnx
from train.neural.devices import on_device, seeded_model, training_on
from train.neural.exported import Exported
from train.neural.fitting import Epoch, Schedule, fit
from train.neural.onednn import call
from train.neural.reconstruction import Objective, Reconstruction, TrainingRecipe
from train.neural.stream import Stream, equal_runs
from train.options import Options

log = logging.getLogger(__name__)
_PAPER_EPOCHS, _BASELINE_EPOCHS = 10_000, 100
_SMALL_STEPS = 4000  # the most that a small store gets by default
_ANNEALED_STEPS, _FEWEST_ANNEALED_EPOCHS = 2000, 10
_MEASURED_CLIPS, _MEASURED_VECTORS = 250, 2000  # per ID, for the scaling and the usual errors
_SCORED_FRAMES = {"cpu": 1024, "cuda": 32_768}
_TRAINING_SHARE = 0.875  # of the memory; validation has the rest


class NeuralDetector(Detector):
    """A subclass names its ``network``, and may change how it is trained by default and with ``paper``."""

    options = Detector.options | {"paper", "epochs"}
    network: ClassVar[type[Network]]
    reconstruction: ClassVar[type[Reconstruction]] = Reconstruction
    default: ClassVar[TrainingRecipe] = TrainingRecipe(standardise=True)
    paper: ClassVar[TrainingRecipe] = TrainingRecipe(row_multiple=16)

    def __init__(
        self, recipe: Recipe, training: TrainingRecipe, ids: int, bins: int, device: torch.device, seed: int = 0
    ):
        self.recipe, self.training, self._device = recipe, training, device
        self.model = seeded_model(
            lambda: self.reconstruction(*self._new_network(bins), training, ids, bins, vector=recipe.vector),
            seed,
            device,
        ).eval()

    def _new_network(self, bins: int) -> tuple[Network, Framing]:
        framing = self.network.framing._replace(**{"context": 1} if self.recipe.vector else {})
        return self.network(framing.context, bins), framing

    @classmethod
    def choose_feature(cls, store: Store, *, paper: bool) -> tuple[str, str]:
        """The published systems are defined on ``logmel``, so no other audio feature replaces it unasked."""
        return super().choose_feature(store, paper=paper) if store.layout == "arrays" else ("logmel", "as published")

    def schedule(self, options: Options, rows: int, networks: int) -> Schedule:
        """The default number of steps is shared by the ``networks`` that a run fits one after another."""
        stride = self.model.framing.stride  # a batch covers as many frames, whatever the length of a row
        if self.training.annealed:
            epochs = max(math.ceil(_ANNEALED_STEPS / networks / math.ceil(rows / 256)), _FEWEST_ANNEALED_EPOCHS)
            return Schedule(options.epochs or epochs, 256, 3e-3, halve_after=None, patience=None, annealed=True)
        epochs = max(_SMALL_STEPS // networks // math.ceil(rows * stride / 512), _BASELINE_EPOCHS)
        return Schedule(options.epochs or (_PAPER_EPOCHS if options.paper else epochs), 512 // stride)

    @classmethod
    def _train(cls, job: Job, networks: int, part: str = "", *, watched: bool = True) -> list[tuple[Self, list[Epoch]]]:
        """A network per trial, with its losses."""
        source, clips, states, options, control = job
        recipe, bins, device = source.recipe, source.bins, resolve_device(options.device)
        fitted, held_out = hold_out(clips, states, options.seed)
        sample = spread_sample(fitted, states, _MEASURED_VECTORS if recipe.vector else _MEASURED_CLIPS)
        with training_on(device):
            how = cls.paper if options.paper else cls.default
            trials = [cls(recipe, how, len(states), bins, device, options.seed + i) for i in range(options.trials)]
            first, scaling = trials[0], trials[0].model.scaling.cpu()
            if how.decibels:
                scaling.factors.copy_(torch.from_numpy(decibel_factors(recipe, bins)))
            if how.standardise:
                scaling.fit(source.read(sample), states.indices(sample), per_id=how.per_id)
            for trial in trials:
                trial.model.scaling = scaling.to(device)

            def stream(own: Sequence[Clip], share: float) -> Stream:
                examples = [Example(source, *pair) for pair in zip(own, states.indices(own), strict=True)]
                prepare = scaling if how.standardise else None
                return Stream(examples, first.model.framing, device, share * options.memory * 2**20, prepare)

            training, validation = stream(fitted, _TRAINING_SHARE), stream(held_out, 1 - _TRAINING_SHARE)
            objectives = [Objective(trial.model.network, how.noise) for trial in trials]
            schedule = replace(first.schedule(options, len(training), networks), watched=watched)
            histories = fit(objectives, training, validation, schedule, seed=options.seed, control=control, part=part)
            for trial in trials:
                trial._learn_errors(job._replace(clips=fitted), sample)
            return list(zip(trials, histories, strict=True))

    @classmethod
    def fit(cls, job: Job, part: str = "") -> list[Fit]:
        """Where too few clips validate to set the thresholds, further networks each leave out a fold, and score it."""
        _, clips, states, options, control = job
        validation = hold_out(clips, states, options.seed)[1]
        folds = [] if options.paper else folds_to_hold_out(clips, states, validation, options.false_alarm)
        trials, crossed, parts = cls._train(job, 1 + len(folds), part), list[Clip](), []
        for number, (kept, held_out) in enumerate(folds, 1):
            if control.should_stop():
                break
            log.info("Fitting network %d of %d more, to set the thresholds.", number, len(folds))
            smaller = job._replace(clips=kept, options=replace(options, trials=1))
            ((other, _),) = cls._train(smaller, 1 + len(folds), f"{part}-fold{number}", watched=False)
            if not control.stopped:
                crossed += held_out
                parts.append(other._parts(job, held_out))
        held_out, fits = crossed or validation, []
        for trial, history in trials:
            with torch.no_grad(), on_device(trial._device):
                own = torch.cat(parts) if parts else trial._parts(job, validation)
                owners = torch.tensor(states.indices(held_out), device=trial._device)
                trial.model.learn_typical(own, owners)
                scores = trial.model.combine(own, owners).nan_to_num(HIGHEST, HIGHEST).tolist()
            fits.append(Fit(trial, list(map(Scored, held_out, scores)), history))
        return fits

    def _parts(self, job: Job, clips: Sequence[Clip]) -> Tensor:
        with torch.no_grad(), on_device(self._device):
            values, ids = job.source.read(clips), job.states.indices(clips)
            return self._in_batches(self.model.parts, values, ids, self.model.n_parts)

    def to_even_scale(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.log(np.maximum(scores, 1e-30))

    def from_even_scale(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.exp(scores)

    def _in_batches(
        self, function: Callable[[Tensor, Tensor], Tensor], values: Iterable[Values], ids: Sequence[int], *shape: int
    ) -> Tensor:
        """``function`` of all clips. It fills one tensor, because many small results would fragment the heap."""
        owners, results = torch.tensor(ids, device=self._device), torch.empty(len(ids), *shape, device=self._device)
        done = 0
        for clips in equal_runs(values, _SCORED_FRAMES[self._device.type], self._device):
            part = slice(done, done := done + len(clips))
            results[part] = call(function, clips, owners[part])
        return results

    @torch.no_grad()
    def _learn_errors(self, job: Job, sample: Sequence[Clip]) -> None:
        """What the trained network's errors are usually like. ``sample`` is spread over the job's clips."""
        model, values, ids = self.model, job.source.read(sample), job.states.indices(sample)
        profiles = self._in_batches(
            lambda *batch: model.profile(model.residual(*batch)), values, ids, len(model.spread)
        )
        model.learn_usual(profiles, torch.tensor(ids, device=self._device))

    def score(self, values: Iterable[Values], ids: Sequence[int]) -> NDArray[np.float64]:
        with torch.no_grad(), on_device(self._device):
            return self._in_batches(self.model, values, ids).nan_to_num(HIGHEST, HIGHEST).cpu().double().numpy()

    def explain(self, value: Values, id_: int, usual: UsualLevels) -> Explanation:
        with torch.no_grad(), on_device(self._device):
            clip = torch.tensor(np.atleast_2d(value), device=self._device)
            expected, error = (part.cpu().numpy() for part in self.model.explain(clip, id_))
        expected = expected if self.training.decibels else in_decibels(expected, self.recipe)
        return Explanation(in_decibels(value, self.recipe), expected, error)

    def weights(self) -> Weights:
        return weights_of(self.model)

    @classmethod
    def saved_recipe(cls, weights: Weights, options: Options) -> TrainingRecipe:
        return cls.paper if options.paper else cls.default

    @classmethod
    def load(cls, weights: Weights, recipe: Recipe, options: Options) -> Self:
        ids, bins = weights["scaling.centres"].shape
        with on_device(device := resolve_device(options.device)):
            self = cls(recipe, cls.saved_recipe(weights, options), ids - 1, bins, device)
            load_weights(self.model, weights)
        return self

    def to_onnx(
        self, baseline: Baseline, shifts: NDArray[np.float64], thresholds: Sequence[float], about: Mapping[str, Any]
    ) -> bytes:
        def inputs(clips: int, frames: int) -> dict[str, Tensor]:
            features = self.model.scaling.plausible((clips,) if self.recipe.vector else (clips, frames))
            return {"features": features} | ({"id": torch.arange(clips) % len(thresholds)} if thresholds[1:] else {})

        module = Exported(self.model, baseline, shifts, thresholds)
        return onnx.convert(module, inputs, self.model.framing.context, ["score", "anomalous"], about)


class AutoencoderDetector(NeuralDetector):
    """The DCASE 2020 baseline: every row, a constant rate, and the last epoch's weights."""

    network = Autoencoder
    paper = TrainingRecipe()

    def schedule(self, options: Options, rows: int, networks: int) -> Schedule:
        return Schedule(options.epochs or _BASELINE_EPOCHS, halve_after=None, patience=None)


class InterpolatorDetector(NeuralDetector):
    network = Interpolator
    takes_vectors = False


class LstmDetector(NeuralDetector):
    network = LstmAutoencoder


class WaveNetDetector(NeuralDetector):
    network = WaveNet
    paper = TrainingRecipe()
    takes_vectors = False


class ConvUnetDetector(NeuralDetector):
    network = ConvUnet
    paper = TrainingRecipe()
    takes_vectors = False
