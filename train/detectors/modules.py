"""A user's ``nn.Module`` as a detector: it is trained to reproduce its input, as our own networks are."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from featstore import Store, UsageError
from train.detectors import Detector, Fit, Job, one_by_one
from train.detectors.neural import NeuralDetector
from train.networks import Framing, Network
from train.neural.fitting import Schedule
from train.neural.reconstruction import TrainingRecipe
from train.options import Options


def _frames(module: nn.Module, bins: int) -> int:
    """Those in a row: the module's ``context``, or else as many as its first linear layer has room for."""
    widths = (layer.in_features for layer in module.modules() if isinstance(layer, nn.Linear))
    return getattr(module, "context", None) or max(next(widths, bins) // bins, 1)


class _Wrapped(Network):
    def __init__(self, module: nn.Module):
        nn.Module.__init__(self)
        self.module, self._flat = module, not hasattr(module, "context")

    def forward(self, rows: Tensor) -> Tensor:
        given = rows.flatten(1) if self._flat else rows
        return self.module(given.clone()).reshape(rows.shape)  # a copy, since the module may work in place

    @torch.no_grad()
    def check(self, name: str, frames: int, bins: int) -> None:
        """Refuse a module that cannot take the rows. Lazy layers get their sizes here."""
        try:
            self.eval()(torch.zeros(2, frames, bins))
        except (RuntimeError, ValueError, TypeError, AttributeError, IndexError) as error:
            shape = f"(rows, {frames * bins})" if self._flat else f"(rows, {frames}, {bins})"
            remedy = f" For rows of (N, {bins}), give it the attribute context = N." * self._flat
            raise UsageError(f"{name} must map {shape} to one tensor of that size, but: {error}.{remedy}") from error
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise UsageError(f"{name} has no parameters to train.")


class ModuleDetector(NeuralDetector):
    """A subclass says how to ``make`` a new module."""

    make: ClassVar[Callable[[], nn.Module]]
    default = TrainingRecipe(standardise=True, decibels=True)
    paper = TrainingRecipe()

    @classmethod
    def choose_feature(cls, store: Store, *, paper: bool) -> tuple[str, str]:
        return Detector.choose_feature(store, paper=paper)

    def _new_network(self, bins: int) -> tuple[Network, Framing]:
        network = _Wrapped(type(self).make()).to("cpu", torch.float32)
        framing = Framing(1 if self.recipe.vector else _frames(network.module, bins))
        network.check(type(self).__name__, framing.context, bins)
        return network, framing

    def schedule(self, options: Options, rows: int, networks: int) -> Schedule:
        return replace(super().schedule(options, rows, networks), graphed=False)

    @classmethod
    def fit(cls, job: Job, part: str = "") -> list[Fit]:
        """Not every layer can be batched over trials, so they run one after another."""
        alone = super().fit
        return [alone(job._replace(options=own), suffix)[0] for own, suffix in one_by_one(job.options, job.control)]
