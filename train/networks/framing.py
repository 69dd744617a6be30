"""How a clip's frames become the rows that a network takes."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Framing(NamedTuple):
    """A clip shorter than one row repeats its last frame."""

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
