"""The networks, one to a file, and what they share: the rows that they take, and the form of their saved weights."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from train.files import Weights


class Framing(NamedTuple):
    """How a clip's frames become rows. A clip shorter than one row repeats its last frame."""

    context: int = 1  # frames in a row, oldest first
    stride: int = 1  # the last row ends with the clip, whatever the stride
    multiple: int = 1  # a clip's rows are cut down to a multiple of this, if it has as many

    def rows(self, frames: NDArray[np.intp]) -> NDArray[np.intp]:
        rows = -(-np.maximum(frames - self.context, 0) // self.stride) + 1
        return np.where(rows < self.multiple, rows, rows - rows % self.multiple)

    def frames_of(self, frames: int, device: torch.device) -> Tensor:
        """The frames of each of a clip's rows: (rows, context). ``frames`` may be symbolic, during an export."""
        last = torch.sym_max(frames - self.context, 0)
        rows = (last + self.stride - 1) // self.stride + 1
        if self.multiple > 1:
            rows = torch.sym_max(rows // self.multiple * self.multiple, torch.sym_min(rows, self.multiple))
        starts = (torch.arange(rows, device=device) * self.stride).clamp(max=last)
        return (starts[:, None] + torch.arange(self.context, device=device)).clamp(max=frames - 1)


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
