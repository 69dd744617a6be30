"""Detectors that score a clip by how badly a network reproduces its rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from featstore import Clip, Store, resolve_device
from train import fitting
from train.detectors import Options
from train.stream import Stream

_WEIGHTS = "weights.safetensors"


class RowError(nn.Module):
    """Rows as stored, to each row's mean squared error. The input scaling is part of the weights."""

    mean: Tensor
    scale: Tensor

    def __init__(self, network: nn.Module, width: int):
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def forward(self, rows: Tensor) -> Tensor:
        rows = (rows - self.mean).div_(self.scale)
        return nn.functional.mse_loss(self.network(rows), rows, reduction="none").mean(1)


class ReconstructionDetector(ABC):
    model: RowError

    def __init__(self, options: Options, device: str):
        self.options, self.device = options, resolve_device(device)

    @staticmethod
    @abstractmethod
    def network(width: int) -> nn.Module:
        """A new network from (rows, width) to (rows, width)."""

    def _new_model(self, width: int) -> RowError:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.options.seed)
            return RowError(self.network(width), width).to(self.device)

    def fit(self, store: Store, clips: Sequence[Clip], validation: Sequence[Clip]) -> list[dict[str, Any]]:
        options = self.options
        training, held_out = (Stream(store, options.feature, part, self.device) for part in (clips, validation))
        self.model = self._new_model(training.context * training.bins)
        if not options.paper:
            mean, deviation = training.moments()
            self.model.mean.copy_(mean.repeat(training.context))
            self.model.scale.copy_(deviation.masked_fill(deviation == 0, 1).repeat(training.context))
        epochs = options.epochs or (fitting.PAPER_EPOCHS if options.paper else fitting.default_epochs(len(training)))
        history = fitting.fit(self.model, training, held_out, epochs=epochs, seed=options.seed)
        return [epoch._asdict() for epoch in history]

    @torch.no_grad()
    def score(self, store: Store, clips: Sequence[Clip]) -> NDArray[np.float64]:
        stream = Stream(store, self.options.feature, clips, self.device)
        totals = torch.zeros(len(clips), dtype=torch.float64, device=self.device)
        for rows, owners in stream.batches(fitting.SCORING_BATCH):
            totals.index_add_(0, owners, self.model(rows).double())
        # A clip so far from the training data that its error overflows is as anomalous as can be.
        highest = float(np.finfo(np.float32).max)
        return np.nan_to_num(totals.cpu().numpy() / stream.rows_per_clip, nan=highest, posinf=highest)

    def save(self, folder: Path) -> None:
        save_file(self.model.state_dict(), folder / _WEIGHTS)

    def load(self, folder: Path) -> None:
        weights = load_file(folder / _WEIGHTS)
        self.model = self._new_model(len(weights["mean"]))
        self.model.load_state_dict(weights)
        self.model.eval()
