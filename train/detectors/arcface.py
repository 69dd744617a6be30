"""``arcface``: a network learns to tell machines apart, and its embeddings are scored by their normal neighbours."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray

from featstore import Clip, Recipe
from featstore.internal.devices import resolve_device
from train.baseline.neighbours import SAVED, Neighbours
from train.baseline.selection import blocks_of, spread_sample
from train.baseline.thresholds import Scored
from train.clips.levels import Values, in_decibels
from train.control import Control
from train.detectors import HIGHEST, Detector, Fit, Job, one_by_one
from train.errors import TrainError
from train.files import Weights
from train.networks import load_weights, weights_of
from train.networks.embedder import Embedder
from train.neural.devices import on_device, seeded_model
from train.neural.metric_learning import Trained, Training, train_networks
from train.neural.onednn import call
from train.neural.stream import equal_runs
from train.options import Options

_BANK = 1000  # clips per state
_SCORED_FRAMES = {"cpu": 2048, "cuda": 32_768}
_NETWORK = "network."


class ArcFace(Detector):
    """Each state's embeddings are centred on their mean, and all share one bank.

    They keep their length: by its direction alone, a sound unlike any in training can fall among the normal ones.
    """

    options = Detector.options | {"epochs"}
    joint = True
    trials: ClassVar[Sequence[Sequence[Trained]]] = ()  # set by fit_jointly

    def __init__(self, recipe: Recipe, network: Embedder):
        self.recipe, self._network, self._device = recipe, network, next(network.parameters()).device
        self._centres: Values  # per state, then that of all
        self._scorer: Neighbours

    @classmethod
    def fit_jointly(cls, training: Training, options: Options, control: Control, part: str) -> type[Self]:
        trials = [train_networks(training, own, control, part + suffix) for own, suffix in one_by_one(options, control)]
        return type(cls.__name__, (cls,), {"trials": trials})

    def _embedded(self, values: Iterable[Values]) -> Values:
        levels = (in_decibels(value, self.recipe) for value in values)
        with torch.no_grad(), on_device(self._device):
            runs = equal_runs(levels, _SCORED_FRAMES[self._device.type], self._device)
            return np.concatenate([call(self._network, clips).cpu().numpy() for clips in runs])

    @classmethod
    def _with_bank(cls, network: Embedder, job: Job, clips: Sequence[Clip]) -> Self:
        self, rare = cls(job.source.recipe, network), [clip for clip in clips if clip.domain == "target"]
        clips = list(dict.fromkeys(spread_sample(clips, job.states, _BANK) + rare))
        vectors, states = self._embedded(job.source.read(clips)), np.array(job.states.indices(clips))
        own = [vectors[states == state] if state in states else vectors for state in range(len(job.states) + 1)]
        self._centres = np.stack([each.mean(0) for each in own])
        self._scorer = Neighbours.fit(vectors - self._centres[states], blocks_of(clips, job.states), same_unit=True)
        return self

    @classmethod
    def fit(cls, job: Job) -> list[Fit]:
        fits = []
        for networks in cls.trials or cls.fit_jointly([(job.source, job.clips)], job.options, job.control, "").trials:
            scored = []
            for network, unseen, _ in networks:
                left_out = unseen[job.source.store.machine]
                kept, held_out = ([c for c in job.clips if (c in left_out) == own] for own in (False, True))
                if held_out and len(kept) > 1:
                    scored += cls._with_bank(network, job, kept).score_clips(job.source, held_out, job.states)
            if not scored:
                raise TrainError(f"{job.source.store.location} has too few clips to set a threshold. Add recordings.")
            final = cls._with_bank(networks[0].network, job, job.clips)
            fits.append(Fit(final, list(map(Scored._make, dict(scored).items())), networks[0].history))
        return fits

    def score(self, values: Iterable[Values], ids: Sequence[int]) -> NDArray[np.float64]:
        vectors = self._embedded(values) - self._centres[list(ids)]
        lost = ~np.isfinite(vectors).all(1)  # the network's arithmetic has overflowed
        return np.where(lost, HIGHEST, self._scorer.score(np.nan_to_num(vectors))[0].astype(np.float64))

    def weights(self) -> Weights:
        network = {_NETWORK + name: array for name, array in weights_of(self._network).items()}
        return network | {"centres": self._centres} | dict(zip(SAVED, self._scorer, strict=True))

    @classmethod
    def load(cls, weights: Weights, recipe: Recipe, options: Options) -> Self:
        own = {name.removeprefix(_NETWORK): array for name, array in weights.items() if name.startswith(_NETWORK)}
        with on_device(device := resolve_device(options.device)):
            network = seeded_model(lambda: Embedder(len(own["frames.0.weight"]), vector=recipe.vector), 0, device)
            load_weights(network, own)
        self = cls(recipe, network.eval())
        self._centres, self._scorer = weights["centres"], Neighbours(*(weights[name] for name in SAVED))
        return self
