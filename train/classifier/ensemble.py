"""The folds' networks as one classifier: training it, running it, and saving it."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from featstore import Store, UsageError
from featstore.internal.devices import resolve_device
from train.classifier.objective import Objective, unit_range
from train.clips.levels import Values
from train.clips.source import Example
from train.control import Control
from train.files import Weights
from train.networks import Framing, load_weights, weights_of
from train.networks.pcen_cnn import SMALLEST, PcenCnn
from train.neural import onnx, threads
from train.neural.devices import on_device, seeded_model, training_on
from train.neural.fitting import Epoch, Schedule, fit
from train.neural.onednn import call
from train.neural.stream import Stream, equal_runs
from train.options import COMMON, Options

log = logging.getLogger(__name__)
_FRAMES_AT_ONCE = {"cpu": 512, "cuda": 16_384}
_IMAGE_SECONDS, _CROP = 4.1, 128
_CARD = Schedule(100, 32, 1e-4, halve_after=None, patience=8, weight_decay=1e-4, epsilon=1e-8)
_STEPS, _FEWEST_EPOCHS = 200, 30


def _schedule(options: Options, images: int) -> Schedule:
    if options.paper:
        return replace(_CARD, epochs=options.epochs or _CARD.epochs)
    epochs = options.epochs or max(math.ceil(_STEPS / math.ceil(images / 16)), _FEWEST_EPOCHS)
    return replace(_CARD, epochs=epochs, batch=16, rate=1e-2, patience=max(8, epochs // 2), annealed=True)


class Ensemble(nn.Module):
    """The mean of the folds' logits, and for a longer clip, of the crops that cover it."""

    options: ClassVar[frozenset[str]] = COMMON | {"paper", "epochs"}  # any other is a usage error

    def __init__(self, networks: Sequence[nn.Module], frames: int, *, rescale: bool):
        super().__init__()
        self.networks, self.framing, self.rescale = nn.ModuleList(networks), Framing(frames, frames // 2), rescale

    @classmethod
    def choose_feature(cls, stores: Sequence[Store], *, paper: bool) -> str:
        """``pcen`` holds the whole clip and the store's channel. ``pcen-image`` holds the middle, of all channels."""
        long = any(clip.end - clip.start > _IMAGE_SECONDS for store in stores for clip in store.clips())
        one_channel = any(store.settings.channel not in (0, "mean") for store in stores)
        if paper or not (long or one_channel):
            return "pcen-image"
        if all("pcen" in store.features and store.recipe("pcen") == stores[0].recipe("pcen") for store in stores):
            return "pcen"
        remedy = "build every store with --features pcen at one rate."
        if one_channel:
            log.warning("'pcen-image' averages the channels. To use the one that you chose, %s", remedy)
        else:
            log.info("To use whole clips, not only their middle, %s", remedy)
        return "pcen-image"

    @classmethod
    def fit(
        cls, folds: Sequence[Sequence[Example]], classes: int, options: Options, control: Control
    ) -> tuple[Self, list[list[Epoch]]]:
        """Each fold validates a network that the others train. After Ctrl-C, the ensemble has those that were begun."""
        device, first, total = resolve_device(options.device), folds[0][0].source, sum(map(len, folds))
        longest = max(source.frames(clip) for fold in folds for source, clip, _ in fold)
        if min(longest, first.bins) < SMALLEST:
            raise UsageError(f"The classifier needs {SMALLEST} frames of {SMALLEST} bins, unlike '{first.feature}'.")
        image = first.feature == "pcen-image"  # already cropped, and scaled to [0, 1]
        networks = [seeded_model(lambda: PcenCnn(classes), options.seed + n, device) for n in range(len(folds))]
        self = cls(networks, longest if image else min(longest, _CROP), rescale=not image)
        cpu = device.type == "cpu"  # there the folds train at once, and share the memory
        budget = options.memory * 2**20 / total / (len(folds) if cpu else 1)

        def fit_fold(number: int) -> list[Epoch]:
            if number and control.interrupted:
                return []
            held_out, seed = folds[number], options.seed + number
            fitted = [example for fold in folds if fold is not held_out for example in fold]
            log.info(
                "Fold %d of %d: %d clips to fit, %d to validate.", number + 1, len(folds), len(fitted), len(held_out)
            )
            sizes = torch.tensor(np.bincount([example.tag for example in fitted], minlength=classes)).float()
            generator = torch.Generator().manual_seed(seed) if cpu else None
            training, validation = (Stream(e, self.framing, device, budget * len(e)) for e in (fitted, held_out))
            return fit(
                [Objective(networks[number], sizes, rescale=self.rescale, generator=generator).to(device)],
                *(training, validation, _schedule(options, len(training))),
                seed=seed,
                control=control,
                part=f"-fold{number + 1}",
                deadline=math.inf if at_once else control.share(len(folds) - number),
                generator=generator,
                quiet=at_once and number > 0,
            )[0]

        with training_on(device), control.catching_interrupts():
            at_once = cpu and threads.available() > 1
            histories = (threads.side_by_side if at_once else map)(fit_fold, range(len(folds)))
            histories = list(takewhile(bool, histories))
        del self.networks[len(histories) :]
        return self.eval(), histories

    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        """From (clips, frames, bins) to logits and probabilities."""
        crops = clips[:, self.framing.frames_of(clips.shape[1], clips.device)]
        images = unit_range(crops.flatten(0, 1)) if self.rescale else crops.flatten(0, 1)
        logits = torch.stack([network(images) for network in self.networks]).mean(0)
        logits = logits.reshape(*crops.shape[:2], -1).mean(1)
        return logits, logits.softmax(1)

    def logits(self, values: Iterable[Values]) -> NDArray[np.float32]:
        device = next(self.parameters()).device
        with torch.inference_mode(), on_device(device):
            runs = equal_runs(values, _FRAMES_AT_ONCE[device.type], device)
            return np.array([row for clips in runs for row in call(self, clips)[0].tolist()], np.float32)

    def member(self, number: int) -> Self:
        """One fold's network alone."""
        return type(self)([self.networks[number]], self.framing.context, rescale=self.rescale)

    def saved(self) -> tuple[dict[str, Any], Weights]:
        return {"folds": len(self.networks), "frames": self.framing.context, "rescale": self.rescale}, weights_of(self)

    @classmethod
    def load(cls, settings: Mapping[str, Any], weights: Weights, device: str) -> Self:
        with torch.device("meta"):
            networks = [PcenCnn(len(settings["classes"])) for _ in range(settings["folds"])]
        self = cls(networks, settings["frames"], rescale=settings["rescale"]).eval()
        load_weights(self, weights, assign=True)
        for network in networks:
            network.fuse()
        with on_device(where := resolve_device(device)):
            return self.to(where)

    def to_onnx(self, bins: int, about: Mapping[str, Any]) -> bytes:
        def inputs(clips: int, frames: int) -> dict[str, Tensor]:
            return {"features": torch.rand(clips, frames, bins, generator=torch.Generator().manual_seed(0))}

        return onnx.convert(self, inputs, self.framing.context, ["logits", "probabilities"], about)
