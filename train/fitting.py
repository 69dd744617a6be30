"""The paper's training schedule, for any network that gives each row an error."""

import copy
import logging
import math
from itertools import islice
from typing import NamedTuple

import torch
from torch import nn

from featstore import console
from train.errors import TrainError
from train.stream import Stream

log = logging.getLogger(__name__)
BATCH = 512
PAPER_EPOCHS = 10_000
SCORING_BATCH = 2048
_RATE, _LOWEST_RATE = 1e-3, 1e-4
_HALVE_AFTER, _STOP_AFTER = 30, 50  # stale epochs
_SMALL_ROWS, _SMALL_STEPS, _LARGE_EPOCHS = 50_000, 4000, 100


class Epoch(NamedTuple):
    loss: float
    validation_loss: float
    rate: float


def default_epochs(rows: int) -> int:
    """About a minute on two cores for a small store, and the DCASE baseline's 100 epochs for a large one."""
    return _SMALL_STEPS // math.ceil(rows / BATCH) if rows <= _SMALL_ROWS else _LARGE_EPOCHS


@torch.no_grad()
def _mean_error(network: nn.Module, stream: Stream) -> float:
    network.eval()
    return float(sum(network(rows).sum() for rows, _ in stream.batches(SCORING_BATCH))) / len(stream)


@torch.no_grad()
def _recompute_statistics(network: nn.Module, stream: Stream, shuffler: torch.Generator, batches: int | None) -> None:
    """Batch normalisation's running statistics lag the weights, most of all after few steps."""
    norms = {module: module.momentum for module in network.modules() if isinstance(module, nn.BatchNorm1d)}
    network.train()
    seen = 0
    for rows, _ in islice(stream.batches(SCORING_BATCH, shuffler), batches):
        if len(rows) > 1:
            seen += len(rows)
            for norm in norms:
                norm.momentum = len(rows) / seen
            network(rows)
    for norm, momentum in norms.items():
        norm.momentum = momentum
    network.eval()


def fit(network: nn.Module, training: Stream, validation: Stream, *, epochs: int, seed: int) -> list[Epoch]:
    """Train until the validation loss goes stale or ``epochs`` have passed, and keep the best weights."""
    shuffler = torch.Generator().manual_seed(seed)
    optimiser = torch.optim.Adam(network.parameters(), _RATE, eps=1e-7, fused=True)  # Keras' epsilon
    history: list[Epoch] = []
    best, best_state, stale, rate = math.inf, network.state_dict(), 0, _RATE
    with console.progress(log, "Training", epochs * len(training)) as show:
        for epoch in range(epochs):
            network.train()
            note = f"epoch {epoch + 1:,} of at most {epochs:,}" + (f", best loss {best:.4g}" if history else "")
            total, seen = torch.zeros((), device=training.device), 0
            for rows, _ in training.batches(BATCH, shuffler):
                if len(rows) > 1:  # one row has no batch statistics
                    loss = network(rows).mean()
                    optimiser.zero_grad()
                    loss.backward()
                    optimiser.step()
                    total.add_(loss.detach(), alpha=len(rows))
                    seen += len(rows)
                    show(epoch * len(training) + seen, note)
            if len(training) <= _SMALL_ROWS:  # the lag would span many epochs, and stop training before it has begun
                _recompute_statistics(network, training, shuffler, 1)
            history.append(Epoch(float(total) / seen, _mean_error(network, validation), rate))
            if not math.isfinite(sum(history[-1])):
                raise TrainError(f"The loss overflowed in epoch {epoch + 1}. Scale the feature down, or drop --paper.")
            stale += 1
            if history[-1].validation_loss < best:
                best, best_state, stale = history[-1].validation_loss, copy.deepcopy(network.state_dict()), 0
            elif stale == _STOP_AFTER:
                break
            elif stale == _HALVE_AFTER:
                rate = optimiser.param_groups[0]["lr"] = max(rate / 2, _LOWEST_RATE)
    network.load_state_dict(best_state)
    _recompute_statistics(network, training, shuffler, None)
    return history
