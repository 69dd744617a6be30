"""An LSTM autoencoder: one layer reads a row's frames into a code, and another writes them out from it."""

import torch
from torch import Tensor, nn

from train.networks import Network

_HIDDEN, _CODE = 128, 16


class _Lstm(nn.Module):
    """Written out, because torch's own LSTM cannot be batched over trials."""

    def __init__(self, inputs: int):
        super().__init__()
        # The weights for the input and for the last state. Saved runs have them under these names.
        self.heard, self.remembered = nn.Linear(inputs, 4 * _HIDDEN), nn.Linear(_HIDDEN, 4 * _HIDDEN, bias=False)

    def forward(self, x: Tensor, steps: int) -> list[Tensor]:
        """``x`` is (rows, steps, inputs), or (rows, 1, inputs) for the same input at each step."""
        states: list[Tensor] = []
        cell: Tensor | float = 0.0
        for gates in self.heard(x).expand(-1, steps, -1).unbind(1):
            input_, forget, candidate, output = (gates + self.remembered(states[-1]) if states else gates).chunk(4, 1)
            cell = forget.sigmoid() * cell + input_.sigmoid() * candidate.tanh()
            states.append(output.sigmoid() * cell.tanh())
        return states


class LstmAutoencoder(Network):
    def __init__(self, context: int, bins: int):
        super().__init__(context, bins)
        self.encoder, self.code = _Lstm(bins), nn.Linear(_HIDDEN, _CODE)
        self.decoder, self.output = _Lstm(_CODE), nn.Linear(_HIDDEN, bins)

    def forward(self, rows: Tensor) -> Tensor:
        code = self.code(self.encoder(rows, rows.shape[1])[-1])
        return self.output(torch.stack(self.decoder(code[:, None], rows.shape[1]), 1))
