"""Several copies of one model, trained together: their weights are the rows of one matrix."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.optim.adam import adam

from train.neural.graphs import Graphed, Step
from train.neural.onednn import call
from train.neural.stream import Batch


@contextmanager
def _measuring(model: nn.Module, momentum: float) -> Iterator[None]:
    """No noise or dropout, while batch normalisation takes its statistics from the batch."""
    norms = {m: m.momentum for m in model.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)}
    model.eval()
    for norm in norms:
        norm.train().momentum = momentum
    yield
    for norm, before in norms.items():
        norm.eval().momentum = before


def _trainable(model: nn.Module) -> dict[str, Tensor]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


class Trials:
    """A model maps rows and tags to its mean loss. No method reads a value back from the device."""

    def __init__(
        self, models: Sequence[nn.Module], *, rate: float, epsilon: float, weight_decay: float, graphed: bool = True
    ):
        self._models, self._epsilon, self._weight_decay = models, epsilon, weight_decay
        model = self._model = models[0].train()
        self._shapes = {name: parameter.shape for name, parameter in _trainable(model).items()}
        self._sizes = [shape.numel() for shape in self._shapes.values()]
        self.weights = torch.stack([parameters_to_vector(_trainable(m).values()) for m in models]).detach()
        self.statistics = {
            name: torch.stack([m.get_buffer(name) for m in models])
            for name, _ in model.named_buffers()
            if name.endswith(("running_mean", "running_var", "num_batches_tracked"))
        }
        device = self.weights.device
        self.batched = device.type != "cpu"  # a CPU is faster with one trial after another
        self.moment, self.square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        # Fused Adam takes one rate. So for several trials it finds the change at a rate of 1, and each scales its own.
        # A single trial's model is simply pointed at its row, which saves a CPU a tenth of each step.
        self._single = len(models) == 1
        if self._single:
            vector_to_parameters(self.weights[0], _trainable(model).values())
            self.statistics = {name: model.get_buffer(name)[None] for name in self.statistics}
            self._moved: list[Tensor] = list(_trainable(model).values())
            self._moments, self._squares = (list(self._named(x[0]).values()) for x in (self.moment, self.square))
        else:
            self._moved, self._moments, self._squares = [torch.zeros_like(self.weights)], [self.moment], [self.square]
        self.steps = torch.zeros(len(self._moved), device=device)
        self._counters = list(self.steps)
        self.rates = torch.full((len(models), 1), rate, device=device)
        self.loss, self._held_out_loss = (torch.zeros(len(models), device=device) for _ in range(2))  # sums over rows
        steps: list[Step] = [self._step, self._add_held_out_loss, self._take_statistics]
        graphed = graphed and device.type == "cuda"
        self.step, self._validate, self._measure = [Graphed(step, device) if graphed else step for step in steps]

    def close(self) -> None:
        """Free the graphs now. They refer back to this object, so they would otherwise wait for the collector."""
        del self.step, self._validate, self._measure

    def _named(self, flat: Tensor) -> dict[str, Tensor]:
        parts = zip(self._shapes.items(), flat.split(self._sizes), strict=True)
        return {name: part.view(shape) for (name, shape), part in parts}

    def _losses(self, weights: Tensor, rows: Tensor, tags: Tensor) -> Tensor:
        def loss(flat: Tensor, statistics: dict[str, Tensor]) -> Tensor:
            return functional_call(self._model, self._named(flat) | statistics, (rows, tags), tie_weights=False)

        if self._single:
            return call(self._model, rows, tags)[None]
        if self.batched:
            return vmap(loss, randomness="same")(weights, self.statistics)
        losses, random_state = [], torch.get_rng_state()
        for trial, flat in enumerate(weights):
            torch.set_rng_state(random_state)  # each trial gets the same noise, as in a batch
            losses.append(call(loss, flat, {name: values[trial] for name, values in self.statistics.items()}))
        return torch.stack(losses)

    def _step(self, rows: Tensor, tags: Tensor) -> None:
        if not self._model.training:
            self._model.train()
        with torch.enable_grad():
            weights = self.weights.detach().requires_grad_()
            losses = self._losses(weights, rows, tags)
            found = torch.autograd.grad(losses.sum(), self._moved if self._single else weights, materialize_grads=True)
        self.loss.add_(losses.detach(), alpha=len(rows))
        gradients = [gradient.contiguous() for gradient in found]
        if not self._single:
            self._moved[0].zero_()
            if self._weight_decay:
                gradients[0].add_(self.weights, alpha=self._weight_decay)
        adam(
            self._moved, gradients, self._moments, self._squares, [], self._counters,
            lr=self.rates.view(()) if self._single else 1.0, weight_decay=self._weight_decay,
            beta1=0.9, beta2=0.999, eps=self._epsilon,
            fused=True, capturable=rows.is_cuda, amsgrad=False, maximize=False,
        )  # fmt: skip
        if not self._single:
            self.weights.addcmul_(self._moved[0], self.rates)

    def _take_statistics(self, rows: Tensor, tags: Tensor, momentum: float = 1.0) -> None:
        with _measuring(self._model, momentum):
            self._losses(self.weights, rows, tags)

    def _add_held_out_loss(self, rows: Tensor, tags: Tensor) -> None:
        self._held_out_loss.add_(self._losses(self.weights, rows, tags), alpha=len(rows))

    def held_out_loss(self, probe: Batch, batches: Iterable[Batch]) -> Tensor:
        """The sum over rows. Batch normalisation's running statistics lag the weights, so ``probe`` renews them."""
        if self.statistics:
            self._measure(*probe)
        self._model.eval()
        self._held_out_loss.zero_()
        for batch in batches:
            self._validate(*batch)
        return self._held_out_loss

    def finish(self, weights: Tensor, batches: Iterable[Batch]) -> None:
        """Hand ``weights`` to the models, with batch normalisation's statistics taken over ``batches``."""
        self.weights.copy_(weights)
        seen = 0
        for rows, tags in batches if self.statistics else ():
            if len(rows) > 1:
                seen += len(rows)
                self._take_statistics(rows, tags, len(rows) / seen)
        for trial, model in enumerate(self._models):
            vector_to_parameters(weights[trial].clone(), _trainable(model).values())
            for name, values in self.statistics.items():
                model.get_buffer(name).copy_(values[trial])
            model.eval()
