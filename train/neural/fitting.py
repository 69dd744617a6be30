"""The training loop: schedules, early stopping, checkpoints and the log of losses."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from featstore.internal import console
from train.control import Control
from train.errors import TrainError
from train.files import Weights
from train.neural.devices import seeded
from train.neural.stream import Stream
from train.neural.trials import Trials

log = logging.getLogger(__name__)
_LOWEST_RATE = 1e-4
_WARM_UP = 0.1  # of an annealed schedule's steps
_FINAL_BATCHES = 32  # that give batch normalisation its last statistics; before each validation, one does
_CHECKPOINT_SECONDS = 10


@dataclass(frozen=True)
class Schedule:
    """By default the paper's, with Keras' epsilon. Without ``patience`` the last weights are kept, not the best."""

    epochs: int
    batch: int = 512
    rate: float = 1e-3
    halve_after: int | None = 30  # epochs without a better validation loss
    patience: int | None = 50
    annealed: bool = False  # warm up, then fall to zero along a cosine
    weight_decay: float = 0
    epsilon: float = 1e-7
    graphed: bool = True  # on CUDA; a user's module may do what a graph cannot record
    watched: bool = True  # if nobody will read the validation losses, they are only found where they steer the fit

    @property
    def validates(self) -> bool:
        return self.watched or bool(self.halve_after or self.patience)

    def annealed_rate(self, done: float) -> float:
        falling = (1 + math.cos(math.pi * (done - _WARM_UP) / (1 - _WARM_UP))) / 2
        return self.rate * (done / _WARM_UP if done < _WARM_UP else falling)


class Epoch(NamedTuple):
    loss: float
    validation_loss: float
    rate: float


class _Fitting:
    def __init__(
        self, models: Sequence[nn.Module], training: Stream, validation: Stream, schedule: Schedule, seed: int
    ):
        self._training, self._validation, self._schedule, self._seed = training, validation, schedule, seed
        self.trials = Trials(
            models,
            rate=schedule.rate,
            epsilon=schedule.epsilon,
            weight_decay=schedule.weight_decay,
            graphed=schedule.graphed,
        )
        self._probe = next(training.batches(schedule.batch, np.random.default_rng(seed)))
        self.best_weights = self.trials.weights.clone()
        self.best = torch.full((len(models),), math.inf, dtype=torch.float64)
        self._stale = torch.zeros(len(models), dtype=torch.long)
        self._rates = torch.full((len(models),), schedule.rate, dtype=torch.float64)  # 0 once a trial has stopped
        self.history: list[Tensor] = []  # per epoch (trials, 3); NaN for a trial that has stopped
        self.step = 0  # within the epoch
        self._rows = len(training) - (len(training) % schedule.batch == 1)  # one row has no batch statistics
        self.steps = -(-self._rows // schedule.batch)

    @property
    def done(self) -> bool:
        return len(self.history) == self._schedule.epochs or not self._rates.any()

    def _state(self) -> dict[str, Tensor]:
        state = {name: getattr(self.trials, name) for name in ("weights", "moment", "square", "steps", "rates", "loss")}
        state |= self.trials.statistics
        return state | {"best_weights": self.best_weights, "best": self.best, "stale": self._stale, "own": self._rates}

    def checkpoint(self, generator: torch.Generator) -> Weights:
        history = torch.stack(self.history) if self.history else torch.zeros(0)
        state = self._state() | {"history": history, "step": torch.tensor(self.step), "rng": generator.get_state()}
        return {name: tensor.cpu().numpy() for name, tensor in state.items()}

    def restore(self, saved: Weights, generator: torch.Generator) -> None:
        for name, tensor in self._state().items():
            tensor.copy_(torch.tensor(saved[name].reshape(tensor.shape)))
        self.history, self.step = list(torch.tensor(saved["history"])), int(saved["step"])
        if saved["rng"].shape == generator.get_state().shape:  # not if the run has moved between CPU and GPU
            generator.set_state(torch.tensor(saved["rng"]))
        log.info("Resuming after %s epoch(s).", f"{len(self.history):,}")

    def rest_of_epoch(self) -> Iterator[None]:
        """Yields after each step. The order of rows depends on the seed and the epoch alone."""
        schedule, epoch = self._schedule, len(self.history)
        batches = self._training.batches(schedule.batch, np.random.default_rng([self._seed, epoch + 1]))
        for batch in islice(batches, self.step, self.steps):
            if schedule.annealed:
                rate = schedule.annealed_rate((epoch + (self.step + 0.5) / self.steps) / schedule.epochs)
                self._rates.fill_(rate)
                self.trials.rates.fill_(rate)
            self.trials.step(*batch)
            self.step += 1
            yield

    def end_epoch(self) -> None:
        """Validate, and note each trial's best. This is the only place that waits for the device."""
        schedule, trials, active = self._schedule, self.trials, self._rates > 0
        held_out = torch.full_like(trials.loss, math.nan)
        if schedule.validates:
            held_out = trials.held_out_loss(self._probe, self._validation.batches(2 * schedule.batch))
        seen = min(self.step * schedule.batch, self._rows)
        losses = torch.stack([trials.loss / seen, held_out / len(self._validation)], 1).cpu().double()
        if not losses[active, : 1 + schedule.validates].isfinite().all():
            raise TrainError(
                f"Training diverged: the loss overflowed in epoch {len(self.history) + 1}. "
                "Scale the feature down, or drop --paper."
            )
        self.history.append(torch.cat([losses, self._rates[:, None]], 1).masked_fill(~active[:, None], math.nan))
        self.step = 0
        trials.loss.zero_()
        better = active & (losses[:, 1] < self.best)
        for trial in better.nonzero()[:, 0].tolist():
            self.best[trial] = losses[trial, 1]
            self.best_weights[trial] = trials.weights[trial]
        self._stale.add_(1).masked_fill_(better, 0)
        if schedule.halve_after:
            halved = active & (self._stale == schedule.halve_after)
            self._rates[halved] = (self._rates[halved] / 2).clamp(min=_LOWEST_RATE)
        if schedule.patience:
            self._rates[self._stale >= schedule.patience] = 0
        trials.rates.copy_(self._rates[:, None])

    def finish(self, *, best: bool) -> None:
        batches = self._training.batches(self._schedule.batch, np.random.default_rng(self._seed))
        self.trials.finish(self.best_weights if best else self.trials.weights, islice(batches, _FINAL_BATCHES))


