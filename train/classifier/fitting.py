"""Training one network per fold."""

import logging
import math
from collections.abc import Sequence

import numpy as np
import torch

from featstore import Recipe, UsageError
from featstore.internal.devices import resolve_device
from train.classifier.ensemble import Ensemble
from train.classifier.objective import Objective
from train.classifier.splitting import Example
from train.detectors import Options
from train.experiment.control import Control
from train.networks.pcen_cnn import SMALLEST, PcenCnn
from train.neural.fitting import Epoch, Schedule, fit, naming_the_memory, seeded_model
from train.neural.stream import Stream

log = logging.getLogger(__name__)
_CROP = 128
_PATIENCE, _CARD_EPOCHS, _DECAY = 8, 100, 1e-4
_STEPS, _FEWEST_EPOCHS = 200, 30


def _schedule(options: Options, images: int) -> Schedule:
    adam = {"halve_after": None, "weight_decay": _DECAY, "epsilon": 1e-8}
    if options.paper:
        return Schedule(options.epochs or _CARD_EPOCHS, 32, 1e-4, patience=_PATIENCE, **adam)  # type: ignore[arg-type]
    epochs = options.epochs or max(math.ceil(_STEPS / math.ceil(images / 16)), _FEWEST_EPOCHS)
    return Schedule(epochs, 16, 1e-2, patience=max(_PATIENCE, epochs // 2), annealed=True, **adam)  # type: ignore[arg-type]


@naming_the_memory()
def fit_folds(
    folds: Sequence[Sequence[Example]], recipe: Recipe, classes: int, options: Options, device: str, control: Control
) -> tuple[Ensemble, list[list[Epoch]]]:
    """Each fold validates a network that the others train. After Ctrl-C, the ensemble has those that were begun."""
    where, feature, (store, clip, _) = resolve_device(device), recipe.name, folds[0][0]
    if recipe.vector or min(shape := store.shape(clip, feature)) < SMALLEST:
        raise UsageError(f"The classifier needs at least {SMALLEST} frames of {SMALLEST} bins, unlike '{feature}'.")
    image = feature == "pcen-image"  # already cropped, and scaled to [0, 1]
    longest = max(store.shape(clip, feature)[0] for fold in folds for store, clip, _ in fold)
    ensemble, histories = Ensemble([], shape[0] if image else min(longest, _CROP), rescale=not image), []
    for number, held_out in enumerate(folds):
        if number and control.interrupted:
            break
        examples = [example for fold in folds if fold is not held_out for example in fold]
        log.info(
            "Fold %d of %d: %s clips to fit, %s to validate.", number + 1, len(folds), len(examples), len(held_out)
        )
        training, validation = (
            Stream(
                part,
                feature,
                ensemble.framing,
                where,
                options.memory * 2**20 * len(part) / (len(examples) + len(held_out)),
            )
            for part in (examples, held_out)
        )
        network = seeded_model(lambda: PcenCnn(classes), options.seed + number, where)
        sizes = torch.tensor(np.bincount([example.tag for example in examples], minlength=classes), dtype=torch.float32)
        histories += fit(
            [Objective(network, sizes, rescale=ensemble.rescale).to(where)],
            *(training, validation, _schedule(options, len(training))),
            seed=options.seed + number,
            control=control,
            part=f"-fold{number + 1}",
            deadline=control.share(len(folds) - number),
        )
        ensemble.networks.append(network)
    return ensemble.eval(), histories
