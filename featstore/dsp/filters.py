"""Applying a filter bank to spectra: mel, chroma and constant-Q filters all go through here.

A CPU skips the zeros around each filter, in a compiled loop. The twin is one dense matrix product.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp import compiled, spectrum
from featstore.dsp.tables import cached

_ONLY_BANK = np.zeros(1, np.int64)


class Filters(NamedTuple):
    """``make(*arguments)`` yields real weights (filters, bins) in runs of any length: ``n_filters`` for each bank.

    ``complex`` filters take each bin's real and imaginary part as two bins, and come in pairs that give those parts.
    """

    make: Callable[..., Iterable[NDArray[Any]]]
    arguments: tuple[Hashable, ...]
    n_filters: int
    complex: bool = False


class _Banded(NamedTuple):
    spans: NDArray[np.int64]  # (banks, filters, 3): the first bin from ``low``, and where the weights start and stop
    weights: NDArray[np.float32]
    low: int  # the bins that any filter uses
    high: int


def _banded(_: torch.device, filters: Filters) -> _Banded:
    firsts, sizes, weights = [], [], bytearray()  # which grows in place, where joining arrays would double the memory
    for run in filters.make(*filters.arguments):
        used, bins = run != 0, np.arange(run.shape[1])
        firsts.append(used.argmax(1))
        sizes.append((len(bins) - used[:, ::-1].argmax(1) - firsts[-1]) * used.any(1))
        weights += run[(bins >= firsts[-1][:, None]) & (bins < (firsts[-1] + sizes[-1])[:, None])].astype("f").data
    first, size = np.concatenate(firsts), np.concatenate(sizes)
    high = int((first + size).max(initial=1))
    low, stop = int(first.min(where=size > 0, initial=high - 1)), size.cumsum()
    spans = np.stack([(first - low).clip(min=0), stop - size, stop], 1).reshape(-1, filters.n_filters, 3)
    return _Banded(spans, np.frombuffer(weights, np.float32), low, high)


def _dense(device: torch.device, filters: Filters) -> tuple[Tensor, int]:
    """The weights (banks, bins used, filters), and the first bin used."""
    spans, weights, low, high = _banded(device, filters)
    dense = torch.zeros(len(spans), filters.n_filters, high - low, dtype=torch.float32, device="cpu")
    for row, (first, start, stop) in zip(dense.flatten(0, 1), spans.reshape(-1, 3).tolist(), strict=True):
        row[first : first + stop - start] = torch.from_numpy(weights[start:stop])
    return dense.to(device).mT, low


def _in_torch(x: Tensor, filters: Filters, banks: Tensor | None, phase: bool) -> Tensor:
    weights, low = cached(x.device, _dense, filters)
    if x.is_complex():
        x = torch.view_as_real(x).flatten(2) if filters.complex else spectrum.power(x)
    values = x.narrow(2, low, weights.shape[1]) @ (weights[0] if banks is None else weights.index_select(0, banks))
    if not filters.complex:
        return values
    pairs = torch.view_as_complex(values.unflatten(2, (-1, 2)))
    return pairs if phase else pairs.abs()


def apply(x: Tensor, filters: Filters, banks: Tensor | None = None, *, phase: bool = False) -> Tensor:
    """From (clips, frames, bins) to (clips, frames, filters), with each clip's own of ``banks``, or else the first.

    Real filters are applied to the power of a complex ``x``. Complex ones give magnitudes, unless ``phase`` is asked.
    """
    if not compiled.applies(x):
        return _in_torch(x, filters, banks, phase)
    spans, weights, low, high = cached(x.device, _banded, filters)
    n_clips, n_frames, _ = x.shape
    rows = x.contiguous().numpy().reshape(n_clips * n_frames, -1).view(np.float32)
    squared, paired = x.is_complex() and not filters.complex, filters.complex and not phase
    chosen = _ONLY_BANK if banks is None else banks.numpy()
    out = np.empty((len(rows), filters.n_filters >> paired), np.float32)
    compiled.loops.filtered(rows, squared, chosen, spans, weights, low, high, paired, out)
    return torch.from_numpy((out.view(np.complex64) if phase else out).reshape(n_clips, n_frames, -1))