def _log_rows(history: Sequence[Tensor], first: int) -> Iterator[list[float]]:
    for epoch, trials in enumerate(history[first:], first + 1):
        yield from ([epoch, *row, trial] for trial, row in enumerate(trials.tolist(), 1) if not math.isnan(row[0]))


@torch.no_grad()
def fit(
    models: Sequence[nn.Module],
    training: Stream,
    validation: Stream,
    schedule: Schedule,
    *,
    seed: int,
    control: Control,
    part: str = "",
    deadline: float = math.inf,
    generator: torch.Generator | None = None,
    quiet: bool = False,
) -> list[list[Epoch]]:
    """Train ``models`` in place, from the folder's checkpoint if it has one. Returns each one's losses.

    ``part`` names one of several fits in a run. Each fit keeps its last checkpoint, so that a resumed run skips it.
    Models that train beside others draw from a ``generator`` of their own, and all but one are ``quiet``.
    """
    fitting = _Fitting(models, training, validation, schedule, seed)
    total, saved, stopped = schedule.epochs * fitting.steps, time.monotonic(), False
    with (
        closing(fitting.trials),
        control.catching_interrupts(),
        nullcontext(generator) if generator else seeded(seed, training.device) as rng,
        nullcontext(lambda *_: None) if quiet else console.progress(log, "Training", total) as show,
    ):
        control.resume(part, lambda state: fitting.restore(state, rng))
        control.log_losses(part, [["epoch", *Epoch._fields, "trial"], *_log_rows(fitting.history, 0)], "w")
        while not (fitting.done or stopped):
            epoch = len(fitting.history)
            note = f"epoch {epoch + 1:,} of at most {schedule.epochs:,}"
            note += f", best loss {fitting.best.min():.4g}" if epoch else ""
            for _ in fitting.rest_of_epoch():
                done = epoch * fitting.steps + fitting.step
                show(done, note)
                stopped = (done < total or control.interrupted) and control.should_stop(deadline)
                if stopped or time.monotonic() - saved > _CHECKPOINT_SECONDS:
                    control.save_checkpoint(part, fitting.checkpoint(rng))
                    saved = time.monotonic()
                if stopped:
                    break
            fitting.end_epoch()
            control.log_losses(part, _log_rows(fitting.history, epoch), "a")
        if not stopped:
            control.save_checkpoint(part, fitting.checkpoint(rng))
        fitting.finish(best=stopped or schedule.patience is not None)
    by_trial = torch.stack(fitting.history, 1).tolist()
    return [[Epoch(*row) for row in rows if not math.isnan(row[0])] for rows in by_trial]
