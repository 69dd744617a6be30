"""The networks, one to a file. Those that detect anomalies share one interface."""

from typing import ClassVar

import torch
from torch import nn

from train.files import Weights
from train.networks.framing import Framing


class Network(nn.Module):
    """From rows (rows, context, bins) to a prediction of their ``target`` frames."""

    framing: ClassVar[Framing] = Framing(context=5)
    target: ClassVar[slice] = slice(None)

    def __init__(self, context: int, bins: int):
        super().__init__()


def weights_of(module: nn.Module) -> Weights:
    return {name: tensor.cpu().numpy() for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, weights: Weights, *, assign: bool = False) -> None:
    if {name: w.shape for name, w in weights.items()} != {name: t.shape for name, t in module.state_dict().items()}:
        raise ValueError("the weights are those of another network")
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()}, assign=assign)
