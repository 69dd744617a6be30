"""Training an embedder to tell apart the machine types, IDs and attributes of several stores."""

import logging
import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import torch

from featstore import Clip, UsageError
from featstore.internal.devices import resolve_device
from train.baseline.selection import States, folds_to_hold_out, hold_out
from train.clips.ids import Ids
from train.clips.levels import decibel_factors
from train.clips.source import Example, Source
from train.control import Control
from train.networks import Framing
from train.networks.embedder import Embedder
from train.neural.devices import seeded_model, training_on
from train.neural.fitting import Epoch, Schedule, fit
from train.neural.margin import MarginObjective
from train.neural.scaling import Scaling
from train.neural.stream import Stream
from train.options import Options

log = logging.getLogger(__name__)
_CROP, _BATCH, _RATE = 64, 64, 3e-3  # frames, crops
_STEPS, _FEWEST_EPOCHS = 1500, 20
Training = Sequence[tuple[Source, Sequence[Clip]]]


class Trained(NamedTuple):
    network: Embedder
    unseen: dict[str, set[Clip]]  # by machine
    history: list[Epoch]


def _class_of(source: Source, clip: Clip) -> tuple[str, ...]:
    return source.store.machine, clip.id, clip.domain or "", clip.attributes or ""


def _classes(training: Training) -> dict[tuple[str, ...], int]:
    first = training[0][0]
    for source, _ in training[1:]:
        source.check_same_feature(first.recipe, first.bins)
    classes = sorted({_class_of(source, clip) for source, clips in training for clip in clips})
    if len(classes) < 2:
        raise UsageError(
            f"arcface learns by telling machine types, IDs and attributes apart, but every training clip is of "
            f"{' '.join(filter(None, classes[0]))}. Add another machine with --store, or use --model signature."
        )
    return {name: number for number, name in enumerate(classes)}


def _unseen(training: Training, options: Options) -> list[dict[str, set[Clip]]]:
    """What each network leaves out. Where too few clips validate the first, each further one leaves out a fold."""
    each = []
    for _, clips in training:
        ids = Ids.of(clips)
        states = States(dict(zip(clips, ids.indices(clips), strict=True)), len(ids))
        validation = hold_out(clips, states, options.seed)[1]
        each.append(
            [validation, *(own for _, own in folds_to_hold_out(clips, states, validation, options.false_alarm))]
        )
    machines = [source.store.machine for source, _ in training]
    return [dict(zip(machines, map(set, parts), strict=True)) for parts in zip_longest(*each, fillvalue=())]


def train_networks(training: Training, options: Options, control: Control, part: str) -> list[Trained]:
    """One trial's networks. The first is the one that is kept, and the others only score clips for the thresholds."""
    classes, splits, device = _classes(training), _unseen(training, options), resolve_device(options.device)
    recipe, bins, total = training[0][0].recipe, training[0][0].bins, sum(len(clips) for _, clips in training)
    crop = min(_CROP, max(source.frames(clip) for source, clips in training for clip in clips))
    log.info("Learning %d classes from %s clips of %d machine(s).", len(classes), f"{total:,}", len(training))
    scaling = Scaling(0, bins, decibels=True, whitening=0).to(device)
    scaling.factors.copy_(torch.from_numpy(decibel_factors(recipe, bins)))

    def stream(unseen: dict[str, set[Clip]], *, held_out: bool) -> Stream:
        examples = [
            Example(source, clip, classes[_class_of(source, clip)])
            for source, clips in training
            for clip in clips
            if (clip in unseen[source.store.machine]) == held_out
        ]
        budget = options.memory * 2**20 * len(examples) / total
        return Stream(examples, Framing(crop, -(-crop // 2)), device, budget, lambda frames, _: scaling.levels(frames))

    trained: list[Trained] = []
    for number, unseen in enumerate(splits):
        if number:
            if control.should_stop():
                break
            log.info("Fitting network %d of %d more, to set the thresholds.", number, len(splits) - 1)
        with training_on(device):
            fitted, validation = (stream(unseen, held_out=held_out) for held_out in (False, True))
            epochs = max(math.ceil(_STEPS / len(splits) / math.ceil(len(fitted) / _BATCH)), _FEWEST_EPOCHS)
            schedule = Schedule(options.epochs or epochs, _BATCH, _RATE, None, None, annealed=True, watched=not number)
            objective = seeded_model(
                lambda: MarginObjective(Embedder(bins, vector=recipe.vector), len(classes)), options.seed, device
            )
            own = part + f"-fold{number}" * bool(number)
            (history,) = fit([objective], fitted, validation, schedule, seed=options.seed, control=control, part=own)
        if not (number and control.stopped):
            trained.append(Trained(objective.network, unseen, history))
    return trained
